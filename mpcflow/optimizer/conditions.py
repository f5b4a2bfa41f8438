"""Moving a filter's conditions towards the sources, whose readers may then skip rows.

A condition that can fail is never moved to where it would meet a row that it did not meet before.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa

from mpcflow.base.plain_types import plain
from mpcflow.expr.binding import bind
from mpcflow.expr.conditions import conditions_of
from mpcflow.expr.nodes import Column, Term
from mpcflow.expr.terms import columns_of, conjunction, conjuncts, renamed
from mpcflow.logical.nodes import (
    Distinct,
    Explode,
    Filter,
    GroupedAggregate,
    Projection,
    Sort,
    Union,
    Window,
)
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Node, Source, derived_step

# Each move looks at all of a filter's conditions, so a long chain of filters is merged in lots.
_MOST_MERGED = 16


def filter_into_filter(node: Node, shared: Callable[[Node], bool]) -> Node | None:
    """Filter(Filter(x, a), b)  ->  Filter(x, a & b)"""
    if not isinstance(node, Filter) or not isinstance(below := node.inputs[0], Filter):
        return None
    terms = conjuncts(node.condition)
    if shared(below) or len(terms) >= _MOST_MERGED:
        return None
    moved = [term for term in terms if not can_fail(term, node)]
    if not moved:
        return None
    return with_rest(node, moved, replace(below, condition=conjunction([below.condition, *moved])))


def filter_below_projection(node: Node, shared: Callable[[Node], bool]) -> Node | None:
    """Filter(Rename(x, a to b), b > 1)  ->  Rename(Filter(x, a > 1), a to b)"""
    if not isinstance(node, Filter) or not isinstance(below := node.inputs[0], Projection):
        return None
    outputs = below.outputs(schema_of(below.inputs[0]))
    copies = {name: term.name for name, term in outputs.items() if isinstance(term, Column)}
    moved = [] if shared(below) else _movable(node, lambda term: columns_of(term) <= copies.keys())
    if not moved:
        return None
    condition = renamed(conjunction(moved), copies)
    return with_rest(node, moved, below.on([filter_of(below, 0, condition, node)]))


def filter_below_union(node: Node, shared: Callable[[Node], bool]) -> Node | None:
    """Filter(Union(x, y), a)  ->  Union(Filter(x, a), Filter(y, a))"""
    if not isinstance(node, Filter) or not isinstance(below := node.inputs[0], Union):
        return None

    def means_the_same_in_each(term: Term) -> bool:
        for name in columns_of(term):
            kinds = {schema_of(each).field(name).type for each in (below, *below.inputs)}
            # Integers of any width compare alike, but their arithmetic overflows differently.
            if len(kinds) > 1 and (
                can_fail(term, node) or not all(map(pa.types.is_integer, kinds))
            ):
                return False
        return True

    moved = [] if shared(below) else _movable(node, means_the_same_in_each)
    if not moved:
        return None
    branches = [filter_of(below, i, conjunction(moved), node) for i in range(len(below.inputs))]
    return with_rest(node, moved, below.on(branches))


def filter_below_groups(node: Node, shared: Callable[[Node], bool]) -> Node | None:
    """Filter(Aggregate(x, by k), k > 1)  ->  Aggregate(Filter(x, k > 1), by k)

    The same holds for the keys of a window or a `distinct`, and for any column of a sort.
    """
    if not isinstance(node, Filter) or shared(below := node.inputs[0]):
        return None
    if not isinstance(below, GroupedAggregate | Window | Distinct | Sort):
        return None
    schema = schema_of(below)
    names = schema.names if isinstance(below, Sort) else below.keys
    names = names or (schema.names if isinstance(below, Distinct) else ())
    keys = {name for name in names if equals_are_same(schema.field(name).type)}
    terms = conjuncts(node.condition)
    moved = [term for term in terms if columns_of(term) <= keys and not can_fail(term, node)]
    if not moved:
        return None
    return with_rest(node, moved, below.on([filter_of(below, 0, conjunction(moved), node)]))


def filter_below_explode(node: Node, shared: Callable[[Node], bool]) -> Node | None:
    """Filter(Explode(x, items), a > 1)  ->  Explode(Filter(x, a > 1), items)"""
    if not isinstance(node, Filter) or not isinstance(below := node.inputs[0], Explode):
        return None
    terms = [] if shared(below) else conjuncts(node.condition)
    moved = [t for t in terms if below.column not in columns_of(t) and not can_fail(t, node)]
    if not moved:
        return None
    return with_rest(node, moved, below.on([filter_of(below, 0, conjunction(moved), node)]))


def equals_are_same(kind: pa.DataType) -> bool:
    """Whether no condition can tell two equal values apart, as one can 0.0 and -0.0."""
    return not pa.types.is_floating(plain(kind)) and not pa.types.is_nested(kind)


def filter_into_source(node: Node, shared: Callable[[Node], bool]) -> Node | None:
    """Filter(Source, a > 1)  ->  Filter(Source that may skip rows with a <= 1, a > 1)"""
    if not isinstance(node, Filter) or not isinstance(source := node.inputs[0], Source):
        return None
    if shared(source) or source.conditions:
        return None
    conditions = conditions_of(node.condition, schema_of(source))
    return node.on([replace(source, conditions=conditions)]) if conditions else None


def _movable(node: Filter, may_move: Callable[[Term], bool]) -> list[Term]:
    """The conjuncts to move. One that can fail goes only with all those that may guard it."""
    terms = conjuncts(node.condition)
    moved = list(filter(may_move, terms))
    return terms if len(moved) == len(terms) else [t for t in moved if not can_fail(t, node)]


def can_fail(term: Term, node: Filter) -> bool:
    return bind(term, schema_of(node.inputs[0]), node.name).can_fail


def filter_of(parent: Node, i: int, condition: Term, origin: Filter) -> Filter:
    step = derived_step(origin.step, parent.step, i)
    return replace(origin, inputs=(parent.inputs[i],), condition=condition, step=step)


def with_rest(node: Filter, moved: Sequence[Term], below: Node) -> Node:
    rest = [term for term in conjuncts(node.condition) if term not in moved]
    return replace(node, inputs=(below,), condition=conjunction(rest)) if rest else below
