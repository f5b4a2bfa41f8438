"""What the operators on groups share: the router, and the combiner's way through its input."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from mpcflow.compute.grouping.keys import factorize
from mpcflow.compute.tables import concat, take, windows
from mpcflow.logical.lowering import Bound
from mpcflow.physical.behaviour import Groups
from mpcflow.physical.kernel import Kernel, Part
from mpcflow.physical.properties import Properties
from mpcflow.physical.routers import Hash, Traits
from mpcflow.physical.server import Server

COMBINED = Bound(
    "min(IN/p, OUT + p)",
    lambda p, inputs, output: min(inputs[0] / p, output + p),
    worst_case=True,
)

_WINDOW_ROWS = 1 << 21
_SMALL_PART = 1 << 16  # below this, combining costs too little to think about


class HashGroups(Hash):
    """A `Hash` that only has to bring each group together, on whichever server."""

    def __repr__(self) -> str:
        return f"Hash({', '.join(self.columns)})"

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return replace(super()._traits(schema, p), any_subset=True)


@dataclass(frozen=True)
class Grouping:
    """Each row's group, numbered by first appearance, and each group's first row."""

    codes: np.ndarray
    first: np.ndarray

    @classmethod
    def of(cls, table: pa.Table, keys: tuple[str, ...]) -> Grouping:
        """The groups of a table that has rows. With no keys, there is one."""
        if not keys:
            return cls(np.zeros(table.num_rows, np.int32), np.zeros(1, np.int32))
        return cls(*factorize(table.select(keys)))

    def __len__(self) -> int:
        return len(self.first)

    def one_each(self, rows: np.ndarray, *, last: bool) -> np.ndarray:
        """The first or the last of `rows` in each group. Every group has one."""
        chosen = np.full(len(self), 0 if last else len(self.codes), np.int64)
        (np.maximum if last else np.minimum).at(chosen, self.codes[rows], rows)
        return chosen


class ByGroup(Kernel):
    """A kernel that keeps the `keys` of its first input's rows."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        self.keys = keys

    def properties(self, *inputs: Properties) -> Properties:
        known = replace(inputs[0].carried({key: key for key in self.keys}), ordered=None)
        finishes = isinstance(self.behaviour, Groups) and not self.behaviour.combiner
        return known.grouped(self.keys) if finishes else known


class Combiner(ByGroup):
    """Reduces a stream of rows to one state for each group, and holds little more than those."""

    @abstractmethod
    def lift(self, rows: pa.Table) -> pa.Table:
        """Each row as the state of a group of its own."""

    @abstractmethod
    def merge(self, states: pa.Table) -> pa.Table:
        """One state for each group. Earlier rows come from earlier in the input."""

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        stream = windows(parts[0], _WINDOW_ROWS)
        head = list(islice(stream, 1))
        if head and self._nearly_distinct(head[0], server):
            return [self.lift(head[0])]
        return self._reduce(chain(head, stream))

    def _reduce(self, stream: Iterable[pa.Table]) -> list[pa.Table]:
        states: list[pa.Table] = []
        unmerged = 0
        for window in stream:
            states.append(self.merge(self.lift(window)))
            unmerged += states[-1].num_rows
            # Waiting until the states have doubled keeps the total work linear.
            if unmerged >= _WINDOW_ROWS + 2 * states[0].num_rows:
                states = [self.merge(concat(states, states[0].schema))]
                unmerged = states[0].num_rows
        return [self.merge(concat(states, states[0].schema))] if len(states) > 1 else states

    def _nearly_distinct(self, window: pa.Table, server: Server) -> bool:
        """Whether this is a whole part that combining would shrink by less than a quarter.

        Combining saves at most one row for each pair of rows with equal keys, and a sample shows
        how many pairs there are. Only the keys may decide, or dropping a column would change loads.
        """
        rows = window.num_rows
        if not self.keys or not _SMALL_PART <= rows < _WINDOW_ROWS:
            return False
        keys = window.select(self.keys)
        first_look = _need_to_combine(keys, 8 * math.isqrt(rows), server)
        if not 1 / 3 < first_look < 3:
            return first_look < 1
        return _need_to_combine(keys, 24 * math.isqrt(rows), server) < 1


def _need_to_combine(keys: pa.Table, draws: int, server: Server) -> float:
    """From 1 on, a sample shows a pair of equal keys for every four rows, or a frequent key."""
    rows = keys.num_rows
    drawn = np.sort(server.rng.integers(rows, size=draws, dtype=np.int32))
    drawn = drawn[np.append(True, drawn[1:] != drawn[:-1])]
    sizes = np.bincount(factorize(take(keys, drawn))[0])
    pairs = (sizes @ sizes - len(drawn)) / 2 * (rows / len(drawn)) ** 2
    # A key that is as frequent on every server would add p times its rows to one inbox.
    return float(max(4 * pairs / rows, 8 * sizes.max() * server.count / len(drawn)))
