"""One sketch of the rows of several."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa

from mpcflow.predict.sketch.design import SURE, Design
from mpcflow.predict.sketch.sketch import Sketch
from mpcflow.predict.sketch.uncertainty import Uncertainty


def together(table: pa.Table, sketches: Sequence[Sketch]) -> Sketch:
    """One sketch of all `sketches`, whose rows `table` has in turn."""
    servers = np.concatenate([sketch.servers for sketch in sketches])
    return Sketch(
        table,
        servers,
        np.concatenate([sketch.weights for sketch in sketches]),
        reduce(add, (sketch.spread for sketch in sketches)),
        _design([sketch.design for sketch in sketches]),
        _uncertainty(sketches),
    ).moved(servers)


def _design(designs: Sequence[Design]) -> Design:
    sampled = [design for design in designs if design.rate < 1] or designs
    fold_count = min(design.fold_count for design in sampled)
    folds = np.concatenate([design.folds for design in designs])
    return Design(
        np.where(folds == SURE, folds, folds % fold_count),
        min(design.rate for design in designs),
        fold_count,
        by_servers=any(design.by_servers for design in designs),
        runs=any(design.runs for design in designs),
    )


def _uncertainty(sketches: Sequence[Sketch]) -> Uncertainty:
    each = [sketch.uncertainty for sketch in sorted(sketches, key=lambda one: one.design.rate)]
    weakest = max(each, key=lambda one: (one.error, -one.grade))
    return Uncertainty(
        grade=min(one.grade for one in each),
        counted=all(one.counted for one in each),
        error=weakest.error,
        value_error=max(one.value_error for one in each),
        missed=max(one.missed for one in each),
        why=weakest.why,
    )
