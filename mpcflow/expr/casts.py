"""SQL's CAST on Arrow's types."""

from __future__ import annotations

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base import zones
from mpcflow.base.coercion import arithmetic_type, decimal_for
from mpcflow.base.nested_types import is_nested_list, with_one_utc
from mpcflow.base.plain_types import (
    as_decimal,
    is_bytes,
    is_exact,
    is_instant,
    is_number,
    is_text,
    plain,
)
from mpcflow.compute import categories
from mpcflow.compute.buffers import decoded, list_lengths, nulls_of
from mpcflow.compute.digits import digits_of, rescaled
from mpcflow.compute.key_types import cast_keys
from mpcflow.compute.retyping import in_runs
from mpcflow.expr.parsing import read, require_read
from mpcflow.expr.values import Values, aligned, any_true, on_arrays

# Every decimal of so many digits has a float64 of its own.
FLOAT_DIGITS = 15
DURATION_ADVICE = "To get a number from a duration, divide it by a unit: timedelta(hours=1)"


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
    if is_text(values.type) and is_readable(target):
        return on_arrays(partial(_parsed, target), pc.utf8_trim_whitespace(values))
    if types.is_boolean(values.type) and types.is_decimal(target):
        return cast(values.cast(pa.int8()), target)
    if types.is_decimal(values.type) and types.is_boolean(target):
        return pc.not_equal(values, pa.scalar(0, values.type))
    if is_number(values.type) and is_number(target):
        return on_arrays(partial(_cast_number, target=target), values)
    if is_nested_list(values.type) and types.is_list(target):
        return on_arrays(partial(_with_items_cast, target), values)
    if is_text(target):
        return _written(values, target)
    if is_instant(values.type) and types.is_timestamp(target):
        return _cast_instant(values, target)
    if getattr(values.type, "tz", None) and (types.is_date(target) or types.is_time(target)):
        return on_arrays(zones.local_time, values).cast(target)
    if types.is_duration(values.type) and is_number(target) and target != pa.int64():
        raise pa.ArrowInvalid(f"a duration cannot be cast to {target}. {DURATION_ADVICE}")
    return values.cast(target)


def is_readable(kind: pa.DataType) -> bool:
    """Whether values of `kind` are read from text."""
    return is_number(kind) or is_instant(kind) or types.is_time(kind) or types.is_boolean(kind)


def cast_can_fail(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether `cast` may refuse some value of the plain type `source`. If in doubt, it may."""
    if with_one_utc(source) == with_one_utc(target) or types.is_null(source):
        return target != plain(target)
    if is_exact(source) and types.is_integer(target):
        return arithmetic_type(source, target) != target
    if is_exact(source) and types.is_decimal(target):
        digits = as_decimal(source)
        whole = target.precision - target.scale
        return digits.scale > target.scale or digits.precision - digits.scale > whole
    if is_text(target) and is_readable(source):
        return False
    if types.is_boolean(source) or types.is_integer(source):
        return not (types.is_integer(target) or target in (pa.float32(), pa.float64()))
    if is_number(source):
        return not types.is_float64(target)
    if is_text(source):
        return not types.is_large_string(target)
    return not (is_bytes(source) and types.is_large_binary(target))


def is_short(kind: pa.DataType) -> bool:
    """Whether every value of an integer or decimal type has a float64 of its own."""
    digits = as_decimal(kind)
    return 0 <= digits.scale <= digits.precision <= FLOAT_DIGITS


def fits_floats(values: Values) -> bool:
    """Whether a cast of these plain numbers to float64 is sure to lose nothing."""
    if types.is_floating(values.type) or is_short(values.type):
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


def _with_items_cast(target: pa.ListType, lists: pa.Array) -> pa.Array:
    offsets = pa.array(np.append(0, np.cumsum(list_lengths(lists))), pa.int32())
    items = cast(pc.list_flatten(lists), target.value_type)
    return pa.ListArray.from_arrays(offsets, items, target, mask=lists.is_null())


def _cast_number(values: pa.Array, target: pa.DataType) -> pa.Array:
    source = values.type
    if is_exact(source) and types.is_decimal128(target):
        wider = types.is_decimal128(source) and source.precision <= target.precision
        if wider and source.scale == target.scale:
            return values.view(target)
        if (short := rescaled(values, target)) is not None:
            return short
    if types.is_floating(target) and types.is_decimal(source):
        return _nearest_double(values).cast(target)
    if types.is_floating(target):
        result = values.cast(target, safe=False)
        if types.is_float64(source) and any_true(pc.xor(pc.is_inf(result), pc.is_inf(values))):
            raise pa.ArrowInvalid(f"a value is out of the range of {target}")
        return result
    if types.is_floating(source) and types.is_integer(target):
        return pc.round(values).cast(target)
    if types.is_floating(source):
        digits = pc.multiply(values.cast(pa.float64()), 10.0**target.scale)
        whole = pc.round(digits, round_mode="half_towards_infinity")
        return whole.cast(decimal_for(target.precision, 0, target)).view(target)
    if types.is_integer(source):
        return (values.cast(as_decimal(source)) if types.is_decimal(target) else values).cast(
            target
        )
    scale = as_decimal(target).scale
    if scale < source.scale:
        roomy = values.cast(pa.decimal256(76, source.scale))
        values = pc.round(roomy, scale, round_mode="half_towards_infinity")
    return values.cast(target)


def _nearest_double(values: pa.Array) -> pa.Array:
    """Arrow's own cast of a decimal is often a bit off: 0.35 gives 0.35000000000000003."""
    if (digits := digits_of(values)) is not None:
        return pa.array(digits / 10.0**values.type.scale, mask=nulls_of(values))
    unscaled = values.view(decimal_for(values.type.precision, 0, values.type))
    return pc.divide(unscaled.cast(pa.float64()), 10.0**values.type.scale)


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


def _parsed(target: pa.DataType, text: pa.Array) -> pa.Array:
    """Arrow's parsers are the faster, but take only one way to write each value."""
    try:
        return _parsed_by_arrow(text, target)
    except pa.ArrowInvalid:
        return cast(require_read(text, read(text, target), target), target)


def _parsed_by_arrow(text: pa.Array, target: pa.DataType) -> pa.Array:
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
        text = pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")
    if types.is_float64(values.type) or types.is_decimal(values.type):
        return aligned(_with_usual_exponents, values, text)
    if types.is_timestamp(values.type) or types.is_time(values.type):
        return pc.replace_substring_regex(text, r"(?:(\.\d*[1-9])0*|\.0+)($|[Z+-])", r"\1\2")
    return text


def _with_usual_exponents(numbers: pa.Array, text: pa.Array) -> pa.Array:
    """Arrow writes 1e+10 and 0E-8, where SQL writes such numbers out as Python does."""
    floating = types.is_floating(numbers.type)
    odd = pc.match_substring_regex(text, r"e|^-?0\.0000" if floating else "E").fill_null(False)
    if not any_true(odd):
        return text
    written = [format(each, "" if floating else "f") for each in numbers.filter(odd).to_pylist()]
    return pc.replace_with_mask(text, odd, pa.array(written, text.type))
