"""What can stand in FROM: tables, named and nested queries, VALUES, UNNEST and series."""

from __future__ import annotations

from dataclasses import replace

from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.builder import col
from mpcflow.expr.nodes import Column, Literal
from mpcflow.io.memory import RangeReader
from mpcflow.logical import nodes
from mpcflow.logical.lowering import node_of
from mpcflow.logical.verbs.building import apply
from mpcflow.logical.verbs.relation import Relation
from mpcflow.physical.nodes import Source, rewrite
from mpcflow.query.names import Field, column_names, matching, unknown
from mpcflow.query.rows import Rows
from mpcflow.query.scope import Result, Scope
from mpcflow.query.tables.pivots import pivoted
from mpcflow.query.tables.samples import sample
from mpcflow.query.tables.unnest import Unnest
from mpcflow.query.tables.values import one_row
from mpcflow.query.text import at, require_only, unsupported

UNNAMED = "unnamed_subquery"
# Without a limit on the steps, named queries that each read the one before twice would double.
_MOST_REPEATED = 64


def bind_table(node: exp.Expr, scope: Scope) -> Result:
    """One table, whose fields are columns."""
    with at(node):
        result = _as_written(node, scope)
        for pivot in node.args.get("pivots") or []:
            result = aliased(pivoted(result, pivot, scope), pivot, result.fields[0].table or "")
        sample(result.rows, node.args.get("sample"), scope)
        return result


def _as_written(node: exp.Expr, scope: Scope) -> Result:
    if (listed := Unnest.of(node)) is not None:
        if (series := _counted(listed, scope)) is not None:
            return series
        rows = one_row(scope)
        return Result(rows, listed.explode(scope.inner((), rows)))
    if isinstance(node, exp.Lateral):
        require_only(node, "this", "alias", "cross_apply")
        inner = bind_table(node.this, scope)
        return aliased(inner, node, node.this.alias) if node.alias else inner
    if not isinstance(node, exp.Table):
        return aliased(scope.query(node, scope), node, UNNAMED)
    require_only(node, "this", "db", "catalog", "alias", "joins", "pivots", "sample", "hints")
    if isinstance(node.this, exp.Values):
        return bind_table(node.this, scope)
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
    named = [old for old, name in pairs if catalog.is_named(name)] or stored[:1]
    used = stored if catalog.reads_all(node) else named
    flow = apply(nodes.Table, flow, alias=table, pairs=tuple((old, new[old]) for old in used))
    return Result(Rows(catalog, flow, scope.all_rows), fields)


def _read_again(flow: Relation) -> Relation:
    """Rows that only stream from sources are not held for a second reader, whose filters differ."""
    stack = [node_of(flow)]
    for _ in range(_MOST_REPEATED):
        node = stack.pop()
        if not isinstance(node, Source | nodes.Projection | nodes.Filter | nodes.Union):
            break
        stack += node.inputs
        if not stack:
            return Relation(rewrite([node_of(flow)], replace)[0])
    return flow


def _counted(listed: Unnest, scope: Scope) -> Result | None:
    """A series of integers between constants. No list is made, so it may be of any length."""
    series = listed.lists[0]
    if len(listed.lists) > 1 or listed.places or not isinstance(series, exp.GenerateSeries):
        return None
    given = [series.args.get(key) or exp.Literal.number(1) for key in ("start", "end", "step")]
    bounds = [scope.inner((), one_row(scope)).term(each) for each in given]
    if not all(isinstance(each, Literal) and type(each.scalar.as_py()) is int for each in bounds):
        return None
    start, end, step = map(scope.whole_number, given)
    if not step:
        raise MpcflowError("the step of a range cannot be 0.")
    reach = 0 if series.args.get("is_end_exclusive") else 1 if step > 0 else -1
    size = max(0, -((start - end - reach) // step))
    (name,) = listed.names()
    column = scope.catalog.fresh(name)
    flow = Relation(Source(reader=RangeReader(size))).select(**{column: start + step * col("id")})
    return Result(
        Rows(scope.catalog, flow, scope.all_rows), [Field(name, Column(column), listed.table)]
    )
