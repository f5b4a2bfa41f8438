"""Finding the numbers in a range that reach a floor, at a cost near how many do."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mpcflow.operators.join.index import ranges

# Batches of (the number of a range, a place in it).
Found = Iterator[tuple[np.ndarray, np.ndarray]]

_FAN_OUT = 8


def places_in(begins: np.ndarray, ends: np.ndarray) -> Found:
    """Every place of every range."""
    for owners, places in ranges(begins, ends, keep_empty=False):
        yield np.arange(len(places)) if owners is None else owners, places


class Maxima:
    """A tree over `numbers`: each level has the largest of each block of the one below."""

    def __init__(self, numbers: np.ndarray) -> None:
        self._levels, self._running = [numbers], np.maximum.accumulate(numbers)
        while len(below := self._levels[-1]) > _FAN_OUT:
            self._levels.append(np.maximum.reduceat(below, np.arange(0, len(below), _FAN_OUT)))

    def first(self, floors: np.ndarray) -> np.ndarray:
        """The first place that reaches each floor."""
        return np.searchsorted(self._running, floors)

    def reaches(self, places: np.ndarray, floors: np.ndarray) -> np.ndarray:
        """Whether each place reaches its floor."""
        return self._levels[0][places] >= floors

    def reaching(
        self, begins: np.ndarray, ends: np.ndarray, floors: np.ndarray, level: int = 0
    ) -> Found:
        """The places in each range that reach its floor. A long range skips whole blocks."""
        is_long = ends - begins > 2 * _FAN_OUT
        short, long = np.flatnonzero(~is_long), np.flatnonzero(is_long)
        yield from self._tested(level, short, begins[short], ends[short], floors)
        if len(long):
            above = begins[long] // _FAN_OUT, -(-ends[long] // _FAN_OUT)
            for which, blocks in self.reaching(*above, floors[long], level + 1):
                owners, starts = long[which], blocks * _FAN_OUT
                firsts = np.maximum(begins[owners], starts)
                lasts = np.minimum(ends[owners], starts + _FAN_OUT)
                yield from self._tested(level, owners, firsts, lasts, floors)

    def _tested(
        self,
        level: int,
        owners: np.ndarray,
        begins: np.ndarray,
        ends: np.ndarray,
        floors: np.ndarray,
    ) -> Found:
        for which, places in places_in(begins, ends):
            mine = owners[which]
            passed = np.flatnonzero(self._levels[level][places] >= floors[mine])
            yield mine[passed], places[passed]
