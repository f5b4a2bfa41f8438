"""The local sort of a quantile, whose rows are just keys and a value."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mpcflow.compute.buffers import flat, nulls_of
from mpcflow.compute.ordering.order import Order, sort_indices, sorted_rows
from mpcflow.compute.permuting import inverse
from mpcflow.compute.tables import take
from mpcflow.operators.combining import Grouping
from mpcflow.operators.sort import LocalSort
from mpcflow.operators.window.ranges import prefix_sums
from mpcflow.physical.kernel import Part
from mpcflow.physical.server import Server

_LARGE_GROUP = 64  # rows that repay a call of NumPy
_COUNTED = 1 << 12  # rows that repay a look at their range
_MOST_GROUPS = 1 << 15  # NumPy sorts 16 bits by counting


class SortValues(LocalSort):
    """Sorts by `keys`, then by the only other column, nulls last.

    Nothing has to move along with a value, so large groups of numbers are sorted where they lie.
    """

    def __init__(self, keys: tuple[str, ...], column: str) -> None:
        super().__init__(Order.by(column).within(keys))
        self._keys, self._column = keys, column

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        table = parts[0].table()
        number = _number_type(table[self._column].type)
        if number and table.num_rows and self._column not in self._keys:
            groups = Grouping.of(table, self._keys)
            if len(groups) <= min(table.num_rows // _LARGE_GROUP, _MOST_GROUPS):
                return [self._by_group(table, groups, number)]
        return [sorted_rows(table, self._order)]

    def _by_group(self, table: pa.Table, groups: Grouping, number: pa.DataType) -> pa.Table:
        keys = take(table, groups.first)
        ranked = sort_indices(keys, Order.by(*self._keys))
        column = flat(table[self._column]).view(number)
        # A group's values are an even run, and its nulls the next.
        runs = (2 * inverse(ranked)).astype(np.uint16).take(groups.codes)
        if (nulls := nulls_of(column)) is not None:
            runs, column = runs + nulls, column.fill_null(0)
        sizes = np.bincount(runs, minlength=2 * len(groups))
        values = column.to_numpy()
        values = values.take(runs.argsort(stable=True)) if runs.any() else values.copy()
        for start, stop in list(pairwise(prefix_sums(sizes).tolist()))[::2]:
            _sort(values[start:stop])
        mask = None if nulls is None else np.tile([False, True], len(groups)).repeat(sizes)
        keys = take(keys.select(self._keys), ranked.repeat(sizes[::2] + sizes[1::2]))
        columns = {key: keys[key] for key in self._keys}
        columns[self._column] = pa.array(values, mask=mask).view(table[self._column].type)
        return pa.table(columns).select(table.column_names)


def _sort(values: np.ndarray) -> None:
    """Sort in place. Many integers that lie close together are counted instead."""
    if len(values) > _COUNTED and values.dtype.kind in "iu":
        low, high = int(values.min()), int(values.max())
        if high - low < min(len(values), np.iinfo(values.dtype).max):
            counts = np.bincount((values - low).astype(np.intp, copy=False))
            values[:] = (np.arange(len(counts), dtype=values.dtype) + low).repeat(counts)
            return
    values.sort()


def _number_type(kind: pa.DataType) -> pa.DataType | None:
    """The type under which NumPy sorts such values as SQL does, if there is one."""
    if pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64()):
        return kind
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    return None
