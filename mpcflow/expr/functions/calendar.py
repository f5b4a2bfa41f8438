"""Parts of dates and timestamps, and moves along the calendar, on the clocks of their zone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base import zones
from mpcflow.base.nested_types import with_known_zones
from mpcflow.base.plain_types import is_instant, is_text
from mpcflow.compute.buffers import nulls_of
from mpcflow.expr.functions import intervals
from mpcflow.expr.functions.kernels import (
    DURATION,
    INSTANT,
    INTEGER,
    NAME,
    Parameter,
    elementwise,
    kernel,
)
from mpcflow.expr.functions.operands import Operand
from mpcflow.expr.parsing import days_of

NANOSECONDS = {
    "days": 86_400 * 10**9,
    "hours": 3600 * 10**9,
    "minutes": 60 * 10**9,
    "seconds": 10**9,
    "milliseconds": 10**6,
    "microseconds": 10**3,
    "nanoseconds": 1,
}
CLOCKED = replace(
    INSTANT,
    wanted="a date, a time or a timestamp",
    accepts=lambda kind: is_instant(kind) or types.is_time(kind),
)
_TIMESTAMP = replace(INSTANT, wanted="a timestamp", accepts=types.is_timestamp)
_SPAN = Parameter(
    'a span of time, such as "1d"',
    lambda kind: is_text(kind) or types.is_duration(kind),
    pa.scalar("1d"),
    checked=True,
)
# Spans are counted from 2000, as in DuckDB's time_bucket: from its first month, or first Monday.
_FIRST_MONTH, _FIRST_MONDAY = 360, 10_959


def on_clock(times: pa.Array) -> pa.Array:
    """What the clocks show: a timestamp with no zone, or a time of day."""
    if types.is_date(times.type):
        return times.cast(pa.timestamp("s"))
    return zones.local_time(times) if getattr(times.type, "tz", None) else times


def _part(function: Callable[[pa.Array], pa.Array], times: pa.Array) -> pa.Array:
    return function(on_clock(times))


def _date_part(function: Callable[[pa.Array], pa.Array], times: pa.Array) -> pa.Array:
    return function(times if types.is_date(times.type) else on_clock(times))


def fraction(per_second: int, times: pa.Array) -> pa.Array:
    """The part of a second, in ticks of which there are so many `per_second`."""
    clock = on_clock(times)
    own = zones.PER_SECOND[clock.type.unit]
    ticks = clock.view(pa.int32() if types.is_time32(clock.type) else pa.int64())
    return pc.divide(pc.multiply(pc.modulo(ticks, own), per_second), own)


def _as(kind: pa.DataType, times: pa.Array) -> pa.Array:
    return on_clock(times).cast(kind, safe=False)


def _ticks(clock: pa.Array) -> np.ndarray:
    return clock.view(pa.int64()).fill_null(0).to_numpy()


def _epoch(times: pa.Array, unit: str = "us") -> pa.Array:
    times = on_clock(times) if types.is_date(times.type) else times
    ticks, own = times.view(pa.int64()), zones.PER_SECOND[times.type.unit] * 86_400
    wanted = 1 if unit == "d" else zones.PER_SECOND[unit] * 86_400
    if wanted >= own:
        return pc.multiply_checked(ticks, wanted // own)
    return pa.array(_ticks(times) // (own // wanted), mask=nulls_of(times))


def _epoch_can_fail(times: Operand, *unit: Operand) -> bool:
    wanted = unit[0].literal[0].as_py() if unit and unit[0].literal else "us"
    return zones.PER_SECOND.get(wanted, 0) > zones.PER_SECOND[getattr(times.type, "unit", "ms")]


def _total(nanoseconds: int, spans: pa.Array, *, fractional: bool = False) -> pa.Array:
    ticks, own = spans.view(pa.int64()), 10**9 // zones.PER_SECOND[spans.type.unit]
    if own > nanoseconds:
        ticks = pc.multiply_checked(ticks, own // nanoseconds)
    ticks = ticks.cast(pa.float64(), safe=False) if fractional else ticks
    return pc.divide(ticks, max(nanoseconds // own, 1))


def _total_can_fail(nanoseconds: int, spans: Operand, **options: bool) -> bool:
    return 10**9 // zones.PER_SECOND[getattr(spans.type, "unit", "ns")] > nanoseconds


def _truncate(times: pa.Array, every: str | timedelta) -> pa.Array:
    months, days, nanoseconds = parts = intervals.span(every)
    if min(parts) < 0 or bool(months) == bool(days or nanoseconds):
        raise pa.ArrowInvalid(f"{every!r} must be above zero, and not mix months with days or less")
    clock = on_clock(times)
    unit, ticks = clock.type.unit, _ticks(clock)
    if months:
        month = ticks.view(f"M8[{unit}]").astype("M8[M]")
        month -= (month.view(np.int64) - _FIRST_MONTH) % months
        excess = ticks - month.astype(f"M8[{unit}]").view(np.int64)
    else:
        tick = 10**9 // zones.PER_SECOND[unit]
        length = days * NANOSECONDS["days"] + nanoseconds
        if length % tick and tick % length:
            raise pa.ArrowInvalid(f"{every!r} is finer than {times.type}. Use cast first")
        length = max(length // tick, 1)
        excess = (ticks % length - _FIRST_MONDAY * NANOSECONDS["days"] // tick % length) % length
    back = pa.array(excess, pa.duration(unit))
    start = pc.subtract(clock, back)
    if not getattr(times.type, "tz", None):
        return start.cast(times.type, safe=False)
    first = zones.settled(start, times.type.tz, ambiguous="earliest")
    if months or days:
        return first
    # Of an hour that comes twice, stay in the same one.
    near = pc.subtract(times, back)
    return pc.if_else(pc.equal(zones.local_time(near), start), near, first)


def _offset_by(times: pa.Array, by: str | timedelta) -> pa.Array:
    parts = intervals.span(by)
    stamps = on_clock(times) if types.is_date(times.type) else times
    if parts[2] % (10**9 // zones.PER_SECOND[stamps.type.unit]) or (
        parts[2] and types.is_date(times.type)
    ):
        raise pa.ArrowInvalid(f"{by!r} is finer than {times.type}. Use cast first")
    spans = pa.repeat(pa.scalar(parts, intervals.INTERVAL), len(times))
    return intervals.shifted("add_checked", stamps, spans).cast(times.type)


def _month_start(times: pa.Array) -> pa.Array:
    return _days_later(times, pc.subtract(1, pc.day(on_clock(times))))


def _days_in_month(times: pa.Array) -> pa.Array:
    clock = on_clock(times)
    month = _ticks(clock).view(f"M8[{clock.type.unit}]").astype("M8[M]")
    days = (month + 1).astype("M8[D]") - month.astype("M8[D]")
    return pa.array(days.view(np.int64), mask=nulls_of(times))


def _month_end(times: pa.Array) -> pa.Array:
    return _days_later(times, pc.subtract(_days_in_month(times), pc.day(on_clock(times))))


def _days_later(times: pa.Array, days: pa.Array) -> pa.Array:
    clock = pc.add(on_clock(times), pc.multiply(days, 86_400).view(pa.duration("s")))
    zone = getattr(times.type, "tz", None)
    return zones.settled(clock, zone) if zone else clock.cast(times.type)


def _convert_time_zone(times: pa.Array, zone: str) -> pa.Array:
    return times.view(zoned(times.type.unit, zone))


def _replace_time_zone(times: pa.Array, zone: str | None = None, **choices: str) -> pa.Array:
    clock = on_clock(times)
    return clock if zone is None else zones.settled(clock, zoned("s", zone).tz, **choices)


def zoned(unit: str, zone: str) -> pa.DataType:
    """The type of timestamps in `zone`, which must be known."""
    kind = with_known_zones(pa.timestamp(unit, zone))
    try:
        pc.local_timestamp(pa.scalar(0, kind))
    except pa.ArrowInvalid:
        kind = pa.timestamp(unit)
    if not kind.tz:
        raise pa.ArrowInvalid(f'{zone!r} is no time zone. Use a name such as "Europe/Paris"')
    return kind


def _make_date(*parts: pa.Array) -> pa.Array:
    days, real = days_of(*(part.fill_null(1).to_numpy() for part in parts))
    known = pc.add(pc.add(*parts[:2]), parts[2]).is_valid()
    if (wrong := ~real & known.to_numpy(zero_copy_only=False)).any():
        shown = "-".join(str(part[int(wrong.argmax())]) for part in parts)
        raise pa.ArrowInvalid(f"there is no date {shown}")
    return pc.if_else(known, days, None).cast(pa.int32()).view(pa.date32())


def _may_refuse(*operands: Operand, **choices: str) -> bool:
    return "raise" in choices.values()


_DATE_PARTS = {
    **{name: getattr(pc, name) for name in ("year", "iso_year", "quarter", "month", "day")},
    "week": pc.iso_week,
    "weekday": partial(pc.day_of_week, count_from_zero=False),
    "ordinal_day": pc.day_of_year,
    "is_leap_year": pc.is_leap_year,
}
FUNCTIONS = {
    **{
        f"dt.{name}": kernel(partial(_date_part, part), INSTANT)
        for name, part in _DATE_PARTS.items()
    },
    **{
        f"dt.{name}": kernel(partial(_part, getattr(pc, name)), CLOCKED)
        for name in ("hour", "minute", "second")
    },
    "dt.millisecond": kernel(partial(fraction, 10**3), CLOCKED),
    "dt.microsecond": kernel(partial(fraction, 10**6), CLOCKED),
    "dt.nanosecond": kernel(partial(fraction, 10**9), CLOCKED),
    "dt.date": kernel(partial(_as, pa.date32()), INSTANT),
    "dt.time": kernel(partial(_as, pa.time64("us")), CLOCKED),
    "dt.days_in_month": kernel(_days_in_month, INSTANT),
    "dt.epoch": kernel(_epoch, INSTANT, NAME, can_fail=_epoch_can_fail),
    **{
        f"dt.total_{name}": kernel(
            partial(_total, length), DURATION, can_fail=partial(_total_can_fail, length)
        )
        for name, length in NANOSECONDS.items()
    },
    "dt.truncate": kernel(_truncate, INSTANT, _SPAN),
    "dt.offset_by": kernel(_offset_by, INSTANT, _SPAN, can_fail=True),
    "dt.month_start": kernel(_month_start, INSTANT),
    "dt.month_end": kernel(_month_end, INSTANT),
    "dt.convert_time_zone": kernel(_convert_time_zone, _TIMESTAMP, NAME),
    "dt.replace_time_zone": kernel(_replace_time_zone, _TIMESTAMP, NAME, can_fail=_may_refuse),
    "make_date": elementwise(_make_date, *[INTEGER] * 3, can_fail=True),
    "make_interval": elementwise(intervals.make_interval, *[INTEGER] * 3, can_fail=True),
}
