"""`expr.dt`."""

from __future__ import annotations

from collections.abc import Callable

from mpcflow.base.errors import require_choice
from mpcflow.base.zones import PER_SECOND
from mpcflow.expr.namespaces.base import E, Namespace, given, method


def _total(unit: str) -> Callable[..., E]:
    def total(self: Namespace[E], *, fractional: bool = False) -> E:
        return self._call(f"total_{unit}", fractional=fractional)

    total.__name__ = f"total_{unit}"
    total.__doc__ = f"A duration in {unit}: whole ones, towards zero, unless `fractional`."
    return total


class TimeMethods(Namespace[E]):
    """Functions of dates, times and durations. A timestamp is read on the clocks of its zone."""

    _prefix = "dt"

    year = method("year", "The year.")
    iso_year = method("iso_year", "The year to which the ISO week belongs.")
    quarter = method("quarter", "The quarter, from 1.")
    month = method("month", "The month, from 1.")
    week = method("week", "The ISO week, from 1.")
    day = method("day", "The day of the month, from 1.")
    weekday = method("weekday", "The day of the week, from 1 for Monday to 7.")
    ordinal_day = method("ordinal_day", "The day of the year, from 1.")
    hour = method("hour", "The hour, from 0 to 23.")
    minute = method("minute", "The minute.")
    second = method("second", "The whole second.")
    millisecond = method("millisecond", "The fraction of the second, in milliseconds.")
    microsecond = method("microsecond", "The fraction of the second, in microseconds.")
    nanosecond = method("nanosecond", "The fraction of the second, in nanoseconds.")
    date = method("date", "The date.")
    time = method("time", "The time of day.")
    is_leap_year = method("is_leap_year", "Whether the year has 366 days.")
    days_in_month = method("days_in_month", "The length of the month.")
    month_start = method("month_start", "The same time on the month's first day.")
    month_end = method("month_end", "The same time on the month's last day.")

    total_days: Callable[..., E] = _total("days")
    total_hours: Callable[..., E] = _total("hours")
    total_minutes: Callable[..., E] = _total("minutes")
    total_seconds: Callable[..., E] = _total("seconds")
    total_milliseconds: Callable[..., E] = _total("milliseconds")
    total_microseconds: Callable[..., E] = _total("microseconds")
    total_nanoseconds: Callable[..., E] = _total("nanoseconds")

    def strftime(self, format: str) -> E:
        """As text in `format`, such as "%Y-%m-%d"."""
        return self._call("strftime", format)

    def to_string(self, format: str | None = None) -> E:
        """As text in `format`, or else as a cast writes it."""
        return self._call("to_string", *given(format))

    def truncate(self, every: object) -> E:
        """The start of its span, such as "15m", "1d", "1w" (from Monday) or "1mo"."""
        return self._call("truncate", every)

    def offset_by(self, by: object) -> E:
        """Later by a span such as "1mo" or "-2d12h". Days and months keep the time on the clock."""
        return self._call("offset_by", by)

    def epoch(self, time_unit: str = "us") -> E:
        """The whole units since the start of 1970 in UTC."""
        require_choice(time_unit, ["d", *PER_SECOND], "epoch: time_unit")
        return self._call("epoch", time_unit)

    def convert_time_zone(self, time_zone: str) -> E:
        """The same instant, on the clocks of `time_zone`. A timestamp with no zone is in UTC."""
        return self._call("convert_time_zone", time_zone)

    def replace_time_zone(
        self, time_zone: str | None, *, ambiguous: str = "latest", non_existent: str = "shift"
    ) -> E:
        """The same time on the clock, in `time_zone` or in none.

        `ambiguous` is for a time that comes twice, and `non_existent` for one that is skipped.
        """
        where = "replace_time_zone"
        require_choice(ambiguous, ("earliest", "latest", "null", "raise"), f"{where}: ambiguous")
        require_choice(non_existent, ("shift", "null", "raise"), f"{where}: non_existent")
        return self._call(where, *given(time_zone), ambiguous=ambiguous, non_existent=non_existent)
