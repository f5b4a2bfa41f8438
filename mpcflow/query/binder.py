"""Binding a whole query: its named queries, its kind, and the flow that it gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial

from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.nodes import Column
from mpcflow.logical.verbs.computed import selected
from mpcflow.logical.verbs.relation import Relation
from mpcflow.query.catalog import Catalog
from mpcflow.query.names import Field, numbered
from mpcflow.query.ordering import result_order, sort_and_limit
from mpcflow.query.scope import Result, Scope
from mpcflow.query.select import bind_select
from mpcflow.query.sets import MODIFIERS, bind_set, bind_values
from mpcflow.query.subqueries import value_of
from mpcflow.query.tables import column_names
from mpcflow.query.text import at, parse, reading, require_only


def bind_text(
    text: str,
    dialect: str,
    tables: Mapping[str, Callable[[], Relation]],
    params: Mapping[str, object],
) -> Relation:
    """The flow that computes the query in `text`."""
    with reading(text):
        query = parse(text, dialect)
        result = _bind(query, Scope(Catalog(query, tables, params), _bind, value_of))
        rows, columns = result.stored()
        names = numbered([field.name for field in result.fields])
        return selected(rows.flow, dict(zip(names, map(Column, columns), strict=True)), "select")


def _bind(node: exp.Expr, scope: Scope) -> Result:
    scope = _with_named_queries(node.args.get("with_"), scope)
    if isinstance(node, exp.Select):
        return bind_select(node, scope)
    if isinstance(node, exp.SetOperation):
        result = bind_set(node, scope)
    elif isinstance(node, exp.Values):
        result = bind_values(node, scope)
    elif isinstance(node, exp.Subquery | exp.Paren):
        require_only(node, "this", "alias", "joins", *MODIFIERS)
        result = _bind(node.this, scope)
    else:
        with at(node):
            raise MpcflowError(
                "expected a query: SELECT, WITH or VALUES. To store a result, use the flow's "
                "write_parquet."
            )
    if not any(map(node.args.get, ("order", "limit", "offset"))):
        return result
    inner = scope.inner(result.fields, result.rows)
    sort_and_limit(result.rows, result_order(node, result.fields, inner), node, inner)
    return Result(result.rows, result.fields)


def _with_named_queries(clause: exp.With | None, scope: Scope) -> Scope:
    """Each is bound once, when it is first read, and sees those before it."""
    for cte in clause.expressions if clause else ():
        bound = cache(partial(_named_query, cte, scope))
        scope = replace(scope, ctes=scope.ctes.new_child({cte.alias.casefold(): bound}))
    return scope


def _named_query(cte: exp.CTE, scope: Scope) -> Result:
    result = _bind(cte.this, scope)
    rows, columns = result.stored()
    with at(cte):
        names = column_names([field.name for field in result.fields], cte)
    return Result(rows, list(map(Field, names, map(Column, columns))))
