"""How the output of a function for a sample of its input grows to that for all of it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, islice

import numpy as np
import pyarrow as pa

from mpcflow.compute.grouping.keys import factorize
from mpcflow.compute.tables import take
from mpcflow.predict.estimators.distinct import group_weights, sightings
from mpcflow.predict.passes.reservoir import Finder
from mpcflow.predict.sketch.sketch import Sketch, keys_on_servers
from mpcflow.predict.sketch.target import Target
from mpcflow.runtime.task.pipeline import run_kernel

_KEYS_TO_TRY = 20
# So few rows do not tell a join of several samples from a filter.
_TOO_FEW = 30


def grown(target: Target, output: Sketch, inputs: Sequence[Sketch], again: Sequence[int]) -> Sketch:
    """`output`, weighted. The function may be called twice more on each server of `again`."""
    samples = [sketch for sketch in inputs if is_sample(sketch)]
    found = _as_groups(output, samples[0]) if len(samples) == 1 else None
    if found is None:
        whole = sum(len(output.part(server)) for server in again)
        halves = sum(_rows_from_halves(target, inputs, server) for server in again)
        rate = statistics.geometric_mean(map(_share_held, samples))
        factor, error = _growth(rate, whole, halves, len(samples))
        found = output.weights * factor, error
    weights, error = found
    if any(sketch.design.spaced for sketch in samples[1:]):
        error = math.hypot(error, math.log(len(samples)))  # they may be samples of one table
    if len(output) and weights.mean() > 1.05:
        output = output.left_to_chance(target.rng).with_design(rate=1 / weights.mean())
    runs = any(sketch.design.runs for sketch in inputs)
    return replace(output.estimated(error), weights=weights).with_design(runs=runs)


def _as_groups(output: Sketch, sample: Sketch) -> tuple[np.ndarray, float] | None:
    """Weights and their error, if the function gave one row for each value of some columns."""
    sample = sample.pick(np.flatnonzero(np.diff(output.starts)[sample.servers]))
    if not 0 < len(output) < len(sample) or sample.everywhere:
        return None
    given = sample.table.schema
    shared = [
        field.name
        for field in output.table.schema
        if field.name in given.names
        and given.field(field.name).type == field.type
        and not pa.types.is_nested(field.type)
    ]
    subsets = (keys for size in (1, len(shared), 2, 3) for keys in combinations(shared, size))
    for keys in islice(subsets, _KEYS_TO_TRY):
        held = keys_on_servers(sample.table, keys, sample.servers)
        codes, first = factorize(held)
        if len(first) == len(output):
            groups = Finder(take(held, first))(keys_on_servers(output.table, keys, output.servers))
            if np.array_equal(np.sort(groups), np.arange(len(first))):
                sample = sample.with_design(rate=_share_held(sample), by_servers=False)
                weights, error = group_weights(sample, codes, sightings(sample, codes))
                return weights[groups], error
    return None


def is_sample(sketch: Sketch) -> bool:
    """Whether the sketch's rows stand for more than themselves."""
    return _share_held(sketch) <= 0.98


def _share_held(sketch: Sketch) -> float:
    """The sketch's rows for each true row."""
    return min(1.0, 1 / sketch.weights.mean()) if len(sketch) else 1.0


def _rows_from_halves(target: Target, inputs: Sequence[Sketch], server: int) -> int:
    """The rows that two calls give, each with half of the server's sampled rows."""
    halves = []
    for sketch in inputs:
        part = sketch.part(server)
        first = target.rng.permutation(len(part)) % 2 == 0
        split = [take(part, np.flatnonzero(first == which)) for which in (True, False)]
        halves.append(split if is_sample(sketch) else [part, part])
    calls = zip(*halves, strict=True)
    return sum(
        len(run_kernel(target.bind(*tables), target.server(server), tables)) for tables in calls
    )


def _growth(rate: float, whole: int, halves: int, inputs: int) -> tuple[float, float]:
    """The factor from a sample's output to that of all rows, and its error.

    The sample gave `whole` rows, and its two halves `halves` together: just as many if the
    function takes rows one by one, more if it combines them, half as many if it pairs them.
    """
    doublings = -math.log2(rate)
    if not whole:
        return rate**-inputs, 0.7 * doublings * inputs
    if not halves or (inputs > 1 and halves < _TOO_FEW):
        return rate**-inputs, 0.35 * doublings * inputs + 1 / math.sqrt(whole)
    power, noise = 1 + math.log2(whole / halves), 4 / math.sqrt(halves)
    if whole == halves:
        return 1 / rate, min(noise, 1) * doublings / 2
    if power <= 0.02:
        return 1.0, 0.1
    if power < 1 and inputs == 1:
        most, least = rate**-power, _saturating(2**power, rate)
        return math.sqrt(most * least), 0.15 + math.log(most / least) / 1.5 + 0.05 * doublings
    if abs(power - round(power)) < noise:
        return rate ** -min(round(power), 3), 0.1 + min(noise, 0.25) * doublings / 2
    return rate ** -min(power, 3), 0.2 + 0.25 * doublings


def _saturating(ratio: float, rate: float) -> float:
    """How a count of equally likely keys grows, if its last doubling multiplied it by `ratio`."""
    missing = (ratio - 1) ** 2
    return (1 - missing ** (1 / rate)) / (1 - missing)
