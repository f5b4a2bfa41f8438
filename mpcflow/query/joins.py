"""The FROM clause: its joins, and the equalities of WHERE that join a list of tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.logic import factored
from mpcflow.expr.nodes import Call, Column, Term
from mpcflow.expr.terms import columns_of
from mpcflow.query.as_of import join_as_of
from mpcflow.query.keys import equality
from mpcflow.query.names import Field, find, of_table, unknown
from mpcflow.query.rows import Rows
from mpcflow.query.scope import Result, Scope, conditions_in, has_subquery
from mpcflow.query.sets import one_row
from mpcflow.query.subqueries import restrict
from mpcflow.query.tables import aliased, bind_table, unnested
from mpcflow.query.text import at, require_only, unsupported

_HOWS = {"LEFT": "left", "RIGHT": "right", "FULL": "outer", "SEMI": "semi", "ANTI": "anti"}


def bind_from(select: exp.Expr, outer: Scope, aliases: Mapping[str, exp.Expr]) -> Scope:
    """The scope of a SELECT, with the rows that its FROM and WHERE give."""
    source = select.args.get("from_")
    joins = select.args.get("joins") or []
    items = _listed(source.this, joins, outer) if source else [Result(one_row(outer), [])]
    scope = replace(_seeing(items, outer), aliases=aliases)
    parts = conditions_in(select.args.get("where"))
    plain = [scope.condition(part) for part in parts if not has_subquery(part)]
    scope.visible = [_connected([item.rows for item in items], plain)]
    for part in filter(has_subquery, parts):
        restrict(scope, part)
    return scope


def _seeing(items: Sequence[Result], outer: Scope) -> Scope:
    fields = [field for item in items for field in item.fields]
    return outer.inner(fields, *(item.rows for item in items))


def _listed(first: exp.Expr, joins: Sequence[exp.Join], outer: Scope) -> list[Result]:
    """The items that commas part. Each may read those before it."""
    items = [_item(first, outer)]
    for join in joins:
        with at(join):
            require_only(join, "this", "on", "using", "side", "kind", "method")
            is_comma = not any(value for key, value in join.args.items() if key != "this")
            table = join.this.this if isinstance(join.this, exp.Lateral) else join.this
            if isinstance(table, exp.Unnest | exp.Explode) and not _is_outer(join):
                items = [_unnest(_merged(items), join, table, outer)]
            elif is_comma and not _is_outer(join):
                items.append(_item(join.this, _seeing(items, outer)))
            else:
                items[-1] = _join(items[-1], join, _seeing(items[:-1], outer))
            _require_own_names(items)
    return items


def _is_outer(join: exp.Join) -> bool:
    return (
        bool(join.side or join.this.args.get("outer")) or join.this.args.get("cross_apply") is False
    )


def _require_own_names(items: Sequence[Result]) -> None:
    seen = set()
    for field in (field for item in items for field in item.fields):
        if field.table not in (None, "unnamed_subquery", "unnest"):
            if (key := (field.table, field.name)) in seen:
                raise MpcflowError(f"two tables are called {field.table!r}. Give one an alias.")
            seen.add(key)


def _item(node: exp.Expr, outer: Scope) -> Result:
    """A table, or joins in brackets."""
    if isinstance(node, exp.Subquery) and not isinstance(node.unnest(), exp.Query | exp.Values):
        result = _item(node.this, outer)
        if node.alias:
            result = aliased(Result(result.rows, of_table(result.fields, "")), node, "")
        return _merged(_listed_after(result, node, outer))
    if isinstance(node, exp.Table | exp.Subquery) and node.args.get("joins"):
        return _merged(_listed_after(bind_table(node, outer), node, outer))
    return bind_table(node, outer)


def _listed_after(first: Result, node: exp.Expr, outer: Scope) -> list[Result]:
    for join in node.args.get("joins") or []:
        with at(join):
            first = _join(first, join, outer)
    return [first]


def _merged(items: Sequence[Result]) -> Result:
    rows = _connected([item.rows for item in items], [])
    return Result(rows, [field for item in items for field in item.fields])


def _unnest(left: Result, join: exp.Join, node: exp.Expr, outer: Scope) -> Result:
    if node is not join.this and join.this.alias:
        node.set("alias", join.this.args["alias"])
    fields = [*left.fields, *unnested(node, _seeing([left], outer), left.rows)]
    restrict(outer.inner(fields, left.rows), join.args.get("on"))
    return Result(left.rows, fields)


def _join(left: Result, join: exp.Join, outer: Scope) -> Result:
    if join.method not in ("", "NATURAL", "ASOF"):
        raise unsupported(join, f"{join.method} JOIN")
    right = _item(join.this, _seeing([left], outer))
    how = _HOWS.get(join.kind) or _HOWS.get(join.side) or ("left" if _is_outer(join) else "inner")
    if join.side == "RIGHT" and how in ("semi", "anti"):
        left, right = right, left
    shared = _shared(left, right, join)
    terms: list[Term] = [Call("==", (a.term, b.term)) for a, b in shared]
    parts = conditions_in(join.args.get("on"))
    later = [part for part in parts if how == "inner" and has_subquery(part)]
    terms += [_on(part, left, right, outer) for part in parts if not any(part is n for n in later)]
    if join.method == "ASOF":
        if shared:
            terms[len(shared) - 1] = Call(">=", terms[len(shared) - 1].args)
        join_as_of(left.rows, right.rows, how, terms)
    else:
        left.rows.join(right.rows, how, [each for term in terms for each in factored(term)])
    if how in ("semi", "anti"):
        return left
    fields = _with_shared(left, right, shared, how)
    for part in later:
        restrict(outer.inner(fields, left.rows), part)
    return Result(left.rows, fields)


def _on(part: exp.Expr, left: Result, right: Result, outer: Scope) -> Term:
    """A subquery in an outer join's condition is joined to the side that it reads."""
    scope = _seeing([left, right], outer)
    if not has_subquery(part):
        return scope.condition(part)
    for side, other in ((left, right), (right, left)):
        rows = side.rows.copy()
        rows.outer = (other.rows, *rows.outer)
        term = _seeing([other], outer).inner(side.fields, rows).condition(part)
        if not other.rows.names & set(rows.outer_columns):
            side.rows.become(rows)
            return term
    raise unsupported(part, "A subquery that reads both sides of an outer join")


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
    return [t for t in terms if columns_of(t) <= both and equality(left.catalog, t, left.names)]
