"""Cutting some columns out of a large block of CSV, where Arrow would parse them all.

Only plain rows are read here. A block with any other is left to Arrow, errors included.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mpcflow.core.jit import compiled
from mpcflow.core.unaligned import load, store
from mpcflow.io.csv.dialect import Dialect

_QUOTE, _LINE_END, _RETURN = b'"\n\r'
_EACH_BYTE = np.uint64(0x0101010101010101)
_PADDING = b"\n" * 24


def cut(data: bytes, dialect: Dialect, width: int, places: Sequence[int]) -> list[pa.Array] | None:
    """The fields at `places` of rows of `width` fields, as strings. An empty bare field is null.

    None unless each line is surely a row, with that many fields and with its quotes in order.
    """
    if not dialect.is_plain or len(data) >= 1 << 30:
        return None
    text, slots = np.frombuffer(data + _PADDING, np.uint8), np.full(width, len(places), np.uint32)
    slots[list(places)] = range(len(places))
    # One more slot takes the fields that are not wanted.
    spans = np.empty((len(places) + 1, len(data) // width + 1, 2), np.uint32)
    odd, header = np.zeros(256, np.bool_), dialect.header[:8] or dialect.odd_starts[:1]
    odd[list(dialect.odd_starts)] = True
    start = np.array([int.from_bytes(header, "little"), (1 << 8 * len(header)) - 1], np.uint64)
    rows = _find_fields(text, len(data), ord(dialect.sep), odd, start, slots, spans)
    return None if rows < 0 else [_column(text, each[:rows]) for each in spans[:-1]]


def _column(text: np.ndarray, spans: np.ndarray) -> pa.Array:
    ends, data, valid = _copy_fields(text, spans)
    nulls = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [nulls, pa.py_buffer(ends), pa.py_buffer(data[: ends[-1]])]
    return pa.Array.from_buffers(pa.string(), len(spans), buffers)


@compiled
def _equal(word: np.uint64, byte: int) -> np.uint64:
    """Not 0 if `word` has this byte. The lowest bit that is set lies in the first such byte."""
    word ^= _EACH_BYTE * np.uint64(byte)
    return word - _EACH_BYTE & ~word & _EACH_BYTE << np.uint64(7)


@compiled
def _ends(word: np.uint64, sep: int) -> np.uint64:
    return _equal(word, sep) | _equal(word, _LINE_END) | _equal(word, _RETURN)


@compiled
def _first(found: np.uint64) -> np.uint64:
    """The number of the first byte that `_equal` has found."""
    lowest = (found & ~found + np.uint64(1)) >> np.uint64(7)
    return lowest * np.uint64(0x0001020304050607) >> np.uint64(56)


@compiled
def _find_fields(
    text: np.ndarray,
    size: int,
    sep: int,
    odd: np.ndarray,
    header: np.ndarray,
    slots: np.ndarray,
    spans: np.ndarray,
) -> int:
    """Note where each field starts and ends, its quotes included. Gives the rows, or -1.

    No row may start with an `odd` byte, nor with the `header`: a word, and its bits that count.
    """
    u = np.uint64
    at, rows, last = u(0), u(0), len(slots) - 1
    while at < u(size):
        if text[at + u(text[at] == _RETURN)] == _LINE_END:  # an empty line is no row
            at += u(1)
            continue
        if odd[text[at]] or load(text, at) & header[1] == header[0]:
            return -1
        for place in range(len(slots)):
            start = at
            if text[at] == _QUOTE:
                while text[at] == _QUOTE:  # again after a quote that is doubled
                    found, at = _equal(load(text, at + u(1)), _QUOTE), at + u(1)
                    while not found and at < u(size):
                        found, at = _equal(load(text, at + u(8)), _QUOTE), at + u(8)
                    if not found:
                        return -1
                    at += _first(found) + u(1)
            else:
                found = _ends(load(text, at), sep)
                while not found:
                    found, at = _ends(load(text, at + u(8)), sep), at + u(8)
                at += _first(found)
            spans[slots[place], rows, 0], spans[slots[place], rows, 1] = start, at
            at += u(place == last and text[at] == _RETURN)
            if text[at] != (_LINE_END if place == last else sep):
                return -1
            at += u(1)
        rows += u(1)
    return int(np.int64(rows))


@compiled
def _copy_fields(text: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields without their quotes: where each ends, their bytes, and which are valid."""
    u = np.uint64
    size, to = u(0), u(0)
    for row in range(len(spans)):
        size += u(spans[row, 1] - spans[row, 0])
    ends, out = np.zeros(len(spans) + 1, np.int32), np.empty(size + u(8), np.uint8)
    valid = np.empty(len(spans), np.bool_)
    for row in range(len(spans)):
        at, end = u(spans[row, 0]), u(spans[row, 1])
        valid[row], quoted = at < end, u(text[at] == _QUOTE)
        at, end = at + quoted, end - quoted
        while at < end:
            word = load(text, at)
            store(out, to, word)
            step, doubled = min(u(8), end - at), _equal(word, _QUOTE) * quoted
            if doubled and _first(doubled) < step:
                step = _first(doubled) + u(1)
                at += u(1)
            at, to = at + step, to + step
        ends[row + 1] = to
    return ends, out, valid
