"""Moving every row of a table to a given place, in one pass over its chunks.

`take`, which serves small jobs, first joins the chunks and then reads them out of order. The
compiled loops read flat columns in order, and only the writes jump.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mpcflow.compute.buffers import read_only
from mpcflow.compute.jit.decorator import compiled, use_compiled
from mpcflow.compute.tables import take

_WORDS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64, 16: np.complex128}
_FEW_ROWS = 4096  # too few to be worth loading a compiled loop for


def permute(table: pa.Table, places: np.ndarray, cuts: Sequence[int]) -> list[pa.Table]:
    """Row i goes to `places[i]`. Gives the new rows from each of `cuts` up to the next."""
    spans = list(pairwise(cuts))
    places = read_only(places.astype(np.uint32, copy=False))
    moved: dict[int, Sequence[pa.Array | pa.ChunkedArray]] = {}
    for i, column in enumerate(table.columns):
        direct = use_compiled() and len(column) >= _FEW_ROWS and not column.null_count
        if direct and (word := _word_of(column.type)):
            moved[i] = _permute_words(column, word, places, spans)
        elif direct and _is_short_text(column):
            moved[i] = _permute_text(column, places, spans)
    if others := [i for i in range(table.num_columns) if i not in moved]:
        order = inverse(places)
        taken = [take(table.select(others), order[start:end]).columns for start, end in spans]
        moved.update(zip(others, zip(*taken, strict=True), strict=True))
    pieces = zip(*(moved[i] for i in range(table.num_columns)), strict=True)
    return [pa.Table.from_arrays(list(piece), schema=table.schema) for piece in pieces]


def inverse(permutation: np.ndarray) -> np.ndarray:
    """For each number, where it stands in `permutation`."""
    found = np.empty(len(permutation), np.uint32)
    found[permutation] = np.arange(len(permutation), dtype=np.uint32)
    return found


def _word_of(kind: pa.DataType) -> type[np.number] | None:
    flat = pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
    return _WORDS.get(kind.bit_width / 8) if flat and not pa.types.is_null(kind) else None


def _is_short_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.binary()) and column.nbytes < 1 << 30


def _permute_words(
    column: pa.ChunkedArray,
    word: type[np.number],
    places: np.ndarray,
    spans: Sequence[tuple[int, int]],
) -> list[pa.Array]:
    width = column.type.byte_width
    buffer = pa.allocate_buffer(len(column) * width)
    moved, start = np.frombuffer(buffer, word), 0
    for chunk in filter(len, column.chunks):
        values = np.frombuffer(chunk.buffers()[1], word, len(chunk), chunk.offset * width)
        _place(read_only(values), places[start : start + len(chunk)], moved)
        start += len(chunk)
    return [
        pa.Array.from_buffers(
            column.type, b - a, [None, buffer.slice(a * width, (b - a) * width)], 0
        )
        for a, b in spans
    ]


def _permute_text(
    column: pa.ChunkedArray, places: np.ndarray, spans: Sequence[tuple[int, int]]
) -> list[pa.Array]:
    chunks, start = [], 0
    offsets = np.zeros(len(column) + 1, np.int32)
    for chunk in filter(len, column.chunks):
        _, old, data = chunk.buffers()
        old = read_only(np.frombuffer(old, np.int32, len(chunk) + 1, 4 * chunk.offset))
        chunks.append((old, data or b"", places[start : start + len(chunk)]))
        _place(read_only(np.diff(old).view(np.uint32)), chunks[-1][2], offsets[1:].view(np.uint32))
        start += len(chunk)
    np.cumsum(offsets, out=offsets)
    buffer = pa.allocate_buffer(int(offsets[-1]))
    for old, data, its_places in chunks:
        _place_text(old, *map(read_only, _views(data)), its_places, offsets, *_views(buffer))
    pieces = []
    for a, b in spans:
        text = buffer.slice(int(offsets[a]), int(offsets[b] - offsets[a]))
        own = pa.py_buffer(offsets[a : b + 1] - offsets[a])
        pieces.append(pa.Array.from_buffers(column.type, b - a, [None, own, text], 0))
    return pieces


def _views(data: pa.Buffer | bytes) -> tuple[np.ndarray, np.ndarray]:
    """A buffer as bytes, and as the eight bytes that start at each of them."""
    # Never under two entries, or NumPy would call it contiguous and numba compile once more.
    eights = data if len(data) > 8 else bytearray(bytes(data).ljust(9))
    return np.frombuffer(data, np.uint8), np.ndarray(len(eights) - 7, "<u8", eights, strides=(1,))


@compiled
def _place(values: np.ndarray, places: np.ndarray, moved: np.ndarray) -> None:
    for row in range(len(values)):
        moved[places[row]] = values[row]


@compiled
def _place_text(
    old: np.ndarray,
    bytes_in: np.ndarray,
    eights_in: np.ndarray,
    places: np.ndarray,
    new: np.ndarray,
    bytes_out: np.ndarray,
    eights_out: np.ndarray,
) -> None:
    for row in range(len(places)):
        source, target, length = old[row], new[places[row]], old[row + 1] - old[row]
        if length > 8:
            for i in range(0, length - 8, 8):
                eights_out[np.uint32(target + i)] = eights_in[np.uint32(source + i)]
            eights_out[np.uint32(target + length - 8)] = eights_in[np.uint32(source + length - 8)]
        else:
            for i in range(length):
                bytes_out[np.uint32(target + i)] = bytes_in[np.uint32(source + i)]
