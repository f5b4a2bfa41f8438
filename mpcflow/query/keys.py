"""Joining two flows on a list of conditions, of which the equalities become keys."""

from __future__ import annotations

from collections.abc import Sequence, Set

import pyarrow as pa

from mpcflow.base.coercion import common_type
from mpcflow.expr.builder import Expr
from mpcflow.expr.nodes import Call, Column, Term
from mpcflow.expr.terms import columns_of, conjunction
from mpcflow.logical.verbs.computed import with_terms
from mpcflow.logical.verbs.relation import Relation
from mpcflow.query.catalog import Catalog


def equality(catalog: Catalog, term: Term, names: Set[str]) -> tuple[Term, Term] | None:
    """The sides of `a = b`, if the first reads only columns in `names` and the second none."""
    if not isinstance(term, Call) or term.function != "==":
        return None
    for own, other in (term.args, term.args[::-1]):
        mine, theirs = columns_of(own), columns_of(other)
        if mine and theirs and mine <= names and not theirs & names:
            kinds = catalog.typed(own).type, catalog.typed(other).type
            return (own, other) if common_type(*kinds) not in (None, pa.null()) else None
    return None


def join_flows(
    catalog: Catalog,
    left: Relation,
    right: Relation,
    how: str,
    conditions: Sequence[Term],
    same: Sequence[tuple[str, str]] = (),
) -> Relation:
    """The flows share no column's name. In the `same` pairs of columns, null matches null."""
    names = frozenset(left.schema.names)
    found = {term: equality(catalog, term, names) for term in conditions}
    if same and how in ("right", "outer"):  # no right row may be dropped for its null key
        found = dict.fromkeys(found)
    pairs = [pair for pair in found.values() if pair]
    rest = [term for term, pair in found.items() if not pair]
    if not pairs and not same:
        if how == "inner" and not rest:
            return left.join(right, how="cross")
        return left.join(right, how=how, condition=Expr(conjunction(rest)))
    left, left_on = with_keys(catalog, left, [a for a, _ in pairs], [a for a, _ in same])
    right, right_on = with_keys(catalog, right, [b for _, b in pairs], [b for _, b in same])
    if same and pairs:
        known = (Call("~", (Call("is_null", (Column(n),)),)) for n in right_on[: len(pairs)])
        right = right.filter(Expr(conjunction(known)))
    condition = Expr(conjunction(rest)) if rest else None
    options = {"how": how, "nulls_equal": bool(same), "condition": condition}
    return left.join(right, left_on=left_on, right_on=right_on, **options)  # type: ignore[arg-type]


def with_keys(
    catalog: Catalog, flow: Relation, terms: Sequence[Term], columns: Sequence[str]
) -> tuple[Relation, list[str]]:
    """A column for each key: a copy of its own where one is a key twice."""
    names: list[str] = []
    new: dict[str, Term] = {}
    for term in (*terms, *map(Column, columns)):
        if isinstance(term, Column) and term.name not in names:
            names.append(term.name)
        else:
            names.append(catalog.fresh(term.name if isinstance(term, Column) else str(term)))
            new[names[-1]] = term
    return with_terms(flow, new, "with_columns") if new else flow, names
