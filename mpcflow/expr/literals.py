"""The type that a literal takes beside a column, as if it were written out in SQL."""

from __future__ import annotations

import decimal
import math
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base.coercion import arithmetic_type
from mpcflow.base.plain_types import is_exact, is_number, is_text, plain
from mpcflow.expr.casts import FLOAT_DIGITS, cast, exact_floats, is_short
from mpcflow.expr.values import Values, on_arrays

# A float such as 0.05 means that decimal; one with more places, such as 1/3, does not.
_LITERAL_PLACES = 9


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
    if types.is_decimal(beside) and types.is_floating(own) and not is_short(beside):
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


def as_written(number: float | decimal.Decimal) -> decimal.Decimal:
    """The decimal that a number stands for. Python writes 2.0**63 with its last digits rounded."""
    written = decimal.Decimal(str(number))
    if not isinstance(number, float) or not number.is_integer() or abs(number) < 2**53:
        return written
    short = abs(number) >= 2**64 and len(written.as_tuple().digits) <= FLOAT_DIGITS
    return written if short else decimal.Decimal(int(number))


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
        kind = arithmetic_type(kind, pa.decimal128(whole + scale, scale))
    return kind
