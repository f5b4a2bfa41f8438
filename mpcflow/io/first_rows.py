"""The start of another source, which is read no further."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.base.limits import MAX_SERVERS
from mpcflow.compute.tables import empty, project
from mpcflow.io.dealing import Piece, bounds, deal, overlapping
from mpcflow.physical.reader import Conditions, Reader, Sample, Scan, Tallied

_SMALL_SOURCE = 100_000
_LEAST_RUN = 1024
# Where rows are not counted, each task reads from the very start to find its own.
_MOST_UNCOUNTED = 1 << 22


def worth_cutting(reader: Reader, rows: int) -> bool:
    """Whether reading only the first `rows` rows saves much of a large source."""
    large = reader.estimated_rows > max(_SMALL_SOURCE, 4 * rows)
    return large and (reader.rows is not None or rows <= _MOST_UNCOUNTED)


class FirstRows(Reader):
    """The first `most` rows of `whole`: it is cut into short runs, and the first are scanned."""

    def __init__(self, whole: Reader, most: int) -> None:
        self._whole, self._most = whole, most
        self.name, self.schema = whole.name, whole.schema
        self.rows = None if whole.rows is None else min(whole.rows, most)
        self.notes = [*whole.notes, f"Only the first {most:,} rows are read."]
        self.left_out = whole.left_out

    @property
    def identity(self) -> object:
        return self._whole.identity, self._most

    @property
    def estimated_rows(self) -> int:
        return min(self._whole.estimated_rows, self._most)

    def require_unchanged(self) -> None:
        self._whole.require_unchanged()

    def column_bytes(self, column: str) -> float:
        return self._whole.column_bytes(column)

    def head(self, rows: int) -> pa.Table:
        return self._whole.head(min(rows, self._most))

    def sample(self, columns: Sequence[str], rows: int, seed: int) -> Sample:
        table = self.head(rows).select(list(columns))
        return Sample(table, np.arange(len(table)) / max(1, len(table)), len(table))

    def scan(self, columns: Sequence[str], p: int, servers: range, conditions: Conditions) -> Scan:
        cuts, schema = bounds(self._most, p, servers), project(self.schema, columns)
        length = max(_LEAST_RUN, self._most // p)
        count = min(max(1, self._whole.estimated_rows // length), MAX_SERVERS)
        runs, start = list(range(count)) if cuts[0] < cuts[-1] else [], 0
        if (counts := self._whole.counts(count)) is not None:
            starts = np.append(0, np.cumsum(counts))
            runs = overlapping(starts, cuts[0], cuts[-1])
            start = int(starts[runs[0]]) if runs else 0
        if not runs:
            return Scan(partial(_nothing, schema, len(servers)))
        scan = self._whole.scan(columns, count, range(runs[0], runs[-1] + 1), ())
        return Scan(partial(_dealt, scan.read, start, cuts, schema), scan.inputs)


def _nothing(schema: pa.Schema, servers: int) -> Iterator[pa.Table]:
    return iter([empty(schema)] * servers)


def _dealt(
    read: Callable[..., Iterator[pa.Table]],
    start: int,
    cuts: list[int],
    schema: pa.Schema,
    *inputs: Any,
) -> Iterator[pa.Table]:
    runs = read(*inputs)
    parts = deal(_numbered(runs, start, cuts[-1]), cuts, schema)
    return Tallied(parts, runs.left_out) if isinstance(runs, Tallied) else parts


def _numbered(runs: Iterator[pa.Table], start: int, stop: int) -> Iterator[Piece]:
    for run in runs:
        yield start, run
        if (start := start + run.num_rows) >= stop:
            return
