"""What can stand in FROM: tables, named and nested queries, VALUES, UNNEST and ranges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.builder import col
from mpcflow.expr.nodes import Column, Term
from mpcflow.io.memory import RangeReader
from mpcflow.logical import nodes
from mpcflow.logical.lowering import node_of
from mpcflow.logical.verbs.building import apply
from mpcflow.logical.verbs.relation import Relation
from mpcflow.physical.nodes import Source, rewrite, upstream
from mpcflow.query.names import Field, matching, numbered, unknown
from mpcflow.query.rows import Rows
from mpcflow.query.scope import Result, Scope
from mpcflow.query.sets import one_row
from mpcflow.query.text import at, require_only, unsupported


def bind_table(node: exp.Expr, scope: Scope) -> Result:
    """One table, whose fields are columns."""
    with at(node):
        if isinstance(node, exp.Lateral):
            require_only(node, "this", "alias", "view", "outer", "cross_apply")
            inner = bind_table(node.this, scope)
            return aliased(inner, node, node.this.alias) if node.alias else inner
        if isinstance(node, exp.Unnest | exp.Explode):
            rows = one_row(scope)
            return Result(rows, unnested(node, scope.inner((), rows), rows))
        if not isinstance(node, exp.Table):
            return aliased(scope.query(node, scope), node, "unnamed_subquery")
        require_only(node, "this", "db", "catalog", "alias", "joins")
        if isinstance(node.this, exp.GenerateSeries):
            return aliased(series := _series(node.this, scope), node, series.fields[0].name)
        if not isinstance(node.this, exp.Identifier):
            raise unsupported(node.this, advice="A query reads only the tables that it is given.")
        if not node.db and node.name.casefold() in scope.ctes:
            named = aliased(scope.ctes[node.name.casefold()](), node, node.name)
            named.rows.flow, named.rows.outer = _read_again(named.rows.flow), tuple(scope.all_rows)
            return named
        return _stored(node, scope)


def aliased(result: Result, node: exp.Expr, default: str) -> Result:
    """A query's result as a table, under the names that `node` gives it."""
    table = node.alias or default
    names = column_names([field.name for field in result.fields], node)
    rows, columns = result.stored()
    kept = rows.keep(columns, [f"{table}.{name}" for name in names])
    return Result(rows, [Field(n, Column(c), table) for n, c in zip(names, kept, strict=True)])


def column_names(names: Sequence[str], node: exp.Expr) -> list[str]:
    given = node.alias_column_names
    if len(given) > len(names):
        raise MpcflowError(f"{node.alias} has {len(names)} columns, but {len(given)} are named.")
    return numbered([*given, *names[len(given) :]])


def _stored(node: exp.Table, scope: Scope) -> Result:
    catalog, table = scope.catalog, node.alias or node.name
    for name in (".".join(part.name for part in node.parts), node.name):
        if found := matching(name, catalog.tables, str):
            break
    else:
        raise unknown("table", node.name, [*catalog.tables, *scope.ctes])
    flow = _read_again(catalog.tables[found[0]]())
    stored = flow.schema.names
    names = column_names(stored, node) if node.alias_column_names else stored
    new = {old: catalog.fresh(f"{table}.{name}") for old, name in zip(stored, names, strict=True)}
    fields = [
        Field(name, Column(own), table) for name, own in zip(names, new.values(), strict=True)
    ]
    pairs = zip(stored, names, strict=True)
    used = [old for old, name in pairs if catalog.is_read(name, node)] or stored[:1]
    flow = apply(nodes.Table, flow, label=table, pairs=tuple((old, new[old]) for old in used))
    return Result(Rows(catalog, flow, scope.all_rows), fields)


def _read_again(flow: Relation) -> Relation:
    """Rows that only stream from sources are not held for a second reader, whose filters differ."""
    root = node_of(flow)
    streams = Source | nodes.Projection | nodes.Filter | nodes.Union
    if not all(isinstance(node, streams) for node in upstream([root])):
        return flow
    return Relation(rewrite([root], replace)[0])


def _series(node: exp.GenerateSeries, scope: Scope) -> Result:
    bounds = {key: node.args.get(key) for key in ("start", "end", "step")}
    if bounds["end"] is None:
        bounds["start"], bounds["end"] = None, bounds["start"]
    start, end, step = (
        default if given is None else scope.whole_number(given)
        for given, default in zip(bounds.values(), (0, 0, 1), strict=True)
    )
    if not step:
        raise MpcflowError("the step of a range cannot be 0.")
    exclusive = node.args.get("is_end_exclusive")
    size = len(range(start, end if exclusive else end + (1 if step > 0 else -1), step))
    name = "range" if exclusive else "generate_series"
    column = scope.catalog.fresh(name)
    flow = Relation(Source(reader=RangeReader(size))).select(**{column: start + step * col("id")})
    return Result(Rows(scope.catalog, flow, scope.all_rows), [Field(name, Column(column))])


def unnested(node: exp.Expr, scope: Scope, rows: Rows) -> list[Field]:
    """Give `rows` a row for each item of the list that an UNNEST in FROM names."""
    require_only(node, "this", "expressions", "alias")
    lists = node.expressions or [node.this]
    if len(lists) > 1:
        raise unsupported(node, "UNNEST of several lists")
    (name,) = column_names(["unnest"], node)
    return [Field(name, exploded(rows, scope.term(lists[0])), node.alias or "unnest")]


def exploded(rows: Rows, items: Term) -> Term:
    """Give `rows` a row for each of the `items`, which then is the value of the returned term."""
    (source,) = rows.columns([items])
    name = rows.catalog.fresh("unnest")
    rows.flow = rows.flow.with_columns(**{name: col(source)}).explode(name)
    return Column(name)
