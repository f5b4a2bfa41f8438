"""The FROM clause: its joins, and the equalities of WHERE that join a list of tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.logic import factored
from mpcflow.expr.nodes import Call, Column, Term
from mpcflow.expr.terms import columns_of
from mpcflow.query.keys import is_key
from mpcflow.query.names import Field, find, of_table, unknown
from mpcflow.query.rows import Rows
from mpcflow.query.scalars.conditions import compared
from mpcflow.query.scope import QUERIES, Result, Scope, conditions_in, has_subquery
from mpcflow.query.subqueries import restrict
from mpcflow.query.tables.as_of import join_as_of
from mpcflow.query.tables.samples import sample
from mpcflow.query.tables.sources import UNNAMED, aliased, bind_table
from mpcflow.query.tables.unnest import UNALIASED, Unnest
from mpcflow.query.tables.values import one_row
from mpcflow.query.text import at, require_only, unsupported

_HOWS = {"LEFT": "left", "RIGHT": "right", "FULL": "outer", "SEMI": "semi", "ANTI": "anti"}
_ALWAYS = None, exp.true()


def bind_from(select: exp.Expr, outer: Scope) -> Scope:
    """The scope of a SELECT, with the rows that its FROM and WHERE give."""
    source, joins = select.args.get("from_"), select.args.get("joins") or []
    first = _item(source.this, outer) if source else Result(one_row(outer), [])
    items = _listed(first, joins, outer)
    if select.args.get("sample"):
        items = [_merged(items)]
        sample(items[0].rows, select.args["sample"], outer)
    aliases = {e.alias.casefold(): e.this for e in select.expressions if isinstance(e, exp.Alias)}
    scope = replace(_seeing(items, outer), aliases=aliases, select=select)
    parts = conditions_in(select.args.get("where"))
    plain = [scope.condition(part) for part in parts if not scope.has_subquery(part)]
    scope.visible = [_connected([item.rows for item in items], plain)]
    restrict(scope, *filter(scope.has_subquery, parts))
    return scope


def _seeing(items: Sequence[Result], outer: Scope) -> Scope:
    fields = [field for item in items for field in item.fields]
    return outer.inner(fields, *(item.rows for item in items))


def _listed(first: Result, joins: Sequence[exp.Join], outer: Scope) -> list[Result]:
    """The items that commas part, or the last CROSS JOINs. Each may read those before it."""
    items, seen = [first], _names(first.fields, set())
    last_join = max((i for i, join in enumerate(joins) if _clauses(join) - {"kind"}), default=-1)
    for i, join in enumerate(joins):
        with at(join):
            require_only(
                join, "this", "on", "using", "side", "kind", "method", "match_condition", "hint"
            )
            is_product = not _clauses(join) or (join.kind == "CROSS" and i > last_join)
            if (listed := Unnest.of(join.this)) is not None and _explodes_in_place(join, listed):
                left = _merged(items)
                added = listed.explode(_seeing([left], outer), keeps_empty=_how(join) == "left")
                items = [Result(left.rows, [*left.fields, *added])]
                restrict(_seeing(items, outer), join.args.get("on"))
            elif is_product and _how(join) == "inner":
                items.append(_item(join.this, _seeing(items, outer)))
                added = list(items[-1].fields)
            else:
                left, around = items.pop(), _seeing(items, outer)
                right = _item(join.this, _seeing([left], around))
                items.append(_join(left, right, join, around))
                added = [] if _how(join) in ("semi", "anti") else list(right.fields)
            _names(added, seen)
    return items


def _clauses(join: exp.Join) -> set[str]:
    return {key for key, value in join.args.items() if value and key != "this"}


def _how(join: exp.Join) -> str:
    applies = join.this.args.get("outer") or join.this.args.get("cross_apply") is False
    keeps = applies or join.args.get("match_condition")  # Snowflake's ASOF JOIN is a left join
    if join.kind not in ("", "INNER", "OUTER", "CROSS", "STRAIGHT_JOIN", *_HOWS):
        raise unsupported(join, f"A join of the kind {join.kind}")
    return _HOWS.get(join.kind) or _HOWS.get(join.side) or ("left" if keeps else "inner")


def _explodes_in_place(join: exp.Join, listed: Unnest) -> bool:
    """Whether the rows so far can be exploded, which needs no join."""
    if join.method or join.args.get("using") or not listed.reads_columns:
        return False
    return _how(join) == "inner" or (_how(join) == "left" and join.args.get("on") in _ALWAYS)


def _names(fields: Sequence[Field], seen: set[tuple[str, str]]) -> set[tuple[str, str]]:
    """Add the fields' full names to those `seen`, which must not have them."""
    new = {(f.table, f.name) for f in fields if f.table and f.table not in (UNNAMED, *UNALIASED)}
    if twice := new & seen:
        raise MpcflowError(f"two tables are called {min(twice)[0]!r}. Give one an alias.")
    seen |= new
    return seen


def _item(node: exp.Expr, outer: Scope) -> Result:
    """A table, or joins in brackets."""
    if isinstance(node, exp.Subquery) and _has_joins(node.this):
        require_only(node, "this", "alias", "joins")
        result = _item(node.this, outer)
        if node.alias:
            result = aliased(Result(result.rows, of_table(result.fields, "")), node, "")
    else:
        result = bind_table(node, outer)
    return _merged(_listed(result, node.args.get("joins") or [], outer))


def _has_joins(node: exp.Expr) -> bool:
    """Whether what stands in brackets is tables, and no query."""
    if isinstance(node, exp.Subquery):
        return bool(node.alias or node.args.get("joins")) or _has_joins(node.this)
    return not isinstance(node, QUERIES)


def _merged(items: Sequence[Result]) -> Result:
    rows = _connected([item.rows for item in items], [])
    return Result(rows, [field for item in items for field in item.fields])


def _join(left: Result, right: Result, join: exp.Join, outer: Scope) -> Result:
    how = _how(join)
    if join.side == "RIGHT" and how in ("semi", "anti"):
        left, right = right, left
    shared = _shared(left, right, join)
    terms, later = _compared(shared, join, outer), []
    clauses = map(join.args.get, ("on", "match_condition"))
    for part in (part for clause in clauses for part in conditions_in(clause)):
        if (term := _on(part, left, right, how, outer)) is None:
            later.append(part)
        else:
            terms += factored(term)
    if join.method == "ASOF" and not later:
        join_as_of(left.rows, right.rows, how, terms)
    elif join.method == "POSITIONAL" and not (left.rows.is_correlated or right.rows.is_correlated):
        same_place = Call("==", (left.rows.numbered(), right.rows.numbered()))
        left.rows.join(right.rows, "outer", [same_place])
    elif join.method not in ("", "NATURAL"):
        raise unsupported(join, f"This {join.method} JOIN")
    elif later and how != "inner":
        _join_by_matches(left, right, how, terms, later, outer)
    else:
        left.rows.join(right.rows, how, terms)
        for part in later:
            restrict(outer.inner([*left.fields, *right.fields], left.rows), part)
    if how in ("semi", "anti"):
        return left
    return Result(left.rows, _with_shared(left, right, shared, how))


def _compared(shared: Sequence[tuple[Field, Field]], join: exp.Join, scope: Scope) -> list[Term]:
    """The conditions of USING. In an ASOF JOIN its last column is the time."""
    operators = ["=="] * len(shared)
    if join.method == "ASOF" and shared and not join.args.get("match_condition"):
        operators[-1] = ">="
    pairs = zip(operators, shared, strict=True)
    return [compared(op, scope.value(a.term), scope.value(b.term)).term for op, (a, b) in pairs]


def _on(part: exp.Expr, left: Result, right: Result, how: str, outer: Scope) -> Term | None:
    """One condition, with any subquery joined to the side that it reads. None if it must wait."""
    if not has_subquery(part):
        return _seeing([left, right], outer).condition(part)
    if how == "inner" and not isinstance(part, exp.EQ):  # it can be no key
        return None
    for side, other in ((left, right), (right, left)):
        rows = side.rows.copy()
        rows.outer = (other.rows, *rows.outer)
        fields = [*left.fields, *right.fields]
        term = _seeing([other], outer).inner(fields, rows).condition(part)
        if other.rows.names & set(rows.outer_columns) <= set(side.rows.outer_columns):
            side.rows.become(rows)
            return term
    return None


def _join_by_matches(
    left: Result,
    right: Result,
    how: str,
    terms: Sequence[Term],
    tests: Sequence[exp.Expr],
    outer: Scope,
) -> None:
    """An inner join finds the numbers of the rows that match. The sides are joined by those."""
    numbers = left.rows.numbered(), right.rows.numbered()
    matches = left.rows.copy()
    matches.join(right.rows.copy(), "inner", terms)
    for test in tests:
        restrict(outer.inner([*left.fields, *right.fields], matches), test)
    names = [each.name for each in numbers]
    kept = map(Column, matches.keep(names, names))
    first, second = (Call("==", pair) for pair in zip(numbers, kept, strict=True))
    if how in ("semi", "anti"):
        left.rows.join(matches, how, [first])
    else:
        left.rows.join(matches, "left", [first])
        left.rows.join(right.rows, how, [second])


def _shared(left: Result, right: Result, join: exp.Join) -> list[tuple[Field, Field]]:
    """The pairs of columns that USING or NATURAL names."""
    names = [each.name for each in join.args.get("using") or []]
    if join.method == "NATURAL":
        names = [f.name for f in of_table(left.fields, "") if find(right.fields, f.name)]
        if not names:
            raise MpcflowError("the sides of this NATURAL JOIN share no column. Use CROSS JOIN.")

    def named(side: Result, name: str) -> Field:
        if (field := find(side.fields, name)) is None:
            raise unknown("column", name, (field.name for field in side.fields))
        return field

    return [(named(left, name), named(right, name)) for name in names]


def _with_shared(
    left: Result, right: Result, shared: Sequence[tuple[Field, Field]], how: str
) -> list[Field]:
    """Each shared pair shows as one column, in the left one's place."""
    partners, fields = dict(shared), []
    for field in (*left.fields, *right.fields):
        if field in partners:
            term = partners[field].term if how == "right" else field.term
            if how == "outer":
                either = Call("fill_null", (field.term, partners[field].term))
                term = Column(*left.rows.columns([either], [field.name]))
            fields.append(Field(field.name, term))
        is_shared = field in partners or field in partners.values()
        fields.append(replace(field, hidden=True) if is_shared else field)
    return fields


def _connected(tables: list[Rows], conditions: Sequence[Term]) -> Rows:
    """Join the tables in the order written, but each time the first that an equality reaches."""
    rest = list(dict.fromkeys(each for term in conditions for each in factored(term)))
    rows, *tables = tables
    while tables:
        ready = [each for each in tables if not _reads_any(each, tables)]
        keys = ((each, _keys(rows, each, rest)) for each in ready)
        table, found = next((pair for pair in keys if pair[1]), (ready[0], []))
        rest = [term for term in rest if term not in found]
        if any(rows.catalog.typed(term).can_fail for term in found):  # other conditions guard it
            for side in (rows, table):
                own = [term for term in rest if columns_of(term) <= side.names]
                rest = [term for term in rest if term not in own]
                side.filter(own)
        rows.join(table, "inner", found)
        tables.remove(table)
    rows.filter(rest)
    return rows


def _reads_any(rows: Rows, tables: Sequence[Rows]) -> bool:
    return any(table.names.intersection(rows.outer_columns) for table in tables)


def _keys(left: Rows, right: Rows, terms: Sequence[Term]) -> list[Term]:
    both = left.names | right.names
    return [t for t in terms if columns_of(t) <= both and is_key(left.catalog, t, left.names)]
