"""Not sorting rows that a limit then drops."""

from __future__ import annotations

from collections.abc import Callable

from mpcflow.logical.nodes import Limit, Projection, Sort, TopK
from mpcflow.physical.nodes import Node


def limit_into_sort(node: Node, shared: Callable[[Node], bool]) -> Node | None:
    """Limit(Select(Sort(x)), n)  ->  Select(TopK(x, n)), with any projections between"""
    if not isinstance(node, Limit):
        return None
    between, below = [], node.inputs[0]
    while isinstance(below, Projection) and not shared(below):
        between.append(below)
        below = below.inputs[0]
    if not isinstance(below, Sort) or shared(below):
        return None
    new: Node = TopK(
        inputs=below.inputs, order=below.order, rows=node.rows, step=node.step, line=node.line
    )
    for projection in reversed(between):
        new = projection.on([new])
    return new
