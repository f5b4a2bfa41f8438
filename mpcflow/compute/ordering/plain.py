"""Sorting, searching and minima by Arrow, for jobs that are too small to compile loops for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class Column(NamedTuple):
    """One level of a key: integers or binaries, with no nulls."""

    values: pa.Array
    descending: bool


def sort_indices(key: Sequence[Column]) -> np.ndarray:
    """The rows' numbers, in order. Ties keep the order that they had."""
    batch = pa.record_batch({str(i): column.values for i, column in enumerate(key)})
    by = [(str(i), "descending" if c.descending else "ascending") for i, c in enumerate(key)]
    return pc.sort_indices(batch, by).to_numpy().astype(np.int64)


def search(key: Sequence[tuple[Column, Column]], rows: int, splitters: int) -> np.ndarray:
    """For each row, how many sorted splitters are at or before it. `key` pairs their levels.

    All rows take each step of the binary search together.
    """
    places = np.zeros(rows, np.int32)
    for bit in reversed(range(splitters.bit_length())):
        probes = pa.array(np.minimum(places + (1 << bit), splitters) - 1)
        passed = None
        for own, theirs in reversed(key):
            pair = theirs.values.take(probes), own.values
            a, b = reversed(pair) if own.descending else pair
            within = pc.less_equal(a, b)
            passed = within if passed is None else pc.if_else(passed, within, pc.less(a, b))
        places += np.int32(1 << bit) * (True if passed is None else np.asarray(passed))
    return np.minimum(places, splitters)


def least(column: Column, codes: np.ndarray, groups: int, rows: np.ndarray) -> np.ndarray:
    """Those of `rows` that are least in their group."""
    values, codes = column.values.take(rows), codes[rows]
    extreme = "max" if column.descending else "min"
    grouped = pa.table({"code": codes, "value": values}).group_by("code", use_threads=False)
    best = grouped.aggregate([("value", extreme)])
    places = np.empty(groups, np.int64)
    places[best["code"].to_numpy()] = np.arange(best.num_rows)
    return rows[np.asarray(pc.equal(values, best[f"value_{extreme}"].take(places[codes])))]
