"""The rows of one side of a join by key, and the pairs of row numbers that probing gives."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from mpcflow.compute.grouping.keys import KeyIndex, gather, null_keys
from mpcflow.compute.jit.decorator import compiled
from mpcflow.compute.key_types import comparable
from mpcflow.compute.tables import BATCH_ROWS, take

# Row numbers, with -1 for a row of nulls. None is every row, in order.
Picked = np.ndarray | None
_SPARE = 4


def pick(table: pa.Table, rows: Picked) -> pa.Table:
    """The picked rows."""
    if rows is None:
        return table
    return take(table, rows, rows < 0 if rows.min() < 0 else None)


class JoinIndex:
    """Finds rows by key, for probes of any type that compares with the keys'."""

    def __init__(self, keys: pa.Table) -> None:
        self._keys = keys
        self._index, self._types = KeyIndex(keys), keys.schema.types
        self.codes, self.groups = self._index.codes, len(self._index.first)

    def find(self, probe: pa.Table, nulls_equal: bool) -> np.ndarray:
        """The code of each probe's key, or -1."""
        if probe.schema.types != self._keys.schema.types or self._types != probe.schema.types:
            probe, keys = comparable(probe, self._keys)
            if keys.schema.types != self._types:  # the codes are the same in any type
                self._index, self._types = KeyIndex(keys), keys.schema.types
        return self._index.find(probe, nulls_equal=nulls_equal)

    def repeated_key(self, nulls_equal: bool) -> dict[str, object] | None:
        """The first key that occurs again, if any does."""
        if self.groups == len(self.codes):
            return None
        again = self._index.first[self.codes] != np.arange(len(self.codes))
        rows = np.flatnonzero(again if nulls_equal else again & ~null_keys(self._keys))
        return self._keys.slice(rows[0], 1).to_pylist()[0] if len(rows) else None

    def pairs(self, codes: np.ndarray, keep_unmatched: bool) -> Iterator[tuple[Picked, Picked]]:
        """Batches of (probe rows, indexed rows) that match, for probes with these codes."""
        if self.groups < len(self.codes):
            starts, rows = self._rows_by_code
            begins, ends = gather(starts, codes), gather(starts[1:], codes)
            for probes, places in ranges(begins, ends, keep_unmatched):
                yield probes, gather(rows, places)
        elif keep_unmatched or codes.min() >= 0:  # no key is repeated, so a code is a row
            yield None, codes
        elif len(probes := np.flatnonzero(codes >= 0)):
            yield probes, codes.take(probes)

    @cached_property
    def _rows_by_code(self) -> tuple[np.ndarray, np.ndarray]:
        return _sort_by_code(self.codes, self.groups)


def ranges(
    begins: np.ndarray, ends: np.ndarray, keep_empty: bool
) -> Iterator[tuple[Picked, np.ndarray]]:
    """Batches of (i, j) for each j from `begins[i]` up to `ends[i]`, or (i, -1) for none."""
    lengths = ends - begins
    if keep_empty:
        begins, lengths = np.where(lengths, begins, -1), np.maximum(lengths, 1)
    left, row, used = int(lengths.sum(dtype=np.int64)), 0, 0
    if left == len(lengths) and lengths.all():
        yield None, begins
        return
    while left:
        size = min(left, BATCH_ROWS)
        rows, places = np.empty((2, size + _SPARE), np.int32)
        row, used = _fill(begins, lengths, row, used, rows, places)
        yield rows[:size], places[:size]
        left -= size


@compiled
def _fill(
    begins: np.ndarray, lengths: np.ndarray, row: int, used: int, rows: np.ndarray, js: np.ndarray
) -> tuple[int, int]:
    """Fill a batch, from `used` places into the range of `row`, and say where it stopped."""
    at, size = 0, len(rows) - _SPARE
    while at < size:
        count, begin = min(lengths[row] - used, size - at), begins[row] + used
        # Most ranges are short, and writing a few too many is cheaper than a branch for each.
        for i in range(_SPARE):
            rows[np.uint64(at + i)], js[np.uint64(at + i)] = row, begin + i
        for i in range(_SPARE, count):
            rows[np.uint64(at + i)], js[np.uint64(at + i)] = row, begin + i
        at, used = at + count, used + count
        if used == lengths[row]:
            row, used = row + 1, 0
    return row, used


@compiled
def _sort_by_code(codes: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each code's rows start, and the rows."""
    starts = np.zeros(groups + 2, np.int32)
    for code in codes:
        starts[code + 2] += 1
    for code in range(groups):
        starts[code + 2] += starts[code + 1]
    rows = np.empty(len(codes), np.int32)
    for row, code in enumerate(codes):
        rows[starts[code + 1]] = row
        starts[code + 1] += 1
    return starts, rows
