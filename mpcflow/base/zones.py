"""Local time in a zone. Arrow knows no change of the clocks after 2037, so zoneinfo gives those."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_WEEK = 7 * 86_400
_LATE = 2_114_380_800  # 2037-01-01
# From 2100 on every zone follows a rule of the calendar, which repeats itself in 400 years.
_REGULAR, _CYCLE = 4_102_444_800, 146_097 * 86_400


@dataclass(frozen=True)
class _Clock:
    """How a zone's clocks are set for some part of the year."""

    offset: int
    name: str
    summer: bool


@dataclass(frozen=True)
class _Rules:
    """Period i lasts until the second `changes[i]`, and has the clock `clocks[periods[i]]`."""

    changes: np.ndarray
    periods: np.ndarray
    clocks: list[_Clock]

    @property
    def offsets(self) -> np.ndarray:
        return np.array([clock.offset for clock in self.clocks])[self.periods]


@cache
def _rules(zone: str) -> _Rules:
    """zoneinfo lists no changes, so look at each week, and bisect those in which there is one."""
    info = ZoneInfo(zone)

    def setting(second: int) -> tuple[timedelta | None, str | None, timedelta | None]:
        moment = datetime.fromtimestamp(second, info)
        return moment.utcoffset(), moment.tzname(), moment.dst()

    changes, settings = [], [setting(_LATE - _WEEK)]
    for high in range(_LATE, _REGULAR + _CYCLE + 2 * _WEEK, _WEEK):
        if (new := setting(high)) != settings[-1]:
            low = high - _WEEK
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (low, middle) if setting(middle) == new else (middle, high)
            changes.append(high)
            settings.append(new)
    distinct = list(dict.fromkeys(settings))
    clocks = [
        _Clock(int((offset or timedelta()).total_seconds()), name or "", bool(summer))
        for offset, name, summer in distinct
    ]
    return _Rules(
        np.array(changes, np.int64), np.array(list(map(distinct.index, settings))), clocks
    )


def is_late(times: pa.Array, zone: str | None) -> bool:
    """Whether some of `times` need rules of `zone` that Arrow lacks."""
    if not zone or zone == "UTC" or zone[0] in "+-":
        return False
    latest = pc.max(times)
    return latest.is_valid and latest.value >= _LATE * PER_SECOND[times.type.unit]


def _seconds(times: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Which times are late, and their seconds, moved by whole cycles to where the rules reach."""
    seconds = times.view(pa.int64()).fill_null(0).to_numpy() // PER_SECOND[times.type.unit]
    far = seconds >= _REGULAR + _CYCLE
    seconds[far] = _REGULAR + (seconds[far] - _REGULAR) % _CYCLE
    return seconds >= _LATE, seconds


def _shifted(times: pa.Array, seconds: np.ndarray, zone: str | None) -> pa.Array:
    ticks = pc.add_checked(times.view(pa.int64()), seconds * PER_SECOND[times.type.unit])
    return ticks.view(pa.timestamp(times.type.unit, zone))


def local_time(times: pa.Array) -> pa.Array:
    """What the clocks of the type's zone show, as timestamps with no zone."""
    if not is_late(times, times.type.tz):
        return pc.local_timestamp(times)
    rules, (late, seconds) = _rules(times.type.tz), _seconds(times)
    offsets = rules.offsets[np.searchsorted(rules.changes, seconds, side="right")]
    return pc.if_else(late, _shifted(times, offsets * late, None), pc.local_timestamp(times))


def in_zone(
    times: pa.Array, timezone: str, *, ambiguous: str = "raise", nonexistent: str = "raise"
) -> pa.Array:
    """The instants at which a zone's clocks show `times`: Arrow's `assume_timezone`."""
    choices = {"ambiguous": ambiguous, "nonexistent": nonexistent}
    if not is_late(times, timezone):
        return pc.assume_timezone(times, timezone, **choices)
    rules, (late, seconds) = _rules(timezone), _seconds(times)
    early = pc.assume_timezone(pc.if_else(late, None, times), timezone, **choices)
    offsets = rules.offsets
    # The period, if each change is timed by the clock before it, and if by the one after it.
    old, new = (
        np.searchsorted(rules.changes + each, seconds, side="right")
        for each in (offsets[:-1], offsets[1:])
    )
    twice, never = late & (old < new), late & (old > new)
    for rows, choice, problem in (
        (twice, ambiguous, "is ambiguous"),
        (never, nonexistent, "doesn't exist"),
    ):
        if choice == "raise" and rows.any():
            shown = times[int(rows.argmax())].cast(pa.string())
            raise pa.ArrowInvalid(f"Timestamp {problem} in timezone '{timezone}': {shown}")
    instants = _shifted(times, -offsets[new if ambiguous == "latest" else old] * late, timezone)
    if never.any():  # the change itself, or the tick before it
        to_change = np.where(never, rules.changes.take(new, mode="clip") - seconds, 0)
        change = _shifted(pc.floor_temporal(times, unit="second"), to_change, timezone)
        ticks = pc.subtract(change.view(pa.int64()), int(nonexistent == "earliest"))
        instants = pc.if_else(never, ticks.view(early.type), instants)
    return pc.if_else(late, instants, early)


def settled(
    times: pa.Array, zone: str, *, ambiguous: str = "latest", non_existent: str = "shift"
) -> pa.Array:
    """`in_zone`, by default as DuckDB has it: a skipped time is read on the clock before the gap.

    Either choice may also be "null" or "raise".
    """
    skipped = "raise" if non_existent == "raise" else "earliest"
    choice = "latest" if ambiguous == "null" else ambiguous
    instants = in_zone(times, zone, ambiguous=choice, nonexistent=skipped)
    if ambiguous == "null":
        earliest = in_zone(times, zone, ambiguous="earliest", nonexistent=skipped)
        instants = pc.if_else(pc.equal(instants, earliest), instants, None)
    into_gap = pc.subtract(times, local_time(instants))
    if non_existent == "null":
        return pc.if_else(pc.equal(into_gap.view(pa.int64()), 0), instants, None)
    return pc.add(instants, into_gap)


def _by_clock(
    times: pa.Array, early: pa.Array, compute: Callable[[pa.Array, _Clock], pa.Array]
) -> pa.Array:
    """`early`, but for late times, which `compute` is given in a zone of their fixed offset."""
    if not is_late(times, times.type.tz):
        return early
    rules, (late, seconds) = _rules(times.type.tz), _seconds(times)
    numbers = rules.periods[np.searchsorted(rules.changes, seconds, side="right")]
    for number, clock in enumerate(rules.clocks):
        hours, minutes = divmod(abs(clock.offset) // 60, 60)
        zone = f"{'-' if clock.offset < 0 else '+'}{hours:02}:{minutes:02}"
        rows = late & (numbers == number)
        fixed = times.filter(rows).view(pa.timestamp(times.type.unit, zone))
        early = pc.replace_with_mask(early, pa.array(rows), compute(fixed, clock))
    return early


def as_text(times: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow's cast of timestamps with a zone to text."""
    return _by_clock(times, times.cast(kind), lambda fixed, clock: fixed.cast(kind))


def strftime(times: pa.Array, format: str = "%Y-%m-%dT%H:%M:%S", locale: str = "C") -> pa.Array:
    """Arrow's `strftime`."""

    def written(fixed: pa.Array, clock: _Clock) -> pa.Array:
        named = re.sub("%.", lambda code: clock.name if code[0] == "%Z" else code[0], format)
        return pc.strftime(fixed, named, locale)

    return _by_clock(times, pc.strftime(times, format, locale), written)


def is_dst(times: pa.Array) -> pa.Array:
    """Arrow's `is_dst`."""
    return _by_clock(
        times, pc.is_dst(times), lambda fixed, clock: pa.repeat(clock.summer, len(fixed))
    )


def rounded(times: pa.Array, rounding: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Timestamps rounded on the clocks of their zone."""
    if not is_late(times, times.type.tz):
        return rounding(times)
    late = _seconds(times)[0]
    on_clock = rounding(local_time(pc.if_else(late, times, None)))
    early = rounding(pc.if_else(late, None, times))
    return pc.if_else(late, in_zone(on_clock, times.type.tz), early)
