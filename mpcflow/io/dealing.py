"""What the readers share: cutting rows into the servers' runs, sampling, and merging schemas."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError, require_distinct
from mpcflow.compute.tables import concat, empty
from mpcflow.physical.reader import run_starts

# Rows of a source, after the number of the first among all its rows.
Piece = tuple[int, pa.Table]


def bounds(rows: int, p: int, servers: range) -> list[int]:
    """The row at which each of `servers` starts, and where the last ends."""
    return run_starts(rows, p, servers).tolist()


def overlapping(starts: np.ndarray, start: int, stop: int) -> list[int]:
    """The blocks, which begin at `starts`, that hold any row from `start` to `stop`."""
    touched = np.minimum(starts[1:], stop) > np.maximum(starts[:-1], start)
    return np.flatnonzero(touched).tolist()


def deal(pieces: Iterable[Piece], cuts: Sequence[int], schema: pa.Schema) -> Iterator[pa.Table]:
    """One table for each run between two `cuts`. Pieces are in order, and may leave gaps."""
    return by_server(_slices(pieces, cuts), len(cuts) - 1, schema)


def _slices(pieces: Iterable[Piece], cuts: Sequence[int]) -> Iterator[tuple[int, pa.Table | None]]:
    server = 0
    for start, table in pieces:
        stop = start + table.num_rows
        while server + 1 < len(cuts) and cuts[server] < stop:
            first, last = max(start, cuts[server]), min(stop, cuts[server + 1])
            if first < last:
                yield server, table.slice(first - start, last - first)
            if cuts[server + 1] > stop:
                break
            server += 1
            yield server, None


def by_server(
    slices: Iterable[tuple[int, pa.Table | None]], count: int, schema: pa.Schema
) -> Iterator[pa.Table]:
    """A table for each of `count` servers, from (server, rows) in order.

    Rows of None only say that the servers before are complete, so that they need not wait.
    """
    nothing, done = empty(schema), 0
    held: list[pa.Table] = []
    for server, table in slices:
        for _ in range(done, server):
            yield concat(held or [nothing], schema)
            held = []
        done = server
        if table is not None:
            held.append(table)
    for _ in range(done, count):
        yield concat(held or [nothing], schema)
        held = []


def spread(total: int, count: int, seed: int | np.random.Generator) -> np.ndarray:
    """`count` of the numbers below `total`, one at random from each of as many equal ranges."""
    if count >= total:
        return np.arange(total)
    edges = np.linspace(0, total, count + 1).astype(np.int64)
    within = np.random.default_rng(seed).random(count) * np.diff(edges)
    return np.minimum(edges[:-1] + within.astype(np.int64), total - 1)


def quotas(starts: np.ndarray, rows: int, visits: int, seed: int) -> dict[int, int]:
    """How many of `rows` rows to draw from each block, so that at most `visits` are read."""
    sizes, total = np.diff(starts), int(starts[-1])
    if rows >= total:
        return {block: int(size) for block, size in enumerate(sizes) if size}
    if len(sizes) <= visits:
        points = rows
        hits = np.diff(np.floor(starts * (rows / total) + 0.5)).astype(np.int64)
    else:
        points = min(rows, visits)
        hits = np.diff(np.searchsorted(spread(total, points, seed), starts))
    blocks = np.flatnonzero(hits)
    shares = np.minimum(sizes[blocks], hits[blocks] * rows // max(1, points))
    return dict(zip(blocks.tolist(), shares.tolist(), strict=True))


def checked(schema: pa.Schema, where: object) -> pa.Schema:
    """`schema` without metadata, if it has columns and their names differ."""
    if not schema.names:
        raise MpcflowError(f"{where} has no columns.")
    require_distinct(schema.names, str(where))
    return pa.schema([field.remove_metadata() for field in schema])
