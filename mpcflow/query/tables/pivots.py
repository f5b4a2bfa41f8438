"""PIVOT and UNPIVOT, as the GROUP BY and the UNION ALL that they stand for."""

from __future__ import annotations

from functools import reduce
from itertools import product

from sqlglot import exp

from mpcflow.query.aggregates.grouping import aggregates_in
from mpcflow.query.names import Field, of_table
from mpcflow.query.scope import Result, Scope
from mpcflow.query.text import require_only, unsupported

# What sqlglot notes of a dialect's way to name the columns.
_NAMING = (
    *("columns", "identify_pivot_strings", "prefixed_pivot_columns", "pivot_column_naming"),
    "value_columns_first",
)


def pivoted(table: Result, pivot: exp.Pivot, scope: Scope) -> Result:
    """The table, turned as `pivot` says."""
    clauses = "expressions", "fields", "unpivot", "include_nulls", "group", "alias"
    require_only(pivot, *clauses, *_NAMING)
    if not all(each.expressions for each in pivot.fields) or pivot.find(exp.PivotAny, exp.Select):
        raise unsupported(
            pivot, "A PIVOT whose columns depend on the rows", "List them in IN (...)."
        )
    fields, name = of_table(table.fields, ""), table.fields[0].table or "pivot"
    parts = (*pivot.expressions, *pivot.fields)
    read = {column.name.casefold() for part in parts for column in part.find_all(exp.Column)}
    others = [_column(field) for field in fields if field.name.casefold() not in read]
    source = exp.Select().from_(exp.table_(name, quoted=True))
    query = (_stacked if pivot.unpivot else _spread)(pivot, source, others)
    inside = scope.naming(name, lambda: Result(table.rows, fields))
    return inside.query(query, inside)


def _column(field: Field) -> exp.Expr:
    return exp.column(field.name, quoted=True)


def _spread(pivot: exp.Pivot, source: exp.Select, keys: list[exp.Expr]) -> exp.Expr:
    keys = pivot.args["group"].expressions if pivot.args.get("group") else keys
    choices = [
        [_matches(each.this, v.unalias()) for v in each.expressions] for each in pivot.fields
    ]
    cells = [
        _filtered(measure.unalias(), exp.and_(*tests))
        for tests in product(*choices)
        for measure in pivot.expressions
    ]
    names = [each.name for each in pivot.args.get("columns") or []]
    if len(names) != len(cells):
        raise unsupported(pivot, "This PIVOT", "Write its columns as sum(x) FILTER (k = 'a').")
    named = (exp.alias_(cell, name, quoted=True) for cell, name in zip(cells, names, strict=True))
    query = source.select(*(key.copy() for key in keys), *named)
    return query.group_by(*(key.copy() for key in keys)) if keys else query


def _matches(column: exp.Expr, value: exp.Expr) -> exp.Expr:
    bare = isinstance(value, exp.Column)  # IN (north, south)
    value = exp.Literal.string(value.name) if bare else value.copy()
    return exp.NullSafeEQ(this=column.copy(), expression=value)


def _filtered(measure: exp.Expr, test: exp.Expr) -> exp.Expr:
    measure = exp.paren(measure)
    for call in aggregates_in(measure):
        call.replace(exp.Filter(this=call.copy(), expression=exp.Where(this=test.copy())))
    return measure


def _stacked(pivot: exp.Pivot, source: exp.Select, others: list[exp.Expr]) -> exp.Expr:
    if len(pivot.fields) + len(pivot.expressions) > 2 or pivot.find(exp.Tuple):
        raise unsupported(pivot, "An UNPIVOT into several columns of values", "Use UNION ALL.")
    (listed,), (values,) = pivot.fields, pivot.expressions
    branches: list[exp.Query] = []
    for each in listed.expressions:
        label = exp.Literal.string(each.args["alias"].name if each.args.get("alias") else each.name)
        pair = [
            exp.alias_(label, listed.this.name, quoted=True),
            exp.alias_(each.unalias(), values.name, quoted=True),
        ]
        pair = pair[::-1] if pivot.args.get("value_columns_first") else pair
        branch = source.select(*(other.copy() for other in others), *pair)
        known = each.unalias().copy().is_(exp.null()).not_()
        branches.append(branch if pivot.args.get("include_nulls") else branch.where(known))
    return reduce(lambda a, b: exp.Union(this=a, expression=b, distinct=False), branches)
