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

from mpcflow.compute.buffers import flat
from mpcflow.compute.grouping.keys import KeyIndex
from mpcflow.compute.hashing import hash_rows, value_words
from mpcflow.compute.key_types import comparable
from mpcflow.compute.tables import compact, concat, empty, take
from mpcflow.predict.passes.histograms import add_rows
from mpcflow.predict.passes.lots import Lots, by_key, by_number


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
            codes, missed = self._finder(table), self._key_rows[0]
            add_rows(codes, self._key_rows, lowest=-1)
            found = int(len(codes) - (self._key_rows[0] - missed))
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

    def _lots(self, server: int, first: int, table: pa.Table) -> Lots:
        """The rows whose lots are below the rate so far, and those lots."""
        draw, rate = self._draw, _rate(self._draw, self._seen)
        if not draw.by:
            salt = hash((draw.salt, server)) % (1 << 62)
            return by_number(salt, first, table.num_rows, draw.ceiling, rate)
        keys = table.select(draw.by)
        words = value_words(flat(keys[0])) if keys.num_columns == 1 else hash_rows(keys, 0)
        return by_key(words, draw.salt, rate)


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
