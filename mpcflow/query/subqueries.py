"""Subqueries in expressions, as joins: scalar ones, EXISTS, IN, ANY and ALL."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.builder import Expr, col, lit, when
from mpcflow.expr.nodes import Call, Column, Literal, Term
from mpcflow.expr.reductions import Reduction
from mpcflow.expr.terms import conjunction
from mpcflow.expr.windows import count
from mpcflow.query.rows import Rows
from mpcflow.query.scalars.conditions import comparable, compared
from mpcflow.query.scope import QUERIES, Result, Scope, conditions_in
from mpcflow.query.text import at, require_only, unsupported

_OPERATORS: dict[type, str] = {
    exp.EQ: "==",
    exp.NEQ: "!=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_BARE = [[kind] for kind in (exp.Select, exp.Union, exp.Intersect, exp.Except)]
_UNKNOWN = lit(pa.scalar(None, pa.bool_()))
_SEVERAL_ROWS = (
    "a subquery that is used as a value gave more than one row. Aggregate it, or add LIMIT 1."
)


def value_of(node: exp.Expr, scope: Scope) -> Term | None:
    """The term for a subquery or a test of one, or for random(). None for any other node."""
    if isinstance(node, QUERIES):
        return _scalar(scope.rows, scope.query(node, scope))
    if isinstance(node, exp.Rand):
        require_only(node, "this")
        return scope.rows.random(scope.whole_number(node.this) if node.this else 0)
    if isinstance(node, exp.Exists):
        return _exists(scope.rows, _rows_of(node.this, scope))._node
    if isinstance(node, exp.Array) and [type(each) for each in node.expressions] in _BARE:
        return _listed(scope, scope.query(node.expressions[0], scope))
    if (test := _quantified(node)) is None:
        return None
    left, operator, query, opposite = test
    values, rows, columns = _compared(left, query, scope)
    if operator == "==":
        found = _exists(scope.rows, _where(rows, _equal(scope, values, columns)))
    elif len(values) > 1:
        raise unsupported(node, "Comparing several columns by anything but IN")
    else:
        found = _beyond_extremes(scope.rows, rows, operator, values[0], columns[0])
    result = when(found, True).when(_may_match(scope, rows, values, columns), _UNKNOWN)
    return (~result.otherwise(False) if opposite else result.otherwise(False))._node


def restrict(scope: Scope, *conditions: exp.Expr | None) -> None:
    """Keep the rows for which `conditions` are true. Plain parts go first, and values last."""
    parts = [part for condition in conditions for part in conditions_in(condition)]
    scope.rows.filter([scope.condition(part) for part in parts if not scope.has_subquery(part)])
    with_values = []
    for part in filter(scope.has_subquery, parts):
        with at(part):
            with_values += [] if _joined(part, scope) else [part]
    # A condition that can fail holds later joins behind it, so the semi joins must come before.
    for part in with_values:
        with at(part):
            scope.rows.filter([scope.condition(part)])


def _joined(node: exp.Expr, scope: Scope) -> bool:
    """Apply a test of a subquery as a semi or an anti join, if it is one."""
    wanted = True
    while isinstance(node, exp.Not | exp.Paren):
        wanted, node = wanted != isinstance(node, exp.Not), node.this
    if isinstance(node, exp.Exists):
        rows = _rows_of(node.this, scope)
        if rows.is_correlated:
            scope.rows.join(rows, "semi" if wanted else "anti")
        else:
            scope.rows.filter([(_exists(scope.rows, rows) == wanted)._node])
        return True
    if (test := _quantified(node)) is None or test[1] != "==":
        return False
    left, _, query, opposite = test
    values, rows, columns = _compared(left, query, scope)
    scope.rows.join(rows, "anti" if wanted == opposite else "semi", _equal(scope, values, columns))
    if wanted == opposite:
        scope.rows.filter([(~_may_match(scope, rows, values, columns))._node])
    return True


def _quantified(node: exp.Expr) -> tuple[exp.Expr, str, exp.Expr, bool] | None:
    """`node` as `left operator ANY (query)`, and whether it is the opposite of that."""
    if isinstance(node, exp.In):
        query = node.args.get("query") or next(iter(node.expressions), None)
        is_query = node.args.get("query") or isinstance(query, exp.Values)
        return (node.this, "==", query, False) if query and is_query else None
    right = node.args.get("expression")
    if type(node) not in _OPERATORS or not isinstance(right, exp.Any | exp.All):
        return None
    if not isinstance(query := right.this, exp.Query):
        return None
    operator, is_all = _OPERATORS[type(node)], isinstance(right, exp.All)
    return node.this, _OPPOSITES[operator] if is_all else operator, query, is_all


def _rows_of(query: exp.Expr, scope: Scope) -> Rows:
    rows = scope.query(query, scope).rows.copy()
    rows.complete()
    return rows


def _compared(left: exp.Expr, query: exp.Expr, scope: Scope) -> tuple[list[Term], Rows, list[str]]:
    """The values on the left, the query's rows, and their columns."""
    row = left.unnest() if isinstance(left, exp.Paren) else left
    values = [scope.checked(n) for n in (row.expressions if isinstance(row, exp.Tuple) else [left])]
    result = scope.query(query, scope)
    _require_width(len(result.fields), len(values))
    pairs = [
        comparable(scope.value(value), scope.value(field.term))
        for value, field in zip(values, result.fields, strict=True)
    ]
    fields = [replace(f, term=item.term) for f, (_, item) in zip(result.fields, pairs, strict=True)]
    return [value.term for value, _ in pairs], *Result(result.rows, fields).stored()


def _require_width(columns: int, wanted: int) -> None:
    if columns != wanted:
        raise MpcflowError(f"the subquery gives {columns} columns, but {wanted} must be here.")


def _equal(scope: Scope, values: Sequence[Term], columns: Sequence[str]) -> list[Term]:
    pairs = zip(values, map(Column, columns), strict=True)
    return [compared("==", *map(scope.value, pair)).term for pair in pairs]


def _where(rows: Rows, conditions: Sequence[Term]) -> Rows:
    rows = rows.copy()
    rows.filter(conditions)
    return rows


def _summary(outer: Rows, rows: Rows, **measures: Expr) -> list[Expr]:
    """Aggregates of the subquery for each outer row. They are null if it has no rows."""
    rows = rows.copy()
    names = {rows.catalog.fresh(name): measure._node for name, measure in measures.items()}
    rows.aggregate((), names)
    columns = rows.keep(list(names), list(names))
    _attach(outer, rows)
    return list(map(col, columns))


def _attach(outer: Rows, single: Rows) -> None:
    outer.join(single, "left" if single.is_correlated else "inner")


def _exists(outer: Rows, rows: Rows) -> Expr:
    return _summary(outer, rows, matches=count())[0].fill_null(0) > 0


def _beyond_extremes(outer: Rows, rows: Rows, operator: str, value: Term, column: str) -> Expr:
    """A value that stands in this relation to any row does so to the least or to the greatest."""
    ends = _summary(outer, rows, least=col(column).min(), greatest=col(column).max())
    low, high = (Expr(Call(operator, (value, end._node))) for end in ends)
    return low | high


def _may_match(scope: Scope, rows: Rows, values: Sequence[Term], columns: Sequence[str]) -> Expr:
    """Whether a null leaves the comparison with some row open, given that none is true."""
    if len(values) > 1:
        open_ended = (Expr(each).fill_null(True)._node for each in _equal(scope, values, columns))
        return _exists(scope.rows, _where(rows, [conjunction(open_ended)]))
    total, known = _summary(scope.rows, rows, total=count(), values=col(columns[0]).count())
    return (total.fill_null(0) > 0) & (Expr(values[0]).is_null() | (known < total))


def _listed(scope: Scope, result: Result) -> Term:
    """ARRAY(SELECT ...), in the order of its rows."""
    _require_width(len(result.fields), 1)
    rows, (column,) = result.stored()
    (items,) = _summary(scope.rows, rows, items=Expr(Reduction("list", (Column(column),))))
    none = Literal(pa.scalar([], scope.type_of(items._node)))
    return Call("coalesce", (items._node, none))


def _scalar(outer: Rows, result: Result) -> Term:
    _require_width(len(result.fields), 1)
    if result.single:
        _attach(outer, result.rows)
        return result.fields[0].term
    rows, (column,) = result.stored()
    value, found = _summary(outer, rows, value=col(column).first(), total=count())
    failure = Expr(Call("fail", (found._node,), (_SEVERAL_ROWS,)))
    return when(found > 1, failure).otherwise(value)._node
