"""Routers that deal one side of a join across a grid of servers, and copy it along."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from mpcflow.compute.buffers import list_lengths
from mpcflow.compute.grouping.keys import null_keys
from mpcflow.compute.hashing import hash_to_servers
from mpcflow.compute.jit.decorator import compiled
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms
from mpcflow.operators.join.index import JoinIndex
from mpcflow.physical.routers import Router, Routes, Traits
from mpcflow.physical.server import Server, once, seed_of

# Its multiples spread evenly from 0 to 1, also if only every n-th is taken.
_GOLDEN = (5**0.5 - 1) / 2


class Grids:
    """Grids of these `shapes` as one side sees them. `servers` has their cells, row by row.

    The side's rows are dealt to a grid's `lines`: its rows for the left, else its columns.
    """

    def __init__(self, shapes: np.ndarray, servers: np.ndarray, side: int) -> None:
        cells, ones = shapes.prod(axis=1), np.ones(len(shapes), np.int64)
        steps = (shapes[:, RIGHT], ones) if side == LEFT else (ones, shapes[:, RIGHT])
        self.lines, self._copies = shapes[:, side], shapes[:, 1 - side]
        self._plan = np.stack([np.cumsum(cells) - cells, self.lines, self._copies, *steps], axis=1)
        self._servers = np.array(servers, np.int32)

    def deal(self, grids: np.ndarray, turns: np.ndarray, otherwise: np.ndarray) -> Routes:
        """Row i goes to the next line of `grids[i]`; for -1, to `otherwise[i]`; below, nowhere.

        `turns` are the lines to start at.
        """
        if self._copies.max() == 1 and grids.min(initial=0) >= -1:
            return _deal(grids, self._plan, self._servers, turns, otherwise)
        return _deal_copies(grids, self._plan, self._servers, turns, otherwise)


class CrossGrid(Router):
    """Sends one side of a cross join to a grid of the given shape."""

    columns = ()

    def __init__(self, shape: tuple[int, int], side: int) -> None:
        self._shape, self._side = shape, side

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        height, width = self._shape
        grid = Grids(np.array([self._shape]), np.arange(height * width), self._side)
        rows = np.zeros(part.num_rows, np.int32)
        # Go on where the earlier servers stopped, if they hold as many rows.
        return grid.deal(rows, server.index * part.num_rows % grid.lines, rows.copy())

    def __repr__(self) -> str:
        return f"CrossGrid({self._shape[LEFT]}×{self._shape[RIGHT]})"

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, even=True, copies=self._shape[1 - self._side])


class SkewGrids(Router):
    """Sends heavy keys to their grids in the layout, which is its side input, and hashes the rest.

    Null keys that match nothing go to each server in turn.
    """

    columns: tuple[str, ...]

    def __init__(self, terms: Terms, side: int) -> None:
        self.columns, self._side, self._nulls_equal = terms.on[side], side, terms.nulls_equal
        # A semi or anti join needs one right row of a key; validation needs to see a second.
        self._enough = 1 + terms.unique[RIGHT] if terms.filters and side == RIGHT else 0

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        keys, (layout,) = part.select(self.columns), others
        hashed = hash_to_servers(keys, seed_of(server), server.count)
        if not self._nulls_equal and (nulls := null_keys(keys)).any():
            start = server.rng.integers(server.count)
            hashed[nulls] = (start + np.arange(np.count_nonzero(nulls))) % server.count
        if not layout.num_rows or not part.num_rows:
            return hashed
        heavy = once(server, layout, lambda: _HeavyKeys(layout, self._side), "layout")
        codes = heavy.index.find(keys, self._nulls_equal)
        if self._enough:
            _drop_repeats(codes, layout.num_rows, self._enough)
        return heavy.grids.deal(codes, heavy.first_turns(server), hashed)

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, even=True, deals=not self._enough)


class _HeavyKeys:
    """A layout (see `join_samples`), ready to route one side."""

    def __init__(self, layout: pa.Table, side: int) -> None:
        *senders, servers = (column.combine_chunks() for column in layout.columns[-3:])
        shapes = np.stack([list_lengths(lists) for lists in senders], axis=1)
        self.index = JoinIndex(layout.select(layout.column_names[:-3]))
        self.grids = Grids(shapes, servers.flatten().to_numpy(), side)
        self._senders = np.array(senders[side].flatten(), np.int32)
        self._lines = np.array(self.grids.lines, np.int64)

    def first_turns(self, server: Server) -> np.ndarray:
        """Where a server starts dealing each key: at the first line that it must fill, if any."""
        return _first_turns(self._lines, self._senders, server.index)


@compiled
def _first_turns(lines: np.ndarray, senders: np.ndarray, server: int) -> np.ndarray:
    turns, start = np.empty(len(lines), np.int64), 0
    for key, count in enumerate(lines):
        turns[key] = int((server + key) * _GOLDEN % 1 * count)
        for line in range(count - 1, -1, -1):
            if senders[start + line] == server:
                turns[key] = line
        start += count
    return turns


@compiled
def _drop_repeats(codes: np.ndarray, keys: int, enough: int) -> None:
    seen = np.zeros(keys, np.int64)
    for row, code in enumerate(codes):
        if code >= 0:
            seen[code] += 1
            if seen[code] > enough:
                codes[row] = -2


@compiled
def _deal(
    grids: np.ndarray, plan: np.ndarray, cells: np.ndarray, turns: np.ndarray, servers: np.ndarray
) -> np.ndarray:
    """`Grids.deal` where no row is copied. Listing the rows first spares a branch for each."""
    dealt, count = np.empty(len(grids) + 1, np.uint32), 0
    for row in range(len(grids)):
        dealt[np.uint64(count)] = row
        count += grids[row] >= 0
    for row in dealt[:count]:
        grid = np.uint32(grids[row])
        turn = turns[grid]
        servers[row] = cells[np.uint64(plan[grid, 0] + turn)]
        turns[grid] = turn + 1 if turn + 1 < plan[grid, 1] else 0
    return servers


@compiled
def _deal_copies(
    grids: np.ndarray, plan: np.ndarray, cells: np.ndarray, turns: np.ndarray, otherwise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    total = 0
    for grid in grids:
        total += plan[grid, 2] if grid >= 0 else grid == -1
    rows, servers, at = np.empty(total, np.int64), np.empty(total, np.int32), 0
    for row, grid in enumerate(grids):
        if grid == -1:
            rows[at], servers[at] = row, otherwise[row]
            at += 1
        elif grid >= 0:
            first = plan[grid, 0] + turns[grid] * plan[grid, 3]
            turns[grid] = turns[grid] + 1 if turns[grid] + 1 < plan[grid, 1] else 0
            for copy in range(plan[grid, 2]):
                rows[at], servers[at] = row, cells[first + copy * plan[grid, 4]]
                at += 1
    return rows, servers
