"""Shares: how many servers a HyperCube grid has along each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

import numpy as np

from mpcflow.logical.lowering import Context, Handle

# For each atom, the axes along which it is split. It is copied along the rest.
Axes = tuple[tuple[int, ...], ...]
Shares = tuple[int, ...]

_BEAM = 1500
_RELAXATION_STEPS = 12


def assumed_rows(context: Context, flows: Sequence[Handle]) -> tuple[float, ...]:
    """Each flow's rows. One that nothing is known of is taken to be like the others."""
    sizes = [context.size(flow) for flow in flows]
    rows = [size.most if size.rows is None else size.rows for size in sizes]
    usual = fmean([count for count in rows if count is not None] or [1e9])
    return tuple(float(usual if count is None else count) for count in rows)


def expected_load(axes: Axes, sizes: Sequence[float], shares: Shares) -> float:
    """The rows that each cell of the grid receives, if no value is heavy."""
    return sum(
        size / math.prod(shares[axis] for axis in own)
        for own, size in zip(axes, sizes, strict=True)
    )


@lru_cache(maxsize=256)
def best_shares(axes: Axes, sizes: tuple[float, ...], p: int) -> Shares:
    """The integer shares, with a product of at most `p`, that have the least expected load.

    The grids are enumerated axis by axis. If the partial grids become too many, only those go on
    that would be best if the other shares could be fractions. Of equal grids the most even wins.
    """
    splits = np.array([[axis in own for axis in range(max(map(max, axes)) + 1)] for own in axes])
    useful = _undominated(splits)
    grids = np.ones((1, splits.shape[1]), np.int64)
    loads = np.maximum([sizes], 1.0)
    for done, axis in enumerate(useful, 1):
        room = p // grids.prod(axis=1)
        choices = [_choices(n) if done < len(useful) else [n] for n in room.tolist()]
        counts = [len(each) for each in choices]
        grids, loads = np.repeat(grids, counts, axis=0), np.repeat(loads, counts, axis=0)
        grids[:, axis] = np.concatenate(choices)
        loads[:, splits[:, axis]] /= grids[:, [axis]]
        if len(grids) > _BEAM and done < len(useful) - 1:
            promise = _relaxed(loads, splits[:, useful[done:]], p // grids.prod(axis=1))
            kept = np.argsort(promise, kind="stable")[:_BEAM]
            grids, loads = grids[kept], loads[kept]
    totals = loads.sum(axis=1)
    best = grids[totals <= totals.min() * (1 + 1e-9)]
    return tuple(best[best.sum(axis=1).argmin()].tolist())


def _undominated(splits: np.ndarray) -> list[int]:
    """The axes worth a share: no other splits the same atoms and more."""
    atoms = [frozenset(np.flatnonzero(column).tolist()) for column in splits.T]
    return [axis for axis, own in enumerate(atoms) if not any(own < other for other in atoms)]


@lru_cache(maxsize=1024)
def _choices(room: int) -> list[int]:
    """The shares that could not be raised without leaving less room for the other axes."""
    small = range(1, math.isqrt(room) + 1)
    return sorted({*small, *(room // n for n in small)})


def _relaxed(loads: np.ndarray, splits: np.ndarray, room: np.ndarray) -> np.ndarray:
    """About each grid's least load, if its `room` went to the axes of `splits` in fractions."""
    incidence, logs = splits.astype(float), np.log(room)[:, None]
    portions = np.full((len(loads), splits.shape[1]), 1 / splits.shape[1])
    for _ in range(_RELAXATION_STEPS):
        left = loads * np.exp(-logs * np.einsum("gx,ax->ga", portions, incidence))
        portions *= np.einsum("ga,ax->gx", left, incidence) ** (1.5 / (1 + logs))
        portions /= portions.sum(axis=1, keepdims=True)
    return left.sum(axis=1)


def share_out(sizes: np.ndarray, tops: np.ndarray, p: int) -> list[Shares]:
    """Shares for several grids that lie side by side on `p` servers, for about equal loads.

    `sizes[grid, atom]` are rows. `tops[grid, atom, axis]` is the fraction of them that no share
    of the axis can split: that of their most frequent value, or 1 if the atom is copied along it.
    The grid with the highest load grows, along the axis that gains most for its servers.
    """
    shares = np.ones((len(sizes), tops.shape[2]), np.int64)
    loads = sizes.sum(axis=1)
    while True:
        grid = int(loads.argmax())
        now, cells = shares[grid], shares.prod(axis=1)
        fits = (p - cells.sum() + cells[grid]) // (cells[grid] // now)
        grown = np.minimum(now + np.maximum(1, now // 8), fits)
        open_axes = np.flatnonzero(grown > now)
        trials = np.where(np.eye(len(now), dtype=bool), grown, now)[open_axes]
        kept = tops[grid] + (1 - tops[grid]) / trials[:, None, :]
        after = (kept.prod(axis=2) * sizes[grid]).sum(axis=1)
        if not (after < loads[grid] * (1 - 1e-9)).any():
            return [tuple(row) for row in shares.tolist()]
        best = (np.log(loads[grid] / after) / np.log(grown / now)[open_axes]).argmax()
        shares[grid], loads[grid] = trials[best], after[best]
