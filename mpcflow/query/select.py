"""One SELECT, clause by clause."""

from __future__ import annotations

from sqlglot import exp

from mpcflow.expr.nodes import Term
from mpcflow.query.aggregates.grouping import group
from mpcflow.query.aggregates.windows import compute_windows
from mpcflow.query.names import Field
from mpcflow.query.ordering import Ordering, numbers, result_order, result_term, sort_and_limit
from mpcflow.query.scope import Lifted, Result, Scope
from mpcflow.query.select_list import select_list
from mpcflow.query.sets import MODIFIERS
from mpcflow.query.subqueries import restrict
from mpcflow.query.tables.joins import bind_from
from mpcflow.query.tables.unnest import unnest_items
from mpcflow.query.text import at, require_only

_CLAUSES = (
    "expressions",
    "from_",
    "joins",
    "where",
    "group",
    "windows",
    "laterals",
    "sample",
    "hint",
)
# Each of these may take away an aggregate's one row, or needs it to be there.
_AFTER_GROUPS = ("having", "qualify", "distinct", "order", "limit", "offset")


def bind_select(node: exp.Select, outer: Scope) -> Result:
    require_only(node, *_CLAUSES, *_AFTER_GROUPS, *MODIFIERS)
    for view in node.args.pop("laterals", None) or []:
        node.append("joins", exp.Join(this=view))
    while True:
        try:
            return _bound(node, outer)
        except Lifted as lifted:
            if lifted.select is not node:
                raise


def _bound(node: exp.Select, outer: Scope) -> Result:
    scope = bind_from(node, outer)
    items = select_list(node, scope)
    shown = [item for _, item in items if isinstance(item, exp.Expr)]
    having, qualify, distinct, order = map(node.args.get, _AFTER_GROUPS[:4])
    late = [*shown, *filter(None, (qualify, distinct, order))]
    definitions = node.args.get("windows") or []

    single = group(node, items, [*late, *filter(None, [having]), *definitions], scope)
    restrict(scope, having)
    compute_windows(node, late, scope)
    restrict(scope, qualify)
    single &= not unnest_items(shown, scope) and not any(map(node.args.get, _AFTER_GROUPS))
    fields = [Field(name, _term(item, node, scope)) for name, item in items]
    ordering, result = result_order(node, fields, scope), Result(scope.rows, fields, single)
    if distinct:
        _distinct(result, distinct.args.get("on"), ordering, scope)
    sort_and_limit(result, ordering, node, scope)
    return result


def _distinct(result: Result, on: exp.Expr | None, ordering: Ordering, scope: Scope) -> None:
    rows, fields = result.rows, result.fields
    if on:
        keys = [result_term(each, fields, scope) for each in on.expressions or [on.unnest()]]
        rows.filter([(numbers(rows, ordering, keys) == 1)._node])
    else:
        columns = rows.columns((f.term for f in fields), [f.name for f in fields])
        columns = list(dict.fromkeys([*rows.links(), *columns]))
        rows.flow = rows.flow.distinct(columns)


def _term(item: exp.Expr | Term, select: exp.Select, scope: Scope) -> Term:
    if isinstance(item, exp.Expr):
        scope.computed[id(item)] = scope.checked(item)
        return scope.computed[id(item)]
    term = scope.keys.get(item, item)
    with at(select):
        scope.rows.foreign([term])
    return term
