"""SQL's units of time, and its intervals. One without months is a duration."""

from __future__ import annotations

import re
from decimal import Decimal

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.functions.intervals import INTERVAL
from mpcflow.query.scalars.values import Value, call, choose, constant

MONTHS = {
    "millennium": 12_000,
    "century": 1200,
    "decade": 120,
    "year": 12,
    "quarter": 3,
    "month": 1,
}
MICROSECONDS = {
    "week": 604_800 * 10**6,
    "day": 86_400 * 10**6,
    "hour": 3600 * 10**6,
    "minute": 60 * 10**6,
    "second": 10**6,
    "millisecond": 1000,
    "microsecond": 1,
}
_ALIASES = {
    "millennia": "millennium",
    "centuries": "century",
    "y": "year",
    "yr": "year",
    "mon": "month",
    "w": "week",
    "d": "day",
    "h": "hour",
    "hr": "hour",
    "m": "minute",
    "min": "minute",
    "s": "second",
    "sec": "second",
    "ms": "millisecond",
    "msec": "millisecond",
    "us": "microsecond",
    "usec": "microsecond",
}
_TERM = r"\s*(?:([+-]?)(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?|([+-]?\d+(?:\.\d+)?)\s*([a-z]+))"


def unit_of(name: str) -> str:
    """The usual name of a unit, or of a part of a date."""
    name = name.lower()
    return _ALIASES.get(name) or _ALIASES.get(name.removesuffix("s"), name.removesuffix("s"))


def require_unit(name: str) -> str:
    """The usual name of a unit that has a length."""
    if (unit := unit_of(name)) not in MONTHS | MICROSECONDS:
        known = ", ".join(MONTHS | MICROSECONDS)
        raise MpcflowError(f"{name!r} is no unit of time. Use one of {known}.")
    return unit


def interval(text: str) -> Value:
    """The interval that is written as '1 year 2 days' or '-3 days 04:05:06'."""
    lower = text.lower().strip()
    if not re.fullmatch(f"({_TERM})+", lower):
        raise MpcflowError(f"{text!r} is no interval. Write one as '1 year 2 days 03:04:05'.")
    months = days = micros = Decimal(0)
    for sign, hours, minutes, seconds, number, name in re.findall(_TERM, lower):
        if hours:
            clock = (int(hours) * 60 + int(minutes)) * 60 + Decimal(seconds or 0)
            micros += clock * (-(10**6) if sign == "-" else 10**6)
        elif (unit := require_unit(name)) in MONTHS:
            months += Decimal(number) * MONTHS[unit]
            days += Decimal(number) % 1 * 30 if unit == "month" else 0
        else:
            micros += Decimal(number) * MICROSECONDS[unit]
    day = MICROSECONDS["day"]
    micros += int(days) * day
    if abs(months) >= 2**31 or abs(micros) >= 2**63:
        raise MpcflowError(f"the interval {text!r} is too long.")
    if not int(months):
        return constant(int(micros), pa.duration("us"))
    return constant((int(months), int(micros // day), int(micros % day) * 1000), INTERVAL)


def times_unit(count: Value, name: str) -> Value:
    """So many of a unit. Only seconds may have a fraction."""
    unit = require_unit(name)
    return count.cast(pa.float64() if unit == "second" else pa.int64()) * interval(f"1 {unit}")


def as_written(span: Value) -> Value:
    """A duration as text: '2 days 03:00:00'."""
    days = call("dt.total_days", span)
    rest = span - days * interval("1 day")
    named = call("concat_str", days, choose(call("abs", days) > 1, " days", " day"))
    sign = choose(rest < interval("0 s"), "-", "")
    clock = sign + (constant(0, pa.time64("us")) + call("abs", rest)).cast(pa.string())
    both = choose(rest.equals(interval("0 s")), named, named + " " + clock)
    return choose(days.equals(0), clock, both)
