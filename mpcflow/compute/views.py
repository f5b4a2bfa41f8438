"""Arrow's string and binary views, which its own functions have to copy into plain text first.

A view has 16 bytes: the length, then up to 12 bytes of text, or else where the text lies.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

_PLAIN = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_VIEW = pa.binary(16)


def is_view(kind: pa.DataType) -> bool:
    """Whether `kind` is a view of text or of bytes."""
    return pa.types.is_string_view(kind) or pa.types.is_binary_view(kind)


def lengths(array: pa.Array) -> np.ndarray:
    """The bytes of each value. Nulls hold anything."""
    return _field(array, 0, "<i4")


def heads(array: pa.Array) -> np.ndarray:
    """The first eight bytes of values that have at most 12, as uint64. Zeros fill them up."""
    return _field(array, 4, "<u8")


def _field(array: pa.Array, at: int, dtype: str) -> np.ndarray:
    return np.ndarray(len(array), dtype, array.buffers()[1], 16 * array.offset + at, (16,))


def take(column: pa.ChunkedArray, indices: pa.Array) -> pa.Array:
    """The values at `indices`. They keep none of the column's text alive, unless that is little."""
    whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    valid, stored, *texts = whole.buffers()
    picked = pa.Array.from_buffers(_VIEW, len(whole), [valid, stored], offset=whole.offset)
    buffers = picked.take(indices).buffers()
    taken = pa.Array.from_buffers(whole.type, len(indices), [*buffers, *texts])
    if sum(text.size for text in texts) <= len(taken):
        return taken
    return taken.cast(_PLAIN[whole.type]).cast(whole.type)
