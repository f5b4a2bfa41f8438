"""Which types can be keys, and how keys of two types are compared."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError, require_columns
from mpcflow.base.nested_types import with_known_zones
from mpcflow.compute import buffers

_UNITS = ("s", "ms", "us", "ns")
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_SIGNED = {8: pa.int8(), 16: pa.int16(), 32: pa.int32(), 64: pa.int64()}
_DIGITS = {8: 3, 16: 5, 32: 10, 64: 20}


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
    kind = _value_type(kind)
    fields = (kind.field(i).type for i in range(kind.num_fields))
    return pa.types.is_union(kind) or any(map(_has_union, fields))


def _value_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _value_type(kind.storage_type)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return _value_type(kind.value_type)
    return kind


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """A type in which values of both compare, never a dictionary. None if they do not."""
    if a == b and isinstance(a, pa.BaseExtensionType):
        return a
    a, b = _value_type(a), _value_type(b)
    if a == b or pa.types.is_null(b):
        return a
    if pa.types.is_null(a):
        return b
    if _is_number(a) and _is_number(b):
        return _common_number(a, b)
    if pa.types.is_temporal(a) and pa.types.is_temporal(b):
        return _common_temporal(a, b)
    if a in _TEXT and b in _TEXT:
        return pa.large_string()
    if all(kind in _BINARY or pa.types.is_fixed_size_binary(kind) for kind in (a, b)):
        return pa.large_binary()
    return _common_nested(a, b)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _common_number(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    if pa.types.is_floating(a) or pa.types.is_floating(b):
        return pa.float64()
    if pa.types.is_integer(a) and pa.types.is_integer(b):
        if pa.types.is_signed_integer(a) == pa.types.is_signed_integer(b):
            return a if a.bit_width > b.bit_width else b
        bits = max(kind.bit_width * (1 + pa.types.is_unsigned_integer(kind)) for kind in (a, b))
        return _SIGNED.get(bits, pa.decimal128(20, 0))
    (whole_a, scale_a), (whole_b, scale_b) = _digits(a), _digits(b)
    scale = max(scale_a, scale_b)
    precision = max(whole_a, whole_b) + scale
    if precision > 76:
        return None
    return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)


def _digits(kind: pa.DataType) -> tuple[int, int]:
    """The digits before and after the point."""
    if pa.types.is_decimal(kind):
        return kind.precision - kind.scale, kind.scale
    return _DIGITS[kind.bit_width], 0


def _common_temporal(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    unit = max(getattr(a, "unit", "s"), getattr(b, "unit", "s"), key=_UNITS.index)
    if pa.types.is_date(a) and pa.types.is_date(b):
        return pa.date64()
    if all(pa.types.is_date(kind) or pa.types.is_timestamp(kind) for kind in (a, b)):
        zones = getattr(a, "tz", None), getattr(b, "tz", None)
        # A time with no zone is no instant, so it compares with none.
        if any(zones) and not all(zones):
            return None
        return with_known_zones(pa.timestamp(unit, zones[0]))
    if pa.types.is_duration(a) and pa.types.is_duration(b):
        return pa.duration(unit)
    if pa.types.is_time(a) and pa.types.is_time(b):
        return a if a.unit == unit else b
    return None


def _common_nested(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    if buffers.is_nested_list(a) and buffers.is_nested_list(b):
        item = common_type(a.value_type, b.value_type)
        return None if item is None else pa.large_list(item)
    if pa.types.is_struct(a) and pa.types.is_struct(b) and a.names == b.names:
        fields = [common_type(x.type, y.type) for x, y in zip(a, b, strict=True)]
        if all(field is not None for field in fields):
            return pa.struct(zip(a.names, fields, strict=True))
    return None


def comparable(left: pa.Table, right: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Both tables with column i in one type, in which exactly SQL's equal values are equal.

    That is their `common_type`, unless it cannot hold one of the values (2^53 + 1 as a float,
    the year 9999 in nanoseconds). Then it is a struct, which is good for equality only.
    """
    for i, (a, b) in enumerate(zip(left.columns, right.columns, strict=True)):
        if a.type == b.type and _value_type(a.type) == a.type:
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
        a, b = cast_keys(a, _value_type(a.type)), cast_keys(b, _value_type(b.type))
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
        return buffers.decimal_numbers(array)[2]
    whole = array.fill_null(0).to_numpy()
    nearest = whole.astype(np.float64)
    in_range = nearest < np.iinfo(whole.dtype).max + 1
    back = np.where(in_range, nearest, 0).astype(whole.dtype)
    return np.where(back == whole, nearest, np.nan)
