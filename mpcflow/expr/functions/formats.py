"""Dates and times to and from text, by a format such as %Y-%m-%d."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base import zones
from mpcflow.expr import parsing
from mpcflow.expr.casts import cast
from mpcflow.expr.functions.calendar import CLOCKED, fraction, zoned
from mpcflow.expr.functions.kernels import NAME, PATTERN, TEXT, kernel
from mpcflow.expr.functions.operands import Operand

_ARROWS = {f"%{letter}" for letter in "aAbBCdeGHIjmMpSuUVwWyY%"}
_FRACTIONS = {"%g": 3, "%f": 6, "%n": 9, "%3f": 3, "%6f": 6, "%9f": 9}


def _strftime(times: pa.Array, format: str | None = None) -> pa.Array:
    if format is None:
        return cast(times, pa.string())
    if types.is_time(times.type):
        times = times.cast(pa.time64("ns")).view(pa.timestamp("ns"))
    elif types.is_date(times.type):
        times = times.cast(pa.timestamp("s"))
    # Arrow would write the fraction as part of %S.
    ticks, per_second = times.view(pa.int64()), zones.PER_SECOND[times.type.unit]
    whole = pc.divide(pc.subtract(ticks, pc.modulo(ticks, per_second)), per_second)
    seconds = whole.view(pa.timestamp("s", times.type.tz or "UTC"))
    parts = [pc.if_else(times.is_valid(), "", None)]
    for plain, run in groupby(parsing.pieces(format), lambda p: p in _ARROWS or p[0] != "%"):
        if plain:
            parts.append(zones.strftime(seconds, "".join(run)))
        else:
            parts.extend(_written(code, times, seconds) for code in run)
    return pc.binary_join_element_wise(*parts, "")


def _written(code: str, times: pa.Array, seconds: pa.Array) -> pa.Array:
    """A code that Arrow lacks, or writes in another way than DuckDB."""
    if places := _FRACTIONS.get(code):
        return pc.ascii_lpad(fraction(10**places, times).cast(pa.string()), places, "0")
    if code == "%.f":
        dotted = _written("%.9f", times, seconds)
        return pc.replace_substring_regex(dotted, r"\.0+$|(000)+$", "")
    if code.startswith("%.") and (bare := code.replace(".", "")) in _FRACTIONS:
        return pc.binary_join_element_wise(".", _written(bare, times, seconds), "")
    if code.startswith("%-") and (padded := code.replace("-", "")) in _ARROWS:
        return pc.replace_substring_regex(zones.strftime(seconds, padded), r"^[0 ]+(.)", r"\1")
    if code in ("%z", "%:z"):
        offsets = pc.replace_substring_regex(zones.strftime(seconds, "%z"), r"(\d\d)$", r":\1")
        return pc.replace_substring(offsets, ":00", "") if code == "%z" else offsets
    if code == "%Z":
        return zones.strftime(seconds, code) if times.type.tz else pa.repeat("", len(times))
    if code == "%s":
        return seconds.view(pa.int64()).cast(pa.string())
    known = " ".join(sorted({*_ARROWS, *_FRACTIONS, "%z", "%Z", "%s"}))
    raise pa.ArrowInvalid(f"{code} is no code of a format. Use {known}")


def _read(
    kind: pa.DataType, text: pa.Array, format: str | None = None, *, strict: bool = True
) -> pa.Array:
    if format and types.is_timestamp(kind) and {"%z", "%:z"} & set(parsing.pieces(format)):
        kind = pa.timestamp(kind.unit, kind.tz or "UTC")
    times = parsing.times(text, format, kind)
    return parsing.require_read(text, times, format or kind) if strict else times


def _to_datetime(
    text: pa.Array,
    format: str | None = None,
    *,
    time_unit: str = "us",
    time_zone: str | None = None,
    strict: bool = True,
) -> pa.Array:
    kind = pa.timestamp(time_unit) if time_zone is None else zoned(time_unit, time_zone)
    return _read(kind, text, format, strict=strict)


def _if_strict(*operands: Operand, strict: bool = True, **options: object) -> bool:
    return strict


_FORMAT = replace(NAME, wanted="a format")
FUNCTIONS = {
    **dict.fromkeys(("dt.strftime", "dt.to_string"), kernel(_strftime, CLOCKED, PATTERN)),
    "str.to_date": kernel(partial(_read, pa.date32()), TEXT, _FORMAT, can_fail=_if_strict),
    "str.to_time": kernel(partial(_read, pa.time64("us")), TEXT, _FORMAT, can_fail=_if_strict),
    "str.to_datetime": kernel(_to_datetime, TEXT, _FORMAT, can_fail=_if_strict),
}
