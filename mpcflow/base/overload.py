"""When a server counts as overloaded: for the report's alarms, the notes and the advice alike."""

from __future__ import annotations

import math

_TIMES_THE_MEAN = 1.5
_STANDARD_DEVIATIONS = 4


def is_overload(rows: float, mean: float) -> bool:
    """Whether `rows` on one server are far above the `mean`, and more than chance explains."""
    by_chance = mean + _STANDARD_DEVIATIONS * (math.sqrt(mean) + 1)
    return rows >= _TIMES_THE_MEAN * mean and rows > by_chance
