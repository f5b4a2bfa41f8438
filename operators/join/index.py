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
from mpcflow.operators.vectorised import compiled_if, spread, stable_order

# Row numbers, with -1 for a row of nulls. None is every row, in order.
Picked = np.ndarray | None
_SPARE = 4
_MOST__plain_sort_by_code_PAIRS = 50_000_000


def pick(table: pa.Table, rows: Picked) -> pa.Table:
    """The picked rows."""
    if rows is None:
        return table
    return take(table, rows, rows < 0 if rows.min(initial=0) < 0 else None)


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
        return sort_by_code(self.codes, self.groups)


def ranges(
    begins: np.ndarray, ends: np.ndarray, keep_empty: bool
) -> Iterator[tuple[Picked, np.ndarray]]:
    """Batches of (i, j) for each j from `begins[i]` up to `ends[i]`, or (i, -1) for none."""
    lengths = ends - begins
    if keep_empty:
        begins, lengths = np.where(lengths, begins, -1), np.maximum(lengths, 1)
    total = int(lengths.sum(dtype=np.int64))
    if total == len(lengths) and lengths.all():
        yield None, begins
        return
    row = used = 0
    for done in range(0, total, BATCH_ROWS):
        size = min(total - done, BATCH_ROWS)
        with compiled_if(total > _MOST__plain_sort_by_code_PAIRS):
            rows, places, row, used = _next_pairs(begins, lengths, row, used, size)
        yield rows, places


def _plain_next_pairs(
    begins: np.ndarray, lengths: np.ndarray, row: int, used: int, size: int
) -> tuple[np.ndarray, np.ndarray, int, int]:
    """`size` pairs, from `used` places into the range of `row`, and where the next ones start."""
    ends = np.cumsum(lengths[row:], dtype=np.int64) - used
    last = int(np.searchsorted(ends, size))
    counts = np.diff(np.minimum(ends[: last + 1], size), prepend=0)
    rows, js = spread(begins[row : row + last + 1], counts)
    js[: counts[0]] += used
    used = int(lengths[row + last] - (ends[last] - size))
    return (rows + row).astype(np.int32), js.astype(np.int32), row + last, used


@compiled.instead_of(_plain_next_pairs)
def _next_pairs(
    begins: np.ndarray, lengths: np.ndarray, row: int, used: int, size: int
) -> tuple[np.ndarray, np.ndarray, int, int]:
    rows, js, at = np.empty(size + _SPARE, np.int32), np.empty(size + _SPARE, np.int32), 0
    while True:
        count, begin = min(lengths[row] - used, size - at), begins[row] + used
        # Most ranges are short, and writing a few too many is cheaper than a branch for each.
        for i in range(_SPARE):
            rows[np.uint64(at + i)], js[np.uint64(at + i)] = row, begin + i
        for i in range(_SPARE, count):
            rows[np.uint64(at + i)], js[np.uint64(at + i)] = row, begin + i
        at += count
        if at == size:
            return rows[:size], js[:size], row, used + count
        row, used = row + 1, 0


def _plain_sort_by_code(codes: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each code's rows start, and the rows."""
    starts = np.cumsum(np.bincount(codes + 1, minlength=groups + 1), dtype=np.int32)
    return starts, stable_order(codes).astype(np.int32)


@compiled.instead_of(_plain_sort_by_code)
def sort_by_code(codes: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    starts = np.zeros(groups + 2, np.int32)
    for code in codes:
        starts[code + 2] += 1
    for code in range(groups):
        starts[code + 2] += starts[code + 1]
    rows = np.empty(len(codes), np.int32)
    for row, code in enumerate(codes):
        rows[starts[code + 1]] = row
        starts[code + 1] += 1
    return starts[:-1], rows
