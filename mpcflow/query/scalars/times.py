"""Intervals, and the functions of dates and times."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa
from pyarrow import types
from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.base.plain_types import is_text
from mpcflow.query.scalars.casts import alike, is_span, is_text_literal
from mpcflow.query.scalars.intervals import (
    MICROSECONDS,
    MONTHS,
    interval,
    require_unit,
    times_unit,
    unit_of,
)
from mpcflow.query.scalars.maths import computed
from mpcflow.query.scalars.registry import same_as, translates
from mpcflow.query.scalars.values import Value, call, constant

_TIMESTAMP, _DAY = pa.timestamp("us"), constant("day")
_EPOCH = constant(0, _TIMESTAMP)


def _time(value: Value) -> Value:
    """Text is read as a timestamp where a time is needed."""
    return value.cast(_TIMESTAMP) if is_text(value.type) else value


def _timestamp(value: Value) -> Value:
    return value if types.is_timestamp(value.type) else value.cast(_TIMESTAMP)


@translates(exp.Interval)
def _interval(count: Value, unit: Value | None = None) -> Value:
    if unit is None:
        return interval(count.known("an interval without a unit"))
    if is_text_literal(count):
        return interval(f"{count.known('an interval')} {unit.known('a unit')}")
    return times_unit(count, unit.known("a unit"))


for _unit in ("year", "quarter", "month", *MICROSECONDS):
    translates(f"to_{_unit}s")(partial(lambda unit, count: times_unit(count, unit), _unit))
translates(exp.ToDays)(lambda count: times_unit(count, "day"))


def _dt(name: str) -> Callable[[Value], Value]:
    return partial(call, f"dt.{name}")


def _microseconds(time: Value) -> Value:
    return _dt("second")(time) * 10**6 + _dt("microsecond")(time)


def _ticks(unit: str, time: Value) -> Value:
    """Whole units since 1970 or midnight, or of a duration."""
    time = time - constant(0, time.type) if types.is_time(time.type) else time
    if not types.is_duration(time.type):
        return call("dt.epoch", _time(time), unit)
    names = {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
    return call(f"dt.total_{names[unit]}", time)


_PARTS: dict[str, Callable[[Value], Value]] = {
    **{name: _dt(name) for name in ("year", "quarter", "month", "week", "day")},
    **{name: _dt(name) for name in ("hour", "minute", "second")},
    **dict.fromkeys(("dow", "dayofweek", "weekday"), lambda time: _dt("weekday")(time) % 7),
    **dict.fromkeys(("doy", "dayofyear"), _dt("ordinal_day")),
    **dict.fromkeys(("isodow", "dayofweekiso"), _dt("weekday")),
    "dayofmonth": _dt("day"),
    "weekofyear": _dt("week"),
    "isoyear": _dt("iso_year"),
    "yearweek": lambda time: _dt("iso_year")(time) * 100 + _dt("week")(time),
    "decade": lambda time: _dt("year")(time) // 10,
    "century": lambda time: (_dt("year")(time) + 99) // 100,
    "millennium": lambda time: (_dt("year")(time) + 999) // 1000,
    "millisecond": lambda time: _microseconds(time) // 1000,
    "microsecond": _microseconds,
    "epoch": lambda time: _ticks("us", time) / 10**6,
}
# A part of a duration is what is left of these larger units.
_WITHIN = {"hour": "day", "minute": "hour", "second": "minute"}
_WITHIN |= {"millisecond": "minute", "microsecond": "minute"}


def _part(name: str, time: Value) -> Value:
    if (part := unit_of(name)) not in _PARTS:
        raise MpcflowError(f"{name!r} is no part of a date. Use one of {', '.join(_PARTS)}.")
    if types.is_duration(time.type) and part in ("day", *_WITHIN):
        ticks = _ticks("us", time)
        return (ticks % MICROSECONDS[_WITHIN[part]] if part in _WITHIN else ticks) // MICROSECONDS[
            part
        ]
    return _PARTS[part](_time(time))


_CLASSES = (
    *(exp.Year, exp.Quarter, exp.Month, exp.Week, exp.Day, exp.Hour, exp.Minute, exp.Second),
    *(exp.DayOfMonth, exp.DayOfYear, exp.DayOfWeekIso, exp.WeekOfYear),
)
for _name in _PARTS:
    translates(_name)(partial(_part, _name))
for _kind in _CLASSES:
    translates(_kind)(partial(_part, _kind.key))
translates(exp.TimeToUnix)(partial(_part, "epoch"))
translates(exp.Extract, "date_part", "datepart")(
    lambda part, time: _part(part.known("the part of a date"), time)
)
translates(exp.DayOfWeek)(
    lambda time, *, zero_based=False: _part("dow", time) + int(not zero_based)
)
translates("epoch_us")(partial(_ticks, "us"))
translates("epoch_ns")(partial(_ticks, "ns"))
translates(exp.LastDay, "last_day")(lambda time: _dt("month_end")(_time(time).cast(pa.date32())))
translates(exp.Date, exp.TsOrDsToDate, exp.DateStrToDate, "date")(
    lambda value: value.cast(pa.date32())
)
translates(exp.TimeStrToTime, exp.TsOrDsToTimestamp)(_timestamp)
same_as("make_date", 3, exp.DateFromParts, "make_date")


def _now() -> Value:
    return constant(datetime.now(UTC), pa.timestamp("us", "UTC"))


translates(exp.CurrentTimestamp, "now", "get_current_timestamp")(_now)
translates(exp.CurrentDate, "today")(lambda: _now().cast(pa.date32()))
translates(exp.Localtimestamp)(lambda: _now().cast(_TIMESTAMP))


@translates(exp.UnixToTime, "to_timestamp", "epoch_ms")
def _from_epoch(count: Value, scale: Value | None = None) -> Value:
    """sqlglot also takes epoch_ms of a timestamp for this."""
    if scale is None:
        return (_EPOCH + times_unit(count, "second")).cast(pa.timestamp("us", "UTC"))
    if types.is_temporal(count.type):
        return _ticks("ms", count)
    return _EPOCH + count.cast(pa.int64()) * interval("1 second") // 10 ** scale.known(
        "a scale", int
    )


@translates(exp.TimestampFromParts, "make_timestamp")
def _make_timestamp(
    year: Value, month: Value, day: Value, hour: Value, minute: Value, second: Value
) -> Value:
    return call("make_date", year, month, day) + _since_midnight(hour, minute, second)


@translates(exp.TimeFromParts, "make_time")
def _make_time(hour: Value, minute: Value, second: Value) -> Value:
    return constant(0, pa.time64("us")) + _since_midnight(hour, minute, second)


def _since_midnight(hour: Value, minute: Value, second: Value) -> Value:
    return times_unit(hour, "hour") + times_unit(minute, "minute") + times_unit(second, "second")


@translates(exp.TimestampTrunc, exp.DatetimeTrunc, "date_trunc")
def _truncated(time: Value, unit: Value, *, input_type_preserved: bool = False) -> Value:
    name = require_unit(unit.known("a unit"))
    if name in MONTHS:
        every = f"{MONTHS[name]}mo"
    else:
        every = {"week": "1w", "day": "1d"}.get(name, f"{MICROSECONDS[name]}us")
    return call("dt.truncate", _time(time) if input_type_preserved else _timestamp(time), every)


translates(exp.DateTrunc)(
    lambda unit, time, *, input_type_preserved=False: _truncated(
        time, unit, input_type_preserved=input_type_preserved
    )
)


@translates(exp.DateBin, "time_bucket")
def _bucket(width: Value, time: Value, *, origin: Value | None = None) -> Value:
    if origin is not None:
        raise MpcflowError("time_bucket is not supported with an origin.")
    if types.is_interval(width.type):
        months, days, nanoseconds = width.known("the width of a bucket", tuple)
        width = constant(f"{months}mo{days}d{nanoseconds}ns")
    return call("dt.truncate", _time(time), width)


def _moved(op: str, time: Value, amount: Value, unit: Value | None = None) -> Value:
    if unit is None or is_span(amount.type):
        return computed(op, _time(time), amount)
    name = require_unit(unit.known("a unit"))
    moved = computed(op, _time(time), times_unit(amount, name))
    whole_days = MICROSECONDS.get(name, 0) % MICROSECONDS["day"] == 0
    return moved.cast(time.type) if types.is_date(time.type) and whole_days else moved


translates(exp.DateAdd, exp.TsOrDsAdd, exp.TimestampAdd, exp.DatetimeAdd, "date_add")(
    partial(_moved, "+")
)
translates(exp.DateSub, exp.TimestampSub, exp.DatetimeSub)(partial(_moved, "-"))
translates(exp.AddMonths)(lambda time, count: _moved("+", time, count, constant("month")))


def _months_apart(start: Value, end: Value, length: int = 1) -> Value:
    first, last = (_part("year", each) * 12 + _part("month", each) - 1 for each in (start, end))
    return last // length - first // length


@translates(exp.DateDiff, exp.TimestampDiff, exp.DatetimeDiff, "date_diff", "datediff")
def _difference(
    end: Value, start: Value, unit: Value | None = None, *, date_part_boundary: bool = False
) -> Value:
    """How many times the unit changes on the way, or else how many whole ones fit."""
    unit = unit or _DAY
    name = require_unit(unit.known("a unit"))
    if not date_part_boundary:
        return _whole_units(unit, start, end)
    start, end = alike([_time(start), _time(end)])
    if name in MONTHS:
        return _months_apart(start, end, MONTHS[name])
    if name in ("day", "week"):
        days = end.cast(pa.date32()) - start.cast(pa.date32())
        return days if name == "day" else days // 7
    if not types.is_time(start.type):
        start, end = _truncated(start, unit), _truncated(end, unit)
    return _ticks("us", end) // MICROSECONDS[name] - _ticks("us", start) // MICROSECONDS[name]


@translates("date_sub", "datesub")
def _whole_units(unit: Value, start: Value, end: Value) -> Value:
    name = require_unit(unit.known("a unit"))
    start, end = alike([_timestamp(start), _timestamp(end)])
    if name not in MONTHS:
        return _ticks("us", end - start) // MICROSECONDS[name]
    first, last = call("least", start, end), call("greatest", start, end)
    months = _months_apart(first, last)
    months -= (first + times_unit(months, "month") > last).cast(pa.int64())
    return months // MONTHS[name] * ((start < end).cast(pa.int64()) * 2 - 1)


@translates(exp.TimeToStr, "strftime")
def _strftime(time: Value, format: Value) -> Value:
    if is_text(time.type) and not is_text(format.type):  # DuckDB takes them in either order
        time, format = format, time
    return call("dt.strftime", _time(time), format)


translates(exp.Dayname, "dayname")(lambda time: _strftime(time, constant("%A")))
translates(exp.Monthname, "monthname")(lambda time: _strftime(time, constant("%B")))


@translates(exp.StrToTime, "strptime")
def _strptime(text: Value, format: Value, *, safe: bool = False) -> Value:
    return call("str.to_datetime", text, format, strict=not safe)


translates("try_strptime")(lambda text, format: _strptime(text, format, safe=True))
translates(exp.StrToDate)(lambda text, format: call("str.to_date", text, format))


@translates(exp.AtTimeZone)
def _at_time_zone(time: Value, zone: Value) -> Value:
    time = _timestamp(time)
    if time.type.tz:
        return call("dt.replace_time_zone", call("dt.convert_time_zone", time, zone))
    return call("dt.replace_time_zone", time, zone)


translates("timezone")(lambda zone, time: _at_time_zone(time, zone))
