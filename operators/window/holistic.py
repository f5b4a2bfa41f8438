"""Aggregates that no small state sums up: they need every row of the frame."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mpcflow.base.nested_types import with_wide_index
from mpcflow.compute.buffers import flat
from mpcflow.compute.grouping.keys import factorize
from mpcflow.compute.permuting import inverse
from mpcflow.compute.tables import take
from mpcflow.operators.vectorised import spread
from mpcflow.operators.window import ranges
from mpcflow.operators.window.interpolation import Quantile
from mpcflow.operators.window.states import Columns, OfValues, State, in_order, joined, picked


class Holistic(OfValues):
    """A row's value, and whether it counts. Rows that a frame reaches are never merged."""

    def types(self, schema: pa.Schema) -> list[pa.DataType]:
        return [*super().types(schema), pa.bool_()]

    def lift(self, rows: pa.Table) -> Columns:
        return [rows[self.column], self._kept(rows) & rows[self.column].is_valid().to_numpy()]

    def merge(self, states: Columns, lo: np.ndarray, hi: np.ndarray) -> Columns:
        return [picked(states[0], lo, hi - lo == 1), states[1][lo]]

    def over(self, states: Columns, lo: np.ndarray, hi: np.ndarray) -> Columns:
        before = ranges.prefix_sums(states[1])
        values = picked(states[0], np.flatnonzero(states[1]))
        return self.of_ranges(values, before.take(lo), before.take(hi))

    @abstractmethod
    def of_ranges(self, values: pa.ChunkedArray, lo: np.ndarray, hi: np.ndarray) -> Columns:
        """The aggregate of each range of the values that count."""


class DistinctCount(Holistic):
    """How many different values there are."""

    def of_ranges(self, values: pa.ChunkedArray, lo: np.ndarray, hi: np.ndarray) -> Columns:
        return [ranges.distinct_counts(_codes(values), lo, hi)]


@dataclass(frozen=True)
class Ranked(Holistic):
    """A quantile."""

    quantile: Quantile

    def of_ranges(self, values: pa.ChunkedArray, lo: np.ndarray, hi: np.ndarray) -> Columns:
        order, counts = in_order(values), hi - lo
        ranks, order = inverse(order), np.append(order, 0)
        ends = [
            picked(values, order.take(ranges.kth_smallest(ranks, lo, hi, k), mode="clip"), lo < hi)
            for k in self.quantile.places(counts)
        ]
        return [self.quantile.between(ends, counts)]


class Items(Holistic):
    """The values as a list, nulls too; null if there are none."""

    @staticmethod
    def type_of(kind: pa.DataType) -> pa.DataType:
        """The type of a list of such values."""
        in_runs = pa.types.is_run_end_encoded(kind)  # Arrow cannot move lists of those
        return pa.list_(with_wide_index(kind.value_type if in_runs else kind))

    def lift(self, rows: pa.Table) -> Columns:
        return [rows[self.column], self._kept(rows)]

    def of_ranges(self, values: pa.ChunkedArray, lo: np.ndarray, hi: np.ndarray) -> Columns:
        kind = self.type_of(values.type)
        if pa.types.is_run_end_encoded(values.type):
            values = pa.chunked_array([flat(values)])
        table, lists = pa.table({"": values.cast(kind.value_type)}), []
        for start, stop in ranges.batches(lo, hi):
            items = take(table, spread(start, stop - start)[1]).column(0).combine_chunks()
            offsets = pa.array(ranges.prefix_sums(stop - start), pa.int32())
            lists.append(
                pa.ListArray.from_arrays(offsets, items, kind, mask=pa.array(start == stop))
            )
        return [pa.chunked_array(lists, kind)]


@dataclass(frozen=True)
class Distinct(Holistic):
    """Another state, of each frame's different values. It takes time for each row of each frame."""

    inner: State

    def lift(self, rows: pa.Table) -> Columns:
        return [rows[self.column], self._kept(rows)]

    def of_ranges(self, values: pa.ChunkedArray, lo: np.ndarray, hi: np.ndarray) -> Columns:
        table, previous = pa.table({self.column: values}), ranges.previous_equals(_codes(values))
        table = pa.concat_tables([table, take(table, np.zeros(1, int), np.ones(1, bool))])
        results = []
        for start, stop in ranges.batches(lo, hi):
            frames, rows = spread(start, stop - start)
            new = previous[rows] < start[frames]
            ends = ranges.prefix_sums(np.bincount(frames[new], minlength=len(start)))
            # The null row lies in no range. It spares every state the case of no rows.
            states = self.inner.lift(take(table, np.append(rows[new], len(values))))
            results.append(self.inner.over(states, ends[:-1], ends[1:]))
        return [joined(*field) for field in zip(*results, strict=True)]


def _codes(values: pa.ChunkedArray) -> np.ndarray:
    return factorize(pa.table({"": values}))[0] if len(values) else np.zeros(0, np.int32)
