"""What `Flow.count` and `Flow.describe` compute."""

from __future__ import annotations

from collections.abc import Mapping

import pyarrow as pa
from pyarrow import types

from mpcflow.base.plain_types import is_text, plain
from mpcflow.compute.tables import fresh_name
from mpcflow.expr.builder import Expr, col
from mpcflow.expr.windows import count
from mpcflow.logical import nodes
from mpcflow.physical.nodes import Node, Source

_KEEP_COUNT = (nodes.Projection, nodes.Sort, nodes.Window, nodes.RowIndex, nodes.PrefixSum)
_QUARTILES = {"25%": 0.25, "50%": 0.5, "75%": 0.75}
_STATISTICS = ("count", "null_count", "mean", "std", "min", *_QUARTILES, "max")


def known_count(node: Node) -> int | None:
    """The number of rows, if a source knows it without reading them."""
    while isinstance(node, _KEEP_COUNT):
        node = node.inputs[0]
    if not isinstance(node, Source):
        return None
    node.reader.require_unchanged()
    return node.reader.rows


def statistics(schema: pa.Schema) -> dict[str, Expr]:
    """The aggregates of each column that make sense for its type."""
    return {
        f"{statistic} of {field.name}": value
        for field in schema
        for statistic, value in _of_column(field).items()
    }


def _of_column(field: pa.Field) -> dict[str, Expr]:
    column, kind = col(field.name), plain(field.type)
    column = column.cast(kind) if types.is_run_end_encoded(field.type) else column
    found = {"count": column.count(), "null_count": count() - column.count()}
    if _is_numeric(kind):
        found |= {"mean": column.mean(), "std": column.std()}
    if _is_numeric(kind) or is_text(kind) or _is_time(kind):
        found |= {"min": column.min(), "max": column.max()}
    if _is_numeric(kind) and not types.is_boolean(kind):
        found |= {name: column.quantile(q) for name, q in _QUARTILES.items()}
    return found


def described(schema: pa.Schema, row: pa.Table) -> pa.Table:
    """The `row` of `statistics`, as a row for each statistic: floats for numbers, else text."""
    columns = {fresh_name("statistic", schema): pa.array(_STATISTICS)}
    found: Mapping[str, pa.ChunkedArray] = dict(zip(row.column_names, row.columns, strict=True))
    for field in schema:
        cells = [found.get(f"{each} of {field.name}", [pa.scalar(None)])[0] for each in _STATISTICS]
        if _is_numeric(plain(field.type)):
            floats = [float(cell.as_py()) if cell.is_valid else None for cell in cells]
            columns[field.name] = pa.array(floats, pa.float64())
        else:
            columns[field.name] = pa.array(map(_text, cells), pa.string())
    return pa.table(columns)


def _text(cell: pa.Scalar) -> str | None:
    if cell.is_valid and types.is_duration(cell.type):
        return f"{cell.value} {cell.type.unit}"
    return pa.repeat(cell, 1).cast(pa.string())[0].as_py()


def _is_numeric(kind: pa.DataType) -> bool:
    tests = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    return any(test(kind) for test in tests)


def _is_time(kind: pa.DataType) -> bool:
    return types.is_temporal(kind) and not types.is_interval(kind)
