"""What stands for some consecutive rows in an aggregate, and how such states merge."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from mpcflow.compute.buffers import flat
from mpcflow.compute.ordering.order import Order, sort_indices
from mpcflow.compute.permuting import inverse
from mpcflow.compute.tables import compact, take
from mpcflow.operators import sums
from mpcflow.operators.aggregate import states as aggregates
from mpcflow.operators.combining import Grouping
from mpcflow.operators.vectorised import spread
from mpcflow.operators.window import ranges

_RANGES_AT_ONCE = 1 << 14

# A state's fields. Those that hold a column's values stay with Arrow.
Columns: TypeAlias = list[np.ndarray | pa.ChunkedArray]


def picked(
    values: pa.ChunkedArray, rows: np.ndarray, found: np.ndarray | None = None
) -> pa.ChunkedArray:
    """The values at `rows`, and null where none was `found`."""
    missing = None if found is None or found.all() else ~found
    return take(pa.table({"": values}), rows, missing).column(0)


def joined(*parts: Any) -> np.ndarray | pa.ChunkedArray:
    """One field of several runs of states, in turn."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return pa.chunked_array([c for part in parts for c in part.chunks if len(c)], parts[0].type)


def is_true(condition: pa.ChunkedArray) -> np.ndarray:
    """Where a filter keeps the row."""
    return np.asarray(flat(condition).cast(pa.bool_()).fill_null(False))


def in_order(values: pa.ChunkedArray, *, descending: bool = False) -> np.ndarray:
    """The places of the values, from the least or the greatest on, and then those of nulls."""
    return sort_indices(pa.table({"": values}), Order.by("", descending=descending))


@dataclass(frozen=True)
class State(ABC):
    """A summary of `column`, or of the rows if it is None, over the rows `where` is true."""

    column: str | None
    where: str | None

    @property
    def reads(self) -> tuple[str, ...]:
        """The columns of the input that it is made from."""
        return tuple(name for name in (self.column, self.where) if name is not None)

    @abstractmethod
    def types(self, schema: pa.Schema) -> list[pa.DataType]:
        """The types of its fields."""

    @abstractmethod
    def lift(self, rows: pa.Table) -> Columns:
        """The state of each row by itself."""

    @abstractmethod
    def merge(self, states: Columns, lo: np.ndarray, hi: np.ndarray) -> Columns:
        """The state of each range of `states`."""

    def over(self, states: Columns, lo: np.ndarray, hi: np.ndarray) -> Columns:
        """What a function needs to know of each frame."""
        return self.merge(states, lo, hi)

    def read(self, columns: list[pa.ChunkedArray]) -> Columns:
        """States that another server has sent, in the form that `lift` gives."""
        return [column.to_numpy() for column in columns]

    def _kept(self, rows: pa.Table) -> np.ndarray:
        return is_true(rows[self.where]) if self.where else np.ones(rows.num_rows, bool)

    def _values(self, rows: pa.Table) -> pa.ChunkedArray:
        """The column, with nulls in the rows that are not kept."""
        if self.where is None:
            return rows[self.column]
        return picked(rows[self.column], np.arange(rows.num_rows), self._kept(rows))


class Count(State):
    """How many values are not null."""

    def types(self, schema: pa.Schema) -> list[pa.DataType]:
        return [pa.int64()]

    def lift(self, rows: pa.Table) -> Columns:
        kept = self._kept(rows)
        if self.column is not None:
            kept = kept & rows[self.column].is_valid().to_numpy()
        return [kept.astype(np.int64)]

    def merge(self, states: Columns, lo: np.ndarray, hi: np.ndarray) -> Columns:
        return [ranges.integer_sums(states[0], lo, hi)]


class PeerGroups(Count):
    """How many groups of peers begin. Its `where` is a column that the kernels add."""

    @property
    def reads(self) -> tuple[str, ...]:
        return ()


class FloatSum(State):
    """The sum of floats; 0 if there are none."""

    def types(self, schema: pa.Schema) -> list[pa.DataType]:
        return [pa.float64()]

    def lift(self, rows: pa.Table) -> Columns:
        return [self._values(rows).cast(pa.float64()).fill_null(0).to_numpy()]

    def merge(self, states: Columns, lo: np.ndarray, hi: np.ndarray) -> Columns:
        return [ranges.float_sums(states[0], lo, hi)]


@dataclass(frozen=True)
class ExactSum(State):
    """The limbs of a sum of type `kind`, and then their carry."""

    kind: pa.DataType

    def types(self, schema: pa.Schema) -> list[pa.DataType]:
        return [*[pa.int64()] * (self.kind.byte_width // 8), pa.int32()]

    def lift(self, rows: pa.Table) -> Columns:
        limbs = sums.to_limbs(flat(self._values(rows)).cast(self.kind))
        return [*limbs.T, sums.own_carry(limbs, self.kind)]

    def merge(self, states: Columns, lo: np.ndarray, hi: np.ndarray) -> Columns:
        *limbs, carry = states
        add = partial(ranges.integer_sums, lo=lo, hi=hi)
        largest = max(int(limbs[0].max(initial=0)), -int(limbs[0].min(initial=0)))
        if len(limbs) == 1 and largest * len(carry) < 1 << 63 and not carry.any():
            return [add(limbs[0]), np.zeros(len(lo), np.int32)]
        totals, carries = sums.add_by_halves(np.stack(limbs, axis=1), carry, add)
        return [*totals.T, carries]


@dataclass(frozen=True)
class Merged(State):
    """Any state of `agg`. A range takes a merge for each level of a segment tree."""

    inner: aggregates.State

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(self.inner.reads)

    def types(self, schema: pa.Schema) -> list[pa.DataType]:
        return list(self.inner.fields.values())

    def lift(self, rows: pa.Table) -> Columns:
        return self._table(self.inner.lift(rows)).columns

    def read(self, columns: list[pa.ChunkedArray]) -> Columns:
        return list(columns)

    def merge(self, states: Columns, lo: np.ndarray, hi: np.ndarray) -> Columns:
        levels = [self._table(states)]
        while (hi - lo).max(initial=0) >> len(levels):
            paired = len(levels[-1]) // 2 * 2
            levels.append(self._by_number(levels[-1][:paired], np.arange(paired) // 2))
        tree, merged = compact(pa.concat_tables(levels)), []
        for at in range(0, len(lo), _RANGES_AT_ONCE):
            start, stop = lo[at : at + _RANGES_AT_ONCE], hi[at : at + _RANGES_AT_ONCE]
            owners, nodes = ranges.tree_nodes(len(levels[0]), start, stop)
            numbers = np.cumsum(start < stop) - 1
            filled = self._by_number(take(tree, nodes), numbers[owners])
            merged.append(take(filled, numbers, start >= stop))
        return pa.concat_tables(merged).columns

    def _by_number(self, states: pa.Table, numbers: np.ndarray) -> pa.Table:
        """The state of each run of equal `numbers`, which count up from 0."""
        if not len(numbers):
            return states
        first = np.flatnonzero(np.diff(numbers, prepend=-1))
        groups = Grouping(numbers.astype(np.int32), first.astype(np.int32))
        return self._table(self.inner.merge(groups, *states.columns))

    def _table(self, columns: Sequence[aggregates.Column]) -> pa.Table:
        return pa.table(list(columns), schema=pa.schema(self.inner.fields))


class OfValues(State):
    """A state whose first field holds values of the column."""

    def types(self, schema: pa.Schema) -> list[pa.DataType]:
        return [schema.field(self.column).type]

    def read(self, columns: list[pa.ChunkedArray]) -> Columns:
        return [columns[0], *super().read(columns[1:])]


@dataclass(frozen=True)
class Extreme(OfValues):
    """The least value, or the `greatest`."""

    greatest: bool

    def lift(self, rows: pa.Table) -> Columns:
        return [self._values(rows)]

    def merge(self, states: Columns, lo: np.ndarray, hi: np.ndarray) -> Columns:
        order = in_order(states[0], descending=self.greatest)
        return [picked(states[0], order.take(ranges.minima(inverse(order), lo, hi)), lo < hi)]


@dataclass(frozen=True)
class Nth(OfValues):
    """The first value, or the one `from_end`, null or not, and the number of rows.

    Of a frame it gives value `n` instead, so the n - 1 rows before that need a state each.
    """

    n: int = 1
    from_end: bool = False

    def types(self, schema: pa.Schema) -> list[pa.DataType]:
        return [*super().types(schema), pa.int64()]

    def lift(self, rows: pa.Table) -> Columns:
        return [rows[self.column], self._kept(rows).astype(np.int64)]

    def merge(self, states: Columns, lo: np.ndarray, hi: np.ndarray) -> Columns:
        return self._nth(1, states, lo, hi)

    def over(self, states: Columns, lo: np.ndarray, hi: np.ndarray) -> Columns:
        if self.n == 1 and self.where is None:
            return [picked(states[0], hi - 1 if self.from_end else lo, lo < hi), hi - lo]
        return self._nth(self.n, states, lo, hi)

    def _nth(self, n: int, states: Columns, lo: np.ndarray, hi: np.ndarray) -> Columns:
        before = ranges.prefix_sums(states[1])
        first, stop = before.take(lo), before.take(hi)
        rows = before.searchsorted(stop - n if self.from_end else first + n - 1, "right") - 1
        return [picked(states[0], rows, stop - first >= n), stop - first]

    def further_cuts(self, rows: pa.Table, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`(i, place)` for the places that give the n - 1 kept rows at `cuts[i]` a state each.

        `cuts` are ascending runs. Where the next cut is near, it sees to the rows beyond it.
        """
        kept = np.append(np.flatnonzero(self._kept(rows)), rows.num_rows)
        at = kept.searchsorted(cuts)
        gaps = np.diff(at, prepend=0) if self.from_end else np.diff(at, append=0)
        lengths = np.clip(gaps, 0, self.n - 1)
        owners, places = spread(at - lengths if self.from_end else at + 1, lengths)
        return owners, kept[places]
