"""Giving a column the type that is expected of it, without changing any value."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError
from mpcflow.base.nested_types import with_one_utc, with_wide_index, without_views
from mpcflow.compute import categories
from mpcflow.compute.buffers import decoded

_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
    pa.MapType,
)
# Half of what an array with 32-bit offsets can hold.
_ARRAY_BYTES = 1 << 30


class _Misfit(Exception):
    """The values are not of the type asked for."""


def fit_column(column: pa.ChunkedArray, field: pa.Field, declared: bool) -> pa.ChunkedArray:
    """`column` as `field` says. Its encoding may change; if `declared`, its width or unit too."""
    fitted = retype(column, field.type, widths=declared)
    if fitted is None:
        advice = (
            "Return values of that type, or change schema=."
            if declared
            else "Return the same type on every server, or pass schema=."
        )
        raise MpcflowError(
            f"column {field.name!r} is {column.type} here, but {field.type} in the schema. {advice}"
        )
    if fitted.null_count and not field.nullable:
        raise MpcflowError(
            f"column {field.name!r} has nulls, but is not nullable in the schema. "
            "Pass a schema= in which it is."
        )
    return fitted


def retype(
    column: pa.Array | pa.ChunkedArray, kind: pa.DataType, *, widths: bool = True
) -> pa.ChunkedArray | None:
    """The same values as type `kind`, or None if it cannot hold them all exactly.

    Without `widths` only the encoding may change; with it also a number's type or a time's unit,
    and a struct may gain fields.
    """
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    if column.type == kind:
        return pa.chunked_array(chunks, kind)
    try:
        pieces = [piece for chunk in chunks for piece in _small_pieces(chunk)]
        if pa.types.is_dictionary(kind):
            wide = (_convert(piece, with_wide_index(kind), widths) for piece in pieces)
            pieces = [piece for each in wide for piece in categories.narrowed(each, kind)]
        return pa.chunked_array([_convert(piece, kind, widths) for piece in pieces], kind)
    except (_Misfit, pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        return None


def _small_pieces(array: pa.Array) -> list[pa.Array]:
    count = array.get_total_buffer_size() // _ARRAY_BYTES + 1
    if count == 1 or not len(array):
        return [array]
    step = -(-len(array) // count)
    return [pa.concat_arrays([array.slice(start, step)]) for start in range(0, len(array), step)]


def _convert(array: pa.Array, kind: pa.DataType, widths: bool) -> pa.Array:
    seen = array.type
    if seen == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if isinstance(seen, pa.BaseExtensionType):
        return _convert(array.storage, kind, widths)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _convert(array, kind.storage_type, widths))
    if pa.types.is_run_end_encoded(seen):
        return _convert(decoded(array), kind, widths)
    if pa.types.is_run_end_encoded(kind):
        return in_runs(_convert(array, kind.value_type, widths), kind)
    if pa.types.is_dictionary(kind):
        return _to_dictionary(array, kind, widths)
    if pa.types.is_dictionary(seen):
        return _convert(decoded(array), kind, widths)
    if isinstance(seen, _LISTS) and isinstance(kind, _LISTS):
        return _to_list(array, kind, widths)
    if pa.types.is_struct(seen) and pa.types.is_struct(kind):
        return _to_struct(array, kind, widths)
    return _to_scalars(array, kind, widths)


def in_runs(values: pa.Array, kind: pa.RunEndEncodedType) -> pa.Array:
    """`values` in a run-end encoding, which Arrow cannot make of views."""
    runs = pc.run_end_encode(values.cast(without_views(values.type)), kind.run_end_type)
    return pa.RunEndEncodedArray.from_arrays(runs.run_ends, runs.values.cast(kind.value_type), kind)


def _to_dictionary(array: pa.Array, kind: pa.DictionaryType, widths: bool) -> pa.Array:
    if not pa.types.is_dictionary(array.type):
        array = categories.encoded(_convert(array, kind.value_type, widths), kind.ordered)
    entries = _convert(array.dictionary, kind.value_type, widths)
    indices = array.indices.cast(kind.index_type)
    return pa.DictionaryArray.from_arrays(indices, entries, ordered=kind.ordered)


def _to_list(array: pa.Array, kind: pa.DataType, widths: bool) -> pa.Array:
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(array.type.field(0)))
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    items, mask = array.flatten(), array.is_null() if array.null_count else None
    if pa.types.is_map(kind):
        if not pa.types.is_struct(items.type) or items.type.num_fields != 2:
            raise _Misfit
        keys, values = items.flatten()
        keys, values = (
            _convert(keys, kind.key_type, widths),
            _convert(values, kind.item_type, widths),
        )
        return pa.MapArray.from_arrays(offsets, keys, values, type=kind, mask=mask)
    items = _convert(items, kind.value_type, widths)
    if isinstance(kind, pa.ListViewType | pa.LargeListViewType):
        views = pa.ListViewArray if pa.types.is_list_view(kind) else pa.LargeListViewArray
        return views.from_arrays(offsets[:-1], lengths, items, type=kind, mask=mask)
    return pa.LargeListArray.from_arrays(offsets, items, mask=mask).cast(kind)


def _to_struct(array: pa.StructArray, kind: pa.StructType, widths: bool) -> pa.Array:
    children = {field.name: child for field, child in zip(array.type, array.flatten(), strict=True)}
    names = {field.name for field in kind}
    if not (children.keys() <= names if widths else children.keys() == names):
        raise _Misfit
    absent = pa.nulls(len(array))
    converted = [_convert(children.get(field.name, absent), field.type, widths) for field in kind]
    return pa.StructArray.from_arrays(converted, fields=list(kind), mask=array.is_null())


def _to_scalars(array: pa.Array, kind: pa.DataType, widths: bool) -> pa.Array:
    family = _family(kind)
    if family is None or family != _family(array.type):
        raise _Misfit
    if family in ("text", "bytes") or with_one_utc(array.type) == with_one_utc(kind):
        return array.cast(kind)
    if not widths:
        raise _Misfit
    if pa.types.is_integer(array.type) and pa.types.is_decimal(kind):
        array = array.cast(pa.decimal128(20))  # Arrow would judge by the type, not the values
    converted = array.cast(kind)
    back = converted.cast(array.type)
    if not back.equals(array):
        floats = pa.types.is_floating(array.type)
        if not floats or not np.array_equal(np.asarray(back), np.asarray(array), equal_nan=True):
            raise _Misfit
    return converted


def _family(kind: pa.DataType) -> str | None:
    """Types of one family hold the same sort of value."""
    if kind in _TEXT:
        return "text"
    if kind in _BYTES or pa.types.is_fixed_size_binary(kind):
        return "bytes"
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "number"
    if pa.types.is_timestamp(kind) and kind.tz:
        return "instant"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "day and time"
    if pa.types.is_time(kind):
        return "time"
    return "duration" if pa.types.is_duration(kind) else None
