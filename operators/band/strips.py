"""Cutting a band join's left keys into strips, and routing rows to the strips' grids.

A left row goes to its own strip, a right row to every strip that its band reaches. Strips share
no server, so each pair meets once. Keys are placed as floats, with a margin for their rounding.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.compute.tables import empty, take
from mpcflow.logical.join_terms import LEFT, RIGHT
from mpcflow.logical.lowering import Size
from mpcflow.logical.verbs.relation import Relation
from mpcflow.operators.band.cells import cell_amounts, gathered_cells
from mpcflow.operators.band.keys import Band
from mpcflow.operators.control.spreading import is_worth_spreading
from mpcflow.operators.join.routers import Grids
from mpcflow.operators.join.samples import sample_rows, sample_size
from mpcflow.operators.summaries import summary
from mpcflow.operators.vectorised import spread
from mpcflow.physical.kernel import Kernel, Local
from mpcflow.physical.routers import Broadcast, Gather, Router, Routes, Traits
from mpcflow.physical.server import Server, once

_SAMPLES = pa.schema({"side": pa.int8(), "position": pa.float64(), "weight": pa.float32()})
_STRIPS = pa.schema({"start": pa.float64(), "height": pa.int64(), "width": pa.int64()})
_BISECTIONS = 12
# The strips from so many edges are weighed at once: their arrays stay in the processor's cache.
_BLOCK = 128


class Strips(Router):
    """Sends one side's rows to the grids of the strips, which are its side input."""

    columns: tuple[str, ...]

    def __init__(self, band: Band, side: int) -> None:
        self.columns, self._band, self._side = (band.on[side],), band, side

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        if not part.num_rows:
            return np.zeros(0, np.int32)
        starts, grids = once(server, others[0], lambda: self._grids(others[0]), "strips")
        keys, valid = self._band.numbers(part, self._side)
        rows = np.flatnonzero(valid)
        positions = keys[rows].astype(np.float64)
        if self._side == LEFT:
            strips = _place(starts, positions)
        else:
            first, last = _reach(starts, positions, self._band.within)
            owners, strips = spread(first, last - first + 1)
            rows = rows[owners]
        strips = strips.astype(np.int32)
        dealt = grids.deal(strips, server.rng.integers(grids.lines), np.empty_like(strips))
        return (rows[dealt[0]], dealt[1]) if isinstance(dealt, tuple) else (rows, dealt)

    def _grids(self, strips: pa.Table) -> tuple[np.ndarray, Grids]:
        starts, *sides = (column.to_numpy() for column in _or_one_strip(strips).columns)
        shapes = np.stack(sides, axis=1)
        return starts, Grids(shapes, np.arange(shapes.prod(axis=1).sum()), self._side)

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, even=True)


def _or_one_strip(strips: pa.Table) -> pa.Table:
    return strips if strips.num_rows else pa.table([[-math.inf], [1], [1]], schema=_STRIPS)


def _place(starts: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return np.searchsorted(starts, positions, "right") - 1


def _margin(positions: np.ndarray, within: float) -> np.ndarray:
    return np.abs(positions) * 2.0**-50 + within * 2.0**-50 + 1e-300


def _reach(starts: np.ndarray, positions: np.ndarray, within: float) -> tuple[np.ndarray, ...]:
    """The first and the last interval that may hold a key `within` each position."""
    with np.errstate(over="ignore"):
        reach = float(within) + _margin(positions, within)
        return _place(starts, positions - reach), _place(starts, positions + reach)


def strips_of(left: Relation, right: Relation, band: Band, p: int, *sizes: Size) -> Relation:
    """The strips, on every server: where each starts, and its grid's shape.

    Two control rounds with L = O(√(IN·p)), or five with L = O(p + √(IN/p)) where that is much less.
    """
    samples = left.map_partitions(_sampler(band, LEFT))
    samples = samples.union(right.map_partitions(_sampler(band, RIGHT)))
    if is_worth_spreading(p, sizes, sample_size):
        gathered = gathered_cells(samples, band.within, "band_join")
        lay_out = partial(_strips_of_cells, band.within)
    else:
        gathered = samples.shuffle(Gather(), name="band_join.sample", control=True)
        lay_out = partial(_strips_of_samples, band.within)
    strips = gathered.map_partitions(Local("layout", lay_out, _STRIPS))
    return strips.shuffle(Broadcast(), name="band_join.layout", control=True)


def _sampler(band: Band, side: int) -> Kernel:
    """Samples the keys of one side."""
    return summary("sample", partial(_sample, band, side), _SAMPLES, [band.on[side]])


def _sample(band: Band, side: int, server: Server, part: pa.Table, rows: int) -> pa.Table:
    if not part.num_rows or not rows:
        return empty(_SAMPLES)
    picked, weights = sample_rows(server, part.num_rows, rows)
    keys, valid = band.numbers(take(part.select([band.on[side]]), picked), side)
    sides = np.full(len(picked), side, np.int8)
    return pa.table([sides, keys.astype(np.float64), weights * valid], schema=_SAMPLES)


def _strips_of_cells(within: float, server: Server, cells: pa.Table) -> pa.Table:
    if not cells.num_rows:
        return empty(_STRIPS)
    first, last = cells["first"].to_numpy(), cells["last"].to_numpy()
    edges, amounts = _edges_at(first, first == last, within), cell_amounts(cells)
    totals = _before_each(edges, [_place(edges, first)] * len(amounts), amounts)
    return _as_table(edges, best_strips(totals, totals[:2, -1].sum(), server.count))


def _strips_of_samples(within: float, server: Server, samples: pa.Table) -> pa.Table:
    sides, positions, weights = (column.to_numpy() for column in samples.columns)
    if not weights.any():
        return empty(_STRIPS)
    order = np.flatnonzero(weights)[np.argsort(positions[weights > 0], kind="stable")]
    sides, positions, weights = sides[order], positions[order], weights[order].astype(float)
    p, edges = server.count, _edges(positions, weights, within, server.count)
    totals = _running_totals(edges, sides, positions, weights, within)
    return _as_table(edges, best_strips(totals, weights.sum(), p))


def _as_table(edges: np.ndarray, strips: np.ndarray) -> pa.Table:
    return pa.table([edges[strips[:, 0]], *strips[:, 1:].T.copy()], schema=_STRIPS)


def best_strips(totals: np.ndarray, size: float, p: int) -> np.ndarray:
    """(first edge, height, width) of the strips with the least load on p servers, by bisection.

    `totals` are as `_running_totals` gives them, for two sides of `size` rows in all.
    """
    output, edges = totals[-1, -1], totals.shape[1] - 1
    shares = np.array([size / p + math.sqrt(output / p), (size + output) / p])
    spans = np.union1d(np.arange(1, 32), np.geomspace(1, edges, 64).round()).astype(np.int64)

    low, high = 0.5, 2.0 * p
    best = _cover(totals, spans, *high * shares)
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        cover = _cover(totals, spans, *middle * shares)
        if (cover[:, 1] * cover[:, 2]).sum() <= p:
            high, best = middle, cover
        else:
            low = middle
    return best


def _edges(positions: np.ndarray, weights: np.ndarray, within: float, p: int) -> np.ndarray:
    """Where a strip may start: just before each quantile, and just after a repeated one."""
    running = np.cumsum(weights)
    marks = np.linspace(0, running[-1], min(16 * p, 4 * p + 4096), endpoint=False)
    values, counts = np.unique(positions[np.searchsorted(running, marks)], return_counts=True)
    return _edges_at(values, counts > 1, within)


def _edges_at(values: np.ndarray, repeated: np.ndarray, within: float) -> np.ndarray:
    finite = np.isfinite(values)  # a band may reach beyond the floats
    values, repeated = values[finite], repeated[finite]
    gap = 4 * _margin(values, within)
    with np.errstate(over="ignore"):
        return np.unique(np.concatenate([[-np.inf], values - gap, (values + gap)[repeated]]))


def _running_totals(
    edges: np.ndarray, sides: np.ndarray, positions: np.ndarray, weights: np.ndarray, within: float
) -> np.ndarray:
    """Before each edge: the left rows, the right bands that start and that end, and the pairs."""
    left, right = positions[sides == LEFT], positions[sides == RIGHT]
    left_weights, right_weights = weights[sides == LEFT], weights[sides == RIGHT]
    below = np.concatenate([[0], np.cumsum(right_weights)])
    with np.errstate(over="ignore"):
        partners = below[np.searchsorted(right, left + float(within), "right")]
        partners -= below[np.searchsorted(right, left - float(within))]
    own, (first, last) = _place(edges, left), _reach(edges, right, within)
    amounts = left_weights, right_weights, right_weights, left_weights * partners
    return _before_each(edges, (own, first, last, own), amounts)


def _before_each(
    edges: np.ndarray, places: Sequence[np.ndarray], amounts: Sequence[np.ndarray]
) -> np.ndarray:
    pairs = zip(places, amounts, strict=True)
    each = [np.bincount(at + 1, weights, len(edges) + 1) for at, weights in pairs]
    return np.cumsum(each, axis=1, dtype=float)


def _cover(totals: np.ndarray, spans: np.ndarray, load: float, output: float) -> np.ndarray:
    """(first edge, height, width) of the strips that keep to these limits with fewest servers."""
    end = totals.shape[1] - 1
    starts = np.arange(end)[:, None]
    stops = np.minimum(starts + spans, end)
    # Up to each edge, the fewest servers times `end`, plus the edge where their last strip starts.
    best = np.full(end + 1, np.iinfo(np.int64).max)
    best[0] = 0
    for block in range(0, end, _BLOCK):
        some = slice(block, block + _BLOCK)
        heights, widths = _shapes(totals, starts[some], stops[some], load, output)
        for start, costs in enumerate(heights * widths * end + starts[some], block):
            np.minimum.at(best, stops[start], costs + best.item(start) // end * end)
    cuts = [end]
    while cuts[-1]:
        cuts.append(best.item(cuts[-1]) % end)
    edges = np.array(cuts[::-1])
    return np.stack([edges[:-1], *_shapes(totals, edges[:-1], edges[1:], load, output)], axis=1)


def _shapes(
    totals: np.ndarray, starts: np.ndarray, stops: np.ndarray, load: float, output: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each strip, the height and width of a small grid whose cells keep to these limits."""
    left, right = totals[0][stops] - totals[0][starts], totals[1][stops] - totals[2][starts]
    cells = (totals[3][stops] - totals[3][starts]) / output
    few, many = np.minimum(left, right), np.maximum(left, right)
    square = np.maximum(2 * few / load, np.sqrt(np.abs(cells * few) / np.maximum(many, 1)))
    short, long = np.full((2, *few.shape), 2.0**20)
    for step in range(-1, 3):
        tried = np.maximum(1, np.floor(square) + step)
        room = load - few / tried
        with np.errstate(divide="ignore", invalid="ignore"):
            needed = np.maximum(1, np.ceil(np.maximum(many / room, cells / tried)))
        better = (room > 0) & (tried * needed < short * long)
        short, long = np.where(better, tried, short), np.where(better, needed, long)
    heights, widths = np.where(left <= right, (short, long), (long, short)).astype(np.int64)
    return heights, widths
