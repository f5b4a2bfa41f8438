"""Parquet's plain strings, each after its length, as Arrow's strings."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from mpcflow.core.jit import compiled
from mpcflow.core.unaligned import load, store
from mpcflow.io.snappy import SLACK, Malformed

_PREFIX = 4
_IN_TURN = np.zeros(0, np.uint32)
# Fewer rows say too little about the size of the rest.
_FEW = 10_000


class Column:
    """An array of `rows` strings in the making. They will take about `size` bytes."""

    def __init__(self, kind: pa.DataType, rows: int, size: int) -> None:
        width = 8 if kind in (pa.large_string(), pa.large_binary()) else 4
        self._kind, self._rows, self._most = kind, 0, (1 << 8 * width - 1) - 1
        self._offsets = pa.allocate_buffer((rows + 1) * width)
        self._ends = np.frombuffer(self._offsets, f"i{width}")
        self._ends[0] = 0
        self._data = pa.allocate_buffer(size + SLACK, resizable=True)

    @classmethod
    def of(cls, kind: pa.DataType, padded: np.ndarray, count: int) -> Column:
        """The `count` strings that fill `padded`, but for `SLACK` bytes."""
        column = cls(kind, count, len(padded))
        if column.add(padded, count, 0) != len(padded) - SLACK:
            raise Malformed
        return column

    def add(self, padded: np.ndarray, count: int, at: int, starts: np.ndarray = _IN_TURN) -> int:
        """Copy `count` strings: those at `starts`, or else from byte `at` on. Gives their end."""
        stop = self._rows + count
        while True:
            out, ends = np.frombuffer(self._data, np.uint8), self._ends[self._rows : stop + 1]
            done, at = _copy(padded, at, starts, ends, out[: self._most])
            self._rows, starts = self._rows + done, starts[done:]
            if self._rows == stop:
                return at
            if at < 0 or len(out) >= self._most:
                raise Malformed
            at_this_rate = int(self._ends[self._rows]) * len(self._ends) // max(_FEW, self._rows)
            self._data.resize(max(2 * len(out), at_this_rate + at_this_rate // 16))

    def starts(self) -> np.ndarray:
        """Where each string was stored, if they were copied in turn."""
        return (self._ends[: self._rows] + _PREFIX * np.arange(self._rows)).astype(np.uint32)

    def array(self) -> pa.Array:
        self._data.resize(int(self._ends[self._rows]))
        return pa.Array.from_buffers(self._kind, self._rows, [None, self._offsets, self._data])


@compiled
def _copy(
    data: np.ndarray, first: int, starts: np.ndarray, ends: np.ndarray, out: np.ndarray
) -> tuple[int, int]:
    """Fill in `ends` while `out` has room. Gives how many, and the place in `data`: -1 if bad."""
    u = np.uint64
    at, to, size, room = u(first), u(ends[0]), u(len(data) - SLACK), u(len(out) - SLACK)
    for i in range(len(ends) - 1):
        if len(starts):
            at = u(starts[i])
        length, text = load(data, at) & u(0xFFFFFFFF), at + u(_PREFIX)
        if text + length > size:
            return i, -1
        if to + length > room:
            return i, int(np.int64(at))
        low, high = load(data, text), load(data, text + u(8))
        store(out, to, low)
        store(out, to + u(8), high)
        if length > u(16):
            for copied in range(u(16), length, u(8)):
                store(out, to + copied, load(data, text + copied))
        at, to = text + length, to + length
        ends[u(i + 1)] = to
    return len(ends) - 1, int(np.int64(at))
