"""A band join's samples, sorted over all servers and summed up in cells of neighbouring keys.

A left key is one event, and a right key two: where its band starts, and where it ends. A sweep over
the events counts the pairs. Each server sweeps its own range, and the bands that were open before
a cell are added when the cells are gathered.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.compute.ordering.order import Order
from mpcflow.compute.tables import empty
from mpcflow.logical.join_terms import LEFT
from mpcflow.logical.verbs.relation import Relation
from mpcflow.operators.control.splitters import sort_samples
from mpcflow.operators.summaries import summary
from mpcflow.physical.kernel import Local
from mpcflow.physical.routers import Broadcast, Gather
from mpcflow.physical.server import Server, once

# At one position they come in this order, as a band includes both its ends.
_START, _KEY, _END = _KINDS = range(3)
_EVENTS = pa.schema({"position": pa.float64(), "kind": pa.int8(), "weight": pa.float64()})
_COUNTS = pa.schema({"rows": pa.int64(), "weight": pa.float64()})
# `pairs` are the cell's left rows times the bands opened, less those closed, since it began.
_CELLS = pa.schema(
    dict.fromkeys(("first", "last", "starts", "keys", "ends", "pairs"), pa.float64())
)
# Cells for each server's share of the events: more where the data load leaves room for them.
_FEWEST_CELLS, _MOST_CELLS = 6, 16


def gathered_cells(samples: Relation, within: float, name: str) -> Relation:
    """The cells, in order, on server 0. Four control rounds, L = O(p + samples/p)."""
    to_events = summary(f"{name}.events", partial(_events, within), _EVENTS, samples.schema.names)
    events = samples.map_partitions(to_events)
    counts = events.map_partitions(summary(f"{name}.count", _count, _COUNTS, ["weight"]))
    counts = counts.shuffle(Broadcast(), name=f"{name}.counts", control=True)
    events = sort_samples(events, Order.by("position", "kind"), counts, name)
    cells = events.map_partitions(Local(f"{name}.sweep", _sweep, _CELLS), counts)
    return cells.shuffle(Gather(), name=f"{name}.cells", control=True)


def cell_amounts(cells: pa.Table) -> tuple[np.ndarray, ...]:
    """Of each of all cells: the left rows, the right bands that start and that end, the pairs."""
    starts, keys, ends, pairs = (column.to_numpy() for column in cells.columns[2:])
    open_before = np.cumsum(starts - ends) - (starts - ends)
    return keys, starts, ends, np.maximum(0, pairs + keys * open_before)


def _events(within: float, server: Server, samples: pa.Table, rows: int) -> pa.Table:
    sides, positions, weights = (column.to_numpy() for column in samples.columns)
    left, right = (np.flatnonzero((weights > 0) & own) for own in (sides == LEFT, sides != LEFT))
    with np.errstate(over="ignore"):
        at = [positions[right] - float(within), positions[left], positions[right] + float(within)]
    kinds = np.repeat(np.array(_KINDS, np.int8), list(map(len, at)))
    weights = weights[np.concatenate([right, left, right])].astype(float)
    return pa.table([np.concatenate(at), kinds, weights], schema=_EVENTS)


def _count(server: Server, events: pa.Table, rows: int) -> pa.Table:
    return pa.table([[rows], [events["weight"].to_numpy().sum()]], schema=_COUNTS)


def _sweep(server: Server, events: pa.Table, counts: pa.Table) -> pa.Table:
    if not events.num_rows:
        return empty(_CELLS)
    positions, kinds, weights = (column.to_numpy() for column in events.columns)
    order = np.lexsort((kinds, positions))
    positions, kinds, weights = positions[order], kinds[order], weights[order]
    share = once(server, counts, lambda: counts["weight"].to_numpy().sum()) / server.count
    # The events weigh up to twice the input, so this is between a half and one IN/p cells in all.
    each = np.clip(share / server.count / 2, _FEWEST_CELLS, _MOST_CELLS)
    firsts = _cell_starts(positions, weights, share / each)
    lengths = np.diff(firsts, append=len(positions))

    starts, keys, ends = (weights * (kinds == kind) for kind in _KINDS)
    opened = np.cumsum(starts - ends) - (starts - ends)
    pairs = keys * (opened - np.repeat(opened[firsts], lengths))
    sums = [np.add.reduceat(amounts, firsts) for amounts in (starts, keys, ends, pairs)]
    return pa.table([positions[firsts], positions[firsts + lengths - 1], *sums], schema=_CELLS)


def _cell_starts(positions: np.ndarray, weights: np.ndarray, size: float) -> np.ndarray:
    """Cells of about this weight. Equal positions share one, which is their own if they fill it."""
    runs = np.flatnonzero(np.append(True, positions[1:] != positions[:-1]))
    held = np.add.reduceat(weights, runs)
    filled = (np.cumsum(held) - held) // size
    return runs[(np.diff(filled, prepend=-1) > 0) | (held >= size)]
