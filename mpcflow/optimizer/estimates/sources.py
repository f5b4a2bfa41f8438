"""What a source's sample says: the share of rows that pass a condition, and distinct values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.grouping.keys import factorize
from mpcflow.expr.evaluate import Evaluator
from mpcflow.expr.nodes import Term
from mpcflow.expr.terms import columns_of
from mpcflow.physical.reader import Reader, Sample
from mpcflow.predict.estimators.distinct import unseen_groups

# Gives these columns of a reader's sample, in the source's order.
Sampler = Callable[[Reader, Sequence[str]], Sample]


class Sources:
    """Without a sampler no row is read, and nothing is known but the sources' sizes."""

    def __init__(self, sampler: Sampler | None) -> None:
        self._sampler = sampler
        self.passing, self.distinct = cache(self._passing), cache(self._distinct)

    def _passing(self, reader: Reader, condition: Term) -> float | None:
        names = sorted(columns_of(condition))
        if self._sampler is None or not names:
            return None
        sample = self._sampler(reader, names).table
        try:
            passed = Evaluator(condition, sample.schema, "filter")(sample)
        except MpcflowError:  # if the run meets such a row, it will say so
            return None
        return max(pc.sum(passed.cast(pa.bool_())).as_py() or 0, 0.5) / max(sample.num_rows, 1)

    def _distinct(self, reader: Reader, name: str) -> float:
        rows = max(reader.estimated_rows, 1)
        if self._sampler is None or pa.types.is_nested(reader.schema.field(name).type):
            return rows
        drawn = self._sampler(reader, [name])
        if not (sample := drawn.table).num_rows:
            return rows
        codes, _ = factorize(sample)
        if len(codes) < rows and _lie_together(codes):
            return _in_runs(codes, drawn.positions * rows, rows)
        # In data that is in order, a run of one value is one sighting.
        hits = np.bincount(codes[np.append(True, np.diff(codes) != 0)])
        found = len(hits) + unseen_groups(hits, sample.num_rows / rows)[0] * _scattered(
            hits, sample
        )
        if pa.types.is_integer(sample.schema.types[0]) and sample[0].null_count < len(codes):
            ends = pc.min_max(sample[0]).as_py()
            found = min(found, ends["max"] - ends["min"] + 2)
        return min(found, rows)


def _scattered(hits: np.ndarray, sample: pa.Table) -> bool:
    """Whether values change so often that the sample may have missed many."""
    return bool(hits.sum() > sample.num_rows / 256)


def _lie_together(codes: np.ndarray) -> bool:
    """Whether there are many values, and the rows of each follow one another."""
    return bool(codes[-1] > len(codes) / 256 and np.all(codes[:-1] <= codes[1:]))


def _in_runs(codes: np.ndarray, places: np.ndarray, rows: float) -> float:
    """How many such values there are, from the stretches that were sampled densely.

    Two rows that are `gap` apart are in one run with a chance of about exp(-gap / its length).
    """
    gaps = np.diff(places)
    near = gaps <= 2 * np.median(gaps)
    same = float(np.mean(np.diff(codes)[near] == 0))
    if not same:
        return rows
    return max(min(rows * -math.log(same) / gaps[near].mean(), rows), codes[-1] + 1)
