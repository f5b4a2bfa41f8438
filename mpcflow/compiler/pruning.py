"""Reading and sending only the columns that are used."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from mpcflow.compute.sizes import fixed_width
from mpcflow.compute.tables import project
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.behaviour import Behaviour, RowWise
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.nodes import Map, Node, Shuffle, Source, derived_step, upstream
from mpcflow.physical.properties import Properties
from mpcflow.physical.routers import reads
from mpcflow.physical.server import Server, once

_VARYING_WIDTH = 1 << 20
_CANDIDATES = 8


class Project(Kernel):
    """Hands a consumer only the columns that it asked for."""

    name = "project"

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = list(columns)

    @property
    def behaviour(self) -> Behaviour:
        return RowWise()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return project(inputs[0], self._columns)

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        return (self._select(server, table) for table in parts[0])

    def _select(self, server: Server, table: pa.Table) -> pa.Table:
        # Through `once`, so that a broadcast stays one object for all servers of the task.
        return once(server, table, lambda: table.select(self._columns))

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return Project([name for name in self._columns if name in wanted]), [wanted]

    def properties(self, *inputs: Properties) -> Properties:
        return inputs[0].carried({name: name for name in self._columns})


def projected(node: Node, columns: Sequence[str]) -> Node:
    """`node` with exactly these columns."""
    if list(columns) == schema_of(node).names:
        return node
    return Map(kernel=Project(columns), inputs=(node,), step=derived_step(node.step, *columns))


def prune(wanted: Mapping[Node, Collection[str]]) -> list[Node]:
    """Each root with the same rows and only its wanted columns: one, if none is wanted."""
    order = upstream(wanted)
    routed = {name for node in order if isinstance(node, Shuffle) for name in _routed_by(node)}
    used = {node: set(wanted.get(node, ())) for node in order}
    narrowed: dict[Node, tuple[Node, Needs]] = {}
    for node in reversed(order):
        narrowed[node] = _narrow(node, used[node] or {_cheapest(node, routed)})
        for parent, names in zip(node.inputs, narrowed[node][1], strict=True):
            used[parent].update(names)

    pruned: dict[Node, Node] = {}

    def hand_over(node: Node, needs: Collection[str]) -> Node:
        new = pruned[node]
        names = [name for name in schema_of(node).names if name in needs]
        return projected(new, names or [_narrowest(schema_of(new))[0]])

    for node in order:
        new, needs = narrowed[node]
        inputs = [hand_over(*pair) for pair in zip(node.inputs, needs, strict=True)]
        if isinstance(node, Shuffle):
            inputs[len(inputs) - node.waits :] = [pruned[stage] for stage in node.after]
        pruned[node] = new.on(inputs)
    return [hand_over(root, columns) for root, columns in wanted.items()]


def _narrow(node: Node, wanted: Collection[str]) -> tuple[Node, Needs]:
    """`node` making no more than it must, and what it then needs of each input."""
    columns = tuple(name for name in schema_of(node).names if name in wanted)
    inputs = [schema_of(parent) for parent in node.inputs]
    if isinstance(node, Source):
        return replace(node, columns=columns), []
    if isinstance(node, Map):
        kernel, needs = node.kernel.narrow(frozenset(wanted), *inputs)
        return replace(node, kernel=kernel), needs
    if isinstance(node, Shuffle):
        sides = [schema_of(side).names for side in node.sides]
        needs = [{*columns, *_routed_by(node)}, *sides, *[()] * node.waits]
        return replace(node, columns=columns), needs
    return node, [schema.names for schema in inputs]


def _routed_by(stage: Shuffle) -> list[str]:
    return reads(stage.router, schema_of(stage.data))


def _cheapest(node: Node, routed: Collection[str]) -> str:
    """The column to keep when only the number of rows matters: best, one that is read anyway."""
    names = _narrowest(schema_of(node))
    if isinstance(node, Source):
        return names[0]
    candidates = sorted(names, key=lambda name: name not in routed)[:_CANDIDATES]
    return min(candidates, key=lambda name: sum(map(len, _narrow(node, {name})[1])))


def _narrowest(schema: pa.Schema) -> list[str]:
    fields = sorted(schema, key=lambda field: fixed_width(field.type) or _VARYING_WIDTH)
    return [field.name for field in fields]
