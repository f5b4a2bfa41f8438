"""One sort for windows of the same partitions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from mpcflow.expr.nodes import Column
from mpcflow.logical.nodes import Filter, Projection, Window
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Node


def sort_once(node: Node, shared: Callable[[Node], bool]) -> Node | None:
    """Window(Window(x, by k), by k, t)  ->  Window(Window(x, by k, finer: t), by k, t)

    The outer one then finds its rows in order. Projections and filters may lie between.
    """
    if not isinstance(node, Window):
        return None
    names = {name: name for name in (*node.keys, *node.sort_order.columns)}
    between, below = [], node.inputs[0]
    while isinstance(below, Projection | Filter) and not shared(below):
        between.append(below)
        if isinstance(below, Projection):
            outputs = below.outputs(schema_of(below.inputs[0]))
            terms = {name: outputs[known_as] for name, known_as in names.items()}
            if not all(isinstance(term, Column) for term in terms.values()):
                return None
            names = {name: term.name for name, term in terms.items() if isinstance(term, Column)}
        below = below.inputs[0]
    if not isinstance(below, Window) or shared(below) or not _can_sort_for(node, below, names):
        return None
    columns = tuple(names[name] for name in node.sort_order.columns)
    new: Node = replace(below, finer=replace(node.sort_order, columns=columns))
    for step in reversed([node, *between]):
        new = step.on([new])
    return new


def _can_sort_for(outer: Window, inner: Window, names: Mapping[str, str]) -> bool:
    """`names` gives the inner one's name for each column that the outer one sorts by."""
    wanted, has = outer.sort_order, inner.sort_order
    count = len(has.columns)
    return (
        not inner.reads_ties
        and count < len(wanted.columns)
        and set(inner.keys) == {names[key] for key in outer.keys}
        and len(set(names.values()) & set(schema_of(inner.inputs[0]).names)) == len(names)
        and has.columns == tuple(names[name] for name in wanted.columns[:count])
        and has.descending == wanted.descending[:count]
        and (has.nulls_first == wanted.nulls_first or not count)
    )
