"""Making one union of a chain of them, so that a row passes one kernel and not a thousand."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from mpcflow.logical.schemas import schema_of
from mpcflow.physical.behaviour import Concatenates
from mpcflow.physical.nodes import Map, Node, consumers, upstream


def merge_unions(root: Node, measured: Collection[int]) -> Node:
    """Union(Union(a, b), c)  ->  Union(a, b, c), unless the inner one's step is `measured`."""
    users = consumers(upstream([root]))
    inner = {
        node
        for node, readers in users.items()
        if len(readers) == 1 and node.step not in measured and _merges_into(node, readers[0])
    }

    def branches(node: Node) -> Iterator[Node]:
        pending = list(reversed(node.inputs))
        while pending:
            if (parent := pending.pop()) in inner:
                pending += reversed(parent.inputs)
            else:
                yield parent

    merged: dict[Node, Node] = {}
    for node in users:
        if node not in inner:
            merged[node] = node.on(merged[parent] for parent in branches(node))
    return merged[root]


def _merges_into(node: Node, reader: Node) -> bool:
    return _is_union(node) and _is_union(reader) and schema_of(node).equals(schema_of(reader))


def _is_union(node: Node) -> bool:
    return isinstance(node, Map) and isinstance(node.kernel.behaviour, Concatenates)
