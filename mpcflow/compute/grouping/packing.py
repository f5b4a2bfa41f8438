"""Keys of several small columns as one word each, which needs no hashing and no check."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from mpcflow.base.plain_types import is_text
from mpcflow.compute import buffers, views

_LONGEST_TEXT = 7  # and three bits for the length
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(8)], np.uint64)


def packed(keys: pa.Table) -> np.ndarray | None:
    """Words that are equal just where the rows are, if integers and short text allow that."""
    if not all(map(_may_be_small, keys.columns)):
        return None
    total, room = np.zeros(keys.num_rows, np.uint64), 1 << 63
    for column in keys.columns:
        pieces = [_words(chunk) for chunk in column.chunks if len(chunk)]
        if len(words := [each for each in pieces if each is not None]) < len(pieces):
            return None
        low = min(int(each.min()) for each in words)
        span = max(int(each.max()) for each in words) - low + 1
        if not (room := room // span):
            return None
        total *= np.uint64(span)
        total += (np.concatenate(words) - low).view(np.uint64)
    return total


def _may_be_small(column: pa.ChunkedArray) -> bool:
    kind = column.type
    is_word = pa.types.is_integer(kind) or pa.types.is_date(kind)
    return not column.null_count and (is_word or is_text(kind) or views.is_view(kind))


def _words(array: pa.Array) -> np.ndarray | None:
    """An int64 for each value. None if some text is too long."""
    if views.is_view(array.type):
        if (lengths := views.lengths(array)).max() > _LONGEST_TEXT:
            return None
        text = views.heads(array)
    elif is_text(array.type):
        ends, data = buffers.stored_bytes(array)
        if (lengths := np.diff(ends)).max() > _LONGEST_TEXT:
            return None
        padded = np.concatenate([data[ends[0] : ends[-1]], np.zeros(8, np.uint8)])
        eights = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
        text = eights[ends[:-1] - ends[0]] & _FIRST_BYTES[lengths]
    else:
        return buffers.integers(array).view(np.int64)
    return text.view(np.int64) << 3 | lengths
