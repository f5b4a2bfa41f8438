"""SQL's types on Arrow's: the type in which values meet, and casts."""

from __future__ import annotations

import decimal
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base import zones
from mpcflow.base.nested_types import with_known_zones, with_one_utc, without_views
from mpcflow.compute import categories
from mpcflow.compute.buffers import decoded
from mpcflow.compute.key_types import cast_keys
from mpcflow.compute.retyping import in_runs

# A column, or one value that stands for every row.
Values: TypeAlias = pa.ChunkedArray | pa.Array | pa.Scalar

_UNITS = ("s", "ms", "us", "ns")
_SIGNED = {16: pa.int16(), 32: pa.int32(), 64: pa.int64()}
_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19}
# A float such as 0.05 means that decimal; one with more places, such as 1/3, does not.
_LITERAL_PLACES = 9
# Every decimal of so many digits has a float64 of its own.
_FLOAT_DIGITS = 15
DURATION_ADVICE = "To get a number from a duration, divide it by a unit: timedelta(hours=1)"


def is_number(kind: pa.DataType) -> bool:
    """Whether `kind` is an integer, a float or a decimal."""
    return types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)


def is_exact(kind: pa.DataType) -> bool:
    """Whether `kind` is an integer or a decimal."""
    return types.is_integer(kind) or types.is_decimal(kind)


def is_text(kind: pa.DataType) -> bool:
    """Whether `kind` is a string of either offset width."""
    return types.is_string(kind) or types.is_large_string(kind)


def is_instant(kind: pa.DataType) -> bool:
    """Whether `kind` is a date or a timestamp."""
    return types.is_date(kind) or types.is_timestamp(kind)


def _is_bytes(kind: pa.DataType) -> bool:
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind)


def plain(kind: pa.DataType) -> pa.DataType:
    """The type that holds the same values and that Arrow's functions accept."""
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return plain(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        storage = plain(kind.storage_type)
        if is_text(storage) or storage in (pa.binary(), pa.large_binary()):
            return storage
    if types.is_decimal(kind) and kind.bit_width < 128:
        return pa.decimal128(kind.precision, kind.scale)
    if types.is_string_view(kind):
        return pa.large_string()
    if types.is_binary_view(kind):
        return pa.large_binary()
    if types.is_float16(kind):
        return pa.float32()
    return pa.date32() if types.is_date64(kind) else with_known_zones(without_views(kind))


def as_decimal(kind: pa.DataType) -> pa.DataType:
    """The decimal that holds every value of an integer or decimal type."""
    if types.is_decimal(kind):
        return kind
    return pa.decimal128(20 if types.is_uint64(kind) else _INTEGER_DIGITS[kind.bit_width], 0)


def decimal_for(precision: int, scale: int, *operands: pa.DataType) -> pa.DataType:
    """A decimal for a result. It has at most 38 digits, unless an operand is a decimal256."""
    if any(map(types.is_decimal256, operands)):
        return pa.decimal256(min(precision, 76), scale)
    return pa.decimal128(min(precision, 38), scale)


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """The type in which values of two plain types meet, if there is one."""
    if with_one_utc(a) == with_one_utc(b) or types.is_null(b):
        return a
    if types.is_null(a):
        return b
    if is_number(a) and is_number(b):
        return _common_number(a, b)
    if is_text(a) and is_text(b):
        return pa.large_string()
    if _is_bytes(a) and _is_bytes(b):
        return pa.large_binary()
    if is_instant(a) and is_instant(b):
        return _common_instant(a, b)
    if (types.is_duration(a) and types.is_duration(b)) or (types.is_time(a) and types.is_time(b)):
        return max(a, b, key=lambda kind: _UNITS.index(kind.unit))
    return None


def _common_number(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if floats := [kind for kind in (a, b) if types.is_floating(kind)]:
        return max(floats, key=lambda kind: kind.bit_width)
    if types.is_integer(a) and types.is_integer(b):
        if types.is_signed_integer(a) == types.is_signed_integer(b):
            return max(a, b, key=lambda kind: kind.bit_width)
        signed, unsigned = (a, b) if types.is_signed_integer(a) else (b, a)
        if not types.is_uint64(unsigned):
            return _SIGNED[max(signed.bit_width, 2 * unsigned.bit_width)]
    a, b = as_decimal(a), as_decimal(b)
    scale = max(a.scale, b.scale)
    return decimal_for(max(a.precision - a.scale, b.precision - b.scale) + scale, scale, a, b)


def _common_instant(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    if types.is_date(a) or types.is_date(b):
        return b if types.is_date(a) else a
    if (a.tz is None) != (b.tz is None):
        return None
    return pa.timestamp(max(a.unit, b.unit, key=_UNITS.index), a.tz)


def literal_type(values: pa.Array, beside: pa.DataType) -> pa.DataType:
    """The type of literals that meet a column of type `beside`: its type, where they fit it."""
    own = plain(values.type)
    if is_number(own) and is_number(beside):
        return _number_literal_type(values, beside)
    if is_text(own) and is_text(beside):
        return beside
    if types.is_timestamp(beside) and (is_text(own) or types.is_timestamp(own)):
        if beside.tz is None and getattr(own, "tz", None):
            return own
        unit = "ns" if "ns" in (beside.unit, getattr(own, "unit", "")) else "us"
        exact = pa.timestamp(unit, beside.tz)
        return _if_fits(cast(values, exact), beside, exact)
    if is_text(own) and (types.is_date(beside) or types.is_time(beside)):
        return beside
    return own


def compared_type(values: pa.Array, beside: pa.DataType) -> pa.DataType:
    """As `literal_type`, for a comparison, in which no integer or decimal may be rounded."""
    own = plain(values.type)
    if types.is_decimal(beside) and types.is_floating(own) and not _is_short(beside):
        return _written_decimal(values.drop_null().to_pylist(), places=38) or own
    if types.is_floating(beside) and is_exact(own):
        floats = exact_floats(cast(values, own))
        if floats.null_count > values.null_count:
            return own
        whole = pc.floor(floats).equals(floats)
        if whole and not floats.cast(beside, safe=False).cast(floats.type).equals(floats):
            return floats.type
    return literal_type(values, beside)


def cast_literal(values: Values, target: pa.DataType) -> Values:
    """`cast`, for a literal: 0.1 is that decimal, to however many places."""
    if types.is_floating(values.type) and types.is_decimal(target):
        return on_arrays(partial(_decimals, target), values)
    if is_exact(values.type) and types.is_float64(target):
        held = exact_floats(cast(values, plain(values.type)))
        return pc.coalesce(held, cast(values, target))
    return cast(values, target)


def _decimals(kind: pa.DataType, floats: pa.Array) -> pa.Array:
    return pa.array([None if x is None else as_written(x) for x in floats.to_pylist()], kind)


def _number_literal_type(values: pa.Array, beside: pa.DataType) -> pa.DataType:
    if types.is_floating(beside):
        return _if_fits(values, beside, pa.float64())
    if types.is_decimal(beside):
        return _written_decimal(values.drop_null().to_pylist()) or values.type
    if types.is_floating(values.type) or getattr(values.type, "scale", 0):
        return values.type
    return _if_fits(values, beside, values.type)


def _if_fits(values: pa.Array, wanted: pa.DataType, otherwise: pa.DataType) -> pa.DataType:
    try:
        if types.is_timestamp(wanted):
            values.cast(wanted)  # refuses to drop a fraction of a second
        else:
            cast(values, wanted)
    except pa.ArrowInvalid:
        return otherwise
    return wanted


def as_written(number: float | decimal.Decimal) -> decimal.Decimal:
    """The decimal that a number stands for. Python writes 2.0**63 with its last digits rounded."""
    written = decimal.Decimal(str(number))
    if not isinstance(number, float) or not number.is_integer() or abs(number) < 2**53:
        return written
    short = abs(number) >= 2**64 and len(written.as_tuple().digits) <= _FLOAT_DIGITS
    return written if short else decimal.Decimal(int(number))


def _written_decimal(numbers: list[Any], places: int = _LITERAL_PLACES) -> pa.DataType | None:
    """The decimal type that SQL gives these numbers when they are written out."""
    if not all(map(math.isfinite, numbers)):
        return None
    kind = pa.decimal128(1, 0)
    for number in numbers:
        _, digits, exponent = as_written(number).as_tuple()
        scale, whole = max(0, -int(exponent)), max(1, len(digits) + int(exponent))
        if whole + scale > 38 or (isinstance(number, float) and scale > places):
            return None
        kind = _common_number(kind, pa.decimal128(whole + scale, scale))
    return kind


def cast(values: Values, target: pa.DataType) -> Values:
    """SQL's CAST: it rounds where Arrow would refuse, and refuses what is out of range."""
    if values.type == target:
        return values
    if categories.is_ordered(values.type) and categories.is_ordered(target):
        return on_arrays(partial(_with_entries_cast, target), values)
    if types.is_dictionary(values.type) or types.is_run_end_encoded(values.type):
        return cast(on_arrays(_decoded, values), target)
    if isinstance(values.type, pa.BaseExtensionType) and values.type != plain(values.type):
        return cast(on_arrays(lambda array: array.storage, values), target)
    if values.type != plain(values.type):
        return cast(values.cast(plain(values.type)), target)
    if target != plain(target):
        return on_arrays(partial(_encoded, target), cast(values, plain(target)))
    if is_text(values.type) and (is_number(target) or types.is_temporal(target)):
        return _parsed(pc.utf8_trim_whitespace(values), target)
    if is_number(values.type) and is_number(target):
        return _cast_number(values, target)
    if is_text(target):
        return _written(values, target)
    if is_instant(values.type) and types.is_timestamp(target):
        return _cast_instant(values, target)
    if getattr(values.type, "tz", None) and (types.is_date(target) or types.is_time(target)):
        return on_arrays(zones.local_time, values).cast(target)
    if types.is_duration(values.type) and is_number(target) and target != pa.int64():
        raise pa.ArrowInvalid(f"a duration cannot be cast to {target}. {DURATION_ADVICE}")
    return values.cast(target)


def cast_can_fail(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether `cast` may refuse some value of the plain type `source`. If in doubt, it may."""
    if with_one_utc(source) == with_one_utc(target) or types.is_null(source):
        return target != plain(target)
    if is_exact(source) and types.is_integer(target):
        return common_type(source, target) != target
    if is_exact(source) and types.is_decimal(target):
        digits = as_decimal(source)
        whole = target.precision - target.scale
        return digits.scale > target.scale or digits.precision - digits.scale > whole
    if types.is_boolean(source) or types.is_integer(source):
        return not (types.is_integer(target) or target in (pa.float32(), pa.float64()))
    if is_number(source):
        return not types.is_float64(target)
    if is_text(source):
        return not types.is_large_string(target)
    return not (_is_bytes(source) and types.is_large_binary(target))


def _decoded(array: pa.Array) -> pa.Array:
    kind = array.type
    if types.is_run_end_encoded(kind):
        return decoded(array).cast(plain(kind))
    return cast(array.dictionary, plain(kind)).take(array.indices)


def _encoded(target: pa.DataType, array: pa.Array) -> pa.Array:
    if types.is_run_end_encoded(target):
        return in_runs(array, target)
    if types.is_dictionary(target):
        return _with_entries_cast(target, categories.encoded(array, target.ordered))
    return array.cast(target)


def _with_entries_cast(target: pa.DictionaryType, array: pa.DictionaryArray) -> pa.Array:
    indices = array.indices.cast(target.index_type)
    entries = cast(array.dictionary, target.value_type)
    return pa.DictionaryArray.from_arrays(indices, entries, ordered=target.ordered)


def _cast_number(values: Values, target: pa.DataType) -> Values:
    source = values.type
    if types.is_floating(target) and types.is_decimal(source):
        return _nearest_double(values).cast(target)
    if types.is_floating(target):
        result = values.cast(target, safe=False)
        if types.is_float64(source) and any_true(pc.xor(pc.is_inf(result), pc.is_inf(values))):
            raise pa.ArrowInvalid(f"a value is out of the range of {target}")
        return result
    if types.is_floating(source):
        return (pc.round(values) if types.is_integer(target) else values).cast(target)
    if types.is_integer(source):
        return (values.cast(as_decimal(source)) if types.is_decimal(target) else values).cast(
            target
        )
    scale = as_decimal(target).scale
    if scale < source.scale:
        roomy = values.cast(pa.decimal256(76, source.scale))
        values = pc.round(roomy, scale, round_mode="half_towards_infinity")
    return values.cast(target)


def _nearest_double(values: Values) -> Values:
    """Arrow's own cast of a decimal is often a bit off: 0.35 gives 0.35000000000000003."""
    unscaled = relabelled(values, decimal_for(values.type.precision, 0, values.type))
    return pc.divide(unscaled.cast(pa.float64()), 10.0**values.type.scale)


def _is_short(kind: pa.DataType) -> bool:
    """Whether every value of an integer or decimal type has a float64 of its own."""
    digits = as_decimal(kind)
    return 0 <= digits.scale <= digits.precision <= _FLOAT_DIGITS


def fits_floats(values: Values) -> bool:
    """Whether a cast of these plain numbers to float64 is sure to lose nothing."""
    if types.is_floating(values.type) or _is_short(values.type):
        return True
    if types.is_decimal(values.type):
        return False
    ends = [values] if isinstance(values, pa.Scalar) else pc.min_max(values).values()
    return all(abs(end.as_py() or 0) <= 2**53 for end in ends)


def exact_floats(values: Values) -> Values:
    """Plain numbers as float64. As in a join, null where no float stands for the number."""
    if fits_floats(values):
        return cast(values, pa.float64())
    return on_arrays(
        lambda array: cast_keys(pa.chunked_array([array]), pa.float64()).combine_chunks(), values
    )


def as_column(values: Values, rows: int) -> pa.ChunkedArray:
    """`values` in chunks. One value is repeated for `rows`."""
    values = pa.repeat(values, rows) if isinstance(values, pa.Scalar) else values
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def on_arrays(function: Callable[[pa.Array], pa.Array], values: Values) -> Values:
    """A row-wise `function` of one array, applied to values in any form."""
    if isinstance(values, pa.Scalar):
        return function(pa.repeat(values, 1))[0]
    if isinstance(values, pa.ChunkedArray):
        return pa.chunked_array(map(function, values.chunks or [pa.nulls(0, values.type)]))
    return function(values)


def relabelled(values: Values, kind: pa.DataType) -> Values:
    """The same bits under another type of that width. Nothing is checked or copied."""
    return on_arrays(lambda array: array.view(kind), values)


def any_true(flags: Values) -> bool:
    """Whether some row's flag is true."""
    return bool((flags if isinstance(flags, pa.Scalar) else pc.any(flags)).as_py())


def _cast_instant(values: Values, target: pa.DataType) -> Values:
    """A date, or a time without a zone, is read in the target's zone."""
    zone = getattr(values.type, "tz", None)
    options = pc.CastOptions(pa.timestamp(target.unit, zone), allow_time_truncate=True)
    values = pc.cast(values, options=options)
    if zone is None and target.tz:
        return _in_zone(values, target.tz)
    return on_arrays(zones.local_time, values) if zone and not target.tz else values.cast(target)


def _in_zone(values: Values, zone: str) -> Values:
    return on_arrays(partial(zones.in_zone, timezone=zone), values)


def _parsed(text: Values, target: pa.DataType) -> Values:
    if types.is_decimal(target) and target.precision <= 38:
        return _cast_number(text.cast(pa.decimal256(76, 38)), target)
    if types.is_time(target):
        day = pa.scalar("1970-01-01", text.type)
        stamped = pc.binary_join_element_wise(day, text, pa.scalar(" ", text.type))
        return stamped.cast(pa.timestamp(target.unit)).cast(target)
    if types.is_timestamp(target) and target.tz:
        zoned = pc.match_substring_regex(text, r"[T ]\d.*(Z|[+-]\d\d(:?\d\d)?)$")
        local = pc.if_else(zoned, None, text).cast(pa.timestamp(target.unit))
        given = pc.if_else(zoned, text, None).cast(target)
        return pc.coalesce(given, _in_zone(local, target.tz))
    return text.cast(target)


def _written(values: Values, target: pa.DataType) -> Values:
    zoned = getattr(values.type, "tz", None)
    text = on_arrays(partial(zones.as_text, kind=target), values) if zoned else values.cast(target)
    if types.is_floating(values.type):
        return pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")
    if types.is_timestamp(values.type) or types.is_time(values.type):
        return pc.replace_substring_regex(text, r"(?:(\.\d*[1-9])0*|\.0+)($|[Z+-])", r"\1\2")
    return text
