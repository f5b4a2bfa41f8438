"""Lowering: each operator gets its best algorithm, and needless shuffles are dropped."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Protocol

from mpcflow.base.errors import MpcflowError
from mpcflow.base.limits import require_few_steps
from mpcflow.base.user_code import summary
from mpcflow.compiler.pruning import projected
from mpcflow.compiler.record import Decision, Picks, Record
from mpcflow.compiler.rounds import rounds_after
from mpcflow.logical.binding import bind_algorithm
from mpcflow.logical.deferred import Choice
from mpcflow.logical.fingerprints import fingerprint
from mpcflow.logical.lowering import (
    Algorithm,
    Alternatives,
    Bound,
    Context,
    Handle,
    Size,
    lower,
    node_of,
)
from mpcflow.logical.nodes import Operator
from mpcflow.logical.schemas import schema_of, traits_of
from mpcflow.physical.declarations.function import Declared
from mpcflow.physical.declarations.places import ByKey
from mpcflow.physical.nodes import Final, Loop, Map, Node, Shuffle, Source, rewrite, upstream
from mpcflow.physical.properties import Properties
from mpcflow.physical.routers import check_servers, places_of

# A strategy, and what lowers it. That may take choices of its own, so it waits until it is needed.
Candidate = tuple[str, Callable[[], Node]]


class Statistics(Protocol):
    """What lowering needs to know of the data."""

    def size(self, node: Node, expected: float | None = None) -> Size: ...

    def choose(
        self, candidates: Sequence[Candidate], inputs: Sequence[Node], first_even: bool
    ) -> tuple[int, str] | None: ...

    def least_load(
        self, alternatives: Mapping[str, Node], inputs: Sequence[Node]
    ) -> tuple[str, str] | None: ...


class Estimates(Protocol):
    """What the optimizer knows of logical nodes, so that no sample need be put through them."""

    def rows(self, node: Node) -> float | None: ...

    def even_keys(self, node: Node, keys: Sequence[str]) -> float | None: ...


class Lowering:
    """Turns a bound logical plan into Source, Map, Shuffle and Loop nodes for `p` servers.

    `picks` settles operators in advance, as (strategy, reason) by step, where that strategy is on
    offer. With the picks and the `sizes` of an earlier record, the stages are that record's.
    """

    def __init__(
        self,
        p: int,
        seed: int,
        statistics: Statistics,
        picks: Picks,
        sizes: Mapping[bytes, Size] | None = None,
        estimates: Estimates | None = None,
    ) -> None:
        self._estimates = estimates
        self._p, self._seed, self._statistics = p, seed, statistics
        self._picks, self._sizes = picks, dict(sizes or {})
        self._lowered: dict[Node, Node] = {}
        self._properties: dict[Node, Properties] = {}
        self._firsts: dict[Node, Node] = {}  # what each loop's states hold at first
        self._input_rows = 0

    def lower(self, root: Node) -> tuple[Node, Record]:
        """The physical plan, and how it came about."""
        readers = {node.reader for node in upstream([root]) if isinstance(node, Source)}
        self._input_rows = sum(reader.estimated_rows for reader in readers)
        lowered, record = self._subplan(root, 0)
        outputs = {node.step: self._lowered[node].step for node in upstream([root])}
        return lowered, replace(record, sizes=self._sizes, outputs=outputs)

    def properties(self, node: Node) -> Properties:
        """What is known about the rows of a lowered node."""
        return self._properties[node]

    def _subplan(self, root: Node, owner: int) -> tuple[Node, Record]:
        done, records = self._lowered, dict[Node, Record]()
        taken: dict[Node, Sequence[Node]] = {}
        order = upstream([root], lambda node: () if node in done else node.inputs)
        for loop in (node for node in order if isinstance(node, Loop) and node not in done):
            self._firsts.update(zip(loop.states.values(), loop.inputs, strict=False))
        for node in order:
            if node in done:
                continue
            new = node.on(done[parent] for parent in node.inputs)
            record, taken[node] = records.setdefault(node, Record()), node.inputs
            if isinstance(new, Operator):
                new = self._operator(new, node.inputs, record)
            elif isinstance(new, Choice):
                name = self._choice(new, record)
                taken[node] = [node.inputs[new.names.index(name)]]
                new = projected(new.alternatives[name], schema_of(new).names)
            elif isinstance(new, Map) and isinstance(new.kernel, Declared):
                new = replace(new, kernel=new.kernel.placed(self.properties(new.inputs[0])))
            elif isinstance(new, Shuffle):
                new = self._stage(new, owner, record)
            elif isinstance(new, Loop):
                new = _in_state_order(new)
                for state in new.states.values():
                    del self._firsts[state]
            schema_of(new)
            if new not in self._properties:
                self._properties[new] = self._properties_of(new)
            done[node] = done[new] = new
            require_few_steps(len(self._properties))
        whole = Record()
        for node in upstream([root], lambda node: taken.get(node, ())):
            whole.add(records.get(node, Record()))
        return done[root], whole

    def _choice(self, choice: Choice, record: Record) -> str:
        """The name of the alternative to take. All are lowered."""
        pick = self._picks.get(choice.step)
        if pick is None or pick[0] not in choice.names:
            roots = self._in_first_turn(*choice.inputs)
            offers = dict(zip(choice.names, roots, strict=False))
            pick = self._statistics.least_load(offers, roots[len(offers) :])
        name, reason = pick or (choice.names[0], "it comes first, and no load was predicted")
        root = choice.alternatives[name]
        stages = (node for node in rounds_after(choice.given, root) if isinstance(node, Shuffle))
        decision = Decision(
            name=choice.name,
            step=choice.step,
            algorithm=Algorithm(name, Handle(root)),
            reason=reason,
            forced=False,
            others=tuple(each for each in choice.names if each != name),
            inputs=tuple(node.step for node in choice.given),
            output=root.step,
            stages=tuple(stage.step for stage in stages),
        )
        record.decide(decision)
        return name

    def _operator(self, node: Operator, logical: Sequence[Node], outer: Record) -> Node:
        """The best algorithm for `node`, whose inputs are the `logical` ones, lowered."""
        written = dict(zip(node.inputs, logical, strict=True))
        sized, even = partial(self._size, written), partial(self._even_keys, written)
        offers = lower(node, Context(self._p, sized, self.properties, self._input_rows, even))
        pick = self._picks.get(node.step)
        if pick is not None and pick[0] not in offers.strategies:
            pick = None  # it was on offer for another p, or for other sizes
        if pick is None and (offers.forced or offers.settled or len(offers.algorithms) == 1):
            pick = offers.default, offers.reason

        @cache
        def lowered(strategy: str) -> tuple[Node, Record]:
            flow = node_of(offers.named(strategy).flow)
            return self._subplan(bind_algorithm(flow, self._p, node, strategy), node.step)

        strategy, reason = pick or self._best(node, offers, lambda each: lowered(each)[0])
        root, record = lowered(strategy)
        if strategy:
            record.picks[node.step] = strategy, reason
            decision = Decision(
                name=node.name,
                step=node.step,
                algorithm=offers.named(strategy),
                reason=reason,
                forced=offers.forced,
                others=tuple(each for each in offers.strategies if each != strategy),
                inputs=tuple(parent.step for parent in node.inputs),
                output=root.step,
                stages=tuple(record.owners),
            )
            # The operators inside this one matter to a reader only where they had a choice.
            record.operators = [decision, *(inner for inner in record.operators if inner.others)]
        outer.add(record)
        return root

    def _size(self, logical: Mapping[Node, Node], node: Node) -> Size:
        key = fingerprint(logical[node])
        if key not in self._sizes:
            (first,) = self._in_first_turn(node)
            expected = self._estimates.rows(logical[node]) if self._estimates else None
            size = self._statistics.size(first, expected)
            self._sizes[key] = size if first is node else replace(size, most=None)
        return self._sizes[key]

    def _even_keys(
        self, logical: Mapping[Node, Node], node: Node, keys: Sequence[str]
    ) -> float | None:
        return self._estimates.even_keys(logical[node], keys) if self._estimates else None

    def _in_first_turn(self, *nodes: Node) -> list[Node]:
        """Lowered `nodes`, with the first states of the loops around them in place of theirs."""
        states = self._firsts and [each for each in upstream(nodes) if each in self._firsts]
        firsts = {s: self._in_first_turn(self._lowered[self._firsts[s]])[0] for s in states}
        return rewrite(nodes, given=firsts) if firsts else list(nodes)

    def _best(
        self, node: Operator, offers: Alternatives, lowered: Callable[[str], Node]
    ) -> tuple[str, str]:
        candidates = [(strategy, partial(lowered, strategy)) for strategy in offers.strategies]
        best = self._statistics.choose(candidates, node.inputs, offers.first_even)
        if best is None:
            return offers.default, offers.reason
        return candidates[best[0]][0], best[1]

    def _stage(self, stage: Shuffle, owner: int, record: Record) -> Node:
        schema_of(stage)
        check_servers(stage.router, f'stage "{stage.name}"', self._p)
        after = _last_stages(stage.after)
        if not after and self._is_needless(stage):
            record.dropped.append(stage)
            return stage.data
        record.owners[stage.step] = owner
        if stage.bound is not None:
            record.decide(_promise(stage, stage.bound, traits_of(stage, self._p).copies))
        return replace(stage, inputs=(stage.data, *stage.sides, *after), waits=len(after))

    def _is_needless(self, stage: Shuffle) -> bool:
        traits, known = traits_of(stage, self._p), self._properties[stage.data]
        if traits.any_subset:
            return known.holds_together(traits.keys)
        return traits.hashed and traits.keys in known.hashed

    def _properties_of(self, node: Node) -> Properties:
        if isinstance(node, Source):
            return node.reader.properties(self._p, self._seed)
        if isinstance(node, Map):
            return node.kernel.properties(*map(self.properties, node.inputs))
        if not isinstance(node, Shuffle):
            return Properties()
        traits = traits_of(node, self._p)
        hashed = frozenset([traits.keys] if traits.hashed else [])
        # Side inputs that differ from server to server could part a key's rows.
        by_key = isinstance(places_of(node.router), ByKey) and all(map(_is_broadcast, node.sides))
        together = frozenset([traits.keys] if by_key and not traits.builtin else [])
        return Properties(hashed, traits.ranged, traits.to_one is not None, together=together)


def _is_broadcast(node: Node) -> bool:
    return isinstance(node, Shuffle) and traits_of(node, 1).to_all


def _promise(stage: Shuffle, bound: Callable[[float, int], float], copies: int | None) -> Decision:
    """A user's stage with a `bound`, to be shown as an operator is."""
    # A stage's rows are always predicted, and those of its input only on the way.
    counted = stage if copies else stage.data

    def load(p: int, inputs: Sequence[float], output: float) -> float:
        rows = inputs[0] / (copies or 1)
        try:
            promised = float(bound(rows, p))
        except Exception as error:
            raise MpcflowError(
                f'stage "{stage.name}": bound({rows:g}, {p}) must give a number of rows, '
                f"but failed with {summary(error)}"
            ) from error
        if not 0 <= promised < math.inf:
            raise MpcflowError(f'stage "{stage.name}": bound({rows:g}, {p}) is {promised}.')
        return promised

    return Decision(
        name=stage.name,
        step=stage.step,
        algorithm=Algorithm(repr(stage.router), Handle(stage), Bound("f(IN, p)", load)),
        reason="",
        forced=True,
        others=(),
        inputs=(counted.step,),
        output=counted.step,
        stages=(stage.step,),
    )


def _in_state_order(loop: Loop) -> Loop:
    """A step may return a state's columns in any order."""
    new = [projected(loop.new[name], state.schema.names) for name, state in loop.states.items()]
    return loop.on([*loop.first.values(), *new, *filter(None, [loop.done])])


def _last_stages(nodes: Sequence[Node]) -> list[Node]:
    """The stages, or loops, that `nodes` are computed from."""
    nearest = upstream(nodes, lambda node: node.inputs if isinstance(node, Map) else ())
    return [node for node in nearest if isinstance(node, Shuffle | Final)]
