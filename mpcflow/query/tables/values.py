"""VALUES, and the one row that a SELECT without FROM reads."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

import pyarrow as pa
from sqlglot import exp

from mpcflow.expr.casts import cast
from mpcflow.expr.nodes import Column, Literal, Term
from mpcflow.io.memory import MemoryReader
from mpcflow.logical.verbs.relation import Relation
from mpcflow.physical.nodes import Source
from mpcflow.query.names import Field
from mpcflow.query.rows import Rows
from mpcflow.query.scalars.casts import alike
from mpcflow.query.scope import Result, Scope, has_subquery
from mpcflow.query.sets import MODIFIERS, common_type, united
from mpcflow.query.text import at, mistake, require_only


def bind_values(node: exp.Values, scope: Scope) -> Result:
    """Constants are one table. Other rows are each a query."""
    require_only(node, "expressions", "alias", "joins", "pivots", "sample", *MODIFIERS)
    lines = [n.expressions if isinstance(n, exp.Tuple) else [n] for n in node.expressions]
    names = [f"col{i}" for i in range(len(lines[0]))]
    common, results = scope.inner((), one_row(scope)), []
    for row, line in zip(node.expressions, lines, strict=True):
        if len(line) != len(names) or not line:
            raise mistake(row, f"this row has {len(line)} values, and the first {len(names)}.")
        inner = scope.inner((), one_row(scope)) if has_subquery(row) else common
        results.append(Result(inner.rows, list(map(Field, names, map(inner.term, line)))))
    terms = [[field.term for field in result.fields] for result in results]
    with at(node):
        if not all(isinstance(term, Literal) for line in terms for term in line):
            return united(results)
        columns = [_array(name, column, scope) for name, *column in zip(names, *terms, strict=True)]
    stored = list(map(scope.catalog.fresh, names))
    rows = _rows_of(pa.table(columns, stored), scope)
    return Result(rows, list(map(Field, names, map(Column, stored))))


def _array(name: str, literals: Sequence[Term], scope: Scope) -> pa.Array:
    values = alike(list(map(scope.value, literals)))
    if not all(each.is_constant for each in values):  # some text is no number or date
        values = list(map(scope.value, literals))
    scalars = [each.term.scalar for each in values if isinstance(each.term, Literal)]
    kind = common_type(name, [each.type for each in scalars])
    runs = groupby(scalars, lambda each: each.type)
    return pa.concat_arrays([cast(pa.array(list(run), own), kind) for own, run in runs])


def _rows_of(table: pa.Table, scope: Scope) -> Rows:
    return Rows(scope.catalog, Relation(Source(reader=MemoryReader(table))), scope.all_rows)


def one_row(scope: Scope) -> Rows:
    """What a SELECT without FROM reads."""
    return _rows_of(pa.table({scope.catalog.fresh("row"): [0]}), scope)
