"""The sketch behind a kernel that gives one row for each group."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.compute.tables import take
from mpcflow.physical.behaviour import Groups
from mpcflow.predict.passes.reservoir import Finder
from mpcflow.predict.rules.step import Step
from mpcflow.predict.sketch.sketch import Grade, Sketch, keys_on_servers

# A longer run of one key would show in a sample of any stretches, so it counts as common.
_LONGEST_RUN = 256
# A combiner may skip a part of which it would leave more than this share.
_NEARLY_DISTINCT = 0.7


def grouped(step: Step, behaviour: Groups, sketch: Sketch) -> Sketch:
    """One row for each group in the sample. The rarest stand for those that it has missed."""
    just_keys = set(step.wanted) <= set(behaviour.keys)
    if sketch.grade is Grade.LITERAL:
        if behaviour.combiner or sketch.everywhere or not (just_keys and behaviour.keys):
            return step.on_each_server([sketch], Grade.LITERAL)
        return sketch.select(step.wanted).pick(sketch.groups(behaviour.keys)[1]).recounted()
    sketch = sketch.on_every_server()
    codes, first = sketch.groups(behaviour.keys)
    hits = sightings(sketch, codes)
    all_there = sketch.rate >= 1 or (sketch.whole and set(sketch.whole) <= set(behaviour.keys))
    if all_there:
        weights, doubt = np.full(len(first), 1 / sketch.rate), 0.0
    else:
        weights, doubt = group_weights(sketch, codes, hits)
        weights = _within_all_keys(sketch, behaviour.keys, first, weights)
        if sketch.spaced and behaviour.keys and is_sorted(sketch.table[behaviour.keys[0]]):
            # Short runs of one key fall between the sampled rows, and look like single rows.
            doubt += 1.5 * float(np.mean(hits == 1))
    result = sketch.select(step.wanted if just_keys else ()).pick(first, weights)
    result = replace(result, hits=None, clusters=None, runs=False, heavy=None)
    if not just_keys:
        result = _with_values(step, behaviour, sketch, result, codes, first)
    if behaviour.combiner:
        kept = weights.sum() / max(sketch.weights.sum(), 1)
        result = replace(result, hits=hits).doubted(
            -math.log(kept) if kept > _NEARLY_DISTINCT else 0
        )
    elif not all_there:
        result = replace(result, rate=len(first) / weights.sum() if len(first) else sketch.rate)
    if doubt or not behaviour.keys or result.grade is Grade.ESTIMATE:
        result = result.doubted(doubt, sketch.why or "the order of the rows is not known")
    return result.recounted(sketch.spread)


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
    if sketch.hits is not None or not sketch.runs or not len(codes):
        return np.bincount(codes, sketch.hits).astype(np.int64, copy=False)
    # A run of one group's rows in one fold counts once, unless it is very long.
    changes = (np.diff(codes) != 0) | (np.diff(sketch.folds) != 0)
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
    """How many true groups each sampled group stands for, and the doubt of that."""
    weights, rare = np.ones(len(hits)), hits == 1
    missed, error = unseen_groups(hits, sketch.rate)
    # Groups that just some of the called servers have may lie by a plan, as in a grid.
    patchy = (
        np.mean((hits > 1) & (hits < sketch.fold_count)) if sketch.by_servers and len(hits) else 0
    )
    doubt = -0.5 * math.log(sketch.rate) * float(patchy) ** 2
    if not missed:
        return weights, doubt
    # A group cannot stand for more groups than its sampled rows stand for rows.
    most = np.maximum(1, np.bincount(codes, sketch.weights)[rare])
    weights[rare] = np.minimum(1 + missed / rare.sum(), most)
    total = weights.sum()
    guessed = 0.08 * math.log(total / len(hits)) * min(1, 8 * (1 - rare.mean()))
    return weights, math.hypot(math.log1p(2 * error / total), guessed, 0.1 * missed / total, doubt)


def _within_all_keys(
    sketch: Sketch, keys: Sequence[str], first: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """`weights`, cut where a server would have more groups than all servers have keys."""
    index = sketch.index(keys)
    if len(index.first) == len(first):
        return weights
    most = len(index.first) + sum(unseen_groups(sightings(sketch, index.codes), sketch.rate))
    servers = sketch.servers[first]
    seen, missed = np.bincount(servers), np.bincount(servers, weights - 1)
    return 1 + (weights - 1) * np.minimum(1, (most - seen) / np.maximum(missed, 1e-9))[servers]


def _with_values(
    step: Step,
    behaviour: Groups,
    sketch: Sketch,
    groups: Sketch,
    codes: np.ndarray,
    first: np.ndarray,
) -> Sketch:
    """`groups` with the columns that the real kernel computes from their sampled rows."""
    keyed = replace(step, wanted=list(dict.fromkeys([*behaviour.keys, *step.wanted])))
    made = keyed.on_each_server([sketch], Grade.ESTIMATE)
    wanted = take(keys_on_servers(sketch.table, behaviour.keys, sketch.servers), first)
    rows = Finder(keys_on_servers(made.table, behaviour.keys, made.servers))(wanted)
    table = made.select(step.wanted).pick(rows).table
    growth = np.bincount(codes, sketch.weights) / np.bincount(codes) / groups.weights
    additive = [name for name in behaviour.additive if name in step.wanted]
    for name in additive:
        at = table.schema.get_field_index(name)
        table = table.set_column(at, table.field(at), _scaled(table[name], growth))
    blur = groups.blur
    if not (behaviour.combiner or sketch.whole) and len(groups):
        # A group's total is off where the sample has only a few of its rows.
        noise = np.average(sightings(sketch, codes) ** -0.5, weights=groups.weights)
        blur += float(noise) * -math.log(sketch.rate)
    return replace(groups.doubted(0.02), table=table, blur=blur)


def _scaled(column: pa.ChunkedArray, factors: np.ndarray) -> pa.ChunkedArray | pa.Array:
    kind = column.type
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if not numeric or np.allclose(factors, 1):
        return column
    values = column.cast(pa.float64(), safe=False).fill_null(0).to_numpy() * factors
    values = np.round(values) if pa.types.is_integer(kind) else values
    return pa.array(values, mask=column.is_null().to_numpy()).cast(kind, safe=False)
