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
    """A summary of the values of `column`, or of the rows if it is None. It lies in `fields`."""

    column: str | None
    kind: pa.DataType

    @property
    @abstractmethod
    def fields(self) -> dict[str, pa.DataType]:
        """The state's columns. No two sorts of state share a name."""

    def lift(self, values: pa.ChunkedArray) -> list[Column]:
        """The state of each value by itself."""
        return [values]

    @abstractmethod
    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        """The state of each group."""


class Count(State):
    """How many values are not null."""

    @property
    def fields(self) -> dict[str, pa.DataType]:
        return {"count": pa.int64()}

    def lift(self, values: pa.ChunkedArray) -> list[Column]:
        if self.column is None:
            return [np.ones(len(values), np.int64)]
        return [values.is_valid().cast(pa.int64())]

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        return [_add_up(columns[0].to_numpy(), groups)]


class FloatSum(State):
    """The sum of floats; null if there were none."""

    @property
    def fields(self) -> dict[str, pa.DataType]:
        return {"sum": pa.float64()}

    def lift(self, values: pa.ChunkedArray) -> list[Column]:
        return [values.cast(pa.float64())]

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

    def lift(self, values: pa.ChunkedArray) -> list[Column]:
        terms = sums.one_array(values.cast(self.kind))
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

    def lift(self, values: pa.ChunkedArray) -> list[Column]:
        floats = values.cast(self.kind).cast(pa.float64(), safe=False)
        return [floats.is_valid().cast(pa.int64()), floats.fill_null(0), np.zeros(len(floats))]

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        arrays = [sums.one_array(column).to_numpy() for column in columns]
        return list(_merge_moments(*arrays, groups.codes, len(groups)))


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


class First(State):
    """The first value, null or not."""

    @property
    def fields(self) -> dict[str, pa.DataType]:
        return {"first": self.kind}

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        return [_take(columns[0], groups.first)]


class Last(State):
    """The last value, null or not."""

    @property
    def fields(self) -> dict[str, pa.DataType]:
        return {"last": self.kind}

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        return [_take(columns[0], groups.one_each(np.arange(len(groups.codes)), last=True))]


class Items(State):
    """All the values, in order."""

    @property
    def fields(self) -> dict[str, pa.DataType]:
        in_runs = pa.types.is_run_end_encoded(self.kind)  # Arrow cannot move lists of those
        # One list may hold the categories of every chunk.
        return {"list": pa.list_(with_wide_index(self.kind.value_type if in_runs else self.kind))}

    def lift(self, values: pa.ChunkedArray) -> list[Column]:
        if pa.types.is_run_end_encoded(self.kind):
            values = pa.chunked_array([flat(values)])
        values = values.cast(self.fields["list"].value_type)
        lists = [self._listed(chunk, np.arange(len(chunk) + 1)) for chunk in values.chunks]
        return [pa.chunked_array(lists, self.fields["list"])]

    def merge(self, groups: Grouping, *columns: pa.ChunkedArray) -> list[Column]:
        lengths = pc.list_value_length(columns[0]).to_numpy().astype(np.int64)
        owners = pa.table({"group": np.repeat(groups.codes, lengths)})
        items = _take(pc.list_flatten(columns[0]), sort_indices(owners, Order.by("group")))
        offsets = np.concatenate([[0], np.cumsum(_add_up(lengths, groups))])
        return [pa.chunked_array(self._cut(items, offsets), self.fields["list"])]

    def _cut(self, items: pa.ChunkedArray, offsets: np.ndarray) -> list[pa.Array]:
        """The lists between `offsets`, in as many arrays as Arrow's 32-bit offsets call for."""
        pieces = items.slice(offsets[0], offsets[-1] - offsets[0]).chunks
        try:
            whole = pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)
            return [self._listed(whole, offsets - offsets[0])]
        except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:
            if len(offsets) == 2:
                raise MpcflowError(
                    f"one group's list of column {self.column!r} is over 2 GiB. "
                    "Cast the column to a large type, such as large_string, first."
                ) from error
        half = len(offsets) // 2
        return self._cut(items, offsets[: half + 1]) + self._cut(items, offsets[half:])

    def _listed(self, items: pa.Array, offsets: np.ndarray) -> pa.Array:
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, self.fields["list"])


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
