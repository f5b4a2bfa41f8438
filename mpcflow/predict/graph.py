"""The plan as the analyzer walks it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from mpcflow.logical.schemas import traits_of
from mpcflow.physical.nodes import Map, Node, Shuffle, Slot, upstream
from mpcflow.physical.routers import Stay

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Unpredictable(Slot):
    """Stands for a node whose rows are not to be found out, and says `why`."""

    why: str


def inputs_of(node: Node) -> Sequence[Node]:
    """The nodes whose rows decide this node's. The analyzer does not look into a loop."""
    if isinstance(node, Shuffle):
        return (node.data, *node.sides)
    return node.inputs if isinstance(node, Map) else ()


def stays(node: Node) -> bool:
    """Whether `node` is a stage that only carries rows over a round."""
    return isinstance(node, Shuffle) and isinstance(node.router, Stay)


def sent_by(node: Node) -> Node:
    """The node whose rows the stage `node` sends, however long they are carried; else `node`."""
    while isinstance(node, Shuffle) and stays(node):
        node = node.data
    return node.data if isinstance(node, Shuffle) else node


def is_function(node: Node) -> bool:
    """Whether `node` runs a user's function."""
    return isinstance(node, Map) and not node.kernel.builtin


def has_users_router(node: Node) -> bool:
    """Whether `node` is a stage that a user's code routes."""
    return isinstance(node, Shuffle) and not traits_of(node, 1).builtin


def has_opaque_router(node: Node) -> bool:
    """Whether a user's router sends the rows of `node`, and has not said by what."""
    if not isinstance(node, Shuffle):
        return False
    traits = traits_of(node, 1)
    return not (traits.builtin or traits.by_value or traits.even)


class Memo(Generic[T]):
    """`memo(node)` is `rule(node, *values of its inputs)`, found once and without recursion."""

    def __init__(self, rule: Callable[..., T]) -> None:
        self._rule = rule
        self._known: dict[Node, T] = {}

    def __call__(self, root: Node) -> T:
        known = self._known
        if root not in known:
            for node in upstream([root], lambda node: () if node in known else inputs_of(node)):
                if node not in known:
                    known[node] = self._rule(node, *(known[parent] for parent in inputs_of(node)))
        return known[root]
