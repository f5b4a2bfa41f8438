"""The sketch behind a user's function, or any kernel that has to be called to be known.

It is called on a quarter of the servers at most: on the heaviest, and on a spread of the rest.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa

from mpcflow.analysis.reservoir import Draw, only
from mpcflow.analysis.scan import Scanner, TooMuchWork
from mpcflow.analysis.sketch import CAP, Cover, Grade, Sketch, Unknown, of_drawn, of_rows
from mpcflow.analysis.spread import Spread
from mpcflow.analysis.step import Step
from mpcflow.core.nodes import Map
from mpcflow.core.tables import concat, take
from mpcflow.runtime.pipeline import run_kernel

# The input rows that the calls of one kernel may be given, and the rows that one call may give.
_INPUT_ROWS = 1 << 21
_OUTPUT_ROWS = 1 << 25
# What the servers that are not called may hide.
_SERVERS_DOUBT = 0.1
# A sample of an earlier function's servers may leave out a whole kind of rows.
_TWO_DEEP_DOUBT = math.log(4)


def on_true_inputs(step: Step, inputs: Sequence[Sketch], scanner: Scanner) -> Sketch | None:
    """From calls on the workers. None if a server's input is too large for that."""
    assert isinstance(step.node, Map)
    sizes = _sizes(inputs)
    if sizes.rows.max() > 2 * _INPUT_ROWS:
        return None
    affordable = max(2, int(_INPUT_ROWS / max(sizes.rows.mean(), 1)))
    cover = _choose(sizes.rows, min(_most_calls(step.p), affordable))
    draw = Draw(tuple(step.wanted), CAP, int(step.rng.integers(1 << 31)))
    servers = np.flatnonzero(cover.alone | cover.typical).tolist()
    try:
        drawn = scanner.call(step.node, draw, servers, _OUTPUT_ROWS)
    except TooMuchWork:
        raise Unknown(f'"{step.kernel.name}" gives too many rows to count') from None
    sketch = of_drawn(drawn, step.rng)
    if drawn.rate < 1:
        weights = (drawn.counts / np.maximum(1, np.diff(sketch.starts)))[sketch.servers]
        sketch = replace(sketch, weights=weights)
    return _for_all_servers(step, sketch, cover, sizes)


def on_sketches(step: Step, inputs: Sequence[Sketch]) -> Sketch:
    """From calls here. On a sample they are made at two sizes, to see how the output grows."""
    inputs = _on_common_servers(inputs)
    sizes, rate = _sizes(inputs), min(_share_held(sketch) for sketch in inputs)
    grade = min(sketch.grade for sketch in inputs)
    grade = Grade.LITERAL if grade is Grade.LITERAL else Grade.ESTIMATE
    weakest = max(inputs, key=lambda sketch: (sketch.doubt, -sketch.grade))
    call = _caller(step, inputs)
    if rate > 0.98 and (few := _from_few_calls(step, inputs, call, grade)) is not None:
        return few if grade is Grade.LITERAL else few.doubted(weakest.doubt + 0.1, weakest.why)
    calls = _most_calls(step.p)
    halves = 0 if rate > 0.98 else (calls + 2) // 4
    covers = [sketch.cover for sketch in inputs if sketch.cover is not None]
    cover = _within(covers[0], calls - halves) if covers else _choose(sizes.rows, calls - halves)
    servers = np.flatnonzero(cover.alone | cover.typical)
    outputs = {int(server): call(server, 1) for server in servers}
    rows = [table.num_rows for table in outputs.values()]
    table = only(concat(list(outputs.values()), outputs[servers[0]].schema), step.wanted)
    sketch = of_rows(table, servers.astype(np.int32).repeat(rows), step.p, Grade.ESTIMATE)
    if rate <= 0.98:
        again = [int(server) for server in np.flatnonzero(cover.typical)[:halves]]
        full, half = sum(len(outputs[s]) for s in again), sum(len(call(s, 2)) for s in again)
        sketch = _grown(step, sketch, inputs, full, half)
    return _for_all_servers(step, sketch.doubted(weakest.doubt), cover, sizes)


def _most_calls(p: int) -> int:
    return max(1, p // 4)


def _sizes(inputs: Sequence[Sketch]) -> Spread:
    """The rows that each server is given, but for those that all are."""
    own = [sketch for sketch in inputs if not sketch.everywhere] or inputs
    return reduce(add, (sketch.spread for sketch in own))


def _choose(sizes: np.ndarray, count: int) -> Cover:
    """`count` servers: those far above the mean, and one from each equal share of the rest."""
    p = len(sizes)
    alone, typical = np.zeros(p, bool), np.zeros(p, bool)
    order = np.argsort(-sizes, stable=True)
    heavy = int((sizes > 2 * sizes.mean()).sum()) or int(sizes.max() > 1.2 * sizes.mean())
    heavy = min(heavy, count // 2)
    alone[order[:heavy]] = True
    rest = order[heavy:]
    rest = rest[sizes[rest] > 0] if sizes[rest].any() else rest[:1]
    picks = min(count - heavy, len(rest))
    typical[rest[((np.arange(picks) + 0.5) * len(rest) / picks).astype(int)]] = True
    return Cover(alone, typical)


def _within(cover: Cover, count: int) -> Cover:
    """At most `count` of the servers of `cover`."""
    alone = cover.alone & (np.cumsum(cover.alone) <= count // 2)
    among = np.flatnonzero(cover.typical)
    picks = min(count - int(alone.sum()), len(among))
    typical = np.zeros(len(alone), bool)
    typical[among[((np.arange(picks) + 0.5) * len(among) / picks).astype(int)]] = True
    return Cover(alone, typical)


def _for_all_servers(step: Step, sketch: Sketch, cover: Cover, sizes: Spread) -> Sketch:
    called = int((cover.alone | cover.typical).sum())
    why = f'"{step.kernel.name}" was tried on {called} of {step.p} servers'
    sketch = sketch.doubted(_SERVERS_DOUBT if called < step.p else 0, why)
    return replace(sketch, cover=cover).recounted(sizes).thinned(step.rng)


def _on_common_servers(inputs: Sequence[Sketch]) -> list[Sketch]:
    """The inputs with one weight on each server. Those that cover only some cover the same."""
    covers = [sketch.cover for sketch in inputs if sketch.cover is not None]
    same = all(np.array_equal(cover.typical, covers[0].typical) for cover in covers)
    return [sketch.levelled() if same and sketch.cover else sketch.even for sketch in inputs]


def _share_held(sketch: Sketch) -> float:
    """The sketch's rows for each true row."""
    return min(1.0, 1 / sketch.weights.mean()) if len(sketch) else 1.0


def _caller(step: Step, inputs: Sequence[Sketch]) -> Callable[[int, int], pa.Table]:
    """`call(server, k)` runs the kernel on the server's inputs, with one in k sampled rows."""
    bound = step.bind(*(sketch.table for sketch in inputs))

    def call(server: int, k: int) -> pa.Table:
        tables = [sketch.part(server) for sketch in inputs]
        for i, (sketch, table) in enumerate(zip(inputs, tables, strict=True)):
            if k > 1 and _share_held(sketch) <= 0.98:
                tables[i] = take(
                    table, np.sort(step.rng.permutation(len(table))[: len(table) // k])
                )
        return run_kernel(bound, step.server(server), tables)

    return call


def _from_few_calls(
    step: Step, inputs: Sequence[Sketch], call: Callable[[int, int], pa.Table], grade: Grade
) -> Sketch | None:
    """Every server's output, if all but a few have the same inputs: as behind a gather."""
    if any(sketch.cover is not None for sketch in inputs):
        return None
    busy = np.zeros(step.p, bool)
    for sketch in inputs:
        busy[sketch.servers] |= not sketch.everywhere
    idle = np.flatnonzero(~busy)
    if busy.sum() + (len(idle) > 0) > max(2, _most_calls(step.p)):
        return None
    # A function that is told its server may do anything on those that were not called.
    certain = len(idle) < 2 or not getattr(step.kernel, "takes_server", True)
    grade = grade if certain else Grade.ESTIMATE
    idle_output = call(idle[-1], 1) if len(idle) else None
    if not busy.any() and certain:
        return step.everywhere(idle_output, grade)
    if not busy.any() and len(idle) > 1:
        busy[0] = True
    made = step.gathered((call(s, 1) if busy[s] else idle_output for s in range(step.p)), grade)
    return (
        made if certain else made.doubted(0.1, f'"{step.kernel.name}" was tried on a few servers')
    )


def _grown(step: Step, sketch: Sketch, inputs: Sequence[Sketch], full: int, half: int) -> Sketch:
    """The output for samples, weighted to that for all rows. Half the sample gave `half` rows."""
    rate = statistics.geometric_mean(held for held in map(_share_held, inputs) if held <= 0.98)
    doublings = -math.log2(rate)
    if not half or not full:
        factor, doubt = 1 / rate, 0.35 * doublings
    else:
        power, error = math.log2(full / half), 1.5 * math.sqrt(1 / half)
        nearest = min(round(power), 3)
        if abs(power - nearest) < max(error, 0.03):
            factor, doubt = rate**-nearest, 0.1 + min(error, 0.25) * doublings / 2
        elif 0 < power < 1:
            most, least = rate**-power, _saturating(full / half, rate)
            factor, doubt = math.sqrt(most * least), 0.15 + math.log(most / least) / 1.5
        else:
            factor, doubt = rate ** -min(max(power, 0), 3), 0.2 + 0.25 * doublings
    if factor > 1.05:
        sketch = replace(sketch.left_to_chance(step.rng), rate=1 / factor)
    if any(each.by_servers for each in inputs):
        doubt = math.hypot(doubt, _TWO_DEEP_DOUBT)
    runs = any(each.runs for each in inputs)
    return replace(sketch.doubted(doubt), weights=sketch.weights * factor, runs=runs)


def _saturating(ratio: float, rate: float) -> float:
    """How a count of equally likely keys grows, if its last doubling multiplied it by `ratio`."""
    missing = (ratio - 1) ** 2
    return (1 - missing ** (1 / rate)) / (1 - missing)
