"""Lists taken apart, so that NumPy and Arrow can work on all their items at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.plain_types import plain
from mpcflow.compute.buffers import list_lengths
from mpcflow.expr.casts import cast


class Items(NamedTuple):
    """Lists of any layout, as their items end to end. A list that is `null` has none."""

    values: pa.Array
    lengths: np.ndarray
    null: np.ndarray

    @classmethod
    def of(cls, lists: pa.Array) -> Items:
        values = cast(pc.list_flatten(lists), plain(lists.type.value_type))
        return cls(values, list_lengths(lists), flags_of(lists.is_null()))

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def owners(self) -> np.ndarray:
        """The number of each item's list."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def places(self) -> np.ndarray:
        """Each item's place in its list, from 0."""
        return np.arange(len(self.values)) - np.repeat(self.starts, self.lengths)

    def counts(self, flags: np.ndarray) -> np.ndarray:
        """How many items of each list are flagged."""
        return np.bincount(self.owners[flags], minlength=len(self.lengths))

    def filter(self, kept: np.ndarray) -> Items:
        return Items(self.values.filter(kept), self.counts(kept), self.null)

    def without_nulls(self) -> Items:
        return self.filter(flags_of(self.values.is_valid())) if self.values.null_count else self

    def sorted(self) -> Items:
        """Each list in rising order, with NaN and then null at its end."""
        keys = pa.table({"list": self.owners, "item": self.values})
        order = pc.sort_indices(keys, [("list", "ascending"), ("item", "ascending")])
        return self._replace(values=self.values.take(order))

    def at(self, places: np.ndarray | int) -> pa.Array:
        """An item of each list, counted from its end if negative. Null if there is none."""
        places = np.where(places < 0, places + self.lengths, places)
        absent = (places < 0) | (places >= self.lengths)
        return self.values.take(pa.array(self.starts + places, mask=absent))

    def lists(self) -> pa.Array:
        offsets = pa.array(np.append(self.starts, len(self.values))).cast(pa.int32())
        return pa.ListArray.from_arrays(offsets, self.values, mask=pa.array(self.null))


def flags_of(flags: pa.Array) -> np.ndarray:
    """Which of `flags` are true."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)
