"""Lowering: each operator gets its best algorithm, and needless shuffles are dropped."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Protocol

from mpcflow.base.limits import require_few_steps
from mpcflow.compiler.pruning import projected
from mpcflow.compiler.record import Decision, Picks, Record
from mpcflow.logical.binding import bind_algorithm
from mpcflow.logical.fingerprints import fingerprint
from mpcflow.logical.lowering import Alternatives, Context, Size, lower, node_of
from mpcflow.logical.nodes import Operator
from mpcflow.logical.schemas import schema_of, traits_of
from mpcflow.physical.nodes import Final, Loop, Map, Node, Shuffle, Source, upstream
from mpcflow.physical.properties import Properties
from mpcflow.physical.routers import check_servers

# A strategy, and what lowers it. That may take choices of its own, so it waits until it is needed.
Candidate = tuple[str, Callable[[], Node]]


class Statistics(Protocol):
    """What lowering needs to know of the data."""

    def size(self, node: Node) -> Size: ...

    def choose(
        self, candidates: Sequence[Candidate], inputs: Sequence[Node], first_even: bool
    ) -> tuple[int, str] | None: ...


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
    ) -> None:
        self._p, self._seed, self._statistics = p, seed, statistics
        self._picks, self._sizes = picks, dict(sizes or {})
        self._lowered: dict[Node, Node] = {}
        self._properties: dict[Node, Properties] = {}

    def lower(self, root: Node) -> tuple[Node, Record]:
        """The physical plan, and how it came about."""
        lowered, record = self._subplan(root, 0)
        outputs = {node.step: self._lowered[node].step for node in upstream([root])}
        return lowered, replace(record, sizes=self._sizes, outputs=outputs)

    def properties(self, node: Node) -> Properties:
        """What is known about the rows of a lowered node."""
        return self._properties[node]

    def _subplan(self, root: Node, owner: int) -> tuple[Node, Record]:
        record, done = Record(), self._lowered
        for node in upstream([root], lambda node: () if node in done else node.inputs):
            if node in done:
                continue
            new = node.on(done[parent] for parent in node.inputs)
            if isinstance(new, Operator):
                new = self._operator(new, node.inputs, record)
            elif isinstance(new, Shuffle):
                new = self._stage(new, owner, record)
            elif isinstance(new, Loop):
                new = _in_state_order(new)
            schema_of(new)
            if new not in self._properties:
                self._properties[new] = self._properties_of(new)
            done[node] = done[new] = new
            require_few_steps(len(self._properties))
        return done[root], record

    def _operator(self, node: Operator, logical: Sequence[Node], outer: Record) -> Node:
        """The best algorithm for `node`, whose inputs are the `logical` ones, lowered."""
        sized = partial(self._size, dict(zip(node.inputs, logical, strict=True)))
        offers = lower(node, Context(self._p, sized, self.properties))
        pick = self._picks.get(node.step)
        if pick is not None and pick[0] not in offers.strategies:
            pick = None  # it was on offer for another p, or for other sizes
        if pick is None and (offers.forced or len(offers.algorithms) == 1):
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
            self._sizes[key] = self._statistics.size(node)
        return self._sizes[key]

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
        return Properties(hashed, traits.ranged, traits.to_one is not None)


def _in_state_order(loop: Loop) -> Loop:
    """A step may return a state's columns in any order."""
    new = [projected(loop.new[name], state.schema.names) for name, state in loop.states.items()]
    return loop.on([*loop.first.values(), *new, *filter(None, [loop.done])])


def _last_stages(nodes: Sequence[Node]) -> list[Node]:
    """The stages, or loops, that `nodes` are computed from."""
    nearest = upstream(nodes, lambda node: node.inputs if isinstance(node, Map) else ())
    return [node for node in nearest if isinstance(node, Shuffle | Final)]
