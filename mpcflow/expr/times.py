"""Arithmetic on durations, and Arrow's functions that read a zone's clocks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base import zones
from mpcflow.expr.casts import Values, any_true, cast, on_arrays

_TICKS = pa.int64()
_PARTS = (
    *("year", "quarter", "month", "week", "day", "hour", "minute", "day_of_week", "day_of_year"),
    *("iso_calendar", "iso_week", "iso_year", "us_week", "us_year", "is_leap_year"),
    "year_month_day",
)
_MENDED: dict[str, Callable[..., pa.Array]] = {
    "assume_timezone": zones.in_zone,
    "is_dst": zones.is_dst,
    "local_timestamp": zones.local_time,
    "strftime": zones.strftime,
}
_ROUNDINGS = ("ceil_temporal", "floor_temporal", "round_temporal")


def call_in_zone(
    name: str, extra: Sequence[Any], options: Mapping[str, Any], *values: Values
) -> Values:
    """Arrow's function `name` of timestamps, with their zone's rules for every year."""

    def arrow(*arguments: Values) -> Values:
        return getattr(pc, name)(*arguments, *extra, **options)

    # Arrow's objects of options cannot be read, so a call that passes one stays Arrow's.
    if name in _MENDED and not {"options", "memory_pool"} & options.keys():
        return on_arrays(lambda times: _MENDED[name](times, *extra, **options), values[0])
    zone = getattr(values[0].type, "tz", None)
    if zone and name in _ROUNDINGS:
        return on_arrays(partial(zones.rounded, rounding=arrow), values[0])
    alike = all(getattr(each.type, "tz", None) == zone for each in values)
    if zone and alike and (name in _PARTS or name.endswith("_between")):
        return arrow(*(on_arrays(zones.local_time, each) for each in values))
    return arrow(*values)


def on_ticks(
    function: Callable[[Values, Values], Values], result: pa.DataType | None, *values: Values
) -> Values:
    """`function` of durations as counts of their unit, as a duration of type `result`, if given."""
    found = function(*(v.cast(_TICKS) if types.is_duration(v.type) else v for v in values))
    return found if result is None else found.cast(result)


def ratio(left: Values, right: Values) -> Values:
    """`left / right` of integers, as a float."""
    return pc.divide(cast(left, pa.float64()), cast(right, pa.float64()))


def rounded_quotient(ticks: Values, divisor: Values) -> Values:
    """`ticks / divisor` of integers, with halves to even. A float would drop nanoseconds."""
    whole = pc.divide_checked(ticks, divisor)
    odd = pc.bit_wise_and(whole, 1)
    rest = pc.add(ratio(pc.remainder_checked(ticks, divisor), divisor), odd)
    return pc.add_checked(pc.subtract(whole, odd), cast(rest, _TICKS))


def scaled(name: str, left: Values, right: Values) -> Values:
    """Arrow's `name` of ticks and a float, to the nearest tick."""
    ticks = pc.call_function(name, [cast(left, pa.float64()), cast(right, pa.float64())])
    if any_true(pc.invert(pc.less(pc.abs(ticks), 2.0**63))):
        raise pa.ArrowInvalid("the result is NaN, or too long for a duration")
    return cast(ticks, _TICKS)
