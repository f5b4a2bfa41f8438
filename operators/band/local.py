"""The band join on one server: sort the right keys, and find each left key's range in them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

import numpy as np
import pyarrow as pa

from mpcflow.compute.jit.decorator import compiled
from mpcflow.compute.ordering.order import Order, sort_indices
from mpcflow.compute.tables import BATCH_ROWS, project, take, windows
from mpcflow.logical.join_terms import LEFT, RIGHT, Origins, names_from, origins_of
from mpcflow.operators.band.keys import Band
from mpcflow.operators.join.index import pick, ranges
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.server import Server


class LocalBandJoin(Kernel):
    """Pairs a server's left rows with its right rows that are within the band."""

    name = "band_join"

    def __init__(self, band: Band, origins: Origins, result: pa.Schema) -> None:
        self._band, self._origins, self._result = band, origins, result

    @classmethod
    def of(cls, band: Band, left: pa.Schema, right: pa.Schema) -> LocalBandJoin:
        """The kernel that gives all columns of both sides."""
        origins = origins_of(left.names, right.names, (), "_right", "band_join")
        fields = zip([*left, *right], origins, strict=True)
        return cls(band, origins, pa.schema(field.with_name(name) for field, name in fields))

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self._result

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        origins = {name: origin for name, origin in self._origins.items() if name in wanted}
        needs = [{self._band.on[side], *names_from(origins, side)} for side in (LEFT, RIGHT)]
        return LocalBandJoin(self._band, origins, project(self._result, origins)), needs

    def run(self, server: Server, *parts: Part) -> Iterator[pa.Table]:
        right = parts[RIGHT].table()
        if not right.num_rows:
            return
        keys, right = self._in_order(right, RIGHT)
        if not len(keys):
            return
        within = keys.dtype.type(self._band.within)
        for window in windows(parts[LEFT], BATCH_ROWS):
            probes, left = self._in_order(window, LEFT)
            begins, ends = _reaches(probes, keys, within)
            for mine, theirs in ranges(begins, ends, keep_empty=False):
                columns = [*pick(left, mine).columns, *pick(right, theirs).columns]
                yield pa.Table.from_arrays(columns, schema=self._result)

    def _in_order(self, table: pa.Table, side: int) -> tuple[np.ndarray, pa.Table]:
        """The keys that can match, sorted, and the columns that their rows give the result."""
        keys, valid = self._band.numbers(table, side)
        if keys.dtype == np.int64:  # unsigned, the distance between two keys cannot overflow
            keys = keys.view(np.uint64) ^ np.uint64(1 << 63)
        rows = np.flatnonzero(valid)
        rows = rows[sort_indices(pa.table({"key": keys[rows]}), Order.by("key"))]
        return keys[rows], take(table.select(list(names_from(self._origins, side))), rows)


def _plain_reaches(
    probes: np.ndarray, keys: np.ndarray, within: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each of the sorted probes, where the sorted keys in its band begin and end."""

    def before(probe: np.ndarray, key: np.ndarray) -> np.ndarray:
        return (key < probe) & (probe - key > within)

    def not_after(probe: np.ndarray, key: np.ndarray) -> np.ndarray:
        return (key <= probe) | (key - probe <= within)

    with np.errstate(over="ignore"):
        return (
            _count_keys(before, probes, keys, np.searchsorted(keys, probes - within)),
            _count_keys(not_after, probes, keys, np.searchsorted(keys, probes + within, "right")),
        )


def _count_keys(
    holds: Callable[..., np.ndarray], probes: np.ndarray, keys: np.ndarray, guesses: np.ndarray
) -> np.ndarray:
    """For how many of the first keys a test holds. Bisects where a guess rounded or wrapped."""

    def at_least(probes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        last = keys.take(counts - 1, mode="clip")
        return (counts == 0) | (counts <= len(keys)) & holds(probes, last)

    wrong = np.flatnonzero(~at_least(probes, guesses) | at_least(probes, guesses + 1))
    probes, counts = probes[wrong], np.zeros_like(wrong)
    for bit in reversed(range(len(keys).bit_length() if len(wrong) else 0)):
        counts += at_least(probes, counts + (1 << bit)) * (1 << bit)
    guesses[wrong] = counts
    return guesses.astype(np.int32)


@compiled.instead_of(_plain_reaches)
def _reaches(probes: np.ndarray, keys: np.ndarray, within: float) -> tuple[np.ndarray, np.ndarray]:
    begins, ends = np.empty(len(probes), np.int32), np.empty(len(probes), np.int32)
    begin = end = 0
    for row, probe in enumerate(probes):
        while begin < len(keys) and keys[begin] < probe and probe - keys[begin] > within:
            begin += 1
        while end < len(keys) and (keys[end] <= probe or keys[end] - probe <= within):
            end += 1
        begins[row], ends[row] = begin, end
    return begins, ends
