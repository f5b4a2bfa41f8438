"""Parquet's runs of small numbers, which hold a page's levels and its places in a dictionary."""

from __future__ import annotations

import numpy as np

from mpcflow.core.jit import compiled
from mpcflow.core.unaligned import load
from mpcflow.io.snappy import Malformed

# Numbers are unpacked eight at a time, each from a whole word.
_PADDING = np.zeros(40, np.uint8)


def runs(data: np.ndarray, width: int, count: int) -> np.ndarray:
    """`count` uint32 of `width` bits, from runs that each repeat one number or pack several."""
    numbers, padded = np.empty(count + 7, np.uint32), np.concatenate([data, _PADDING])
    if width > 32 or not _fill(padded, len(data), width, numbers, count):
        raise Malformed
    return numbers[:count]


@compiled
def _fill(data: np.ndarray, end: int, width: int, numbers: np.ndarray, count: int) -> bool:
    """Whether `end` bytes held all the numbers."""
    u = np.uint64
    at, done, mask = 0, 0, u((1 << width) - 1)
    while done < count:
        head, shift, more = 0, 0, True
        while more:
            if at >= end or shift > 28:
                return False
            byte = int(data[at])
            head, more, at, shift = head | (byte & 127) << shift, byte >= 128, at + 1, shift + 7
        packed = head & 1
        length = min((head >> 1) * (8 if packed else 1), count - done)
        size = ((length if packed else 1) * width + 7) // 8
        if not length or at + size > end:
            return False
        if packed:
            for group in range((length + 7) // 8):
                start, to = u(at + group * width), u(done + 8 * group)
                for i in range(8):
                    word = load(data, start + u(i * width >> 3))
                    numbers[to + u(i)] = word >> u(i * width & 7) & mask
        else:
            number = load(data, u(at)) & u((1 << 8 * size) - 1)
            for i in range(u(done), u(done + length)):
                numbers[i] = number
        at, done = at + size, done + length
    return True
