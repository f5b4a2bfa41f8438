"""Which types can be keys, and how keys of two types are compared."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.coercion import common_type
from mpcflow.base.errors import MpcflowError, require_columns
from mpcflow.base.plain_types import value_type
from mpcflow.compute import buffers
from mpcflow.compute.decimals import decimal_numbers

_SIGNED = {32: pa.int32(), 64: pa.int64()}


def require_keys(schema: pa.Schema, columns: Iterable[str], where: str) -> None:
    """Refuse `columns` that are missing, or whose values cannot be told equal."""
    columns = list(columns)
    require_columns(schema, columns, where)
    for name in columns:
        kind = schema.field(name).type
        if _has_union(kind):
            raise MpcflowError(
                f"{where}: column {name!r} is {kind}, and a union cannot be a key. "
                "Cast it to one type first."
            )


def _has_union(kind: pa.DataType) -> bool:
    kind = value_type(kind)
    fields = (kind.field(i).type for i in range(kind.num_fields))
    return pa.types.is_union(kind) or any(map(_has_union, fields))


def comparable(left: pa.Table, right: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Both tables with column i in one type, in which exactly SQL's equal values are equal.

    That is their `common_type`, unless it cannot hold one of the values (2^53 + 1 as a float,
    the year 9999 in nanoseconds). Then it is a struct, which is good for equality only.
    """
    for i, (a, b) in enumerate(zip(left.columns, right.columns, strict=True)):
        if a.type == b.type and value_type(a.type) == a.type:
            continue
        kind = common_type(a.type, b.type)
        names = left.column_names[i], right.column_names[i]
        if kind is None:
            raise MpcflowError(
                f"column {names[0]!r} is {a.type} and column {names[1]!r} is {b.type}, "
                "which cannot be compared. Cast one of them."
            )
        x, y = _in_one_type(a, b, kind)
        left, right = left.set_column(i, names[0], x), right.set_column(i, names[1], y)
    return left, right


def _in_one_type(
    a: pa.ChunkedArray, b: pa.ChunkedArray, kind: pa.DataType
) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    x, y = cast_keys(a, kind), cast_keys(b, kind)
    if kind in (pa.float64(), pa.date64()) or hasattr(kind, "unit"):
        a, b = cast_keys(a, value_type(a.type)), cast_keys(b, value_type(b.type))
        if x.null_count > a.null_count or y.null_count > b.null_count:
            return _with_lost_values(a, x), _with_lost_values(b, y)
    return x, y


def _with_lost_values(original: pa.ChunkedArray, cast: pa.ChunkedArray) -> pa.ChunkedArray:
    """`cast`, and beside it the text of each value that it could not hold."""
    values, held = original.combine_chunks(), cast.combine_chunks()
    lost = pc.if_else(held.is_null(), values, pa.scalar(None, values.type))
    if pa.types.is_temporal(lost.type):
        lost = lost.view(_SIGNED[lost.type.bit_width])
    fields = [held, lost.cast(pa.large_string())]
    return pa.chunked_array(
        [pa.StructArray.from_arrays(fields, ["value", "lost"], mask=values.is_null())]
    )


def cast_keys(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """`column` in its `common_type` with another. A value that this cannot hold becomes null."""
    if column.type == kind:
        return column
    return pa.chunked_array([_cast(chunk, kind) for chunk in column.chunks if len(chunk)], kind)


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(kind) and pa.types.is_dictionary(array.type):
        indices, entries = array.indices.cast(kind.index_type), array.dictionary
        entries = _cast(entries, kind.value_type)
        return pa.DictionaryArray.from_arrays(indices, entries, ordered=kind.ordered)
    array = buffers.decoded(array)
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if pa.types.is_floating(kind) and not pa.types.is_floating(array.type):
        nearest = _exact_floats(array)
        return pa.array(nearest, mask=np.isnan(nearest) | np.asarray(array.is_null()))
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        cast = array.cast(kind, safe=False)
        fits = pc.equal(cast.cast(array.type, safe=False), array)
        return pc.if_else(fits, cast, pa.scalar(None, kind))
    try:
        return array.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise MpcflowError(
            f"keys of type {array.type} cannot be compared as {kind}: {error}. "
            "Give both sides one type."
        ) from None


def _exact_floats(array: pa.Array) -> np.ndarray:
    """Integers or decimals as floats; NaN where no float stands for the value."""
    if pa.types.is_decimal(array.type):
        return decimal_numbers(array)[2]
    whole = array.fill_null(0).to_numpy()
    nearest = whole.astype(np.float64)
    in_range = nearest < np.iinfo(whole.dtype).max + 1
    back = np.where(in_range, nearest, 0).astype(whole.dtype)
    return np.where(back == whole, nearest, np.nan)
