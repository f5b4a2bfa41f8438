"""Spans of the calendar: months and days, which differ in length, and then nanoseconds."""

from __future__ import annotations

import re
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base import zones
from mpcflow.compute.buffers import nulls_of

INTERVAL = pa.month_day_nano_interval()
_LAYOUT = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_UNITS = {
    "y": (12, 0, 0),
    "q": (3, 0, 0),
    "mo": (1, 0, 0),
    "w": (0, 7, 0),
    "d": (0, 1, 0),
    "h": (0, 0, 3600 * 10**9),
    "m": (0, 0, 60 * 10**9),
    "s": (0, 0, 10**9),
    "ms": (0, 0, 10**6),
    "us": (0, 0, 10**3),
    "ns": (0, 0, 1),
}
_TERM = r"(\d+)(mo|ms|us|ns|[yqwdhms])"


def span(given: str | timedelta) -> tuple[int, int, int]:
    """The months, days and nanoseconds of a text such as "1mo" or "-2d12h"."""
    if isinstance(given, timedelta):
        return 0, given.days, (given.seconds * 10**6 + given.microseconds) * 1000
    if not re.fullmatch(f"[+-]?({_TERM})+", given):
        raise pa.ArrowInvalid(
            f'{given!r} is no span of time. Write it as "15m" or "1y6mo", in {", ".join(_UNITS)}'
        )
    sign = -1 if given[0] == "-" else 1
    terms = [[int(n) * part for part in _UNITS[unit]] for n, unit in re.findall(_TERM, given)]
    months, days, nanoseconds = (sign * sum(parts) for parts in zip(*terms, strict=True))
    if max(abs(months), abs(days)) >= 2**31 or abs(nanoseconds) >= 2**63:
        raise pa.ArrowInvalid(f"{given!r} is too long a span of time")
    return months, days, nanoseconds


def make_interval(months: pa.Array, days: pa.Array, nanoseconds: pa.Array) -> pa.Array:
    """Intervals from their three parts."""
    stored = np.zeros(len(months), _LAYOUT)
    for name, part in zip(_LAYOUT.names or (), (months, days, nanoseconds), strict=True):
        stored[name] = part.cast(pa.from_numpy_dtype(_LAYOUT[name])).fill_null(0).to_numpy()
    valid = pc.and_(pc.and_(months.is_valid(), days.is_valid()), nanoseconds.is_valid())
    return pa.Array.from_buffers(INTERVAL, len(stored), [valid.buffers()[1], pa.py_buffer(stored)])


def parts_of(spans: pa.Array) -> list[pa.Array]:
    """The months, days and nanoseconds of intervals or of durations."""
    if types.is_duration(spans.type):
        ticks, per_second = spans.view(pa.int64()), zones.PER_SECOND[spans.type.unit]
        rest = pc.multiply(pc.remainder(ticks, 86_400 * per_second), 10**9 // per_second)
        return [pc.multiply(ticks, 0), pc.divide(ticks, 86_400 * per_second), rest]
    stored = np.frombuffer(spans.buffers()[1], _LAYOUT, len(spans), 16 * spans.offset)
    null = nulls_of(spans)
    return [pa.array(stored[name].astype(np.int64), mask=null) for name in _LAYOUT.names or ()]


def combined(name: str, left: pa.Array, right: pa.Array) -> pa.Array:
    """Arrow's `name` of each part of two spans, or of a span and an integer."""
    sides = (
        [each] * 3 if types.is_integer(each.type) else parts_of(each) for each in (left, right)
    )
    return make_interval(*(pc.call_function(name, pair) for pair in zip(*sides, strict=True)))


def shifted(name: str, times: pa.Array, spans: pa.Array) -> pa.Array:
    """Timestamps plus or minus intervals, by Arrow's `name`. Months and days go by the clock."""
    zero = pa.scalar(0)
    months, days, nanoseconds = (pc.call_function(name, [zero, each]) for each in parts_of(spans))
    unit, zone = times.type.unit, times.type.tz
    clock = zones.local_time(times) if zone else times
    days = pc.add(days, _days_in_months(clock, months.fill_null(0).to_numpy()))
    if pc.any(pc.not_equal(days, 0)).as_py():
        clock = pc.add_checked(clock, pc.multiply_checked(days, 86_400).view(pa.duration("s")))
        times = pc.if_else(pc.equal(days, 0), times, zones.settled(clock, zone)) if zone else clock
    ticks = pc.divide(nanoseconds, 10**9 // zones.PER_SECOND[unit])
    return pc.add_checked(times, ticks.view(pa.duration(unit)))


def _days_in_months(clock: pa.Array, months: np.ndarray) -> np.ndarray:
    """How many days later it is after `months`. A day that a month lacks becomes its last."""
    day = clock.fill_null(0).to_numpy().astype("M8[D]")
    month = day.astype("M8[M]")
    same = (month + months).astype("M8[D]") + (day - month.astype("M8[D]"))
    return (np.minimum(same, (month + months + 1).astype("M8[D]") - 1) - day).view(np.int64)
