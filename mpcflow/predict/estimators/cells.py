"""The sketch behind a function that treats rows, or groups, independently of each other.

A sample of its input gives a sample of its output. It does not say which row came of which, so
it is called on cells of rows that are alike: of one server, one fold and about one weight.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.compute.grouping.keys import factorize
from mpcflow.compute.tables import concat, take
from mpcflow.predict.passes.reservoir import only
from mpcflow.predict.sketch.design import SURE
from mpcflow.predict.sketch.sketch import CAP, Sketch, Unknown
from mpcflow.predict.sketch.target import Target
from mpcflow.runtime.task.pipeline import run_kernel

_USUAL_CALLS = 512
MOST_OUTPUT = 8 * CAP
# Rows of one cell differ a little in weight, and in how many rows they give.
_CELL_ERROR = 0.03


def by_cells(
    target: Target, sketch: Sketch, sides: Sequence[Sketch], keys: Sequence[str] = ()
) -> Sketch:
    """The function's output. Rows with equal `keys`, if any are given, are in one cell."""
    sketch = _with_few_folds(sketch, keys)
    classes = np.round(2 * np.log2(np.maximum(sketch.weights, 1e-9)))
    codes, _ = factorize(pa.table([sketch.servers, sketch.design.folds, classes], list("sfw")))
    order = np.lexsort((codes, sketch.servers))
    cells = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    bound = target.bind(sketch.table, *(side.table for side in sides))
    outputs, owners, count = [], [], 0
    server = target.server(0)
    for cell in cells:
        if len(cell) and sketch.servers[cell[0]] != server.index:
            server = target.server(sketch.servers[cell[0]])
        tables = [take(sketch.table, cell), *(side.part(server.index) for side in sides)]
        output = only(run_kernel(bound, server, tables), target.wanted)
        if (count := count + output.num_rows) > 8 * MOST_OUTPUT:
            raise Unknown(f'"{target.kernel.name}" gives too many rows to try')
        outputs.append(output)
        owners.append(cell[np.arange(output.num_rows) * len(cell) // max(1, output.num_rows)])
    made = sketch.select(()).pick(np.concatenate(owners)).left_of(sketch)
    made = replace(made, table=concat(outputs, outputs[0].schema), heavy=None)
    made = made.with_design(hits=None, whole=(), runs=sketch.design.runs or count > len(sketch))
    made = made.estimated(_CELL_ERROR, sketch.uncertainty.why or "from a sample")
    return made.recounted(sketch.spread).thinned(target.rng)


def _with_few_folds(sketch: Sketch, keys: Sequence[str]) -> Sketch:
    """With more servers there are fewer folds, so that the calls stay few."""
    folds = sketch.design.folds
    count = min(sketch.design.fold_count, max(2, _USUAL_CALLS // sketch.p))
    drawn = sketch.groups(keys)[0] if keys else folds
    sure = (folds == SURE) if not keys else np.full(len(folds), sketch.design.rate >= 1)
    folds = np.where(sure, SURE, drawn % count).astype(np.int16)
    return sketch.with_design(folds=folds, fold_count=count)
