"""Sketches behind the kernels that keep, drop, join end to end or summarise rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa

from mpcflow.compute.tables import concat, take
from mpcflow.physical.behaviour import AtMost, Summarises
from mpcflow.predict.needs import row_number
from mpcflow.predict.passes.reservoir import only
from mpcflow.predict.rules.step import Step
from mpcflow.predict.sketch.sketch import SURE, Grade, Sketch, Unknown
from mpcflow.predict.sketch.spread import Spread


def row_wise(step: Step, sketch: Sketch) -> Sketch:
    """The same rows, with new columns."""
    if not step.wanted:
        return sketch.select(())
    table = only(step.once(sketch.table), step.wanted)
    same = [name for name in sketch.whole if name in step.wanted]
    kept = len(same) == len(sketch.whole) and table.select(same).equals(sketch.table.select(same))
    return replace(sketch, table=table, whole=sketch.whole if kept else ())


def filtered(step: Step, sketch: Sketch) -> Sketch:
    """The rows that the real filter keeps."""
    number = row_number(step.node)
    numbered = sketch.table.append_column(number, pa.array(np.arange(len(sketch))))
    rows = step.once(numbered)[number].to_numpy()
    kept = replace(sketch.acted_on().select(step.wanted).pick(rows), heavy=None)
    return kept.left_of(sketch).recounted(sketch.spread)


def reordered(step: Step, sketch: Sketch, *others: Sketch) -> Sketch:
    """The rows of a kernel that keeps them all."""
    if not step.wanted:
        return sketch.select(())
    if _are_literal([sketch, *others]):
        return step.on_each_server([sketch, *others], Grade.LITERAL)
    if set(step.wanted) <= set(sketch.table.column_names):
        return replace(sketch.select(step.wanted), grade=min(sketch.grade, Grade.MULTISET))
    # A column that depends on order is computed among the sample's rows, so its values are off.
    even = sketch.on_every_server().even
    if all(other.everywhere for other in others):
        table = step.on_each_server([even, *others], Grade.ESTIMATE).table
    else:
        table = _borrowed(step, even, others)
    return replace(even.doubted(0), table=table, blur=even.blur + math.log(2 / even.rate))


def _borrowed(step: Step, sketch: Sketch, others: Sequence[Sketch]) -> pa.Table:
    """Columns of other inputs, from any of their rows: their samples do not line up."""
    columns: dict[str, pa.ChunkedArray] = {}
    for other in others:
        if len(other) or not len(sketch):
            rows = take(other.table, step.rng.integers(max(1, len(other)), size=len(sketch)))
            columns |= dict(zip(rows.column_names, rows.columns, strict=True))
    columns |= dict(zip(sketch.table.column_names, sketch.table.columns, strict=True))
    if not set(step.wanted) <= set(columns):
        raise Unknown("its inputs' samples do not line up")
    return pa.table({name: columns[name] for name in step.wanted})


def at_most(step: Step, behaviour: AtMost, sketch: Sketch) -> Sketch:
    """Each server's first rows."""
    most, before = float(behaviour.rows), sketch.spread
    if sketch.grade is Grade.LITERAL and step.wanted:
        return step.on_each_server([sketch], Grade.LITERAL)
    if sketch.grade is Grade.LITERAL:
        return _heads(sketch, most).recounted()
    spread = Spread(np.minimum(before.rows, most), min(before.low, most), min(before.high, most))
    even = sketch.on_every_server().even
    made = step.on_each_server([even], Grade.ESTIMATE) if step.wanted else _heads(even, most)
    weights = (spread.rows / np.maximum(1, np.diff(made.starts)))[made.servers]
    surely_full = before.low / math.exp(sketch.doubt) >= most
    return replace(
        made.doubted(0, sketch.why or "from a sample"),
        weights=weights,
        folds=np.full(len(made), SURE, np.int16),
        spread=spread,
        counted=sketch.counted,
        rate=1.0,
        clusters=None,
        doubt=min(sketch.doubt, 0.1) if surely_full else sketch.doubt,
        heavy=None,
    )


def _heads(sketch: Sketch, most: float) -> Sketch:
    ranks = np.arange(len(sketch)) - sketch.starts[sketch.servers]
    return sketch.select(()).pick(np.flatnonzero(ranks < most))


def concatenated(step: Step, *inputs: Sketch) -> Sketch:
    """The rows of each input in turn."""
    sketches = [sketch.on_every_server().uncovered() for sketch in inputs]
    tables = [sketch.table for sketch in sketches]
    table = (
        only(step.once(*tables), step.wanted) if step.wanted else concat(tables, tables[0].schema)
    )
    return together(table, sketches)


def together(table: pa.Table, sketches: Sequence[Sketch]) -> Sketch:
    """One sketch of all `sketches`, whose rows `table` has in turn."""
    weakest = max(sketches, key=lambda sketch: (sketch.doubt, -sketch.grade, -sketch.rate))
    servers = np.concatenate([sketch.servers for sketch in sketches])
    sampled = [sketch for sketch in sketches if sketch.rate < 1] or sketches
    fold_count = min(sketch.fold_count for sketch in sampled)
    folds = np.concatenate([sketch.folds for sketch in sketches])
    return Sketch(
        table,
        servers,
        np.concatenate([sketch.weights for sketch in sketches]),
        np.where(folds == SURE, folds, folds % fold_count),
        reduce(add, (sketch.spread for sketch in sketches)),
        min(sketch.grade for sketch in sketches),
        all(sketch.counted for sketch in sketches),
        min(sketch.rate for sketch in sketches),
        fold_count,
        weakest.doubt,
        weakest.why,
        by_servers=any(sketch.by_servers for sketch in sketches),
        blur=max(sketch.blur for sketch in sketches),
        runs=any(sketch.runs for sketch in sketches),
    ).moved(servers)


def summarised(step: Step, behaviour: Summarises, sketch: Sketch, *others: Sketch) -> Sketch:
    """The statistics that the kernel would give, if the sketch were an even sample."""
    if _are_literal([sketch, *others]):
        return step.on_each_server([sketch, *others], Grade.LITERAL)
    made = step.gathered(_summaries(step, behaviour, sketch.even, others), Grade.ESTIMATE)
    # Statistics grow about as the root of the rows.
    return made.doubted(0.1 + sketch.doubt / 2, sketch.why or "from a sample")


def _summaries(
    step: Step, behaviour: Summarises, sketch: Sketch, others: Sequence[Sketch]
) -> Iterator[pa.Table]:
    repeats = 1
    for server, part in sketch.parts():
        rows = max(round(sketch.spread.rows[server]), part.num_rows) if part.num_rows else 0
        sides = [other.part(server) for other in others]
        while True:
            size = min(rows, repeats * part.num_rows)
            sample = take(part, np.arange(size) * len(part) // size) if size > len(part) else part
            summary = behaviour.summarise(step.server(server), sample, rows, *sides)
            if size == rows or summary.num_rows != size:
                break
            repeats *= 4  # it took all that it was given, so it would take more of the true part
        yield summary


def _are_literal(sketches: Sequence[Sketch]) -> bool:
    return all(sketch.grade is Grade.LITERAL for sketch in sketches)


def of_statistics(step: Step, *inputs: Sketch) -> Sketch:
    """The output of a built-in kernel that works on control stages alone."""
    if _are_literal(inputs):
        return step.on_each_server(inputs, Grade.LITERAL)
    weakest = max(inputs, key=lambda sketch: (sketch.doubt, -sketch.grade))
    made = step.on_each_server([sketch.even for sketch in inputs], Grade.ESTIMATE)
    made = made.doubted(weakest.doubt, weakest.why)
    # What it decides, such as which keys are heavy, hangs on the luck of the run's own sample.
    rows = made.spread.rows.max()
    return replace(made, spread=Spread(made.spread.rows, rows / 4, 2 * rows + step.p))
