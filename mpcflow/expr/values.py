"""The values of an expression: a column, or one value for every row."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

Values: TypeAlias = pa.ChunkedArray | pa.Array | pa.Scalar


def for_each_row(values: Values, rows: int) -> pa.ChunkedArray | pa.Array:
    """`values`, or one value repeated for `rows`."""
    if not isinstance(values, pa.Scalar):
        return values
    return pa.repeat(values, rows) if rows else pa.nulls(0, values.type)  # Arrow fails on a list


def as_column(values: Values, rows: int) -> pa.ChunkedArray:
    """`values` in chunks. One value is repeated for `rows`."""
    values = for_each_row(values, rows)
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def on_arrays(function: Callable[[pa.Array], pa.Array], values: Values) -> Values:
    """A row-wise `function` of one array, applied to values in any form."""
    if isinstance(values, pa.Scalar):
        return function(pa.repeat(values, 1))[0]
    if isinstance(values, pa.ChunkedArray):
        return pa.chunked_array(map(function, values.chunks or [pa.nulls(0, values.type)]))
    return function(values)


def in_batches(function: Callable[..., pa.Array], *values: Values) -> Values:
    """A row-wise `function` of arrays of one length and of scalars. It gets at least one array."""
    columns = [each for each in values if not isinstance(each, pa.Scalar)]
    if not columns:
        return function(pa.repeat(values[0], 1), *values[1:])[0]
    if not any(isinstance(each, pa.ChunkedArray) for each in columns):
        return function(*values)
    batches = pa.table(columns, names=[""] * len(columns)).to_batches()
    found = []
    for arrays in [batch.columns for batch in batches] or [[pa.nulls(0, c.type) for c in columns]]:
        rest = iter(arrays)
        found.append(function(*(v if isinstance(v, pa.Scalar) else next(rest) for v in values)))
    return pa.chunked_array(found)


def aligned(function: Callable[..., pa.Array], *values: Values) -> Values:
    """A row-wise `function` of arrays of one length, applied to values in any form."""

    def on_batch(*batch: Values) -> pa.Array:
        rows = next(len(each) for each in batch if not isinstance(each, pa.Scalar))
        return function(*(for_each_row(each, rows) for each in batch))

    return in_batches(on_batch, *values)


def relabelled(values: Values, kind: pa.DataType) -> Values:
    """The same bits under another type of that width. Nothing is checked or copied."""
    return on_arrays(lambda array: array.view(kind), values)


def any_true(flags: Values) -> bool:
    """Whether some row's flag is true."""
    return bool((flags if isinstance(flags, pa.Scalar) else pc.any(flags)).as_py())
