"""SQL's order of rows: one definition for sorting, for splitters and for minima.

NaN is above every number, 0.0 equals -0.0, and nulls come first or last whatever the direction.
Ordered categories are in their own order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError, column_names, require_choice
from mpcflow.compute.buffers import flat, integers
from mpcflow.compute.categories import NoOrder, is_ordered, ranks
from mpcflow.compute.jit.decorator import use_compiled
from mpcflow.compute.key_types import comparable
from mpcflow.compute.ordering import plain
from mpcflow.compute.ordering.levels import Level, Words, value_levels
from mpcflow.compute.permuting import inverse, permute

_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True)
class Order:
    """The columns to order by, the most significant first."""

    columns: tuple[str, ...]
    descending: tuple[bool, ...]
    nulls_first: bool = False

    @classmethod
    def of(cls, columns: object, descending: object, nulls: str, where: str) -> Order:
        """The order that a user's arguments ask for. `where` names the step in an error."""
        names = column_names(columns, where)
        require_choice(nulls, ("first", "last"), f"{where}: nulls")
        each = descending if isinstance(descending, list | tuple) else [descending] * len(names)
        if len(each) != len(names) or not all(isinstance(flag, bool | np.bool_) for flag in each):
            raise MpcflowError(
                f"{where}: descending is {descending!r}. "
                f"Give True or False, or a list with one for each of {list(names)}."
            )
        return cls(names, tuple(map(bool, each)), nulls == "first")

    @classmethod
    def by(cls, *columns: str, descending: bool = False) -> Order:
        """All of `columns` in one direction, nulls last."""
        return cls(columns, (descending,) * len(columns))

    def within(self, keys: Sequence[str]) -> Order:
        """The ascending `keys`, with ties decided by this order."""
        ways = dict.fromkeys(keys, False)
        ways |= {
            n: way for n, way in zip(self.columns, self.descending, strict=True) if n not in ways
        }
        return Order(tuple(ways), tuple(ways.values()), self.nulls_first)

    def then(self, column: str) -> Order:
        """This order, with ties decided by an ascending `column`."""
        return Order((*self.columns, column), (*self.descending, False), self.nulls_first)


def sort_indices(table: pa.Table, order: Order) -> np.ndarray:
    """The rows' numbers, in order. Ties keep the order that they had."""
    rows = np.arange(table.num_rows)
    if len(rows) < 2:
        return rows
    if not use_compiled():
        key = [level.column() for (level,) in _levels(order, table)]
        return plain.sort_indices(key) if key else rows
    keys = np.empty(len(rows), np.int64)
    runs = np.array([[0, len(rows), 0]], np.int64)
    for (level,) in _levels(order, table):
        runs = level.sort(keys, rows, runs)
        if not len(runs):
            break
    return rows


def sorted_rows(table: pa.Table, order: Order) -> pa.Table:
    """The rows in order. Ties keep the order that they had."""
    if table.num_rows < 2:
        return table
    return permute(table, inverse(sort_indices(table, order)), [0, table.num_rows])[0]


def run_heads(table: pa.Table, columns: Sequence[str]) -> np.ndarray:
    """Which rows differ in `columns` from the row before them. The first row does."""
    heads = np.zeros(table.num_rows, bool)
    heads[:1] = True
    if table.num_rows > 1:
        for (level,) in _levels(Order.by(*columns), table):
            values = level.column().values
            heads[1:] |= np.asarray(pc.not_equal(values[1:], values[:-1]))
    return heads


def intervals(table: pa.Table, splitters: pa.Table, order: Order) -> np.ndarray:
    """For each row, how many of the splitters are at or before its key."""
    if not table.num_rows or not splitters.num_rows:
        return np.zeros(table.num_rows, np.int32)
    table, splitters = _in_one_type(table.select(order.columns), splitters.select(order.columns))
    return search(table, sorted_rows(splitters, order), order)


def search(table: pa.Table, splitters: pa.Table, order: Order) -> np.ndarray:
    """`intervals`, for splitters that are in order and have the table's types."""
    low = np.zeros(table.num_rows, np.int32)
    high = np.full(table.num_rows, splitters.num_rows, np.int32)
    if not table.num_rows or not splitters.num_rows:
        return high
    if not use_compiled():
        key = [(a.column(), b.column()) for a, b in _levels(order, table, splitters)]
        return plain.search(key, table.num_rows, splitters.num_rows)
    for level, splitter_level in _levels(order, table, splitters):
        level.narrow(splitter_level, low, high)
    return high


def least_rows(table: pa.Table, order: Order, codes: np.ndarray, groups: int) -> np.ndarray:
    """The rows that no other row of their group comes before, ties included, by number."""
    rows = np.arange(table.num_rows)
    for (level,) in _levels(order, table):
        if len(rows) <= groups:
            break
        if use_compiled():
            rows = level.least(codes, groups, rows)
        else:
            rows = plain.least(level.column(), codes, groups, rows)
    return rows


def _levels(order: Order, *tables: pa.Table) -> Iterator[Sequence[Level]]:
    """Each level of the key, for each of `tables`."""
    for name, descending in zip(order.columns, order.descending, strict=True):
        arrays = [flat(column) for column in _ranked(name, *tables)]
        if any(array.null_count for array in arrays):
            yield [Words(np.asarray(array.is_null()), -order.nulls_first) for array in arrays]
        yield from zip(*(value_levels(array, -descending) for array in arrays), strict=True)


def _ranked(name: str, *tables: pa.Table) -> list[pa.ChunkedArray]:
    """Each table's column `name`; as ranks, if the first table has ordered categories there."""
    columns = [table[name] for table in tables]
    try:
        return ranks(columns) if is_ordered(columns[0].type) else columns
    except NoOrder as error:
        raise MpcflowError(f"column {name!r}: {error}") from None


def _in_one_type(keys: pa.Table, splitters: pa.Table) -> tuple[pa.Table, pa.Table]:
    for i, name in enumerate(keys.column_names):
        own, theirs = _ranked(name, keys, splitters)
        keys, splitters = keys.set_column(i, name, own), splitters.set_column(i, name, theirs)
    a, b = comparable(keys, splitters)
    for i, name in enumerate(keys.column_names):
        x, y = flat(keys[name]), flat(splitters[name])
        if pa.types.is_struct(a[name].type) and not any(pa.types.is_nested(z.type) for z in (x, y)):
            a, b = a.set_column(i, name, _split(x)), b.set_column(i, name, _split(y))
    return a, b


def _split(array: pa.Array) -> pa.Array:
    """Numbers or times that no one type can hold, as a rounded value and what that leaves."""
    kind = array.type
    if pa.types.is_temporal(kind):
        ticks = integers(array).view(np.int64) * (86_400 if pa.types.is_date32(kind) else 1)
        unit = getattr(kind, "unit", "s" if pa.types.is_date32(kind) else "ms")
        seconds, rest = np.divmod(ticks, _TICKS_A_SECOND[unit])
        parts = [seconds, rest * (10**9 // _TICKS_A_SECOND[unit])]
    elif pa.types.is_integer(kind):
        rest = integers(array) & 0x7FF  # a float holds the other 53 bits
        whole = (integers(array) - rest).view(np.uint64 if pa.types.is_uint64(kind) else np.int64)
        rounded = whole.astype(np.float64) + rest
        parts = [rounded, rest - (rounded - whole)]
    else:
        parts = [array.cast(pa.float64()), np.zeros(len(array))]
    return pa.StructArray.from_arrays(parts, ["rounded", "rest"], mask=array.is_null())
