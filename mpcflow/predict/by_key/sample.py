"""Nested samples of the sources, in which a row is taken if all its keys are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mpcflow.compute.hashing import hash_rows
from mpcflow.compute.tables import take
from mpcflow.physical.reader import Reader
from mpcflow.predict.by_key.keys import Column
from mpcflow.predict.passes.lots import by_key, by_number

# A key that the pilot sample has met so often could sway a sample by being in it or not.
_HEAVY_HITS = 6
# Where this share of the pilot's values is distinct, a key has so few rows that all can be taken.
_UNIQUE = 0.995
# Rates to choose from.
RATES = np.geomspace(1e-7, 1, 2000)


@dataclass(frozen=True)
class _Key:
    """A column to sample by. The values that are `heavy` in its domain are always taken.

    Those that are `heavy_here` may have many rows in this column, of which only some are.
    """

    name: str
    salt: int
    heavy: np.ndarray
    heavy_here: np.ndarray


@dataclass(frozen=True)
class Lottery:
    """Gives each row of a source a lot from 0 to 1. A sample has the rows with lots below its rate.

    It is the largest of the lots of the row's keys. A row with no key, or one of the many with
    heavy keys alone, has a lot of its own.
    """

    keys: Sequence[_Key]
    salt: int

    def draw(self, rate: float, server: int, table: pa.Table) -> tuple[pa.Table, np.ndarray]:
        """The rows of a server's part with lots below `rate`, and those lots."""
        rows, lots = np.arange(len(table)), np.zeros(len(table))
        by_itself, keyed = np.full(len(table), not self.keys), np.zeros(len(table), bool)
        for key in self.keys:
            column = table.select([key.name])
            words = hash_rows(column if len(rows) == len(table) else take(column, rows), 0)
            lucky, own = by_key(words, key.salt, rate)
            drawn = np.ones(len(rows))
            drawn[lucky] = own
            heavy = _among(words, key.heavy)
            drawn[heavy] = 0
            by_itself[heavy] |= _among(words[heavy], key.heavy_here)
            kept = np.flatnonzero(drawn < 1)
            rows, lots = rows[kept], np.maximum(lots[kept], drawn[kept])
            by_itself, keyed = by_itself[kept], keyed[kept] | ~heavy[kept]
        loose = np.flatnonzero(by_itself & ~keyed)
        lucky, own = by_number(hash((self.salt, server)) % (1 << 62), 0, len(loose), rate, rate)
        lots[loose] = 1
        lots[loose[lucky]] = own
        kept = np.flatnonzero(lots < 1)
        return take(table, rows[kept]), lots[kept]

    def shares(self, pilot: pa.Table) -> np.ndarray:
        """The share of the source's rows that a sample is expected to have, at each of `RATES`."""
        draws, by_itself = np.zeros(len(pilot), int), np.full(len(pilot), not self.keys)
        before: list[tuple[int, np.ndarray]] = []
        for key in self.keys:
            words = hash_rows(pilot.select([key.name]), 0)
            is_new = ~_among(words, key.heavy)
            for salt, others in before:
                is_new &= (words != others) | (salt != key.salt)
            draws, by_itself = draws + is_new, by_itself | _among(words, key.heavy_here)
            before.append((key.salt, words))
        counts = np.bincount(np.maximum(draws, by_itself), minlength=1)
        return np.polyval(counts[::-1], RATES) / max(1, len(pilot))


def lotteries(
    pilots: Mapping[Reader, pa.Table], domains: Mapping[Column, int], seed: int
) -> dict[Reader, Lottery]:
    """How to sample each source of `pilots`."""
    frequent, is_unique = {}, {}
    for reader, name in domains:
        words, hits = np.unique(hash_rows(pilots[reader].select([name]), 0), return_counts=True)
        frequent[reader, name] = words[hits >= _HEAVY_HITS]
        is_unique[reader, name] = len(words) >= _UNIQUE * len(pilots[reader])

    def key(column: Column) -> _Key:
        found = [frequent[other] for other in domains if domains[other] == domains[column]]
        heavy, salt = np.unique(np.concatenate(found)), hash((seed, domains[column])) % (1 << 31)
        return _Key(column[1], salt, heavy, frequent[column] if is_unique[column] else heavy)

    return {
        reader: Lottery([key(c) for c in domains if c[0] is reader], hash((seed, number)))
        for number, reader in enumerate(pilots)
    }


def _among(words: np.ndarray, few: np.ndarray) -> np.ndarray:
    """Which of the hashed `words` are among the sorted `few`."""
    found = np.zeros(len(words), bool)
    if len(few):
        # Sixteen bits rule out most words at the cost of one look-up.
        marks = np.zeros(1 << 16, bool)
        marks[few.astype(np.uint16)] = True
        maybe = np.flatnonzero(marks[words.astype(np.uint16)])
        found[maybe] = few[np.searchsorted(few, words[maybe]) % len(few)] == words[maybe]
    return found
