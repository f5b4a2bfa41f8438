"""Which strings hold some pieces of text, in order: LIKE '%a%b%' in a large job."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mpcflow.compute.buffers import nulls_of, stored_bytes
from mpcflow.compute.jit.decorator import compiled

# At worst each byte is compared with a whole piece, so longer ones are for RE2.
LONGEST_PIECE = 32


def hold_in_order(text: pa.Array, pieces: Sequence[bytes]) -> pa.Array:
    """Whether each string has `pieces`, none of them empty, one after another. It compiles."""
    ends, data = stored_bytes(text)
    letters, cuts = np.frombuffer(b"".join(pieces), np.uint8), np.cumsum([0, *map(len, pieces)])
    found = _search(data[ends[0] : ends[-1]], (ends - ends[0]).astype(np.int64), letters, cuts)
    return pa.array(found, mask=nulls_of(text))


@compiled
def _search(
    data: np.ndarray, ends: np.ndarray, letters: np.ndarray, cuts: np.ndarray
) -> np.ndarray:
    """Mark where three letters of the first piece fit, which vectorises, and look only there."""
    last, middle = cuts[1] - 1, cuts[1] // 2
    found, words = np.zeros(len(ends) - 1, np.bool_), np.zeros(len(data) // 8 + 1, np.uint64)
    marks, middles, lasts = words.view(np.uint8), data[middle:], data[last:]
    a, b, c = letters[0], letters[middle], letters[last]
    for at in range(len(lasts)):
        marks[at] = (data[at] == a) & (middles[at] == b) & (lasts[at] == c)
    at = row = 0
    while at < len(lasts):
        if not words[at >> 3]:
            at = (at | 7) + 1
        elif not marks[at]:
            at += 1
        else:
            while ends[row + 1] <= at:
                row += 1
            found[row] = _has_pieces(data, at, ends[row + 1], letters, cuts)
            at = ends[row + 1]
    return found


@compiled
def _has_pieces(data: np.ndarray, at: int, end: int, letters: np.ndarray, cuts: np.ndarray) -> bool:
    for piece in range(len(cuts) - 1):
        start, size, same = cuts[piece], cuts[piece + 1] - cuts[piece], 0
        while same < size:
            if at + size > end:
                return False
            if data[at + same] == letters[start + same]:
                same += 1
            else:
                at, same = at + 1, 0
        at += size
    return True
