"""A flow from the text of a query."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

from mpcflow.api.flow import Flow
from mpcflow.api.sources import from_data
from mpcflow.base.errors import MpcflowError
from mpcflow.expr.builder import Expr
from mpcflow.logical.lowering import node_of
from mpcflow.logical.verbs.relation import Relation


def sql(
    query: str,
    tables: Mapping[str, Any] | None = None,
    *,
    dialect: str = "duckdb",
    params: Mapping[str, object] | Sequence[object] | None = None,
) -> Flow:
    """The result of one query, which reads nothing but `tables`.

    `tables` maps names to flows, or to what `from_data` takes. `params` has values for `$name`
    in a dict, or for `?` and `$1` in a list. They are never pasted into the text.
    """
    from mpcflow.query.binder import bind_text  # sqlglot is slow to import

    tables = {} if tables is None else tables
    if not isinstance(query, str):
        raise MpcflowError(f"sql: expected the text of a query, not {type(query).__name__}.")
    if not isinstance(tables, Mapping) or not all(isinstance(name, str) for name in tables):
        raise MpcflowError('sql: tables must be a dict by name, such as {"orders": flow}.')
    opened = {name: cache(partial(_table, name, table)) for name, table in tables.items()}
    return Flow(node_of(bind_text(query, dialect, opened, _by_name(params))))


def _table(name: str, table: object) -> Relation:
    try:
        return Relation(node_of(table if isinstance(table, Flow) else from_data(table)))
    except MpcflowError as error:
        raise MpcflowError(f"table {name!r}: {error}") from None


def _by_name(params: object) -> dict[str, object]:
    if isinstance(params, list | tuple):
        params = {str(place): value for place, value in enumerate(params, 1)}
    if not isinstance(params := params or {}, Mapping):
        raise MpcflowError(f"sql: params must be a dict or a list of values, not {params!r}.")
    if any(isinstance(value, Expr) for value in params.values()):
        raise MpcflowError("sql: params are plain values, not expressions.")
    return {str(name): value for name, value in params.items()}
