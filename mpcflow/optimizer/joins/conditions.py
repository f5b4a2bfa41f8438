"""Moving conditions through joins, and from one side to the other.

Only conditions that cannot fail move: below a join they meet rows that find no partner.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from mpcflow.expr.binding import bind
from mpcflow.expr.logic import factored, implied, rejects_nulls
from mpcflow.expr.nodes import Column, Term
from mpcflow.expr.terms import columns_of, conjunction, conjuncts, renamed
from mpcflow.logical.join_terms import LEFT, RIGHT
from mpcflow.logical.nodes import Filter, GroupedAggregate, Join, Projection
from mpcflow.logical.schemas import schema_of
from mpcflow.optimizer.joins.sides import (
    SIDES,
    conditions_of,
    equal_keys,
    filtered,
    is_free,
    own_columns,
    with_conditions,
)
from mpcflow.physical.nodes import Node, derived_step

Shared = Callable[[Node], bool]

PADDED = {"left": {RIGHT}, "right": {LEFT}, "outer": {LEFT, RIGHT}}
# The sides whose rows may be left out if they can match nothing.
DROPS_UNMATCHED = {
    **dict.fromkeys(("inner", "cross", "semi"), SIDES),
    "left": (RIGHT,),
    "anti": (RIGHT,),
    "right": (LEFT,),
    "outer": (),
}
_TRUE = conjunction([])
_DEEPEST = 64  # the steps that are searched for conditions that hold already


def outer_into_inner(node: Node, shared: Shared) -> Node | None:
    """Filter(LeftJoin(l, r), r.a > 1)  ->  Filter(Join(l, r), r.a > 1)"""
    join = _join_below(node, shared)
    if join is None or not isinstance(node, Filter) or join.request.how not in PADDED:
        return None
    padded, schema = PADDED[join.request.how], schema_of(join)
    needed = {s for s in padded if not rejects_nulls(node.condition, own_columns(join, s), schema)}
    if needed == padded:
        return None
    how = next((how for how, sides in PADDED.items() if sides == needed), "inner")
    new = replace(join, request=replace(join.request, how=how))
    return node.on([new]) if schema_of(new).types == schema.types else None


def filter_into_join(node: Node, shared: Shared) -> Node | None:
    """Filter(Join(l, r), l.a > 1 & l.b < r.b)  ->  Join(Filter(l, a > 1), r, l.b < r.b)"""
    join = _join_below(node, shared)
    if join is None or not isinstance(node, Filter):
        return None
    terms, schema = _parts(node.condition, schema_of(join)), schema_of(join)
    safe = [term for term in terms if not _can_fail(term, schema)]
    if join.request.how in ("inner", "cross"):
        moved = terms if join.request.how == "cross" else safe
        new = with_conditions(join, [*conditions_of(join), *moved]) if moved else join
    else:
        kept = [side for side in SIDES if side not in PADDED.get(join.request.how, ())]
        new, moved = _filter_sides(join, safe, {side: own_columns(join, side) for side in kept})
    if not moved and new is join:
        return None
    rest = [term for term in terms if term not in moved]
    return filtered(new, rest, node.step, node.line)


def condition_into_sides(node: Node, shared: Shared) -> Node | None:
    """Join(l, r, l.a > 1 & l.b < r.b)  ->  Join(Filter(l, a > 1), r, l.b < r.b)"""
    if not is_free(node) or not isinstance(node, Join) or node.condition is None:
        return None
    schema = node.request.pairs(*map(schema_of, node.inputs)).result
    terms = _parts(node.condition, schema)
    names = {s: own_columns(node, s, of_pairs=True) for s in DROPS_UNMATCHED[node.request.how]}
    new, moved = _filter_sides(node, [t for t in terms if not _can_fail(t, schema)], names)
    new = with_conditions(new, [term for term in terms if term not in moved])
    return None if (new.inputs, new.request) == (node.inputs, node.request) and not moved else new


def conditions_across_keys(node: Node, shared: Shared) -> Node | None:
    """Join(Filter(l, k > 1), r, k)  ->  Join(Filter(l, k > 1), Filter(r, k > 1), k)"""
    if not is_free(node) or not isinstance(node, Join):
        return None
    for side in DROPS_UNMATCHED[node.request.how]:
        keys, schema = equal_keys(node, 1 - side), schema_of(node.inputs[side])
        known = holding(node.inputs[1 - side], keys) if keys else []
        terms = [t for t in (renamed(term, keys) for term in known) if not _can_fail(t, schema)]
        if (new := _filter_side(node, side, terms)) is not node:
            return new
    return None


def holding(node: Node, names: Collection[str], depth: int = _DEEPEST) -> list[Term]:
    """Conditions on `names` alone that filters have made true of all the node's rows."""
    if not names or not depth:
        return []
    sources: list[tuple[Node, Mapping[str, str]]] = []
    own: list[Term] = []
    if isinstance(node, Filter):
        own = [t for t in conjuncts(node.condition) if set() < columns_of(t) <= set(names)]
        sources = [(node.inputs[0], {name: name for name in names})]
    elif isinstance(node, GroupedAggregate):
        sources = [(node.inputs[0], {name: name for name in node.keys})]
    elif isinstance(node, Projection):
        outputs = node.outputs(schema_of(node.inputs[0])).items()
        sources = [(node.inputs[0], {n: t.name for n, t in outputs if isinstance(t, Column)})]
    elif isinstance(node, Join):
        kept = (side for side in SIDES if side not in PADDED.get(node.request.how, ()))
        sources = [(node.inputs[side], own_columns(node, side)) for side in kept]
    for source, old in sources:
        new = {old[name]: name for name in names if name in old}
        own += [renamed(term, new) for term in holding(source, new, depth - 1)]
    return own


def _join_below(node: Node, shared: Shared) -> Join | None:
    below = node.inputs[0] if isinstance(node, Filter) else None
    return below if isinstance(below, Join) and is_free(below) and not shared(below) else None


def _parts(condition: Term, schema: pa.Schema) -> list[Term]:
    """What branches of an OR share is a part of its own, unless their order guards one."""
    return [
        part
        for term in conjuncts(condition)
        for part in ([term] if _can_fail(term, schema) else factored(term))
        if part != _TRUE  # a join without keys has it in place of a condition
    ]


def _can_fail(term: Term, schema: pa.Schema) -> bool:
    return bind(term, schema, "filter").can_fail


def _filter_sides(
    join: Join, terms: Sequence[Term], names: Mapping[int, Mapping[str, str]]
) -> tuple[Join, list[Term]]:
    """Filter each side in `names` by what the terms imply for it. Also gives the terms used up."""
    moved: list[Term] = []
    for side, own in names.items():
        weaker = {term: implied(term, own.keys()) for term in terms if own and term not in moved}
        moved += [term for term, part in weaker.items() if part == term]
        join = _filter_side(join, side, [renamed(t, own) for t in weaker.values() if t is not None])
    return join, moved


def _filter_side(join: Join, side: int, terms: Sequence[Term]) -> Join:
    below = join.inputs[side]
    known = holding(below, {name for term in terms for name in columns_of(term)})
    new = [t for t in dict.fromkeys(p for term in terms for p in conjuncts(term)) if t not in known]
    inputs = list(join.inputs)
    inputs[side] = filtered(below, new, derived_step(below.step, join.step, side), join.line)
    return join.on(inputs)
