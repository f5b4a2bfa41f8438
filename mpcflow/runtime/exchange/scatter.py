"""Sorting routed rows into blocks, one for each group of servers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mpcflow.compute.buffers import read_only
from mpcflow.compute.jit.decorator import compiled
from mpcflow.compute.permuting import inverse, permute
from mpcflow.compute.tables import concat, take
from mpcflow.runtime.exchange.blocks import Outbox, Parcel, Tables

# Small parts are scattered together, so that the number of blocks does not grow with p.
BUNDLE_ROWS = 1 << 19
_FEW_COPIES = 1.25  # times the rows


class Scatter:
    """Collects a task's routed rows. `bounds[g]` is the first server of group g."""

    def __init__(self, bounds: Sequence[int]) -> None:
        self._bounds = np.asarray(bounds)
        self._tables: list[pa.Table] = []
        self._rows: list[np.ndarray | None] = []
        self._servers: list[np.ndarray] = []
        self._waiting = 0
        self._blocks: dict[int, list[pa.Table]] = defaultdict(list)
        self._starts: dict[int, list[np.ndarray]] = defaultdict(list)

    def add(self, table: pa.Table, rows: np.ndarray | None, servers: np.ndarray) -> None:
        """Send `rows` of `table` (all, if None) to `servers`."""
        if not len(servers):
            return
        if rows is not None and np.any(rows[1:] < rows[:-1]):  # an inbox is in order of row
            order = np.argsort(rows, kind="stable")
            rows, servers = rows[order], servers[order]
        self._tables.append(table)
        self._rows.append(rows)
        self._servers.append(servers)
        self._waiting += max(len(servers), table.num_rows)
        if self._waiting >= BUNDLE_ROWS:
            self._flush()

    def outbox(self) -> Outbox:
        self._flush()
        groups = self._blocks.items()
        return Outbox({g: Parcel(Tables(blocks), self._starts[g]) for g, blocks in groups})

    def _flush(self) -> None:
        if not self._tables:
            return
        table = concat(self._tables, self._tables[0].schema)
        servers = np.concatenate(self._servers) if len(self._servers) > 1 else self._servers[0]
        places, starts = _by_server(read_only(np.ascontiguousarray(servers)), int(self._bounds[-1]))
        edges = starts[self._bounds]
        groups = np.flatnonzero(np.diff(edges)).tolist()
        cuts = [*edges[groups].tolist(), len(places)]
        if all(rows is None for rows in self._rows):
            blocks = permute(table, places, cuts)
        else:
            blocks = _place_rows(table, self._chosen_rows(), places, cuts)
        for group, block in zip(groups, blocks, strict=True):
            first, last = self._bounds[group : group + 2]
            self._blocks[group].append(block)
            self._starts[group].append(starts[first : last + 1] - starts[first])
        self._tables, self._rows, self._servers, self._waiting = [], [], [], 0

    def _chosen_rows(self) -> np.ndarray:
        chosen, offset = [], 0
        for table, rows in zip(self._tables, self._rows, strict=True):
            chosen.append(
                (np.arange(table.num_rows) if rows is None else rows.astype(int)) + offset
            )
            offset += table.num_rows
        return np.concatenate(chosen)


def _place_rows(
    table: pa.Table, rows: np.ndarray, places: np.ndarray, cuts: Sequence[int]
) -> list[pa.Table]:
    """As `permute`, for ascending `rows` of `table`, which may repeat some and leave out others."""
    if table.num_rows <= len(rows) <= _FEW_COPIES * table.num_rows:
        copies = np.flatnonzero(rows[1:] == rows[:-1]) + 1
        if len(rows) - len(copies) == table.num_rows:  # permuting is much faster than taking
            padded = concat([table, take(table, rows[copies])], table.schema)
            return permute(padded, np.append(np.delete(places, copies), places[copies]), cuts)
    order = np.empty(len(places), np.int64)
    order[places] = rows
    return [take(table, order[start:end]) for start, end in pairwise(cuts)]


def _plain_by_server(servers: np.ndarray, p: int) -> tuple[np.ndarray, np.ndarray]:
    narrow = servers.astype(np.min_scalar_type(p - 1))  # NumPy sorts 16 bits in linear time
    starts = np.concatenate([[0], np.cumsum(np.bincount(servers, minlength=p))])
    return inverse(np.argsort(narrow, kind="stable")), starts


@compiled.instead_of(_plain_by_server)
def _by_server(servers: np.ndarray, p: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable counting sort: each row's place, and where each server's rows start."""
    starts = np.zeros(p + 1, np.int64)
    places = np.empty(len(servers), np.uint32)
    for row in range(len(servers)):
        count = np.uint32(servers[row] + 1)
        places[row] = starts[count]
        starts[count] += 1
    starts = np.cumsum(starts)
    for row in range(len(servers)):
        places[row] += starts[np.uint32(servers[row])]
    return places, starts
