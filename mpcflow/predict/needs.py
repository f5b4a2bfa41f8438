"""Which columns a sketch needs of its inputs: fewer than the run does."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import pyarrow as pa

from mpcflow.compute.sizes import fixed_width
from mpcflow.compute.tables import fresh_name
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.behaviour import AtMost, Concatenates, Filters, KeepsRows, Pairs, RowWise
from mpcflow.physical.kernel import Kernel, Needs
from mpcflow.physical.nodes import Map, Node, Shuffle
from mpcflow.physical.routers import reads

Needed = dict[Node, set[str]]


def columns_read(node: Node, wanted: set[str]) -> list[set[str]]:
    """The columns of each input that decide the wanted ones."""
    if isinstance(node, Shuffle):
        routed = reads(node.router, schema_of(node.data))
        return [{*wanted, *routed}, *(set(schema_of(side).names) for side in node.sides)]
    assert isinstance(node, Map)
    behaviour = node.kernel.behaviour
    if isinstance(behaviour, Pairs):
        origins = [behaviour.columns[name] for name in wanted]
        return [
            {*on, *(name for origin in origins if (name := origin[side]) is not None)}
            for side, on in enumerate((behaviour.left_on, behaviour.right_on))
        ]
    if not wanted and isinstance(behaviour, RowWise | KeepsRows | AtMost | Concatenates):
        return [set() for _ in node.inputs]
    return [set(needs) for needs in narrowed(node, wanted)[1]]


def narrowed(node: Map, wanted: Collection[str]) -> tuple[Kernel, Needs]:
    """`Kernel.narrow`, also where only the number of rows is wanted."""
    schema, inputs = schema_of(node), [schema_of(parent) for parent in node.inputs]
    if isinstance(node.kernel.behaviour, Filters):
        number = pa.field(row_number(node), pa.int64())
        kernel, needs = node.kernel.narrow({*wanted, number.name}, inputs[0].append(number))
        return kernel, [set(needs[0]) - {number.name}]
    if wanted:
        return node.kernel.narrow(frozenset(wanted), *inputs)
    narrowest = sorted(schema, key=lambda field: fixed_width(field.type) is None)
    options = [node.kernel.narrow({field.name}, *inputs) for field in narrowest[:8]]
    return min(options, key=lambda option: sum(map(len, option[1])))


def row_number(node: Node) -> str:
    """The name of a column that shows which rows a filter has kept."""
    return fresh_name("row", schema_of(node))


def united(asks: Iterable[tuple[Node, set[str]]]) -> Needed:
    """All that is asked of each node."""
    wanted: Needed = {}
    for node, columns in asks:
        wanted.setdefault(node, set()).update(columns)
    return wanted


def in_order(node: Node, columns: Collection[str]) -> tuple[str, ...]:
    """`columns` in the node's order. A stage's sketch may keep keys that are not sent."""
    schema = schema_of(node.data if isinstance(node, Shuffle) and not node.control else node)
    return tuple(name for name in schema.names if name in columns)
