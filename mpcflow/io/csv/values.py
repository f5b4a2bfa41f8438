"""Reading a column of text as numbers, booleans or dates, and finding which it can be."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.plain_types import is_number
from mpcflow.io.csv.options import CsvOptions

# What stands for null, unless `null=` says otherwise: `\N` anywhere, the others not in text.
_ALWAYS_MISSING = ("\\N",)
MISSING = (*_ALWAYS_MISSING, "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None")

# Detected numbers keep all that their text says: no 007, no +4930123456, no digit too many.
_INTEGER = r"-?(0|[1-9]\d*)|\+(0|[1-9]\d{0,5})"
_FLOAT = (
    r"-?(0|[1-9]\d{0,14})|\+(0|[1-9]\d{0,5})|[-+]?((0|[1-9]\d{0,15})\.\d*|\.\d+)([eE][-+]?\d{1,3})?"
    r"|[-+]?[1-9]\d{0,15}[eE][-+]?\d{1,3}|[-+]?(NaN|nan|[iI]nf|[iI]nfinity)"
)
_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p")
# Each date format, with the convention that a file which uses it follows.
_DAYS = {
    **dict.fromkeys(["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"], "day first"),
    **dict.fromkeys(["%m/%d/%Y", "%m-%d-%Y"], "month first"),
    **dict.fromkeys(["%Y/%m/%d", "%Y-%m-%d", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"], ""),
    **dict.fromkeys(["%d %B %Y", "%B %d, %Y"], ""),
}
_DATE_LIKE = re.compile(r"\w{1,9}[-/. ]\w{1,9}(, |[-/. ])\d")
_FIRST_VALUES = 256


@dataclass(frozen=True)
class Reading:
    """One way to read a column. A `detected` one takes only text that it can give back."""

    type: pa.DataType
    null: tuple[str, ...] | None
    detected: bool = True
    decimal: str = "."
    grouped: bool = False
    date_format: str | None = None
    convention: str = ""

    def convert(self, texts: pa.Array) -> pa.Array | None:
        """The values, or None if one of the texts does not fit."""
        try:
            if _is_text(self.type):
                missing = _ALWAYS_MISSING if self.null is None else self.null
                return _nulled(texts, missing).cast(self.type)
            if pa.types.is_integer(self.type) and (bare := _bare_integers(texts, self.null)):
                return bare.cast(self.type)
            if self.date_format or 2 * len(texts[:4096].unique()) < min(len(texts), 4096):
                encoded = texts.dictionary_encode()
                return self._values(present(encoded.dictionary, self.null)).take(encoded.indices)
            return self._values(present(texts, self.null))
        except (ValueError, pa.ArrowNotImplementedError):
            return None

    def first_misfit(self, texts: pa.Array) -> int:
        """The first row that does not fit."""
        return bisect.bisect(
            range(len(texts)), False, key=lambda row: self.convert(texts[: row + 1]) is None
        )

    def _values(self, texts: pa.Array) -> pa.Array:
        kind = self.type
        if is_number(kind):
            return self._numbers(self._standard_number(texts))
        if self.date_format:
            form = self.date_format
            moments = [text and datetime.strptime(text, form) for text in texts.to_pylist()]
            zone = "UTC" if "%z" in form else None
            return pa.array(moments, pa.timestamp("us", zone)).cast(kind)
        if pa.types.is_time(kind):
            _require(texts, r"\d\d:\d\d:\d\d(\.\d+)?")
            return (
                pc.binary_join_element_wise("1970-01-01", texts, " ")
                .cast(pa.timestamp(kind.unit))
                .cast(kind)
            )
        if pa.types.is_boolean(kind) and self.detected:
            _require(texts, "(?i)true|false")
        return texts.cast(kind)

    def _standard_number(self, texts: pa.Array) -> pa.Array:
        mark, other = (",", ".") if self.decimal == "," else (".", ",")
        if pc.string_is_ascii(texts).false_count:
            texts = pc.replace_substring(texts, "\N{MINUS SIGN}", "-")
        if self.grouped:
            groups = rf"[{other} '\x{{a0}}\x{{202f}}]"
            whole = rf"[1-9]\d{{0,2}}({groups}\d{{3}})+"
            _require(texts, rf"[-+]?{whole}([{mark}]\d*)?|[^{other} '\x{{a0}}\x{{202f}}]*")
            texts = pc.replace_substring_regex(texts, groups, "")
        if mark == ",":
            _require(texts, r"[^.]*")
            texts = pc.replace_substring(texts, ",", ".")
        return texts

    def _numbers(self, texts: pa.Array) -> pa.Array:
        if pa.types.is_integer(self.type):
            _require(texts, _INTEGER if self.detected else r"[-+]?\d+(\.0*)?")
            if not self.detected:
                texts = pc.replace_substring_regex(texts, r"\.0*$", "")
            return pc.ascii_ltrim(texts, "+").cast(self.type)
        if self.detected:
            _require(texts, _FLOAT)
        values = texts.cast(self.type)
        if pa.types.is_floating(self.type):
            _require(texts.filter(pc.is_inf(values)), "(?i)[-+]?inf(inity)?")
        return values


def _bare_integers(texts: pa.Array, null: tuple[str, ...] | None) -> pa.Array | None:
    """The values, if each text is just how its integer is written. Quicker than the patterns."""
    if any(re.fullmatch(_INTEGER, text) for text in null or ()):
        return None
    try:
        values = texts.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return values if values.cast(texts.type).equals(texts) else None


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    texts = pa.string(), pa.large_string(), pa.string_view()
    return kind in (*texts, pa.binary(), pa.large_binary())


def _nulled(texts: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    absent = pc.is_in(texts, pa.array(missing, pa.string()))
    return pc.if_else(absent, None, texts) if absent.true_count else texts


def present(texts: pa.Array, null: tuple[str, ...] | None) -> pa.Array:
    """The texts of a column that is not text: trimmed, and null where they say so."""
    return _nulled(pc.utf8_trim_whitespace(texts), ("", *(MISSING if null is None else null)))


def _require(texts: pa.Array, pattern: str) -> None:
    if pc.match_substring_regex(texts, f"^(?:{pattern})$").false_count:
        raise ValueError(pattern)


def readings(
    texts: pa.Array, options: CsvOptions, declared: pa.DataType | None
) -> dict[Reading, pa.Array]:
    """The simplest readings that fit a column, with its values: one for each convention."""
    first = present(texts[:_FIRST_VALUES], options.null).drop_null()
    first = first or present(texts, options.null).drop_null()[:_FIRST_VALUES]
    for rivals in candidates(options, declared, first[0].as_py()) if first else ():
        found: dict[Reading, pa.Array] = {}
        for reading in rivals:
            if any(reading.convention == other.convention for other in found):
                continue
            if reading.convert(first) is not None and (values := reading.convert(texts)):
                found[reading] = values
        if found:
            return found
    return {}


def candidates(
    options: CsvOptions, declared: pa.DataType | None, example: str
) -> Iterator[list[Reading]]:
    """Groups of rival readings, the simplest first, for a column with a value like `example`."""
    base = Reading(declared or pa.string(), options.null, detected=declared is None)
    dates = declared is None or pa.types.is_date(declared) or pa.types.is_timestamp(declared)
    if dates and options.date_format:
        for clock in ("",) if _has_clock(options.date_format) else _CLOCKS:
            yield [_dated(base, options.date_format + clock, "")]
    if declared is None or is_number(declared):
        yield from _numbers(base, options)
    else:
        yield [base]
    if declared is None:
        stamps = [pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")]
        for kind in (pa.bool_(), pa.date32(), *stamps, pa.time64("us")):
            yield [replace(base, type=kind)]
    if dates and not options.date_format and _DATE_LIKE.match(example):
        for clock in _CLOCKS:
            yield [_dated(base, day + clock, convention) for day, convention in _DAYS.items()]


def _numbers(base: Reading, options: CsvOptions) -> Iterator[list[Reading]]:
    whole, fraction = (pa.int64(), pa.float64()) if base.detected else (base.type, base.type)
    marks = options.decimal or ("." if pa.types.is_integer(base.type) else ".,")
    if base.detected:
        yield [replace(base, type=whole, decimal=marks[0])]
    shapes = ((fraction, False), (whole, True), (fraction, True))
    yield [
        replace(base, type=kind, decimal=mark, grouped=grouped, convention=mark)
        for mark in marks
        for kind, grouped in shapes
    ]


def _has_clock(form: str) -> bool:
    return any(field in form for field in ("%H", "%I", "%X", "%c"))


def _dated(base: Reading, form: str, convention: str) -> Reading:
    kind = pa.timestamp("us", "UTC" if "%z" in form else None) if _has_clock(form) else pa.date32()
    kind = kind if base.detected else base.type
    return replace(base, type=kind, date_format=form, convention=convention)
