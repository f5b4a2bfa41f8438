"""Which keys of a join are heavy, how large their grids are, and which servers get the cells."""

from __future__ import annotations

import heapq
import math

import numpy as np

from mpcflow.logical.join_terms import LEFT, RIGHT, Terms
from mpcflow.operators.control.heavy import Census, Totals, heaviest

# A key is heavy from this part of a server's share on: hashing spreads lighter ones well enough.
_HEAVY = 1 / 20
# Up to √p keys of at most this part rarely meet on a server. Even keys show a few by chance, and
# a layout for them alone would cost every row a look-up.
_MILD = 1 / 3
# A side's rows count as if it had this many times as many, so that a small side is even too. It is
# taken to have at least this part of the input.
_SIDE_SLACK, _LEAST_SIDE = 2, 1 / 16
# Fewer sampled rows than this are chance.
_LEAST_SEEN = 4
# The sizes of a cell that are tried, in shares. Small cells pack evenly, large ones copy less.
_CELL_SIZES = (0.125, 0.25, 0.5, 0.7, 0.85, 1.0, 1.15, 1.3, 1.5)
# Where keys are counted on all servers, the layout has at most this many times IN/p of them.
_MOST_KEYS = 3


def best_grid(left: float | None, right: float | None, p: int) -> tuple[int, int]:
    """The shape, of at most `p` cells, in which a cell gets least of so many rows."""
    if not left or not right:
        left = right = 1
    heights = np.arange(1, p + 1)
    height = int(heights[np.argmin(left / heights + right / (p // heights))])
    return height, p // height


def pick_heavy(terms: Terms, census: Census, totals: Totals, p: int) -> Census:
    """One server's part of the keys to lay out, with the senders that their grids may need."""
    weights = _weights(census, totals, terms, p)
    heavy = heaviest(weights, _HEAVY, _MOST_KEYS * max(4, totals.rows.sum() / p**2))
    return census.take(heavy, np.minimum(2 * weights[heavy] / min(_CELL_SIZES) + 2, p))


def _shares(totals: Totals, terms: Terms, p: int) -> np.ndarray:
    """What a server should receive, and how many rows of the result it should make."""
    size, output = totals.rows.sum(), totals.pairs * (not terms.filters)
    return np.array([size / p + math.sqrt(output / p), (size + output) / p])


def _side_shares(totals: Totals, p: int) -> np.ndarray:
    """What a server may receive of each side."""
    return _SIDE_SLACK * np.maximum(totals.rows, max(1, _LEAST_SIDE * totals.rows.sum())) / p


def _generous(census: Census, totals: Totals) -> np.ndarray:
    """A key that is heavy on one side may have rows on the other that the sample missed."""
    return census.rows + totals.unit / np.sqrt(census.seen + 1)


def _weights(census: Census, totals: Totals, terms: Terms, p: int) -> np.ndarray:
    """Each key's rows or pairs in shares, whichever is more; 0 if it was seen only by chance."""
    rows = (census.rows[:, LEFT] + census.rows[:, RIGHT]) * p / max(1, totals.rows.sum())
    rows = np.maximum(rows, (census.rows / _side_shares(totals, p)).max(axis=1))
    generous = _generous(census, totals)
    pairs = generous[:, LEFT] * generous[:, RIGHT] * (not terms.filters)
    weights = np.maximum(rows, pairs / max(_shares(totals, terms, p)[1], 1 / p))
    return weights * (census.seen[:, LEFT] + census.seen[:, RIGHT] >= _LEAST_SEEN)


def lay_out(
    census: Census, totals: Totals, terms: Terms, p: int
) -> tuple[Census, np.ndarray, np.ndarray] | None:
    """The heavy keys if any, the shape of each one's grid, and the servers of all cells in turn."""
    weights = _weights(census, totals, terms, p)
    keys = heaviest(weights, _HEAVY)
    if len(keys) ** 2 <= p and weights[keys].max(initial=0) <= _MILD:
        return None
    heavy, pairing, shares = census.take(keys), not terms.filters, _shares(totals, terms, p)
    rows, generous, most = heavy.rows.copy(), _generous(heavy, totals), np.clip(heavy.listed, 1, p)
    pairs = (totals.pairs - rows.prod(axis=1).sum()) * pairing
    light = np.array([totals.rows.sum() - rows.sum(), pairs]) / p

    # Rows that must meet all of their key are not split: see `SkewGrids` for semi and anti.
    most[:, [terms.unique[LEFT], terms.unique[RIGHT] or terms.filters]] = 1
    if terms.filters:
        rows[:, RIGHT] = generous[:, RIGHT] = np.minimum(rows[:, RIGHT], p)
    best = (math.inf, keys, keys)
    # A cell of a side that is small beside the other still gets under half its mean load.
    sides = _side_shares(totals, p)
    is_small = totals.rows < totals.rows.sum() / 4
    least = np.ceil(2 * _SIDE_SLACK * rows / sides * is_small).max(axis=1)
    for size in _CELL_SIZES:
        shapes = _shapes(generous, most, size * shares, least, pairing, p)
        costs = _cell_loads(rows, shapes, pairing) / shares
        both, cells = costs.sum(axis=1), shapes.prod(axis=1)
        servers = _pack(np.argsort(-both, kind="stable"), both, cells, p)  # the largest cells first
        each = np.repeat(costs, cells, axis=0)
        worst = [np.bincount(servers, each[:, i]).max() + light[i] / shares[i] for i in (0, 1)]
        if max(worst) < 0.97 * best[0]:  # smaller cells bear errors of the sample better
            best = (max(worst), shapes, servers)
    return heavy, best[1], best[2]


def _cell_loads(rows: np.ndarray, shapes: np.ndarray, pairing: bool) -> np.ndarray:
    """What a cell of each key receives, and how many pairs it makes."""
    parts = rows / shapes
    return np.stack([parts.sum(axis=-1), parts.prod(axis=-1) * pairing], axis=-1)


def _shapes(
    rows: np.ndarray, most: np.ndarray, limits: np.ndarray, least: np.ndarray, pairing: bool, p: int
) -> np.ndarray:
    """For each key, the grid that copies least among those with enough cells, and small ones."""
    left, right = rows.T
    cells = np.ceil(np.maximum(pairing * left * right / limits[1], (left + right) / limits[0]))
    cells = np.maximum(cells, least)
    shapes, split = np.ones(rows.shape, np.int64), np.flatnonzero(cells > 1)
    cells = np.minimum(cells[split, None], p).astype(np.int64)
    shapes[split] = _least_copying(rows[split], most[split], cells, p)
    return shapes


def _least_copying(rows: np.ndarray, most: np.ndarray, cells: np.ndarray, p: int) -> np.ndarray:
    """The best shape of about so many `cells` for each key."""
    ratio = np.sqrt((rows[:, LEFT, None] + 1) / (rows[:, RIGHT, None] + 1))
    heights, widths = (
        _near(np.sqrt(cells) * ratio, most[:, :1]),
        _near(np.sqrt(cells) / ratio, most[:, 1:]),
    )
    tried = np.stack(
        [
            np.hstack([heights, np.minimum(-(-cells // widths), p // widths)]),
            np.hstack([np.minimum(-(-cells // heights), p // heights), widths]),
        ],
        axis=-1,
    )
    tried = np.minimum(tried, most[:, None])
    count = tried.prod(axis=-1)
    received = (rows[:, None] / tried).sum(axis=-1) * np.maximum(count, cells)
    return tried[np.arange(len(rows)), received.argmin(axis=1)]


def _near(ideal: np.ndarray, most: np.ndarray) -> np.ndarray:
    """The whole numbers around each `ideal`, from 1 to `most`."""
    return np.clip(np.rint(ideal).astype(np.int64) + np.arange(-2, 3), 1, most)


def _pack(keys: np.ndarray, costs: np.ndarray, cells: np.ndarray, p: int) -> np.ndarray:
    """Put the cells of each of `keys` in turn on as many of the least loaded servers."""
    loads = [(0.0, server) for server in range(p)]
    placed, starts = np.empty(cells.sum(), np.int64), np.cumsum(cells) - cells
    for cost, count, start in zip(*(x[keys].tolist() for x in (costs, cells, starts)), strict=True):
        least = [heapq.heappop(loads) for _ in range(count)]
        for cell, (load, server) in enumerate(least, start):
            heapq.heappush(loads, (load + cost, server))
            placed[cell] = server
    return placed
