"""Not reading rows that a limit then drops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from mpcflow.io.first_rows import FirstRows, worth_cutting
from mpcflow.logical import nodes
from mpcflow.physical.nodes import Node, Source, rewrite

# From the first rows of its input, each of these gives the first rows of its output.
_AS_MANY = (nodes.Projection, nodes.RowIndex, nodes.PrefixSum)
_ANY_NUMBER = (*_AS_MANY, nodes.Filter, nodes.Explode, nodes.Sample, nodes.Limit)
_FIRST_TRY, _GROWTH = 1 << 14, 16


def limit_into_source(node: Node, shared: Callable[[Node], bool]) -> Node | None:
    """Limit(Select(Source), n)  ->  Limit(Select(the first n rows of Source), n)"""
    if not isinstance(node, nodes.Limit):
        return None
    below = node.inputs[0]
    while isinstance(below, _AS_MANY) and not shared(below):
        below = below.inputs[0]
    if isinstance(below, Source) and not shared(below) and worth_cutting(below.reader, node.rows):
        return _on_first_rows(node, below, node.rows)
    return None


def tries(limit: nodes.Limit) -> Iterator[Node]:
    """The limit on ever longer starts of its source. One that gives all its rows is right.

    Behind a filter, only a run can tell how long a start is enough.
    """
    below, rows = limit.inputs[0], max(_FIRST_TRY, limit.rows)
    while isinstance(below, _ANY_NUMBER):
        below = below.inputs[0]
    while isinstance(below, Source) and worth_cutting(below.reader, rows):
        yield _on_first_rows(limit, below, rows)
        rows *= _GROWTH


def _on_first_rows(root: Node, source: Source, rows: int) -> Node:
    start = replace(source, reader=FirstRows(source.reader, rows))
    return rewrite([root], given={source: start})[0]
