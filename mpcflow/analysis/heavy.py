"""Finding the keys that weigh on a server."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mpcflow.analysis.forecast import HeavyKey
from mpcflow.analysis.sketch import SURE, Sketch
from mpcflow.core.grouping import factorize
from mpcflow.core.tables import take

_MOST_KEYS = 10
# A sample must have met a key this often to call it heavy.
_LEAST_HITS = 8


def heavy_keys(sketch: Sketch, columns: Sequence[str]) -> list[HeavyKey]:
    """The keys of `sketch` that matter, the heaviest first."""
    return described(sketch, columns, heavy_rows(sketch, columns))


def heavy_rows(sketch: Sketch, columns: Sequence[str]) -> np.ndarray:
    """A row of `sketch` for each key that matters.

    That is one with a quarter of the mean load, one with a twentieth of all rows and ten times
    the usual, and the largest on a server that is well above the mean.
    """
    if not columns or not len(sketch):
        return np.zeros(0, np.int64)
    codes, first = factorize(sketch.table.select(columns))
    rows, loads = np.bincount(codes, sketch.weights), sketch.spread.rows
    trusted = rows > 1
    if sketch.rate < 1:
        trusted &= np.bincount(codes, np.where(sketch.folds == SURE, _LEAST_HITS, 1)) >= _LEAST_HITS
    heavy = (rows >= loads.mean() / 4) | (rows >= max(loads.sum() / 20, 10 * rows.mean()))
    if loads.max() > 1.25 * loads.mean():
        there = np.where(sketch.servers[first] == loads.argmax(), rows * trusted, 0)
        heavy[there.argmax()] |= there.max() >= (loads.max() - loads.mean()) / 10
    chosen = np.flatnonzero(heavy & trusted)
    return first[chosen[np.argsort(-rows[chosen], stable=True)[:_MOST_KEYS]]]


def described(sketch: Sketch, columns: Sequence[str], rows: np.ndarray) -> list[HeavyKey]:
    """The keys of those `rows`, with their weight in `sketch` and their server."""
    if not len(rows):
        return []
    keys = sketch.table.select(columns)
    codes = factorize(keys)[0]
    found = []
    for row, key in zip(rows, _values(take(keys, rows)), strict=True):
        same = codes == codes[row]
        servers = sketch.servers[same]
        server = int(servers[0]) if servers[0] == servers[-1] else None
        found.append(HeavyKey(key, round(sketch.weights[same].sum()), server))
    return found


def _values(keys: pa.Table) -> list[tuple[object, ...]]:
    return list(zip(*([_value(cell) for cell in column] for column in keys.columns), strict=True))


def _value(cell: pa.Scalar) -> object:
    try:
        return cell.as_py()
    except (ValueError, OverflowError):  # a time that Python cannot hold
        return getattr(cell, "value", None)
