"""How HyperCube's servers are laid out in grids, and the router that follows the layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial

import numpy as np
import pyarrow as pa

from mpcflow.compute.grouping.keys import null_keys
from mpcflow.compute.grouping.word_table import WordTable
from mpcflow.compute.hashing import hash_rows, servers_of
from mpcflow.compute.jit.decorator import compiled
from mpcflow.operators.multiway.query import Query
from mpcflow.operators.multiway.shares import Shares
from mpcflow.physical.routers import Router, Routes, Traits
from mpcflow.physical.server import Server, once, seed_of

# A layout as rows: one for each heavy value, and one for each axis of each grid.
LAYOUT = pa.schema({"axis": pa.int32(), "heavy": pa.uint64(), "share": pa.int32()})

_Split = tuple[int, int, int]
# The hash of each row's value of a variable.
Hashes = Callable[[int], np.ndarray]


def hash_variable(query: Query, part: pa.Table, server: Server, variable: int) -> np.ndarray:
    """Each variable has a hash of its own: with one, x = y would fill only a diagonal."""
    return hash_rows(part.select(query.variables[variable]), seed_of(server) + 1 + variable)


@dataclass(frozen=True)
class ResidualGrids:
    """Grids side by side: one for each way in which the variables of `heavy` are heavy or light.

    `heavy` has the hashes of each such variable's heavy values, the most frequent first. Grid g
    finds the results in which the i-th of these variables is heavy just if g has bit i. As every
    result has one grid and every server one cell, a server joins whatever it receives.
    """

    heavy: Mapping[int, np.ndarray]
    grids: Sequence[Shares]

    @cached_property
    def _lookups(self) -> dict[int, WordTable]:
        return {variable: WordTable(hashes) for variable, hashes in self.heavy.items()}

    def ranks(self, held: Sequence[int], hashes: Hashes) -> dict[int, np.ndarray]:
        """For an atom's variables that have heavy values, each row's place among them, or -1."""
        return {v: self._lookups[v].find(hashes(v)) for v in held if v in self.heavy}

    def patterns(self, ranks: Mapping[int, np.ndarray], count: int) -> tuple[np.ndarray, int]:
        """The bits that `count` rows of an atom settle, and a mask of those bits.

        A row can be part of grid g's results just if g & mask is its pattern.
        """
        patterns, mask = np.zeros(count, np.uint8), 0
        for bit, variable in enumerate(self.heavy):
            if variable in ranks:
                patterns |= (ranks[variable] >= 0).view(np.uint8) << bit
                mask |= 1 << bit
        return patterns, mask

    def route(
        self, axes: tuple[int, ...], hashes: Hashes, count: int, turn: int = 0
    ) -> tuple[np.ndarray | None, np.ndarray]:
        """`(rows, servers)` for `count` rows of an atom with these `axes`.

        The rows are None if each goes to one server. Dealing rows out begins at `turn`.
        """
        ranks = self.ranks(axes[:-1], hashes)
        patterns, mask = self.patterns(ranks, count)
        routes: list[tuple[np.ndarray, np.ndarray]] = []
        first_server = 0
        for grid, shares in enumerate(self.grids):
            splits, copies = _geometry(shares, axes)
            rows = np.flatnonzero(patterns == grid & mask) if mask else None
            chosen = slice(None) if rows is None else rows
            corners = np.full(count if rows is None else len(rows), first_server, np.int32)
            first_server += math.prod(shares)
            if not len(corners) and routes:
                continue
            for axis, share, stride in splits:
                if axis == axes[-1]:
                    places = (turn + np.arange(len(corners))) % share
                elif axis in ranks and grid >> list(self.heavy).index(axis) & 1:
                    places = ranks[axis][chosen] % share  # too few for a hash to spread evenly
                else:
                    places = servers_of(hashes(axis)[chosen], share)
                places *= stride
                corners += places
            if len(self.grids) == len(copies) == 1:
                return None, corners
            numbers, servers = _copied(corners, copies)
            routes.append((numbers if rows is None else rows[numbers], servers))
        if len(routes) == 1:
            return routes[0]
        return np.concatenate([r for r, _ in routes]), np.concatenate([s for _, s in routes])

    def to_table(self) -> pa.Table:
        """The layout as rows of `LAYOUT`."""
        values = [{"axis": v, "heavy": h} for v, each in self.heavy.items() for h in each.tolist()]
        shares = [{"axis": a, "share": n} for grid in self.grids for a, n in enumerate(grid)]
        return pa.Table.from_pylist(values + shares, LAYOUT)

    @classmethod
    def from_table(cls, table: pa.Table) -> ResidualGrids:
        """The layout that `to_table` wrote."""
        values = table.select(["axis", "heavy"]).drop_null()
        variables, hashes = values["axis"].to_numpy(), values["heavy"].to_numpy()
        shares = table["share"].drop_null().to_numpy().reshape(-1, table["axis"][-1].as_py() + 1)
        heavy = {v: hashes[variables == v] for v in dict.fromkeys(variables.tolist())}
        return cls(heavy, [tuple(grid) for grid in shares.tolist()])


@lru_cache(maxsize=1024)
def _geometry(shares: Shares, axes: tuple[int, ...]) -> tuple[list[_Split], np.ndarray]:
    """The (axis, share, stride) that split an atom, and how far its copies lie from the first."""
    splits, copies, stride = [], np.zeros(1, np.int32), 1
    for axis, share in enumerate(shares):
        if axis not in axes:
            copies = np.add.outer(stride * np.arange(share, dtype=np.int32), copies).ravel()
        elif share > 1:
            splits.append((axis, share, stride))
        stride *= share
    return splits, copies


def _plain_copied(corners: np.ndarray, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Row i goes to the server `corners[i]` plus each of `copies`."""
    rows = np.repeat(np.arange(len(corners), dtype=np.int32), len(copies))
    return rows, np.add.outer(corners, copies).ravel()


@compiled.instead_of(_plain_copied)
def _copied(corners: np.ndarray, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.empty((len(corners), len(copies)), np.int32)
    servers = np.empty_like(rows)
    for row, corner in enumerate(corners):
        for i, copy in enumerate(copies):
            rows[row, i], servers[row, i] = row, corner + copy
    return rows.ravel(), servers.ravel()


class HyperCube(Router):
    """Sends an atom's row to every cell that it may be needed in. A null key is needed in none.

    The side input is the layout. If it is empty, the layout is the one grid of `shares`.
    """

    columns: tuple[str, ...]

    def __init__(self, query: Query, atom: int, shares: Shares) -> None:
        self._query = query
        self._axes = query.axes[atom]
        self._shares = shares
        self.columns = tuple(query.keys(atom))

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        if not part.num_rows:
            return np.zeros(0, np.int32)
        layout = once(server, others[0], partial(self._layout, others[0]), "layout")
        hashes = cache(partial(hash_variable, self._query, part, server))
        rows, servers = layout.route(self._axes, hashes, part.num_rows, server.index)
        nulls = null_keys(part.select(self.columns))
        if nulls.any():
            rows = np.arange(part.num_rows) if rows is None else rows
            return rows[~nulls[rows]], servers[~nulls[rows]]
        return servers if rows is None else (rows, servers)

    def _layout(self, table: pa.Table) -> ResidualGrids:
        return (
            ResidualGrids.from_table(table) if table.num_rows else ResidualGrids({}, [self._shares])
        )

    def __repr__(self) -> str:
        return f"HyperCube({', '.join(self.columns)})"

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, even=True, same_sides=True)
