"""Arithmetic on dates, timestamps and durations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base.plain_types import is_instant, is_number
from mpcflow.expr.casts import cast
from mpcflow.expr.functions import intervals
from mpcflow.expr.functions.numbers import CHECKED, integer_remainder
from mpcflow.expr.functions.operands import Rule, arrow, meet
from mpcflow.expr.values import Values, aligned, any_true

_TICKS = pa.int64()
_FLOAT = pa.float64()
_TIME = pa.time64("us")


def calendar_spans(op: str, a: pa.DataType, b: pa.DataType) -> Rule | None:
    """An interval of months and days, with a date, a timestamp, another span or a factor."""
    if not (types.is_interval(a) or types.is_interval(b)) or op not in ("+", "-", "*"):
        return None
    other = b if types.is_interval(a) else a
    if op == "*":
        fits = types.is_integer(other)
    elif is_instant(other) and (op == "+" or other == a):
        stamp = meet(other, pa.timestamp("us", getattr(other, "tz", None)))
        kinds = [stamp if kind == other else kind for kind in (a, b)]
        return partial(aligned, partial(_shifted, CHECKED[op])), kinds
    else:
        fits = types.is_duration(other) or types.is_interval(other)
    return (partial(aligned, partial(intervals.combined, CHECKED[op])), [a, b]) if fits else None


def _shifted(name: str, left: pa.Array, right: pa.Array) -> pa.Array:
    times, spans = (right, left) if types.is_interval(left.type) else (left, right)
    return intervals.shifted(name, times, spans)


def durations(op: str, a: pa.DataType, b: pa.DataType) -> Rule | None:
    """A duration divided by another, or scaled by a number."""
    if types.is_duration(a) and types.is_duration(b) and op in ("/", "//", "%"):
        kind = meet(a, b)
        if op == "%":
            return partial(_on_ticks, integer_remainder, kind), [kind] * 2
        apply = _ratio if op == "/" else partial(arrow, CHECKED[op])
        return partial(_on_ticks, apply, None), [kind] * 2
    duration, number = (b, a) if op == "*" and is_number(a) else (a, b)
    if op not in ("*", "/", "//") or not (types.is_duration(duration) and is_number(number)):
        return None
    whole = types.is_integer(number)
    # Half of a second is no whole number of seconds.
    kind = duration if whole and op == "*" else meet(duration, pa.duration("us"))
    scale: Callable[[Values, Values], Values]
    if whole:
        scale = _rounded_quotient if op == "/" else partial(arrow, CHECKED[op])
    else:
        scale = partial(_scaled, "multiply" if op == "*" else "divide_checked")
    factor = pa.int64() if whole else _FLOAT
    kinds = [kind if types.is_duration(each) else factor for each in (a, b)]
    return partial(_on_ticks, scale, kind), kinds


def temporal(op: str, a: pa.DataType, b: pa.DataType) -> Rule | None:
    """A sum or a difference with a date, a time or a duration."""
    if op not in ("+", "-") or not (types.is_temporal(a) or types.is_temporal(b)):
        return None
    apply = partial(arrow, CHECKED[op])
    if op == "-" and types.is_date(a) and types.is_date(b):
        return _days_apart, [a, b]
    if op == "-" and any(both(a) and both(b) for both in (is_instant, types.is_time)):
        return apply, [meet(a, b)] * 2
    if types.is_date(a) and types.is_integer(b):
        return partial(_shift_days, CHECKED[op]), [a, pa.int32()]
    if op == "+" and types.is_integer(a) and types.is_date(b):
        return partial(_shift_days, CHECKED[op]), [pa.int32(), b]
    if a == _TIME and b == pa.duration("us"):
        return partial(_around_the_clock, CHECKED[op]), [a, b]
    if types.is_duration(b) or (op == "+" and types.is_duration(a)):
        kinds = [pa.timestamp("us") if types.is_date(kind) else kind for kind in (a, b)]
        return (apply, kinds) if all(map(types.is_temporal, kinds)) else None
    return None


def _days_apart(left: Values, right: Values) -> Values:
    return pc.days_between(right, left)


def _around_the_clock(name: str, *values: Values) -> Values:
    ticks = arrow(name, *(each.cast(_TICKS) for each in values))
    return pc.modulo(ticks, 86_400 * 10**6).cast(_TIME)


def _shift_days(name: str, *values: Values) -> Values:
    return arrow(name, *(each.cast(pa.int32()) for each in values)).cast(pa.date32())


def _on_ticks(
    function: Callable[[Values, Values], Values], result: pa.DataType | None, *values: Values
) -> Values:
    """`function` of durations as counts of their unit, as a duration of type `result`, if given."""
    found = function(*(v.cast(_TICKS) if types.is_duration(v.type) else v for v in values))
    return found if result is None else found.cast(result)


def _ratio(left: Values, right: Values) -> Values:
    """`left / right` of integers, as a float."""
    return pc.divide(cast(left, pa.float64()), cast(right, pa.float64()))


def _rounded_quotient(ticks: Values, divisor: Values) -> Values:
    """`ticks / divisor` of integers, with halves to even. A float would drop nanoseconds."""
    whole = pc.divide_checked(ticks, divisor)
    odd = pc.bit_wise_and(whole, 1)
    rest = pc.add(_ratio(pc.remainder_checked(ticks, divisor), divisor), odd)
    return pc.add_checked(pc.subtract(whole, odd), cast(rest, _TICKS))


def _scaled(name: str, left: Values, right: Values) -> Values:
    """Arrow's `name` of ticks and a float, to the nearest tick."""
    ticks = pc.call_function(name, [cast(left, pa.float64()), cast(right, pa.float64())])
    if any_true(pc.invert(pc.less(pc.abs(ticks), 2.0**63))):
        raise pa.ArrowInvalid("the result is NaN, or too long for a duration")
    return cast(ticks, _TICKS)
