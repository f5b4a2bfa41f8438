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
from mpcflow.operators.vectorised import earlier_equals, spread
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

        `turns` are the lines to start at. It and `otherwise` may be overwritten.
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
        self._senders = senders[side].flatten().to_numpy()
        self._keys, self._lines = spread(np.zeros_like(self.grids.lines), self.grids.lines)

    def first_turns(self, server: Server) -> np.ndarray:
        """Where a server starts dealing each key: at the first line that it must fill, if any."""
        lines = self.grids.lines
        turns = ((server.index + np.arange(len(lines))) * _GOLDEN % 1 * lines).astype(np.int64)
        own = np.flatnonzero(self._senders == server.index)
        keys, first = np.unique(self._keys[own], return_index=True)
        turns[keys] = self._lines[own[first]]
        return turns


def _plain_drop_repeats(codes: np.ndarray, keys: int, enough: int) -> None:
    """Write -2 over each code that has occurred `enough` times before."""
    rows = np.flatnonzero(codes >= 0)
    codes[rows[earlier_equals(codes[rows]) >= enough]] = -2


@compiled.instead_of(_plain_drop_repeats)
def _drop_repeats(codes: np.ndarray, keys: int, enough: int) -> None:
    seen = np.zeros(keys, np.int64)
    for row, code in enumerate(codes):
        if code >= 0:
            seen[code] += 1
            if seen[code] > enough:
                codes[row] = -2


def _plain_deal(
    grids: np.ndarray, plan: np.ndarray, cells: np.ndarray, turns: np.ndarray, servers: np.ndarray
) -> np.ndarray:
    """`Grids.deal` where no row is copied."""
    dealt = np.flatnonzero(grids >= 0)
    servers[dealt] = cells[_first_cells(grids[dealt], plan, turns)]
    return servers


def _first_cells(grids: np.ndarray, plan: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """The first cell of the line that each row is dealt to."""
    starts, lines, _, line_steps, _ = plan.T
    return starts[grids] + (turns[grids] + earlier_equals(grids)) % lines[grids] * line_steps[grids]


@compiled.instead_of(_plain_deal)
def _deal(
    grids: np.ndarray, plan: np.ndarray, cells: np.ndarray, turns: np.ndarray, servers: np.ndarray
) -> np.ndarray:
    # Listing the rows first spares a branch for each.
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


def _plain_deal_copies(
    grids: np.ndarray, plan: np.ndarray, cells: np.ndarray, turns: np.ndarray, otherwise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`Grids.deal` as (rows, servers)."""
    *_, copies, _, copy_steps = plan.T
    dealt = grids >= 0
    chosen, counts = grids[dealt], (grids == -1).astype(np.int64)
    counts[dealt] = copies[chosen]
    rows = np.repeat(np.arange(len(grids)), counts)
    owners, copy = spread(np.zeros_like(chosen), copies[chosen])
    places = _first_cells(chosen, plan, turns)[owners] + copy * copy_steps[chosen][owners]
    servers = otherwise[rows].astype(np.int32, copy=False)
    servers[dealt[rows]] = cells[places]
    return rows, servers


@compiled.instead_of(_plain_deal_copies)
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
