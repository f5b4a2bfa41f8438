"""The sketch behind a user's function, or any kernel that has to be called to be known.

It is called on a quarter of the servers at most: on the heaviest, and on a spread of the rest.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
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
    inputs = _on_common_servers([sketch.acted_on() for sketch in inputs])
    sampled = any(map(_is_sample, inputs))
    literal = all(sketch.grade is Grade.LITERAL for sketch in inputs)
    weakest = max(inputs, key=lambda sketch: (sketch.doubt, -sketch.grade))
    few = (
        None
        if sampled
        else _from_few_calls(step, inputs, Grade.LITERAL if literal else Grade.ESTIMATE)
    )
    if few is not None:
        return few if literal else few.doubted(weakest.doubt + 0.1, weakest.why)
    sizes, calls = _sizes(inputs), _most_calls(step.p)
    halved = (calls + 4) // 8 if sampled else 0
    covers = [sketch.cover for sketch in inputs if sketch.cover is not None]
    calls -= 2 * halved
    cover = _within(covers[0], calls) if covers else _choose(sizes.rows, calls)
    servers = np.flatnonzero(cover.alone | cover.typical).astype(np.int32)
    outputs = {server: _call(step, inputs, server) for server in servers}
    tables = list(outputs.values())
    table, rows = only(concat(tables, tables[0].schema), step.wanted), list(map(len, tables))
    sketch = of_rows(table, servers.repeat(rows), step.p, Grade.ESTIMATE)
    if sampled:
        again = np.flatnonzero(cover.typical)[:halved]
        halves = sum(_rows_from_halves(step, inputs, server) for server in again)
        sketch = _grown(step, sketch, inputs, sum(len(outputs[server]) for server in again), halves)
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
    lone = 0.4 / int(cover.typical.sum()) ** 2  # one or two servers hardly show how they differ
    sketch = sketch.doubted(_SERVERS_DOUBT + lone if called < step.p else 0, why)
    return replace(sketch, cover=cover).recounted(sizes).thinned(step.rng)


def _on_common_servers(inputs: Sequence[Sketch]) -> list[Sketch]:
    """The inputs with one weight on each server. Those that cover only some cover the same."""
    covers = [sketch.cover for sketch in inputs if sketch.cover is not None]
    same = all(np.array_equal(cover.typical, covers[0].typical) for cover in covers)
    return [sketch.levelled() if same and sketch.cover else sketch.even for sketch in inputs]


def _is_sample(sketch: Sketch) -> bool:
    return _share_held(sketch) <= 0.98


def _share_held(sketch: Sketch) -> float:
    """The sketch's rows for each true row."""
    return min(1.0, 1 / sketch.weights.mean()) if len(sketch) else 1.0


def _call(step: Step, inputs: Sequence[Sketch], server: int) -> pa.Table:
    tables = [sketch.part(server) for sketch in inputs]
    return run_kernel(step.bind(*tables), step.server(server), tables)


def _rows_from_halves(step: Step, inputs: Sequence[Sketch], server: int) -> int:
    """The rows that two calls give, each with half of the server's sampled rows."""
    halves = []
    for sketch in inputs:
        part = sketch.part(server)
        first = step.rng.permutation(len(part)) % 2 == 0
        split = [take(part, np.flatnonzero(first == which)) for which in (True, False)]
        halves.append(split if _is_sample(sketch) else [part, part])
    calls = zip(*halves, strict=True)
    return sum(len(run_kernel(step.bind(*tables), step.server(server), tables)) for tables in calls)


def _from_few_calls(step: Step, inputs: Sequence[Sketch], grade: Grade) -> Sketch | None:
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
    idle_output = _call(step, inputs, idle[-1]) if len(idle) else None
    if not busy.any() and certain:
        return step.everywhere(idle_output, grade)
    if not busy.any() and len(idle) > 1:
        busy[0] = True
    made = step.gathered(
        (_call(step, inputs, s) if busy[s] else idle_output for s in range(step.p)), grade
    )
    return (
        made if certain else made.doubted(0.1, f'"{step.kernel.name}" was tried on a few servers')
    )


def _grown(step: Step, sketch: Sketch, inputs: Sequence[Sketch], whole: int, halves: int) -> Sketch:
    """The output for samples, weighted to that for all rows."""
    rates = [_share_held(each) for each in inputs if _is_sample(each)]
    factor, doubt = _growth(statistics.geometric_mean(rates), whole, halves, len(rates))
    by_servers = any(each.by_servers for each in inputs)
    if factor > 1.05:
        sketch = replace(sketch.left_to_chance(step.rng), rate=1 / factor)
    return replace(
        sketch.doubted(math.hypot(doubt, _TWO_DEEP_DOUBT * by_servers)),
        weights=sketch.weights * factor,
        runs=any(each.runs for each in inputs),
        by_servers=by_servers,
    )


def _growth(rate: float, whole: int, halves: int, inputs: int) -> tuple[float, float]:
    """The factor from a sample's output to that of all rows, and its doubt.

    The sample gave `whole` rows, and its two halves `halves` together: just as many if the
    function takes rows one by one, more if it combines them, half as many if it pairs them.
    """
    doublings = -math.log2(rate)
    if not whole or not halves:
        return rate**-inputs, 0.7 * doublings
    power, error = 1 + math.log2(whole / halves), 4 / math.sqrt(halves)
    if whole == halves:
        return 1 / rate, min(error, 1) * doublings / 2
    if power <= 0.02:
        return 1.0, 0.1
    if power < 1 and inputs == 1:
        most, least = rate**-power, _saturating(2**power, rate)
        return math.sqrt(most * least), 0.15 + math.log(most / least) / 1.5 + 0.05 * doublings
    if abs(power - round(power)) < error:
        return rate ** -min(round(power), 3), 0.1 + min(error, 0.25) * doublings / 2
    return rate ** -min(power, 3), 0.2 + 0.25 * doublings


def _saturating(ratio: float, rate: float) -> float:
    """How a count of equally likely keys grows, if its last doubling multiplied it by `ratio`."""
    missing = (ratio - 1) ** 2
    return (1 - missing ** (1 / rate)) / (1 - missing)
