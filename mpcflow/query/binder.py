"""Binding a whole query: its named queries, its kind, and the flow that it gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from sqlglot import exp

from mpcflow.expr.nodes import Column
from mpcflow.logical.verbs.computed import selected
from mpcflow.logical.verbs.relation import Relation
from mpcflow.query.catalog import Catalog
from mpcflow.query.named import with_named_queries
from mpcflow.query.names import numbered
from mpcflow.query.ordering import result_order, sort_and_limit
from mpcflow.query.scope import Result, Scope
from mpcflow.query.select import bind_select
from mpcflow.query.sets import MODIFIERS, bind_set, name_positions
from mpcflow.query.subqueries import value_of
from mpcflow.query.tables.values import bind_values
from mpcflow.query.text import mistake, parse, reading, require_only, unsupported

_PIVOT_ADVICE = (
    "Write FROM t PIVOT (sum(x) FOR k IN ('a', 'b')), or FROM t UNPIVOT (x FOR k IN (a, b))."
)


def bind_text(
    text: str,
    dialect: str,
    tables: Mapping[str, Callable[[], Relation]],
    params: Mapping[str, object],
) -> Relation:
    """The flow that computes the query in `text`."""
    with reading(text):
        query = parse(text, dialect)
        result = _bind(query, Scope(Catalog(query, dialect, tables, params), _bind, value_of))
        rows, columns = result.stored()
        names = numbered([field.name for field in result.fields])
        return selected(rows.flow, dict(zip(names, map(Column, columns), strict=True)), "select")


def _bind(node: exp.Expr, scope: Scope) -> Result:
    scope = with_named_queries(node.args.get("with_"), scope)
    if isinstance(node, exp.Select):
        return bind_select(node, scope)
    if isinstance(node, exp.SetOperation):
        result = bind_set(node, scope)
    elif isinstance(node, exp.Values):
        result = bind_values(node, scope)
    elif isinstance(node, exp.Subquery | exp.Paren):
        require_only(node, "this", "alias", "joins", "pivots", "sample", *MODIFIERS)
        result = _bind(node.this, scope)
    elif isinstance(node, exp.Pivot):
        raise unsupported(node, "This form of PIVOT or UNPIVOT", _PIVOT_ADVICE)
    else:
        raise mistake(
            node,
            "expected a query: SELECT, WITH or VALUES. To store a result, use the flow's "
            "write_parquet.",
        )
    if not any(map(node.args.get, ("order", "limit", "offset"))):
        return result
    name_positions(node, result.fields)
    inner = scope.inner(result.fields, result.rows)
    sort_and_limit(result, result_order(node, result.fields, inner), node, inner)
    return Result(result.rows, result.fields)
