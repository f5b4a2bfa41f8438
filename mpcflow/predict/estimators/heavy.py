"""Finding the keys that weigh on a server."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mpcflow.base.coercion import common_type
from mpcflow.compute.tables import take
from mpcflow.predict.forecast import HeavyKey, Load
from mpcflow.predict.passes.reservoir import Finder
from mpcflow.predict.sketch.design import SURE
from mpcflow.predict.sketch.sketch import Heavy, Sketch
from mpcflow.predict.sketch.uncertainty import Grade

_MOST_KEYS = 10
# A sample must have met a key this often to call it heavy.
_LEAST_HITS = 8


@dataclass(frozen=True)
class StageKeys:
    """What is known of the keys that a stage routes by. `table` has the values of the `heavy`."""

    table: pa.Table
    heavy: Sequence[HeavyKey]
    distinct: int | None  # None for a sample

    @property
    def are_estimates(self) -> bool:
        """Whether there are heavy keys whose rows were not counted."""
        return self.distinct is None and bool(self.heavy)

    def counted(self, rows: np.ndarray, total: int) -> StageKeys:
        """With the true `rows` of each heavy key, of a `total` for all keys."""
        heavy = [replace(key, rows=int(n)) for key, n in zip(self.heavy, rows, strict=True)]
        return StageKeys(self.table, heavy, len(heavy) if rows.sum() == total else None)

    def added_to(self, load: Load) -> Load:
        """`load` with these keys."""
        heavy = sorted(self.heavy, key=lambda key: -key.rows)
        columns = tuple(self.table.column_names)
        return replace(load, key_columns=columns, heavy_keys=heavy, distinct_keys=self.distinct)


def stage_keys(
    inboxes: Sketch, columns: Sequence[str], copies: int, join: Sketch | None
) -> StageKeys:
    """The keys that are heavy in a stage, or in the output of the `join` that it feeds."""
    sketch = inboxes.uncovered()
    keys, index = sketch.table.select(columns), sketch.index(columns)
    codes, first = index.codes, index.first
    chosen = _heavy_groups(sketch, codes, first)
    if join is not None and join.heavy is not None and _are_comparable(keys, join.heavy.table):
        later = Finder(take(keys, first))(join.heavy.table.rename_columns(columns))
        chosen = np.union1d(chosen, later[later >= 0])
    heavy = _described(sketch, keys, codes, first[chosen])
    each = [replace(key, rows=key.rows // copies) for key in heavy.keys]
    return StageKeys(
        heavy.table, each, len(first) if sketch.uncertainty.grade > Grade.ESTIMATE else None
    )


def heavy_keys(sketch: Sketch, columns: Sequence[str]) -> Heavy | None:
    """The keys of `sketch` that matter, if any do."""
    if not columns:
        return None
    keys, index = sketch.table.select(columns), sketch.index(columns)
    chosen = _heavy_groups(sketch, index.codes, index.first)
    return _described(sketch, keys, index.codes, index.first[chosen]) if len(chosen) else None


def _heavy_groups(sketch: Sketch, codes: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The codes of the keys that matter, the heaviest first.

    Such a key has a quarter of the mean load, or a twentieth of all rows and ten times the
    usual, or is the largest on a server that is well above the mean.
    """
    if not len(sketch):
        return np.zeros(0, np.int64)
    rows, loads = np.bincount(codes, sketch.weights), sketch.spread.rows
    heavy = rows >= min(loads.mean() / 4, max(loads.sum() / 20, 10 * rows.mean()))
    uneven, credible = loads.max() > 1.25 * loads.mean(), rows > 1
    if sketch.design.rate < 1 and (uneven or heavy.any()):
        credible &= (
            np.bincount(codes, np.where(sketch.design.folds == SURE, _LEAST_HITS, 1)) >= _LEAST_HITS
        )
    if uneven:
        there = np.where(sketch.servers[first] == loads.argmax(), rows * credible, 0)
        heavy[there.argmax()] |= there.max() >= (loads.max() - loads.mean()) / 10
    chosen = np.flatnonzero(heavy & credible)
    return chosen[np.argsort(-rows[chosen], stable=True)[:_MOST_KEYS]]


def _described(sketch: Sketch, keys: pa.Table, codes: np.ndarray, rows: np.ndarray) -> Heavy:
    """The keys of those `rows`, with their weight in `sketch` and their server."""
    table, found = take(keys, rows), []
    for row, key in zip(rows, key_values(table), strict=True):
        same = np.flatnonzero(codes == codes[row])
        servers = sketch.servers[same]
        server = int(servers[0]) if servers[0] == servers[-1] else None
        found.append(HeavyKey(key, round(sketch.weights[same].sum()), server))
    return Heavy(table, found)


def _are_comparable(a: pa.Table, b: pa.Table) -> bool:
    kinds = map(common_type, a.schema.types, b.schema.types)
    return a.num_columns == b.num_columns and all(kind is not None for kind in kinds)


def key_values(keys: pa.Table) -> list[tuple[object, ...]]:
    """Each row as Python's values."""
    return list(zip(*([_value(cell) for cell in column] for column in keys.columns), strict=True))


def _value(cell: pa.Scalar) -> object:
    try:
        return cell.as_py()
    except (ValueError, OverflowError):  # a time that Python cannot hold
        return getattr(cell, "value", None)
