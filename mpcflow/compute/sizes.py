"""The bytes of a load: the size of the values, whatever buffers they lie in."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.compute import views
from mpcflow.compute.buffers import decoded, nulls_of, stored_bytes

_TEXT = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
LENGTH_BYTES = 4


def fixed_width(kind: pa.DataType) -> int | None:
    """The bytes that every value of this type takes, null or not. None if they vary."""
    if isinstance(kind, pa.BaseExtensionType):
        return fixed_width(kind.storage_type)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return fixed_width(kind.value_type)
    if pa.types.is_null(kind):
        return 0
    if pa.types.is_struct(kind):
        widths = [fixed_width(field.type) for field in kind]
        return None if None in widths else sum(width or 0 for width in widths)
    if pa.types.is_fixed_size_list(kind):
        item = fixed_width(kind.value_type)
        return None if item is None else item * kind.list_size
    try:
        return max(1, kind.bit_width // 8)
    except ValueError:
        return None


def row_bytes(table: pa.Table) -> int | np.ndarray:
    """The bytes of each row: one number, if all rows have the same."""
    total: int | np.ndarray = 0
    for column in table.columns:
        width = fixed_width(column.type)
        if width is None:
            each = [_value_bytes(chunk) for chunk in column.chunks]
            sizes = each[0] if len(each) == 1 else np.concatenate([np.zeros(0, np.int64), *each])
            total = np.add(sizes, total, out=sizes)
        else:
            total = total + width
    return total


def table_bytes(table: pa.Table) -> int:
    """The bytes of all rows."""
    return sum(map(column_bytes, table.columns))


def column_bytes(column: pa.ChunkedArray) -> int:
    """The bytes of one column."""
    width = fixed_width(column.type)
    if width is not None:
        return width * len(column)
    return sum(map(_chunk_bytes, column.chunks))


def _chunk_bytes(array: pa.Array) -> int:
    if (offsets := text_offsets(array)) is not None:
        return int(offsets[-1] - offsets[0]) + LENGTH_BYTES * len(array)
    if views.is_view(array.type) and len(array) and not array.null_count:
        return int(views.lengths(array).sum()) + LENGTH_BYTES * len(array)
    return int(_value_bytes(array).sum())


def bytes_between(table: pa.Table, cuts: np.ndarray) -> np.ndarray:
    """The bytes of the rows from each of the ascending `cuts` up to the next."""
    widths = list(map(fixed_width, table.schema.types))
    before = cuts * np.int64(sum(filter(None, widths)))
    for column in (table.column(i) for i, width in enumerate(widths) if width is None):
        start = 0
        for chunk in column.chunks:
            before += _bytes_before(chunk, np.clip(cuts - start, 0, len(chunk)))
            start += len(chunk)
    return before[1:] - before[:-1]


def _bytes_before(array: pa.Array, rows: np.ndarray) -> np.ndarray:
    if (offsets := text_offsets(array)) is not None:
        return offsets[rows] - offsets[0] + LENGTH_BYTES * rows
    return np.concatenate([[0], np.cumsum(_value_bytes(array))])[rows]


def text_offsets(array: pa.Array) -> np.ndarray | None:
    """Where each value starts and the last ends, if they are plain text with no null."""
    if array.type not in _TEXT[:2] or not len(array) or array.null_count:
        return None
    return stored_bytes(array)[0]


def _value_bytes(array: pa.Array) -> np.ndarray:
    kind = array.type
    width = fixed_width(kind)
    if width is not None or not len(array):
        return np.full(len(array), width or 0, np.int64)
    if isinstance(kind, pa.BaseExtensionType):
        return _value_bytes(array.storage)
    if views.is_view(kind):
        sizes = np.add(views.lengths(array), LENGTH_BYTES, dtype=np.int64)
        return sizes if (nulls := nulls_of(array)) is None else np.where(nulls, LENGTH_BYTES, sizes)
    if (offsets := text_offsets(array)) is not None:
        return np.add(np.diff(offsets), LENGTH_BYTES, dtype=np.int64)
    if kind in _TEXT:
        return pc.binary_length(array).fill_null(0).to_numpy().astype(np.int64) + LENGTH_BYTES
    if pa.types.is_run_end_encoded(kind):
        return _value_bytes(decoded(array))
    if pa.types.is_dictionary(kind):
        entries = _value_bytes(pa.concat_arrays([array.dictionary, pa.nulls(1, kind.value_type)]))
        return entries[array.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
    if pa.types.is_struct(kind):
        return np.sum([_value_bytes(child) for child in array.flatten()], axis=0)
    if pa.types.is_union(kind):
        return _union_bytes(array)
    if pa.types.is_map(kind):
        array = array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    ends = np.cumsum(pc.list_value_length(array).fill_null(0).to_numpy())
    running = np.concatenate([[0], np.cumsum(_value_bytes(array.flatten()))])
    return np.diff(running[ends], prepend=0) + LENGTH_BYTES


def _union_bytes(array: pa.UnionArray) -> np.ndarray:
    buffers, rows = array.buffers(), len(array)
    codes = np.frombuffer(buffers[1], np.int8, rows, array.offset)
    dense = array.type.mode == "dense"
    places = (
        np.frombuffer(buffers[2], np.int32, rows, 4 * array.offset) if dense else np.arange(rows)
    )
    sizes = np.zeros(rows, np.int64)
    for i, code in enumerate(array.type.type_codes):
        sizes[codes == code] = _value_bytes(array.field(i))[places[codes == code]]
    return sizes
