"""How many distinct keys there are, from how often a sample has met each."""

from __future__ import annotations

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.predict.sketch.sketch import Sketch

# A longer run of one key would show in a sample of any stretches, so it counts as common.
_LONGEST_RUN = 256


def is_sorted(column: pa.ChunkedArray) -> bool:
    """Whether nearly all values go up from the one before, or nearly all go down."""
    if len(column) < 2 or pa.types.is_nested(column.type):
        return False
    try:
        rising = pc.mean(pc.greater(column[1:], column[:-1])).as_py() or 0
        falling = pc.mean(pc.less(column[1:], column[:-1])).as_py() or 0
    except pa.ArrowNotImplementedError:
        return False
    return abs(rising - falling) > 0.6 * (rising + falling)


def sightings(sketch: Sketch, codes: np.ndarray) -> np.ndarray:
    """How many times, independently, the sample has met each group."""
    if sketch.design.hits is not None or not sketch.design.runs or not len(codes):
        return np.bincount(codes, sketch.design.hits).astype(np.int64, copy=False)
    # A run of one group's rows in one fold counts once, unless it is very long.
    changes = (np.diff(codes) != 0) | (np.diff(sketch.design.folds) != 0)
    starts = np.flatnonzero(np.append(True, changes))
    lengths = np.diff(starts, append=len(codes))
    return np.bincount(codes[starts], np.where(lengths > _LONGEST_RUN, lengths, 1)).astype(np.int64)


def unseen_groups(hits: np.ndarray, rate: float) -> tuple[float, float]:
    """How many groups a sample at `rate` has missed, and how far off that may be.

    With f(j) groups met j times, (j + 1)·f(j + 1)/f(j) is linear in j if group sizes are all
    equal, Poisson, negative binomial or a power law. The line through j = 1 and 2 tells which,
    and so how fast new groups would have kept coming in the rest of the rows.
    """
    once, twice, thrice = (float(np.count_nonzero(hits == times)) for times in (1, 2, 3))
    if rate >= 1 or not once:
        return 0.0, 0.0
    rest = (1 - rate) / rate
    level, level_error = 2 * twice / once, 2 * math.sqrt(twice + 0.5) / once
    slope = 3 * thrice / max(twice, 1) - level
    slope_error = 3 * math.sqrt(thrice + 0.5) / max(twice, 1)
    slope *= slope**2 / (slope**2 + slope_error**2)
    low = _still_to_come(level + level_error, slope - slope_error, rest)
    high = _still_to_come(max(level - level_error, 0), slope + slope_error, rest)
    return once * _still_to_come(level, slope, rest), once * (high - low) / 2


def _still_to_come(level: float, slope: float, rest: float) -> float:
    """The integral of (1 + slope·s)^(-level/slope) from 0 to `rest`."""
    slope = min(max(slope, -0.999 / rest), 1) or 1e-9
    stretch = math.log1p(slope * rest) / slope
    power = (slope - level) * stretch
    return stretch * (math.expm1(power) / power if power else 1)


def group_weights(sketch: Sketch, codes: np.ndarray, hits: np.ndarray) -> tuple[np.ndarray, float]:
    """How many true groups each sampled group stands for, and the error of that."""
    weights, rare = np.ones(len(hits)), hits == 1
    missed, margin = unseen_groups(hits, sketch.design.rate)
    # Groups that just some of the called servers have may lie by a plan, as in a grid.
    patchy = (
        np.mean((hits > 1) & (hits < sketch.design.fold_count))
        if sketch.design.by_servers and len(hits)
        else 0
    )
    error = -0.5 * math.log(sketch.design.rate) * float(patchy) ** 2
    if not missed:
        return weights, error
    # A group cannot stand for more groups than its sampled rows stand for rows.
    most = np.maximum(1, np.bincount(codes, sketch.weights)[rare])
    weights[rare] = np.minimum(1 + missed / rare.sum(), most)
    total = weights.sum()
    guessed = 0.08 * math.log(total / len(hits)) * min(1, 8 * (1 - rare.mean()))
    return weights, math.hypot(math.log1p(2 * margin / total), guessed, 0.1 * missed / total, error)
