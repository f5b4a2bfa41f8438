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


def null_safe_equality(catalog: Catalog, term: Term, names: Set[str]) -> tuple[Term, Term] | None:
    """The same for `a IS NOT DISTINCT FROM b`, or `a = b OR (a IS NULL AND b IS NULL)`."""
    match term:
        case Call("coalesce" | "|", (test, Call("&", (Call("is_null", a), Call("is_null", b))))):
            return equality(catalog, test, names) if set(test.args) == {*a, *b} else None
    return None


def is_key(catalog: Catalog, term: Term, names: Set[str]) -> bool:
    """Whether a join whose one side has `names` can hash by this condition."""
    return bool(equality(catalog, term, names) or null_safe_equality(catalog, term, names))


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
    safe = {t: pair for t in conditions if (pair := null_safe_equality(catalog, t, names))}
    alike = [*safe.values(), *((Column(a), Column(b)) for a, b in same)]
    found = {term: equality(catalog, term, names) for term in conditions if term not in safe}
    if alike and how in ("right", "outer"):  # no right row may be dropped for its null key
        found = dict.fromkeys(found)
    pairs = [pair for pair in found.values() if pair]
    rest = [term for term, pair in found.items() if not pair]
    if not pairs and not alike:
        if how == "inner" and not rest:
            return left.join(right, how="cross")
        return left.join(right, how=how, condition=Expr(conjunction(rest)))
    left, left_on = with_keys(catalog, left, [a for a, _ in (*pairs, *alike)])
    right, right_on = with_keys(catalog, right, [b for _, b in (*pairs, *alike)])
    if alike and pairs:
        known = (Call("is_not_null", (Column(n),)) for n in right_on[: len(pairs)])
        right = right.filter(Expr(conjunction(known)))
    condition = Expr(conjunction(rest)) if rest else None
    options = {"how": how, "nulls_equal": bool(alike), "condition": condition}
    return left.join(right, left_on=left_on, right_on=right_on, **options)  # type: ignore[arg-type]


def with_keys(
    catalog: Catalog, flow: Relation, terms: Sequence[Term]
) -> tuple[Relation, list[str]]:
    """A column for each key: a copy of its own where one is a key twice."""
    names: list[str] = []
    new: dict[str, Term] = {}
    for term in terms:
        if isinstance(term, Column) and term.name not in names:
            names.append(term.name)
        else:
            names.append(catalog.fresh(term.name if isinstance(term, Column) else str(term)))
            new[names[-1]] = term
    return with_terms(flow, new, "with_columns") if new else flow, names
