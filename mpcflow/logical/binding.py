"""Binding a flow to a `p`: deferred flows are built, functions typed, and all nodes numbered."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from mpcflow.base.limits import require_few_steps
from mpcflow.logical.deferred import Deferred, RowsOf, unknown_rows
from mpcflow.logical.invariants import without_constant_states
from mpcflow.logical.loops import check_turn
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.functions import Function
from mpcflow.physical.nodes import Final, Loop, Map, Node, Source, derived_step, upstream

# A generator that yields the sub-tasks that it waits for, so that depth needs no call stack.
_Task = Generator["_Task", Any, Any]


def bind(root: Node, p: int, learned: Mapping[int, pa.Schema], rows: RowsOf = unknown_rows) -> Node:
    """The flow as written, for `p` servers. `learned` has the schemas that runs have shown.

    A node's number, its `step`, comes from its place in the flow as written. It seeds the node's
    random numbers, so no rewrite changes what they are.
    """
    return without_constant_states(_Binder(p, learned, None, rows).bound(root, _steps(0, "")))


def bind_algorithm(root: Node, p: int, operator: Node, strategy: str) -> Node:
    """One algorithm of a bound operator. Its nodes have numbers that no other's shift."""
    return _Binder(p, {}, operator, unknown_rows).bound(root, _steps(operator.step, strategy))


def sources_of(root: Node, p: int) -> list[Source]:
    """The sources of a flow, also those that only a deferred flow knows of."""
    visited = itertools.count()

    def inputs(node: Node) -> Sequence[Node]:
        require_few_steps(next(visited))
        return [_expanded(node, p)] if isinstance(node, Deferred) else node.inputs

    return [node for node in upstream([root], inputs) if isinstance(node, Source)]


def _expanded(node: Deferred, p: int, rows: RowsOf = unknown_rows) -> Node:
    return node.expanded(p, *map(schema_of, node.inputs), rows=rows)


def _steps(owner: int, strategy: str) -> Iterator[int]:
    return (derived_step(owner, strategy, number) for number in itertools.count())


class _Binder:
    def __init__(
        self, p: int, learned: Mapping[int, pa.Schema], operator: Node | None, rows: RowsOf
    ) -> None:
        self._p, self._learned, self._operator, self._rows = p, learned, operator, rows
        self._bound: dict[Node, Node] = {}

    def bound(self, root: Node, steps: Iterator[int]) -> Node:
        stack, value = [self._node(root, steps)], None
        while stack:
            try:
                stack.append(stack[-1].send(value))
                value = None
            except StopIteration as finished:
                stack.pop()
                value = finished.value
            require_few_steps(max(len(self._bound), len(stack)))
        return self._bound.get(root, root)

    def _node(self, node: Node, steps: Iterator[int]) -> _Task:
        if node.step or node in self._bound:
            return self._bound.get(node, node)
        inputs = []
        for parent in node.inputs:
            inputs.append((yield self._node(parent, steps)))
        line = (self._operator or node).line
        # The results of a loop share its place in the flow, however many of them are used.
        step = derived_step(inputs[0].step, node.index) if isinstance(node, Final) else next(steps)
        new = replace(node, inputs=tuple(inputs), step=step, line=line)
        if not inputs:
            new.memo.update(node.memo)
        if isinstance(new, Deferred):
            new = yield self._node(_expanded(new, self._p, self._rows), _steps(new.step, ""))
        elif isinstance(new, Loop):
            states = {}
            for name, state in new.states.items():
                states[name] = yield self._node(state, steps)
            new = replace(new, states=states)
            check_turn(new, schema_of)
        elif isinstance(new, Map) and isinstance(new.kernel, Function):
            new = self._typed(new, new.kernel)
        schema_of(new)
        self._bound[node] = new
        return new

    def _typed(self, node: Map, function: Function) -> Map:
        """A function, held to one schema, so that no rewrite needs another trial."""
        if self._operator is not None:
            function = function.as_builtin()
        if node.step in self._learned:
            return replace(node, kernel=function.with_schema(self._learned[node.step]))
        typed = replace(node, kernel=function.with_schema(schema_of(node)))
        typed.memo.update(node.memo)
        return typed
