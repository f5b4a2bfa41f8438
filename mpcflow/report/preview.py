"""A result's first rows, for a terminal."""

from __future__ import annotations

import pyarrow as pa

from mpcflow.report.layout import COLUMNS, table
from mpcflow.report.wording import clip, counted, safe, width

_CELL_WIDTH = 32


def preview(first: pa.Table, rows: int | None) -> str:
    """The `first` rows of a result of `rows` (None if uncounted), with as many columns as fit."""
    columns: list[list[str]] = []
    room = COLUMNS
    for name, column in zip(first.column_names, first.columns, strict=True):
        cells = [clip(safe(cell), _CELL_WIDTH) for cell in (name, *map(_cell, column))]
        room -= max(map(width, cells)) + 2
        if room < 0:
            break
        columns.append(cells)
    heading = f"Result: the first {counted(first.num_rows, 'row')}"
    if rows is not None:
        heading = f"Result: {counted(rows, 'row')}"
    if rows is not None and first.num_rows < rows:
        heading += f", the first {first.num_rows}"
    if len(columns) < first.num_columns:
        heading += f"; {len(columns)} of {first.num_columns} columns"
    numbers = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    left = {i for i, kind in enumerate(first.schema.types) if not any(f(kind) for f in numbers)}
    return "\n".join([heading, *table(list(zip(*columns, strict=True)), left=left)])


def _cell(value: pa.Scalar) -> str:
    if not value.is_valid:
        return "null"
    try:
        plain = value.as_py()
    except (ValueError, OverflowError):  # a time that Python cannot hold
        return value.cast(pa.string()).as_py() if pa.types.is_temporal(value.type) else "…"
    return f"{plain:.6g}" if isinstance(plain, float) else str(plain)
