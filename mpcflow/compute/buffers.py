"""Key columns as the flat NumPy arrays that compiled loops read."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.nested_types import with_wide_index, without_views

_BYTES = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
_LARGE = {
    pa.string(): pa.large_string(),
    pa.string_view(): pa.large_string(),
    pa.binary(): pa.large_binary(),
    pa.binary_view(): pa.large_binary(),
}


def read_only(values: np.ndarray) -> np.ndarray:
    """The same values. numba would compile a loop twice if only some arrays were writable."""
    view = values.view()
    view.flags.writeable = False
    return view


def nulls_of(array: pa.Array) -> np.ndarray | None:
    """Which values of a `decoded` array are null. None if none is."""
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


def decoded(array: pa.Array) -> pa.Array:
    """The same values with no extension, dictionary, run or view encoding. A map is a list."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return decoded(array.storage)
    if pa.types.is_dictionary(kind):
        return widened(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        return widened(array.values).take(np.searchsorted(array.run_ends, rows, side="right"))
    if pa.types.is_map(kind):
        return decoded(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return array.cast(_LARGE[kind])
    # So that Arrow can take from nested values, and join chunks of them.
    return array.cast(with_wide_index(without_views(kind))) if kind.num_fields else array


def widened(array: pa.Array) -> pa.Array:
    """`decoded`, with offsets that let strings grow past 2 GiB."""
    array = decoded(array)
    return array.cast(_LARGE[array.type]) if array.type in _LARGE else array


def flat(column: pa.ChunkedArray) -> pa.Array:
    """The column as one `decoded` array."""
    if column.num_chunks == 1:
        return decoded(column.chunk(0))
    if column.num_chunks and (pa.types.is_primitive(column.type) or column.type in _BYTES):
        # A broadcast has a chunk from each server: too many to visit in Python.
        return column.cast(_LARGE.get(column.type, column.type)).combine_chunks()
    chunks = column.chunks or [pa.nulls(0, column.type)]
    return pa.concat_arrays([widened(chunk) for chunk in chunks])


def list_lengths(array: pa.Array) -> np.ndarray:
    """How many items each list has; 0 for a null."""
    return pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)


def integers(array: pa.Array) -> np.ndarray:
    """The stored numbers of booleans, integers, dates or times, as uint64. Nulls hold anything."""
    kind = array.type
    if pa.types.is_boolean(kind):
        return array.fill_null(False).to_numpy(zero_copy_only=False).astype(np.uint64)
    letter = "u" if pa.types.is_unsigned_integer(kind) else "i"
    values = _stored(array, f"{letter}{kind.byte_width}")
    return (values if kind.byte_width == 8 else values.astype(np.int64)).view(np.uint64)


def floats(array: pa.Array) -> np.ndarray:
    """Floats of any width as float64, with one zero and one NaN. Nulls hold anything."""
    with np.errstate(invalid="ignore"):
        values = np.add(_stored(array, f"f{array.type.byte_width}"), 0.0, dtype=np.float64)
    values[np.isnan(values)] = np.nan
    return values


def _stored(array: pa.Array, dtype: str) -> np.ndarray:
    if not len(array):
        return np.zeros(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * int(dtype[1:]))


def byte_strings(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Strings, or values of one width, as `(ends, eights)`.

    Value i lies from byte `ends[i]` up to `ends[i + 1]`. `eights[b]` is the uint64 that starts
    at byte b, so that a loop can read eight bytes at once wherever they lie.
    """
    ends, data = stored_bytes(array)
    data = data if len(data) >= 16 else np.concatenate([data, np.zeros(16, np.uint8)])
    eights = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    return read_only(ends.astype(np.int64, copy=False)), read_only(eights)


def stored_bytes(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """As `byte_strings`, but the ends in their own width, and then the plain bytes."""
    kind, buffers, rows = array.type, array.buffers(), len(array)
    if kind in _BYTES:
        width = 4 if kind in _BYTES[:2] else 8
        ends = np.frombuffer(buffers[1], f"i{width}", rows + 1, width * array.offset)
    else:
        ends = np.arange(array.offset, array.offset + rows + 1) * kind.byte_width
    return read_only(ends), read_only(np.frombuffer(buffers[-1] or b"", np.uint8))


def as_binary(array: pa.Array) -> pa.Array:
    """The `stored_bytes` of each value, as large binaries. Nulls hold anything."""
    ends, data = stored_bytes(array)
    stored = [None, pa.py_buffer(ends.astype(np.int64, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(array), stored)
