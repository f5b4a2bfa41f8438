"""A value for each node, worked out from the values of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from mpcflow.physical.nodes import Map, Node, Shuffle, upstream

T = TypeVar("T")


def feeds(node: Node) -> Sequence[Node]:
    """The nodes whose rows decide this node's. The analyzer does not look into a loop."""
    if isinstance(node, Shuffle):
        return (node.data, *node.sides)
    return node.inputs if isinstance(node, Map) else ()


class Memo(Generic[T]):
    """`memo(node)` is `rule(node, *values of its feeds)`, found once and without recursion."""

    def __init__(self, rule: Callable[..., T]) -> None:
        self._rule = rule
        self._known: dict[Node, T] = {}

    def __call__(self, root: Node) -> T:
        known = self._known
        if root not in known:
            for node in upstream([root], lambda node: () if node in known else feeds(node)):
                if node not in known:
                    known[node] = self._rule(node, *(known[parent] for parent in feeds(node)))
        return known[root]
