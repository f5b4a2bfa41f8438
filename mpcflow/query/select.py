"""One SELECT, clause by clause."""

from __future__ import annotations

from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.nodes import Term
from mpcflow.query.grouping import Items, group
from mpcflow.query.joins import bind_from
from mpcflow.query.names import Field, of_table, unknown
from mpcflow.query.ordering import numbers, result_order, result_term, sort_and_limit
from mpcflow.query.scope import Result, Scope, own_nodes
from mpcflow.query.sets import MODIFIERS
from mpcflow.query.subqueries import restrict
from mpcflow.query.tables import exploded
from mpcflow.query.text import at, require_only, unsupported
from mpcflow.query.windows import compute_windows

_CLAUSES = ("expressions", "from_", "joins", "where", "group", "windows", "hint", "laterals")
# Each of these may take away an aggregate's one row, or needs it to be there.
_AFTER_GROUPS = ("having", "qualify", "distinct", "order", "limit", "offset")


def bind_select(node: exp.Select, outer: Scope) -> Result:
    require_only(node, *_CLAUSES, *_AFTER_GROUPS, *MODIFIERS)
    for view in node.args.pop("laterals", None) or []:
        node.append("joins", exp.Join(this=view))
    aliases = {e.alias.casefold(): e.this for e in node.expressions if isinstance(e, exp.Alias)}
    scope = bind_from(node, outer, aliases)
    items = [item for each in node.expressions for item in _items(each, scope)]
    if not items:
        raise MpcflowError("SELECT needs at least one column.")
    shown = [item for _, item in items if isinstance(item, exp.Expr)]
    having, qualify, distinct, order = map(node.args.get, _AFTER_GROUPS[:4])
    late = [*shown, *filter(None, (qualify, distinct, order))]
    definitions = node.args.get("windows") or []

    single = group(node, items, [*late, *filter(None, [having]), *definitions], scope)
    restrict(scope, having)
    compute_windows(node, late, scope)
    restrict(scope, qualify)
    single &= not _unnest(shown, scope) and not any(map(node.args.get, _AFTER_GROUPS))
    fields = [Field(name, _term(item, node, scope)) for name, item in items]
    ordering, rows = result_order(node, fields, scope), scope.rows
    if distinct and distinct.args.get("on"):
        on = distinct.args["on"]
        keys = [result_term(each, fields, scope) for each in on.expressions or [on.unnest()]]
        rows.filter([(numbers(rows, ordering, keys) == 1)._node])
    elif distinct:
        columns = rows.columns((f.term for f in fields), [f.name for f in fields])
        columns = list(dict.fromkeys([*rows.links(), *columns]))
        rows.flow = rows.flow.distinct(columns)
    sort_and_limit(rows, ordering, node, scope)
    return Result(rows, fields, single)


def _term(item: exp.Expr | Term, select: exp.Select, scope: Scope) -> Term:
    if isinstance(item, exp.Expr):
        scope.computed[id(item)] = scope.checked(item)
        return scope.computed[id(item)]
    term = scope.keys.get(item, item)
    with at(select):
        scope.rows.foreign([term])
    return term


def _items(node: exp.Expr, scope: Scope) -> Items:
    if isinstance(node, exp.Alias):
        return [(node.alias, node.this)]
    star = node.this if isinstance(node, exp.Column) else node
    if not isinstance(star, exp.Star):
        return [(_title(node, scope), node)]
    with at(node):
        return _star(star, node.text("table"), scope)


def _star(star: exp.Star, table: str, scope: Scope) -> Items:
    require_only(star, "except_", "replace", "rename")
    fields = of_table(scope.fields, table)
    if not fields and table:
        raise unknown("table", table, (field.table for field in scope.fields if field.table))

    def meant(name: str, of: str = "") -> list[Field]:
        found = [each for each in of_table(fields, of) if each.name.casefold() == name.casefold()]
        if not found:
            raise unknown("column", name, (field.name for field in fields))
        return found

    left_out, replaced, renamed = (star.args.get(k) or [] for k in ("except_", "replace", "rename"))
    gone = [field for each in left_out for field in meant(each.name, each.text("table"))]
    values = {field: each.this for each in replaced for field in meant(each.alias)}
    names = {field: each.alias for each in renamed for field in meant(each.this.name)}
    return [(names.get(f, f.name), values.get(f, f.term)) for f in fields if f not in gone]


def _title(node: exp.Expr, scope: Scope) -> str:
    """What DuckDB calls a result that has no alias, or nearly so."""
    if isinstance(node.unnest(), exp.Column):
        name = node.unnest().name
        stored = [each.name for each in scope.fields if each.name.casefold() == name.casefold()]
        return name if name in stored or not stored else stored[0]
    text = node.sql("duckdb", normalize_functions="lower", comments=False)
    text = text.replace("count(*)", "count_star()")
    return f"({text})" if isinstance(node, exp.Binary) else text


def _unnest(items: list[exp.Expr], scope: Scope) -> bool:
    found = [node for item in items for node in own_nodes(item) if isinstance(node, exp.Explode)]
    done: dict[exp.Expr, Term] = {}
    for node in reversed(found):  # the inner ones first
        with at(node):
            require_only(node, "this")
            if node not in done:
                if done and not node.this.find(exp.Explode):
                    raise unsupported(node, "A second UNNEST in one SELECT", "Put them in FROM.")
                done[node] = exploded(scope.rows, scope.checked(node.this))
        scope.computed[id(node)] = done[node]
    return bool(found)
