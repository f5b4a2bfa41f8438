"""The front of a plan: the nodes that the workers can compute without running a data stage."""

from __future__ import annotations

from dataclasses import dataclass

from mpcflow.logical.schemas import traits_of
from mpcflow.physical.behaviour import Behaviour, Concatenates, Pairs, RowWise, Summarises
from mpcflow.physical.nodes import Map, Node, Shuffle, Source
from mpcflow.physical.reader import Reader
from mpcflow.physical.routers import Stay

# An input of up to this many rows is small: a user's function on it may be run in full.
SMALL = 1 << 20
# One above this many is large: it is read a second time only where a sample will not do.
LARGE = 1 << 23


@dataclass(frozen=True)
class Place:
    """Where a node lies in its plan.

    It is `early` if no data stage comes before it, and in the `front` if no join and no user's
    function on a large input does either, except on the way to a control stage. It is `near` if
    only built-in kernels lie between it and the front, or the inboxes of stages that leave it.
    """

    readers: frozenset[Reader] = frozenset()
    source_rows: int = 0
    early: bool = False
    front: bool = False
    near: bool = False
    statistic: bool = False  # made from control stages alone
    copied: bool = False  # made from broadcasts alone
    functions: int = 0  # the longest chain of users' functions that leads to it


def place_of(node: Node, *inputs: Place) -> Place:
    """The place of `node`, given those of its inputs."""
    if isinstance(node, Source):
        return Place(frozenset([node.reader]), node.reader.estimated_rows, True, True, True)
    if not isinstance(node, Map | Shuffle):
        return Place()
    if stays(node):
        return inputs[0]
    readers = frozenset().union(*(place.readers for place in inputs))
    rows = next((place.source_rows for place in inputs if place.readers == readers), None)
    rows = sum(reader.estimated_rows for reader in readers) if rows is None else rows
    early, front = all(place.early for place in inputs), all(place.front for place in inputs)
    functions = max(place.functions for place in inputs) + is_function(node)
    if isinstance(node, Shuffle):
        quiet, copied = node.control and early, traits_of(node, 1).to_all
        return Place(readers, rows, quiet, quiet, quiet or front, node.control, copied, functions)
    statistic = all(place.statistic for place in inputs)
    behaviour, builtin = node.kernel.behaviour, node.kernel.builtin
    cheap = not isinstance(behaviour, Pairs) if builtin else rows <= SMALL
    # An operator's statistics are no reason to run a user's function on all of a large input.
    early = front if isinstance(behaviour, Summarises) else early
    front = front and (cheap or statistic)
    near = front or (builtin and all(place.near for place in inputs))
    copied = all(place.copied for place in inputs)
    return Place(readers, rows, early, front, near, statistic, copied, functions)


def lineage_of(node: Node, *inputs: int) -> int:
    """A number that a node keeps through the compiler's rewrites, as it does its rows."""
    if isinstance(behaviour_of(node), Concatenates):
        return sum(inputs)  # the same however unions are nested
    return hash((node.step, *inputs)) if has_own_lineage(node) or not inputs else inputs[0]


def has_own_lineage(node: Node) -> bool:
    """Not the nodes that rewrites add or merge, nor a source, which they may let skip rows."""
    if isinstance(node, Map):
        return not isinstance(node.kernel.behaviour, RowWise | Concatenates)
    return isinstance(node, Shuffle) and not stays(node)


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


def behaviour_of(node: Node) -> Behaviour | None:
    """The behaviour of the node's kernel, if it has one."""
    return node.kernel.behaviour if isinstance(node, Map) else None
