"""A bounded random sample of rows that go by, the same however the servers are grouped in tasks.

Each row has a lot from 0 to 1 that depends only on its place, or on its key. The sample is the
rows whose lots are below a rate, and the rate falls as more rows go by.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mpcflow.core.grouping import KeyIndex
from mpcflow.core.hashing import hash_rows
from mpcflow.core.jit import compiled
from mpcflow.core.key_types import comparable
from mpcflow.core.tables import concat, empty, take


@dataclass(frozen=True)
class Draw:
    """Asks for about `cap` rows of `columns`, at a rate of at most `ceiling`.

    With `by`, rows with equal values of those columns are taken or left together. With `among`,
    only rows count whose values of its columns it holds.
    """

    columns: tuple[str, ...]
    cap: int
    salt: int
    ceiling: float = 1.0
    by: tuple[str, ...] = ()
    among: pa.Table | None = None

    @property
    def reads(self) -> set[str]:
        """The columns that the draw looks at."""
        return {*self.columns, *self.by, *(() if self.among is None else self.among.column_names)}


@dataclass(frozen=True)
class Drawn:
    """A sample in server order. `counts` has each server's rows, taken or not."""

    table: pa.Table
    servers: np.ndarray
    counts: np.ndarray
    rate: float


class Finder:
    """Finds rows' keys among those of `keys`, whose columns they have, maybe in other types."""

    def __init__(self, keys: pa.Table) -> None:
        self._keys = keys
        self._indexes: dict[tuple[pa.DataType, ...], KeyIndex] = {}

    def __call__(self, table: pa.Table) -> np.ndarray:
        """For each row of `table`, a row of the keys that equals it, or -1."""
        keys, probe = comparable(self._keys, table.select(self._keys.column_names))
        types = tuple(keys.schema.types)
        if types not in self._indexes:
            self._indexes[types] = KeyIndex(keys)
        index = self._indexes[types]
        codes = index.find(probe, nulls_equal=True)
        return codes if len(index.first) == keys.num_rows else np.append(index.first, -1)[codes]


class Reservoir:
    """One task's share of a draw."""

    def __init__(self, draw: Draw) -> None:
        self._draw = draw
        self._finder = None if draw.among is None else Finder(draw.among)
        self._seen = 0
        self.counts: Counter[int] = Counter()
        self.pieces: list[tuple[int, pa.Table, np.ndarray]] = []

    def add(self, server: int, table: pa.Table) -> None:
        """Let the next rows of `server` go by."""
        if self._finder is not None and table.num_rows:
            table = take(table, np.flatnonzero(self._finder(table) >= 0))
        first = self.counts[server]
        self.counts[server] += table.num_rows
        self._seen += table.num_rows
        if table.num_rows and self._draw.cap:
            rows, lots = self._lucky(server, first, table)
            self.pieces.append((server, take(only(table, self._draw.columns), rows), lots))

    def close(self) -> Reservoir:
        """Drop what the final rate rules out, and what need not travel."""
        self._finder = None
        self.pieces = _below(self.pieces, _rate(self._draw, self._seen))
        return self

    def _lucky(self, server: int, first: int, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        draw, rate = self._draw, _rate(self._draw, self._seen)
        if draw.by:
            return _lots_of(hash_rows(table.select(draw.by), draw.salt), rate)
        start = hash((draw.salt, server)) % (1 << 62) + first
        return _draw_lots(start, table.num_rows, rate)


def merged(draw: Draw, shares: Sequence[Reservoir], schema: pa.Schema, p: int) -> Drawn:
    """The sample of all tasks' rows, whose columns are among those of `schema`."""
    counts = np.zeros(p, np.int64)
    for share in shares:
        counts[list(share.counts)] += np.fromiter(share.counts.values(), np.int64)
    rate = _rate(draw, int(counts.sum()))
    pieces = _below([piece for share in shares for piece in share.pieces], rate)
    pieces.sort(key=lambda piece: piece[0])
    none = only(empty(schema), draw.columns)
    table = concat([none, *(table for _, table, _ in pieces)], none.schema)
    servers = np.array([server for server, _, _ in pieces], np.int32)
    return Drawn(table, servers.repeat([len(lots) for _, _, lots in pieces]), counts, rate)


def only(table: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Those columns, which may be none."""
    return table.select(columns) if columns else blank(table.num_rows)


def blank(rows: int) -> pa.Table:
    """Rows without values. A column of nulls with no name keeps their number."""
    return pa.table({"": pa.nulls(rows)})


def _rate(draw: Draw, rows: int) -> float:
    return min(draw.ceiling, draw.cap / rows) if rows else draw.ceiling


def _below(
    pieces: list[tuple[int, pa.Table, np.ndarray]], rate: float
) -> list[tuple[int, pa.Table, np.ndarray]]:
    kept = []
    for server, table, lots in pieces:
        rows = np.flatnonzero(lots < rate)
        kept.append((server, table if len(rows) == len(lots) else take(table, rows), lots[rows]))
    return kept


@compiled
def _lots_of(hashes: np.ndarray, rate: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose hashes, as lots, are below `rate`, and those lots."""
    rows, lots, found = np.empty(len(hashes), np.int64), np.empty(len(hashes), np.float64), 0
    for row, word in enumerate(hashes):
        lot = np.int64(word >> np.uint64(11)) * 2.0**-53
        if lot < rate:
            rows[found], lots[found] = row, lot
            found += 1
    return rows[:found].copy(), lots[:found].copy()


@compiled
def _draw_lots(start: int, count: int, rate: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose lots are below `rate`, and those lots. The mixing is SplitMix64's."""
    rows, lots, found = np.empty(count, np.int64), np.empty(count, np.float64), 0
    for row in range(count):
        word = np.uint64(start + row) * np.uint64(0x9E3779B97F4A7C15)
        word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        lot = np.int64(word >> np.uint64(11)) * 2.0**-53
        if lot < rate:
            rows[found], lots[found] = row, lot
            found += 1
    return rows[:found].copy(), lots[:found].copy()
