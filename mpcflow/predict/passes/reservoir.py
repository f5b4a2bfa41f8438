"""A bounded random sample of rows that go by, the same however the servers are grouped in tasks.

Each row has a lot from 0 to 1 that depends only on its place, or on its key. The sample is the
rows whose lots are below a rate, and the rate falls as more rows go by.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mpcflow.compute.buffers import flat, read_only
from mpcflow.compute.grouping.keys import KeyIndex
from mpcflow.compute.hashing import hash_rows, value_words
from mpcflow.compute.jit.decorator import compiled
from mpcflow.compute.key_types import comparable
from mpcflow.compute.tables import compact, concat, empty, take

_BLOCK = 1 << 12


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
    """A sample in server order. Taken or not, `counts` has each server's rows.

    `key_rows` has those with each of the keys that the draw was `among`.
    """

    table: pa.Table
    servers: np.ndarray
    counts: np.ndarray
    rate: float
    key_rows: np.ndarray


@dataclass(frozen=True)
class _Lucky:
    """Rows that were taken, with the server and the lot of each."""

    table: pa.Table
    servers: np.ndarray
    lots: np.ndarray


@dataclass(frozen=True)
class Share:
    """One task's part of a sample, and the rows that went by on each of its servers."""

    counts: Mapping[int, int]
    key_rows: np.ndarray
    lucky: _Lucky | None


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
        self._key_rows = np.zeros(1 + (0 if draw.among is None else len(draw.among)), np.int64)
        self._seen = 0
        self._counts: Counter[int] = Counter()
        self._pieces: list[_Lucky] = []

    def add(self, server: int, table: pa.Table) -> int:
        """Let the next rows of `server` go by. Gives how many of its rows have."""
        if self._finder is not None and table.num_rows:
            codes = self._finder(table)
            found = _count_codes(read_only(codes), self._key_rows)
            table = take(table, np.flatnonzero(codes >= 0)) if self._draw.cap else blank(found)
        first = self._counts[server]
        self._counts[server] += table.num_rows
        self._seen += table.num_rows
        if table.num_rows and self._draw.cap:
            rows, lots = self._lots(server, first, table)
            taken = take(only(table, self._draw.columns), rows)
            self._pieces.append(_Lucky(taken, np.full(len(rows), server, np.int32), lots))
        return self._counts[server]

    def close(self) -> Share:
        """What travels to the client: the rows that the final rate allows, in one piece."""
        rate = _rate(self._draw, self._seen)
        lucky = _below(self._pieces, rate) if self._pieces else None
        return Share(self._counts, self._key_rows[1:], lucky)

    def _lots(self, server: int, first: int, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose lots are below the rate so far, and those lots."""
        draw, rate = self._draw, _rate(self._draw, self._seen)
        if not draw.by:
            salt = hash((draw.salt, server)) % (1 << 62)
            return _draw_lots(salt, first, table.num_rows, draw.ceiling, rate)
        keys = table.select(draw.by)
        words = value_words(flat(keys[0])) if keys.num_columns == 1 else hash_rows(keys, 0)
        return _lots_of(read_only(words), draw.salt, rate)


def merged(draw: Draw, shares: Sequence[Share], schema: pa.Schema, p: int) -> Drawn:
    """The sample of all tasks' rows, given in server order. Its columns are those of `schema`."""
    counts = np.zeros(p, np.int64)
    for share in shares:
        counts[list(share.counts)] += np.fromiter(share.counts.values(), np.int64)
    rate = _rate(draw, int(counts.sum()))
    none = _Lucky(only(empty(schema), draw.columns), np.zeros(0, np.int32), np.zeros(0))
    lucky = _below([none, *(share.lucky for share in shares if share.lucky)], rate)
    key_rows = np.sum([share.key_rows for share in shares], axis=0)
    return Drawn(lucky.table, lucky.servers, counts, rate, key_rows)


def only(table: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Those columns, which may be none."""
    return table.select(columns) if columns else blank(table.num_rows)


def blank(rows: int) -> pa.Table:
    """Rows without values. A column of nulls with no name keeps their number."""
    return pa.table({"": pa.nulls(rows)})


def _rate(draw: Draw, rows: int) -> float:
    return min(draw.ceiling, draw.cap / rows) if rows else draw.ceiling


def _below(pieces: Sequence[_Lucky], rate: float) -> _Lucky:
    table = concat([piece.table for piece in pieces], pieces[0].table.schema)
    servers = np.concatenate([piece.servers for piece in pieces])
    lots = np.concatenate([piece.lots for piece in pieces])
    if lots.max(initial=0) < rate:
        return _Lucky(compact(table), servers, lots)
    rows = np.flatnonzero(lots < rate)
    return _Lucky(take(table, rows), servers[rows], lots[rows])


@compiled
def _count_codes(codes: np.ndarray, counts: np.ndarray) -> int:
    """Add each code to `counts`, which starts with -1. Gives how many are not that."""
    before = counts[0]
    for code in codes:
        counts[np.uint32(code + 1)] += 1
    return int(len(codes) - (counts[0] - before))


@compiled
def _lots_of(words: np.ndarray, salt: int, rate: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose keys' lots are below `rate`, and those lots."""
    start, limit = np.uint64(_uniform(salt) * 2.0**63), np.int64(np.ceil(rate * 2.0**53))
    # With no branch, this loop takes many words at once. Most stretches of 8 have no lucky row.
    lucky, found = np.zeros(len(words) // 8 * 8 + 8, np.uint8), 0
    for row in range(len(words)):
        lucky[row] = is_lucky = _ticket(words[row] + start) < limit
        found += is_lucky
    rows, at = np.empty(found + 1, np.int64), 0
    for stretch, eight in enumerate(lucky.view(np.uint64)):
        if eight:
            for row in range(8 * stretch, 8 * stretch + 8):
                rows[at] = row
                at += lucky[row]
    return rows[:found], np.array([_ticket(words[row] + start) * 2.0**-53 for row in rows[:found]])


@compiled
def _ticket(word: np.uint64) -> np.int64:
    """A number of 53 bits that looks random."""
    word = word * np.uint64(0xD6E8FEB86659FD93)
    word = (word ^ word >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64(word >> np.uint64(11))


@compiled
def _uniform(number: int) -> float:
    """A number from 0 to 1 that looks random. The mixing is SplitMix64's."""
    word = np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64(word >> np.uint64(11)) * 2.0**-53)


@compiled
def _draw_lots(
    salt: int, first: int, count: int, ceiling: float, rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """Of `count` rows from number `first` on, those whose lots are below `rate`, and the lots.

    Only rows below the `ceiling` get a lot: the gaps between them are drawn. These start anew in
    each block, so it does not matter where the tables that go by end.
    """
    rows, lots, found = np.empty(count, np.int64), np.empty(count, np.float64), 0
    scale = 1 / np.log1p(-ceiling) if ceiling < 1 else 0.0
    for start in range(first - first % _BLOCK, first + count, _BLOCK):
        row, end = start, min(start + _BLOCK, first + count)
        while row < end:
            if scale:
                row += int(min(scale * np.log(1 - _uniform(salt + 2 * row)), _BLOCK))
            lot = ceiling * _uniform(salt + 2 * row + 1)
            if first <= row < end and lot < rate:
                rows[found], lots[found] = row - first, lot
                found += 1
            row += 1
    return rows[:found].copy(), lots[:found].copy()
