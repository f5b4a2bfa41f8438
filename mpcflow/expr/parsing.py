"""Reading numbers, truth values and times from text. What cannot be read is null."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base import zones

MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_SHORTHANDS = {
    **dict.fromkeys(("%F", "%x"), "%Y-%m-%d"),
    **dict.fromkeys(("%T", "%X"), "%H:%M:%S"),
    "%c": "%Y-%m-%d %H:%M:%S",
    "%D": "%m/%d/%y",
    "%R": "%H:%M",
    "%h": "%b",
}
_CODE = r"%[-:.]?\d?.?"
_OFFSET = r"(?P<offset>Z|UTC|[+-]\d\d(?::?\d\d)?)"
_FRACTION = r"(?P<fraction>\d{1,9})\d*"
_FIELDS = {
    "%Y": r"(?P<year>\d{1,4})",
    "%y": r"(?P<short_year>\d\d?)",
    "%m": r"(?P<month>\d\d?)",
    "%b": f"(?P<month_name>{'|'.join(name[:3] for name in MONTHS)})",
    "%B": f"(?P<month_name>{'|'.join(MONTHS)})",
    "%d": r"(?P<day>\d\d?)",
    "%e": r" ?(?P<day>\d\d?)",
    "%j": r"(?P<day_of_year>\d{1,3})",
    "%a": "(?:mon|tue|wed|thu|fri|sat|sun)",
    "%A": "(?:mon|tues|wednes|thurs|fri|satur|sun)day",
    "%H": r"(?P<hour>\d\d?)",
    "%I": r"(?P<hour>0?[1-9]|1[0-2])",
    "%p": "(?P<half>[ap])m",
    "%M": r"(?P<minute>\d\d?)",
    "%S": r"(?P<second>\d\d?)",
    **dict.fromkeys(("%f", "%g", "%n", "%3f", "%6f", "%9f"), _FRACTION),
    **dict.fromkeys(("%.f", "%.3f", "%.6f", "%.9f"), rf"(?:\.{_FRACTION})?"),
    **dict.fromkeys(("%z", "%:z"), _OFFSET),
    "%%": "%",
}
_DATE = r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)"
_TIME = (
    rf"(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:\.{_FRACTION})?)?)? ?{_OFFSET}?"
)
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)"
_TRUTHS = ("true", "false", "t", "f", "yes", "no", "y", "n", "1", "0")
_WIDE = pa.decimal256(76, 38)


def read(text: pa.Array, target: pa.DataType) -> pa.Array:
    """Trimmed `text` as values of the sort of `target`, in a type that may be wider."""
    if types.is_boolean(target):
        places = pc.index_in(pc.ascii_lower(text), pa.array(_TRUTHS, text.type))
        return pc.equal(pc.bit_wise_and(places, 1), 0)
    if types.is_floating(target):
        return _matching(text, rf"{_NUMBER}(e[+-]?\d+)?|[+-]?(inf|infinity|nan)").cast(target)
    if types.is_integer(target) or types.is_decimal(target):
        return _exact(text)
    return times(text, None, target, convert=False)


def require_read(text: pa.Array, values: pa.Array, target: object) -> pa.Array:
    """The `values` that were read from `text`, if none was lost."""
    if values.null_count > text.null_count:
        first = text.filter(pc.and_(text.is_valid(), values.is_null()))[0].as_py()
        raise pa.ArrowInvalid(
            f"{first[:80]!r} cannot be read as {target}. "
            "To get null for such values, use strict=False (in SQL, TRY_CAST)"
        )
    return values


def pieces(format: str) -> list[str]:
    """A format as its codes, such as %Y, and the text between them."""
    spelled = re.sub(_CODE, lambda code: _SHORTHANDS.get(code[0], code[0]), format)
    return [piece for piece in re.split(f"({_CODE})", spelled) if piece]


def times(
    text: pa.Array, format: str | None, target: pa.DataType, *, convert: bool = True
) -> pa.Array:
    """Dates, times or timestamps in `format`, or else as ISO 8601 writes them.

    If `target` has no zone, a timestamp with an offset is in UTC if `convert`, or else as written.
    """
    if format is not None:
        pattern = "".join(map(_pattern, pieces(format)))
    else:
        pattern = f"(?:.*[T ])??{_TIME}" if types.is_time(target) else f"{_DATE}(?:[T ] *{_TIME})?"
    found = pc.extract_regex(text, rf"(?i)^\s*{pattern}\s*$")
    fields = dict(zip(found.type.names, found.flatten(), strict=True))
    unit = target.unit if types.is_timestamp(target) or types.is_time(target) else "s"
    clock = _on_clock(fields, found.is_valid().to_numpy(zero_copy_only=False), unit)
    if not types.is_timestamp(target):
        return clock.cast(target)
    local = zones.settled(clock, target.tz) if target.tz else clock
    if "offset" not in fields or not (convert or target.tz):
        return local
    offsets = _offsets(fields["offset"]).cast(pa.duration("s"))
    return pc.coalesce(pc.subtract(clock, offsets).view(target), local)


def days_of(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Days since 1970, and which of them are dates at all."""
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    return days.view(np.int64), (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)


def _matching(text: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(text, f"(?i)^(?:{pattern})$"), text, None)


def _exact(text: pa.Array) -> pa.Array:
    short = _matching(text, r"-?\d{1,18}|0x[0-9a-f]{1,15}").cast(pa.int64())
    rest = _matching(pc.if_else(short.is_null(), text, None), rf"{_NUMBER}(e[+-]?\d+)?")
    if rest.null_count == len(rest):
        return short
    cut = pc.replace_substring_regex(rest, r"(\.\d{38})\d+$", r"\1")
    written = _matching(cut, r"[+-]?0*\d{0,38}(\.\d*)?|[+-]?\d{0,18}(\.\d{0,18})?e[+-]?0*1?\d")
    floats = rest.cast(pa.float64())
    others = pc.if_else(pc.less(pc.abs(floats), 1e37), floats, None)
    return pc.coalesce(short.cast(_WIDE), written.cast(_WIDE), others.cast(_WIDE))


def _pattern(piece: str) -> str:
    if not piece.startswith("%"):
        return r"\s+".join(map(re.escape, re.split(r"\s+", piece)))
    if (code := piece.replace("-", "")) not in _FIELDS:
        raise pa.ArrowInvalid(f"{piece} is no code that can be read. Use {' '.join(_FIELDS)}")
    return _FIELDS[code]


def _numbers(digits: pa.Array, default: int = 0) -> np.ndarray:
    given = pc.if_else(pc.equal(pc.binary_length(digits), 0), None, digits)
    return given.cast(pa.int64()).fill_null(default).to_numpy()


def _on_clock(fields: Mapping[str, pa.Array], valid: np.ndarray, unit: str) -> pa.Array:
    """Timestamps with no zone, from the digits and names that a pattern found."""

    def number(name: str, default: int = 0) -> np.ndarray:
        return _numbers(fields[name], default) if name in fields else np.full(len(valid), default)

    year, month, hour = number("year", 1900), number("month", 1), number("hour")
    if "short_year" in fields:
        year = (number("short_year") - 69) % 100 + 1969
    if "month_name" in fields:
        names = pc.ascii_lower(pc.utf8_slice_codeunits(fields["month_name"], 0, 3))
        month = pc.index_in(names, pa.array([m[:3] for m in MONTHS])).fill_null(0).to_numpy() + 1
    if "half" in fields:
        late = pc.equal(pc.ascii_lower(fields["half"]), "p").fill_null(False)
        hour = np.where(hour > 12, 24, hour % 12 + 12 * late.to_numpy(zero_copy_only=False))
    days, real = days_of(year, month, number("day", 1))
    if "day_of_year" in fields:
        days = days + number("day_of_year") - 1
        real &= days.astype("M8[D]").astype("M8[Y]").view(np.int64) == year - 1970
    minute, second, per_second = number("minute"), number("second"), zones.PER_SECOND[unit]
    seconds = ((days * 24 + hour) * 60 + minute) * 60 + second
    real &= (hour < 24) & (minute < 60) & (second < 60)
    real &= np.abs(seconds) < (2**63 - 1) // per_second - 86_400
    ticks = seconds * per_second
    if "fraction" in fields:
        ticks += _numbers(pc.ascii_rpad(fields["fraction"], 9, "0")) // (10**9 // per_second)
    return pa.array(ticks, pa.timestamp(unit), mask=~(valid & real))


def _offsets(text: pa.Array) -> pa.Array:
    """Seconds east of Greenwich. Null where no offset is given."""
    digits = pc.ascii_rpad(pc.replace_substring_regex(text, r"\D", ""), 4, "0")
    hours, minutes = np.divmod(_numbers(digits), 100)
    west = pc.starts_with(text, "-").fill_null(False).to_numpy(zero_copy_only=False)
    seconds = (hours * 60 + minutes) * np.where(west, -60, 60)
    return pc.if_else(pc.greater(pc.binary_length(text), 0), seconds, None)
