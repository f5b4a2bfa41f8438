"""Which columns a sketch needs of its inputs: fewer than the run does."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Map, Node, Shuffle
from mpcflow.physical.routers import reads
from mpcflow.predict.rules.rule import rule_of

Needed = dict[Node, set[str]]


def columns_read(node: Node, wanted: set[str]) -> list[set[str]]:
    """The columns of each input that decide the wanted ones."""
    if isinstance(node, Shuffle):
        routed = reads(node.router, schema_of(node.data))
        return [{*wanted, *routed}, *(set(schema_of(side).names) for side in node.sides)]
    assert isinstance(node, Map)
    return rule_of(node).columns_read(node, wanted)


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
