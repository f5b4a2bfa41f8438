"""The sketch behind a user's function, or any kernel that has to be called to be known.

It is called on a quarter of the servers at most: on the heaviest, and on a spread of the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa

from mpcflow.compute.tables import concat
from mpcflow.physical.nodes import Map
from mpcflow.predict.estimators.growth import grown, is_sample
from mpcflow.predict.passes.reservoir import Draw, only
from mpcflow.predict.passes.scan import Scanner, TooMuchWork
from mpcflow.predict.rules.rule import declaration_for
from mpcflow.predict.sketch.design import Cover
from mpcflow.predict.sketch.sketch import CAP, Sketch, Unknown, are_literal, of_drawn, of_rows
from mpcflow.predict.sketch.spread import Spread
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade
from mpcflow.runtime.task.pipeline import run_kernel

# The input rows that the calls of one kernel may be given, and the rows that one call may give.
_INPUT_ROWS = 1 << 21
_OUTPUT_ROWS = 1 << 25
# What the servers that are not called may hide.
_SERVERS_ERROR = 0.1
_GOLDEN = (5**0.5 - 1) / 2


def on_true_inputs(target: Target, inputs: Sequence[Sketch], scanner: Scanner) -> Sketch | None:
    """From calls on the workers. None if a server's input is too large for that."""
    assert isinstance(target.node, Map)
    sizes = _sizes(inputs)
    if sizes.rows.max() > 2 * _INPUT_ROWS:
        return None
    affordable = max(2, int(_INPUT_ROWS / max(sizes.rows.mean(), 1)))
    cover = _choose(sizes.rows, min(_most_calls(target.p), affordable))
    draw = Draw(tuple(target.wanted), CAP, int(target.rng.integers(1 << 31)))
    servers = np.flatnonzero(cover.alone | cover.typical).tolist()
    try:
        drawn = scanner.call(target.node, draw, servers, _OUTPUT_ROWS)
    except TooMuchWork:
        raise Unknown(
            f'"{target.kernel.name}" gives too many rows to count{declaration_for(target.node)}'
        ) from None
    sketch = of_drawn(drawn, target.rng)
    if drawn.rate < 1:
        weights = (drawn.counts / np.maximum(1, np.diff(sketch.starts)))[sketch.servers]
        sketch = replace(sketch, weights=weights)
    return _for_all_servers(target, sketch, cover, sizes)


def on_sketches(target: Target, inputs: Sequence[Sketch]) -> Sketch:
    """From calls here. On a sample they are made at two sizes, to see how the output grows."""
    inputs = _on_common_servers([sketch.acted_on() for sketch in inputs])
    if any(sketch.design.by_servers for sketch in inputs):
        # Such a sample may lack a whole kind of rows, and has others twice.
        why = f'"{target.kernel.name}" reads what an earlier function gave on a few servers only'
        raise Unknown(why + declaration_for(target.node))
    sampled = any(map(is_sample, inputs))
    literal = are_literal(inputs)
    weakest = max(inputs, key=lambda sketch: (sketch.uncertainty.error, -sketch.uncertainty.grade))
    few = (
        None
        if sampled
        else _from_few_calls(target, inputs, Grade.LITERAL if literal else Grade.ESTIMATE)
    )
    if few is not None:
        return (
            few
            if literal
            else few.estimated(weakest.uncertainty.error + 0.1, weakest.uncertainty.why)
        )
    sizes, calls = _sizes(inputs), _most_calls(target.p)
    halved = (calls + 4) // 8 if sampled else 0
    covers = [sketch.design.cover for sketch in inputs if sketch.design.cover is not None]
    calls -= 2 * halved
    cover = _within(covers[0], calls) if covers else _choose(sizes.rows, calls)
    servers = np.flatnonzero(cover.alone | cover.typical).astype(np.int32)
    outputs = {server: _call(target, inputs, server) for server in servers.tolist()}
    tables = list(outputs.values())
    table, rows = only(concat(tables, tables[0].schema), target.wanted), list(map(len, tables))
    sketch = of_rows(table, servers.repeat(rows), target.p, Grade.ESTIMATE)
    if sampled:
        sketch = grown(target, sketch, inputs, np.flatnonzero(cover.typical)[:halved].tolist())
    return _for_all_servers(target, sketch.estimated(weakest.uncertainty.error), cover, sizes)


def on_statistics(target: Target, *inputs: Sketch) -> Sketch:
    """The output of a built-in kernel that works on control stages alone."""
    if are_literal(inputs):
        return target.on_each_server(inputs, Grade.LITERAL)
    weakest = max(inputs, key=lambda sketch: (sketch.uncertainty.error, -sketch.uncertainty.grade))
    made = target.on_each_server([sketch.even for sketch in inputs], Grade.ESTIMATE)
    made = made.estimated(weakest.uncertainty.error, weakest.uncertainty.why)
    # What it decides, such as which keys are heavy, hangs on the luck of the run's own sample.
    rows = made.spread.rows.max()
    return replace(made, spread=Spread(made.spread.rows, 0, 2 * rows + target.p))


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
    # Among servers of about one size, spread the picks by number: their data may be in order.
    classes = np.round(4 * np.log((sizes[rest] + 1) / (np.median(sizes[rest]) + 1)))
    typical[_evenly(rest[np.lexsort((rest, classes))], count - heavy)] = True
    return Cover(alone, typical)


def _within(cover: Cover, count: int) -> Cover:
    """At most `count` of the servers of `cover`."""
    alone = cover.alone & (np.cumsum(cover.alone) <= count // 2)
    typical = np.zeros(len(alone), bool)
    typical[_evenly(np.flatnonzero(cover.typical), count - int(alone.sum()))] = True
    return Cover(alone, typical)


def _evenly(servers: np.ndarray, most: int) -> np.ndarray:
    picks = min(most, len(servers))
    edges = np.arange(picks + 1) * len(servers) // picks
    # With a fixed stride, all could lie in one row of a grid.
    offsets = (0.5 + np.arange(picks) * _GOLDEN) % 1
    return servers[edges[:-1] + (offsets * np.diff(edges)).astype(int)]


def _for_all_servers(target: Target, sketch: Sketch, cover: Cover, sizes: Spread) -> Sketch:
    called = int((cover.alone | cover.typical).sum())
    why = f'"{target.kernel.name}" was tried on {called} of {target.p} servers'
    if not len(sketch) and called < (sizes.rows > 0).sum():
        raise Unknown(f"{why}, and gave no rows there{declaration_for(target.node)}")
    lone = 0.4 / int(cover.typical.sum()) ** 2  # one or two servers hardly show how they differ
    sketch = sketch.estimated(_SERVERS_ERROR + lone if called < target.p else 0, why)
    return sketch.with_design(cover=cover).recounted(sizes).thinned(target.rng)


def _on_common_servers(inputs: Sequence[Sketch]) -> list[Sketch]:
    """The inputs with one weight on each server. Those that cover only some cover the same."""
    covers = [sketch.design.cover for sketch in inputs if sketch.design.cover is not None]
    same = all(np.array_equal(cover.typical, covers[0].typical) for cover in covers)
    return [sketch.levelled() if same and sketch.design.cover else sketch.even for sketch in inputs]


def _call(target: Target, inputs: Sequence[Sketch], server: int) -> pa.Table:
    tables = [sketch.part(server) for sketch in inputs]
    return run_kernel(target.bind(*tables), target.server(server), tables)


def _from_few_calls(target: Target, inputs: Sequence[Sketch], grade: Grade) -> Sketch | None:
    """Every server's output, if all but a few have the same inputs: as behind a gather."""
    if any(sketch.design.cover is not None for sketch in inputs):
        return None
    busy = np.zeros(target.p, bool)
    for sketch in inputs:
        busy[sketch.servers] |= not sketch.everywhere
    idle = np.flatnonzero(~busy)
    if busy.sum() + (len(idle) > 0) > max(2, _most_calls(target.p)):
        return None
    # A function that is told its server may do anything on those that were not called.
    certain = len(idle) < 2 or not getattr(target.kernel, "takes_server", True)
    grade = grade if certain else Grade.ESTIMATE
    idle_output = _call(target, inputs, idle[-1]) if len(idle) else None
    if not busy.any() and certain:
        return target.everywhere(idle_output, grade)
    if not busy.any() and len(idle) > 1:
        busy[0] = True
    made = target.gathered(
        (_call(target, inputs, s) if busy[s] else idle_output for s in range(target.p)), grade
    )
    return (
        made
        if certain
        else made.estimated(0.1, f'"{target.kernel.name}" was tried on a few servers')
    )
