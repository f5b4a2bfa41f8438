"""What a server remembers of a group to compute an aggregate, and how such states merge."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError
from mpcflow.base.nested_types import with_wide_index
from mpcflow.compute.buffers import flat
from mpcflow.compute.jit.decorator import compiled
from mpcflow.compute.ordering.order import Order, least_rows, sort_indices
from mpcflow.compute.tables import take
from mpcflow.operators import sums
from mpcflow.operators.combining import Grouping
from mpcflow.operators.vectorised import sum_by_code

Column: TypeAlias = pa.ChunkedArray | pa.Array | np.ndarray


@dataclass(frozen=True)
class State(ABC):
    """A summary of `columns` in the rows where column `where` is true. It lies in `fields`."""

    columns: tuple[str, ...]
    kind: pa.DataType
    where: str | None = None

    @property
    def reads(self) -> tuple[str, ...]:
        """The input's columns that it needs."""
        return self.columns if self.where is None else (*self.columns, self.where)

    @property
    @abstractmethod
    def fields(self) -> dict[str, pa.DataType]:
        """The state's columns. No two sorts of state share a name."""

    def lift(self, rows: pa.Table) -> list[Column]:
        """The state of each row by itself."""
        return [self._values(rows)]

    @abstractmethod
    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        """The state of each group."""

    def _admitted(self, rows: pa.Table, *needed: str) -> np.ndarray:
        """The rows where `where` is true, and none of the `needed` columns is null."""
        admitted = np.ones(rows.num_rows, bool)
        if self.where is not None:
            admitted &= rows[self.where].cast(pa.bool_()).fill_null(False).to_numpy()
        for name in needed:
            admitted &= rows[name].is_valid().to_numpy()
        return admitted

    def _values(self, rows: pa.Table) -> pa.ChunkedArray:
        """The first column, with null in the rows that are not admitted."""
        values = rows[self.columns[0]]
        return values if self.where is None else only_where(values, self._admitted(rows))


class Count(State):
    """How many values are not null or, with no column, how many rows there are."""

    @property
    def fields(self) -> dict[str, pa.DataType]:
        return {"count": pa.int64()}

    def lift(self, rows: pa.Table) -> list[Column]:
        return [self._admitted(rows, *self.columns).astype(np.int64)]

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        return [_add_up(columns[0].to_numpy(), groups)]


class FloatSum(State):
    """The sum of floats; null if there were none."""

    @property
    def fields(self) -> dict[str, pa.DataType]:
        return {"sum": pa.float64()}

    def lift(self, rows: pa.Table) -> list[Column]:
        return [self._values(rows).cast(pa.float64())]

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        (values,) = columns
        totals = _add_up((values.fill_null(0) if values.null_count else values).to_numpy(), groups)
        filled = _any_present(values, groups)
        return [pa.array(totals, mask=None if filled is None else ~filled)]


class ExactSum(State):
    """The bits of a sum of type `kind`, null if there was no value, and how often they wrapped."""

    @property
    def fields(self) -> dict[str, pa.DataType]:
        width = self.kind.byte_width
        return {"sum": pa.int64() if width == 8 else pa.binary(width), "carry": pa.int32()}

    def lift(self, rows: pa.Table) -> list[Column]:
        terms = sums.one_array(self._values(rows))
        if not pa.types.is_decimal(terms.type) or terms.type.bit_width != self.kind.bit_width:
            terms = terms.cast(self.kind)  # more digits alone change no bit
        return [terms.view(self.fields["sum"]), sums.own_carry(sums.to_limbs(terms), self.kind)]

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        bits, carry = map(sums.one_array, columns)
        limbs = sums.to_limbs(bits)
        totals, carries = sums.add_by_group(limbs, carry.to_numpy(), groups.codes, len(groups))
        return [sums.from_limbs(totals, bits.type, _any_present(bits, groups)), carries]


class Moments(State):
    """The values' number and mean, and the sum of their squared distances from the mean."""

    @property
    def fields(self) -> dict[str, pa.DataType]:
        return {"n": pa.int64(), "mean": pa.float64(), "squares": pa.float64()}

    def lift(self, rows: pa.Table) -> list[Column]:
        floats = _floats(self._values(rows))
        return [floats.is_valid().cast(pa.int64()), floats.fill_null(0), np.zeros(len(floats))]

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        arrays = [sums.one_array(column).to_numpy() for column in columns]
        return list(_merge_moments(*arrays, groups.codes, len(groups)))


class CoMoments(State):
    """Of the rows that have two values: the `Moments` of each, and their distances' products."""

    @property
    def fields(self) -> dict[str, pa.DataType]:
        floats = ("x mean", "x squares", "y mean", "y squares", "products")
        return {"pairs": pa.int64(), **dict.fromkeys(floats, pa.float64())}

    def lift(self, rows: pa.Table) -> list[Column]:
        admitted, zeros = self._admitted(rows, *self.columns), np.zeros(rows.num_rows)
        x, y = (only_where(_floats(rows[name]), admitted).fill_null(0) for name in self.columns)
        return [admitted.astype(np.int64), x, zeros, y, zeros, zeros]

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        n, x, xx, y, yy, xy = (sums.one_array(column).to_numpy() for column in columns)
        pairs, x_mean, x_squares = _merge_moments(n, x, xx, groups.codes, len(groups))
        _, y_mean, y_squares = _merge_moments(n, y, yy, groups.codes, len(groups))
        with np.errstate(all="ignore"):
            products = xy + n * (x - x_mean[groups.codes]) * (y - y_mean[groups.codes])
        return [pairs, x_mean, x_squares, y_mean, y_squares, _add_up(products, groups)]


@dataclass(frozen=True)
class Fold(State):
    """The values, as `kind`, combined by a NumPy `operation`; null if there were none."""

    operation: str = "multiply"

    @property
    def fields(self) -> dict[str, pa.DataType]:
        return {self.operation: self.kind}

    def lift(self, rows: pa.Table) -> list[Column]:
        values = self._values(rows)
        return [_floats(values) if pa.types.is_floating(self.kind) else values.cast(self.kind)]

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        operation, valid = getattr(np, self.operation), sums.present(columns[0])
        values = columns[0].drop_null().to_numpy()
        totals = np.full(len(groups), operation.identity).astype(values.dtype)
        with np.errstate(all="ignore"):
            operation.at(totals, groups.codes if valid is None else groups.codes[valid], values)
        filled = _any_present(columns[0], groups)
        return [pa.array(totals, mask=None if filled is None else ~filled)]


class Min(State):
    """The least value that is not null."""

    _descending = False

    @property
    def fields(self) -> dict[str, pa.DataType]:
        return {"max" if self._descending else "min": self.kind}

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        order = Order.by("value", descending=self._descending)
        best = least_rows(pa.table({"value": columns[0]}), order, groups.codes, len(groups))
        return [_take(columns[0], groups.one_each(best, last=False))]


class Max(Min):
    """The greatest value that is not null."""

    _descending = True


@dataclass(frozen=True)
class Best(State):
    """The first row without a null whose later columns, of types `by`, are least or greatest."""

    by: tuple[pa.DataType, ...] = ()
    descending: bool = False

    @property
    def fields(self) -> dict[str, pa.DataType]:
        name = "arg_max" if self.descending else "arg_min"
        return {f"{name} {i}": kind for i, kind in enumerate((self.kind, *self.by))}

    def lift(self, rows: pa.Table) -> list[Column]:
        admitted = self._admitted(rows, *self.columns)
        return [only_where(rows[name], admitted) for name in self.columns]

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        rows = pa.table(list(columns), names=list(self.fields))
        order = Order.by(*rows.column_names[1:], descending=self.descending)
        best = least_rows(rows, order, groups.codes, len(groups))
        return list(take(rows, groups.one_each(best, last=False)).columns)


class First(State):
    """The first value, null or not. With `where`, also whether there was one."""

    _last = False

    @property
    def fields(self) -> dict[str, pa.DataType]:
        name = "last" if self._last else "first"
        return {name: self.kind} | ({} if self.where is None else {f"has {name}": pa.bool_()})

    def lift(self, rows: pa.Table) -> list[Column]:
        return [self._values(rows), *([] if self.where is None else [self._admitted(rows)])]

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        if self.where is not None:
            order = Order.by("has", descending=True)
            rows = least_rows(pa.table({"has": columns[1]}), order, groups.codes, len(groups))
            chosen = groups.one_each(rows, last=self._last)
        elif self._last:
            chosen = groups.one_each(np.arange(len(groups.codes)), last=True)
        else:
            chosen = groups.first
        return [_take(column, chosen) for column in columns]


class Last(First):
    """The last value, null or not."""

    _last = True


@dataclass(frozen=True)
class Items(State):
    """All the values, in order: if `distinct`, each where it first occurs."""

    distinct: bool = False

    @property
    def type(self) -> pa.DataType:
        """The type of the lists."""
        in_runs = pa.types.is_run_end_encoded(self.kind)  # Arrow cannot move lists of those
        # One list may hold the categories of every chunk.
        return pa.list_(with_wide_index(self.kind.value_type if in_runs else self.kind))

    @property
    def fields(self) -> dict[str, pa.DataType]:
        return {"set" if self.distinct else "list": self.type}

    def lift(self, rows: pa.Table) -> list[Column]:
        values = rows[self.columns[0]]
        if pa.types.is_run_end_encoded(self.kind):
            values = pa.chunked_array([flat(values)])
        values = values.cast(self.type.value_type)
        if self.where is not None:
            admitted = self._admitted(rows)
            return [self._lists(_take(values, np.flatnonzero(admitted)), admitted)]
        lists = [self._listed(chunk, np.arange(len(chunk) + 1)) for chunk in values.chunks]
        return [pa.chunked_array(lists, self.type)]

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        lengths = pc.list_value_length(columns[0]).to_numpy().astype(np.int64)
        owners = np.repeat(groups.codes, lengths)
        items = pa.table({"group": owners, "item": pc.list_flatten(columns[0])})
        if self.distinct and items.num_rows:
            items = take(items, Grouping.of(items, ("group", "item")).first)
        in_order = _take(items["item"], sort_indices(items, Order.by("group")))
        sizes = np.bincount(items["group"].to_numpy(), minlength=len(groups))
        return [self._lists(in_order, sizes)]

    def _lists(self, items: pa.ChunkedArray, sizes: np.ndarray) -> pa.ChunkedArray:
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        return pa.chunked_array(self._cut(items, offsets), self.type)

    def _cut(self, items: pa.ChunkedArray, offsets: np.ndarray) -> list[pa.Array]:
        """The lists between `offsets`, in as many arrays as Arrow's 32-bit offsets call for."""
        pieces = items.slice(offsets[0], offsets[-1] - offsets[0]).chunks
        pieces = pieces or [pa.nulls(0, items.type)]
        try:
            whole = pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)
            return [self._listed(whole, offsets - offsets[0])]
        except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:
            if len(offsets) == 2:
                raise MpcflowError(
                    f"one group's list of column {self.columns[0]!r} is over 2 GiB. "
                    "Cast the column to a large type, such as large_string, first."
                ) from error
        half = len(offsets) // 2
        return self._cut(items, offsets[: half + 1]) + self._cut(items, offsets[half:])

    def _listed(self, items: pa.Array, offsets: np.ndarray) -> pa.Array:
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, self.type)


def only_where(column: pa.ChunkedArray, kept: np.ndarray) -> pa.ChunkedArray:
    """The column, of any type, with null in the rows that are not `kept`."""
    if kept.all():
        return column
    if pa.types.is_primitive(column.type):
        return pc.if_else(kept, column, pa.scalar(None, column.type))
    return take(pa.table({"value": column}), np.arange(len(kept)), ~kept).column(0)


def _floats(numbers: pa.ChunkedArray) -> pa.ChunkedArray:
    return numbers.cast(sums.sum_type(numbers.type)).cast(pa.float64(), safe=False)


def _take(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    return take(pa.table({"value": column}), rows).column(0)


def _add_up(values: np.ndarray, groups: Grouping) -> np.ndarray:
    if len(groups) != 1:
        return sum_by_code(values, groups.codes, len(groups))
    with np.errstate(all="ignore"):
        return np.zeros(1, values.dtype) + values.sum()


def _any_present(values: pa.ChunkedArray | pa.Array, groups: Grouping) -> np.ndarray | None:
    valid = sums.present(values)
    return None if valid is None else _add_up(valid.astype(np.int64), groups) > 0


def _plain_merge_moments(
    counts: np.ndarray, means: np.ndarray, squares: np.ndarray, codes: np.ndarray, groups: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two passes, and distances from a value of the group: nothing large is ever subtracted."""
    if not counts.all():
        counts, means, squares, codes = (x[counts != 0] for x in (counts, means, squares, codes))
    count, first = sum_by_code(counts, codes, groups), np.full(groups, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    origin = np.append(means, 0.0)[first]
    with np.errstate(all="ignore"):
        distances = means - origin[codes]
        shift = sum_by_code(counts * distances, codes, groups) / np.maximum(1, count)
        distances -= shift[codes]
        square = sum_by_code(squares + counts * distances * distances, codes, groups)
        return count, origin + shift, square


@compiled.instead_of(_plain_merge_moments)
def _merge_moments(
    counts: np.ndarray, means: np.ndarray, squares: np.ndarray, codes: np.ndarray, groups: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count = np.zeros(groups, np.int64)
    origin, shift, square = np.zeros(groups), np.zeros(groups), np.zeros(groups)
    for row, group in enumerate(codes):
        if counts[row]:
            if not count[group]:
                origin[group] = means[row]
            count[group] += counts[row]
            shift[group] += counts[row] * (means[row] - origin[group])
    for group in range(groups):
        shift[group] /= max(1, count[group])
    for row, group in enumerate(codes):
        if counts[row]:
            distance = means[row] - origin[group] - shift[group]
            square[group] += squares[row] + counts[row] * distance * distance
    for group in range(groups):
        origin[group] += shift[group]
    return count, origin, square
