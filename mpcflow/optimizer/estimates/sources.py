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
from mpcflow.compute.hashing import hash_rows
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
        self.are_even, self._hashed = cache(self._are_even), cache(self._hashes)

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

    def _hashes(self, reader: Reader, term: Term) -> tuple[Sample, np.ndarray] | None:
        sample = self._values(reader, term)
        if not sample or not sample.table.num_rows or pa.types.is_nested(sample.table[0].type):
            return None
        return sample, hash_rows(sample.table, 0)

    def _passing(self, reader: Reader, condition: Term) -> float | None:
        if (sample := self._values(reader, condition)) is None:
            return None
        passed = pc.sum(sample.table[0].cast(pa.bool_())).as_py() or 0
        return max(passed, 0.5) / max(sample.table.num_rows, 1)

    def _are_even(self, reader: Reader, term: Term) -> bool:
        """Whether the sample has no value much more often than luck explains."""
        if (hashed := self._hashed(reader, term)) is None:
            return False
        hits = np.unique_counts(hashed[1]).counts
        return bool(hits.max() <= 1.5 * hits.mean() + 5 * math.sqrt(hits.mean()) + 1)

    def _distinct(self, reader: Reader, term: Term) -> float:
        rows = max(reader.estimated_rows, 1)
        if (hashed := self._hashed(reader, term)) is None:
            return rows
        sample, hashes = hashed
        values, changes = sample.table[0], hashes[1:] != hashes[:-1]
        # A run of one value is one sighting. If there are only a few long ones, few were missed.
        hits = np.unique_counts(hashes[np.append(True, changes)]).counts
        found: float = len(hits)
        lie_together = hits.max() == 1 and changes.sum() > len(values) / 256
        is_scattered = hits.sum() > len(values) / 256
        if len(values) < rows and lie_together:
            found = max(_in_runs(changes, sample.positions * rows, rows), found)
        elif is_scattered:
            found += unseen_groups(hits, len(values) / rows)[0]
        if pa.types.is_integer(values.type) and values.null_count < len(values):
            ends = pc.min_max(values).as_py()
            found = min(found, ends["max"] - ends["min"] + 2)
        return min(found, rows)


def _in_runs(changes: np.ndarray, places: np.ndarray, rows: float) -> float:
    """How many values there are if the rows of each follow one another, by dense stretches.

    Two rows that are `gap` apart are in one run with a chance of about exp(-gap / its length).
    """
    gaps = np.diff(places)
    near = gaps <= 2 * np.median(gaps)
    same = float(np.mean(~changes[near]))
    if not same:
        return rows
    return min(rows * -math.log(same) / gaps[near].mean(), rows)
