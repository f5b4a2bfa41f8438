"""How many rows a node may have, at the high end of what a sample allows."""

from __future__ import annotations

import math

from mpcflow.predict.sketch.sketch import Sketch

# A size that is off by less than this factor is no reason to choose again.
_MISJUDGED = 1.5


def is_misjudged(assumed: float, rows: float) -> bool:
    """Whether a node has so many more or fewer `rows` that another algorithm may suit it."""
    return max(assumed, rows) > _MISJUDGED * min(assumed, rows)


def high_total(sketch: Sketch, source_rows: int) -> float:
    """The sketch's total, and the rows that bad luck may have kept out of it."""
    if sketch.uncertainty.counted:
        return sketch.total
    rows = len(sketch)
    weight = sketch.total / rows if rows else 1 / max(sketch.design.rate, 1e-12)
    # About the upper end of a Poisson count's range.
    unlucky = max(0.0, 1 - sketch.design.rate) * weight * (2 * math.sqrt(rows) + 4)
    unlucky *= math.exp(sketch.uncertainty.error)
    return sketch.total + unlucky + sketch.uncertainty.missed * source_rows
