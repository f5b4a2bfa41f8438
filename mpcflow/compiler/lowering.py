"""Lowering: every Choice is settled, every node numbered, and needless shuffles are dropped."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import pyarrow as pa

from mpcflow.base.limits import require_few_steps
from mpcflow.compiler.pruning import projected
from mpcflow.logical.loops import check_turn
from mpcflow.logical.lowering import Algorithm, Alternatives, Setting, Size, node_of
from mpcflow.logical.schemas import schema_of, traits_of
from mpcflow.physical.functions import Function
from mpcflow.physical.kernel import UNPARTITIONED, Partitioning
from mpcflow.physical.nodes import Choice, Loop, Map, Node, Shuffle, Source, derived_step, upstream
from mpcflow.physical.routers import check_servers


class Advisor(Protocol):
    """What lowering asks of the analyzer."""

    def size(self, node: Node) -> Size: ...

    def choose(
        self, candidates: Sequence[tuple[str, Node]], inputs: Sequence[Node], first_even: bool
    ) -> tuple[int, str] | None: ...


@dataclass(frozen=True)
class Operator:
    """An operator as it was compiled. `inputs`, `output` and `stages` are step numbers."""

    name: str
    step: int
    algorithm: Algorithm
    reason: str
    forced: bool
    others: tuple[str, ...]
    inputs: tuple[int, ...]
    output: int
    stages: tuple[int, ...]


@dataclass
class Record:
    """What lowering did. `owners` maps each stage's step to that of the Choice that made it."""

    operators: list[Operator] = field(default_factory=list)
    dropped: list[Shuffle] = field(default_factory=list)
    owners: dict[int, int] = field(default_factory=dict)
    picks: dict[int, tuple[str, str]] = field(default_factory=dict)
    schemas: dict[int, pa.Schema] = field(default_factory=dict)  # of users' functions
    sizes: dict[int, Size] = field(default_factory=dict)  # that operators shaped themselves by

    @property
    def decisions(self) -> list[object]:
        """The picks without their reasons, and the sides and shares that go with them."""
        strategies = {step: strategy for step, (strategy, _) in self.picks.items()}
        return [strategies, *(operator.algorithm.details for operator in self.operators)]

    def operator(self, step: int, strategy: str) -> Operator | None:
        """The operator of that step, if it was compiled with that strategy."""
        found = (each for each in self.operators if each.step == step)
        return next((each for each in found if each.algorithm.strategy == strategy), None)

    def add(self, other: Record) -> None:
        self.operators += other.operators
        self.dropped += other.dropped
        self.owners |= other.owners
        self.picks |= other.picks
        self.schemas |= other.schemas


@dataclass
class _Scope:
    """One alternative of a Choice. It numbers its own steps, so that no other shifts them."""

    owner: int
    strategy: str = ""
    record: Record = field(default_factory=Record)
    _counter: Iterator[int] = field(default_factory=itertools.count)

    def next_step(self) -> int:
        return derived_step(self.owner, self.strategy, next(self._counter))


# A generator that yields the sub-tasks that it waits for, so that depth needs no call stack.
_Task = Generator["_Task", Any, Any]


class Lowering:
    """Turns a flow into Source, Map, Shuffle and Loop nodes for `p` servers.

    `picks` settles Choices in advance, as (strategy, reason) by step, where that strategy is on
    offer. `learned` holds the schemas that functions have shown in a run. With the picks and the
    `sizes` of an earlier record, the stages are that record's.
    """

    def __init__(
        self,
        p: int,
        seed: int,
        advisor: Advisor,
        picks: Mapping[int, tuple[str, str]],
        learned: Mapping[int, pa.Schema],
        sizes: Mapping[int, Size] | None = None,
    ) -> None:
        self._p, self._seed = p, seed
        self._advisor = advisor
        self._picks, self._learned, self._sizes = picks, learned, dict(sizes or {})
        self._lowered: dict[Node, Node] = {}
        self._partitioning: dict[Node, Partitioning] = {}

    def lower(self, root: Node) -> tuple[Node, Record]:
        scope = _Scope(0)
        stack, value = [self._node(root, scope)], None
        while stack:
            try:
                stack.append(stack[-1].send(value))
                value = None
            except StopIteration as finished:
                stack.pop()
                value = finished.value
            require_few_steps(max(len(self._partitioning), len(stack) // 2))
        return self._lowered[root], replace(scope.record, sizes=self._sizes)

    def _node(self, node: Node, scope: _Scope) -> _Task:
        if node not in self._lowered:
            inputs = []
            for parent in node.inputs:
                inputs.append((yield self._node(parent, scope)))
            new = replace(node, inputs=tuple(inputs), step=scope.next_step())
            if not inputs:
                new.memo.update(node.memo)
            if isinstance(new, Choice):
                new = yield self._choice(new, scope)
            elif isinstance(new, Loop):
                new = _checked_loop(new, (yield self._node(new.state, scope)))
            elif isinstance(new, Shuffle):
                new = self._stage(new, scope)
            elif isinstance(new, Map) and isinstance(new.kernel, Function):
                new = self._typed(new, new.kernel)
                scope.record.schemas[new.step] = schema_of(new)
            schema_of(new)
            if new not in self._partitioning:
                self._partitioning[new] = self._where_rows_lie(new)
            self._lowered[node] = self._lowered[new] = new
        return self._lowered[node]

    def _choice(self, choice: Choice, scope: _Scope) -> _Task:
        offers = choice.offers(Setting(self._p, self._size))
        pick = self._picks.get(choice.step)
        if pick is not None and pick[0] not in offers.strategies:
            pick = None  # it was on offer for another p, or for other sizes
        if pick is None and (offers.forced or len(offers.algorithms) == 1):
            pick = offers.default, offers.reason
        tried: dict[str, tuple[Node, Record]] = {}
        for algorithm in offers.algorithms if pick is None else [offers.named(pick[0])]:
            inner = _Scope(choice.step, algorithm.strategy)
            root = yield self._node(node_of(algorithm.flow), inner)
            tried[algorithm.strategy] = root, inner.record
        strategy, reason = pick or self._best(choice, offers, tried)
        root, record = tried[strategy]
        if strategy:
            record.picks[choice.step] = strategy, reason
            # The operators inside this one matter to a reader only where they had a choice.
            record.operators = [inner for inner in record.operators if inner.others]
            others = tuple(each for each in offers.strategies if each != strategy)
            operator = Operator(
                name=choice.name,
                step=choice.step,
                algorithm=offers.named(strategy),
                reason=reason,
                forced=offers.forced,
                others=others,
                inputs=tuple(node.step for node in choice.inputs),
                output=root.step,
                stages=tuple(record.owners),
            )
            record.operators.insert(0, operator)
        scope.record.add(record)
        return root

    def _size(self, node: Node) -> Size:
        if node.step not in self._sizes:
            self._sizes[node.step] = self._advisor.size(node)
        return self._sizes[node.step]

    def _best(
        self, choice: Choice, offers: Alternatives, tried: Mapping[str, tuple[Node, Record]]
    ) -> tuple[str, str]:
        candidates = [(strategy, root) for strategy, (root, _) in tried.items()]
        best = self._advisor.choose(candidates, choice.inputs, offers.first_even)
        if best is None:
            return offers.default, offers.reason
        return candidates[best[0]][0], best[1]

    def _stage(self, stage: Shuffle, scope: _Scope) -> Node:
        schema_of(stage)
        check_servers(stage.router, f'stage "{stage.name}"', self._p)
        after = _last_stages(stage.after)
        if not after and self._is_needless(stage):
            scope.record.dropped.append(stage)
            return stage.data
        scope.record.owners[stage.step] = scope.owner
        return replace(stage, inputs=(stage.data, *stage.sides, *after), waits=len(after))

    def _is_needless(self, stage: Shuffle) -> bool:
        traits, known = traits_of(stage, self._p), self._partitioning[stage.data]
        if traits.any_subset:
            return any(set(key) <= set(traits.keys) for key in known)
        return traits.hashed and traits.keys in known

    def _typed(self, node: Map, function: Function) -> Map:
        """A user's function, held to one schema, so that no rewrite needs another trial."""
        if node.step in self._learned:
            return replace(node, kernel=function.with_schema(self._learned[node.step]))
        typed = replace(node, kernel=function.with_schema(schema_of(node)))
        typed.memo.update(node.memo)
        return typed

    def _where_rows_lie(self, node: Node) -> Partitioning:
        if isinstance(node, Source):
            return node.reader.partitioning(self._p, self._seed)
        if isinstance(node, Map):
            return node.kernel.partitioning(*(self._partitioning[each] for each in node.inputs))
        if isinstance(node, Shuffle) and (traits := traits_of(node, self._p)).hashed:
            return frozenset([traits.keys])
        return UNPARTITIONED

    def partitioning(self, node: Node) -> Partitioning:
        """What is known about where the rows of a lowered node lie."""
        return self._partitioning[node]


def _checked_loop(loop: Loop, state: Any) -> Loop:
    first, new, *done = loop.inputs
    check_turn(state.schema, *map(schema_of, (new, *done)))
    return replace(loop, state=state, inputs=(first, projected(new, state.schema.names), *done))


def _last_stages(nodes: Sequence[Node]) -> list[Node]:
    """The stages, or loops, that `nodes` are computed from."""
    nearest = upstream(nodes, lambda node: node.inputs if isinstance(node, Map) else ())
    return [node for node in nearest if isinstance(node, Shuffle | Loop)]
