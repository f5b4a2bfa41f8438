"""What a source's sample says: the share of rows that pass a condition, and distinct values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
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
        self._coded = cache(self._codes)

    def _values(self, reader: Reader, term: Term) -> Sample | None:
        """The sample, with the values of `term` as its one column."""
        names = sorted(columns_of(term))
        if self._sampler is None or not names:
            return None
        sample = self._sampler(reader, names)
        try:
            values = Evaluator(term, sample.table.schema, "estimate")(sample.table)
        except MpcflowError:  # if the run meets such a row, it will say so
            return None
        return replace(sample, table=pa.table({"": values}))

    def _codes(self, reader: Reader, term: Term) -> tuple[Sample, np.ndarray] | None:
        sample = self._values(reader, term)
        if not sample or not sample.table.num_rows or pa.types.is_nested(sample.table[0].type):
            return None
        return sample, factorize(sample.table)[0]

    def _passing(self, reader: Reader, condition: Term) -> float | None:
        if (sample := self._values(reader, condition)) is None:
            return None
        passed = pc.sum(sample.table[0].cast(pa.bool_())).as_py() or 0
        return max(passed, 0.5) / max(sample.table.num_rows, 1)

    def are_even(self, reader: Reader, term: Term) -> bool:
        """Whether the sample has no value much more often than luck explains."""
        if (coded := self._coded(reader, term)) is None:
            return False
        hits = np.bincount(coded[1])
        return bool(hits.max() <= 1.5 * hits.mean() + 5 * math.sqrt(hits.mean()) + 1)

    def _distinct(self, reader: Reader, term: Term) -> float:
        rows = max(reader.estimated_rows, 1)
        if (coded := self._coded(reader, term)) is None:
            return rows
        sample, codes = coded[0].table, coded[1]
        if len(codes) < rows and _lie_together(codes):
            found = _in_runs(codes, coded[0].positions * rows, rows)
        else:
            found = _seen_and_unseen(codes, rows)
        if pa.types.is_integer(sample.schema.types[0]) and sample[0].null_count < len(codes):
            ends = pc.min_max(sample[0]).as_py()
            found = min(found, ends["max"] - ends["min"] + 2)
        return min(found, rows)


def _seen_and_unseen(codes: np.ndarray, rows: float) -> float:
    # A run of one value is one sighting. If there are only a few long ones, few were missed.
    hits = np.bincount(codes[np.append(True, np.diff(codes) != 0)])
    is_scattered = hits.sum() > len(codes) / 256
    return len(hits) + (unseen_groups(hits, len(codes) / rows)[0] if is_scattered else 0)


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
