"""The type in which two types meet: to be compared, in arithmetic, and in a union.

All three come from `_TABLE`, at the end of this file.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

import pyarrow as pa
from pyarrow import types

from mpcflow.base.nested_types import is_nested_list, merge_types, with_known_zones, with_one_utc
from mpcflow.base.plain_types import (
    as_decimal,
    is_bytes,
    is_exact,
    is_instant,
    is_number,
    is_text,
    plain,
    value_type,
)

_UNITS = ("s", "ms", "us", "ns")
_SIGNED = {16: pa.int16(), 32: pa.int32(), 64: pa.int64()}


_Meeting: TypeAlias = Callable[[pa.DataType, pa.DataType], pa.DataType | None]


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """A type in which values of both compare, never a dictionary. None if they do not.

    A value that it cannot hold, such as 2^53 + 1 as a float, equals none of the other type.
    """
    if a == b and isinstance(a, pa.BaseExtensionType):
        return a
    a, b = value_type(a), value_type(b)
    if a == b or types.is_null(b):
        return a
    return b if types.is_null(a) else _row(a, b).common(a, b)


def common_ordered(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """The ordered type that holds two others, if both are ordered and their values compare."""
    ordered = all(types.is_dictionary(kind) and kind.ordered for kind in (a, b))
    values = common_type(a, b) if ordered else None
    return None if values is None else pa.dictionary(pa.int32(), values, ordered=True)


def arithmetic_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """The type in which SQL computes with values of two plain types. It may round them."""
    return _either(a, b) if _are_alike(a, b) else _row(a, b).arithmetic(a, b)


def lossless_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """The type of a union of two columns, in which no value is rounded. None if there is none."""
    a, b = merge_types(a, b), merge_types(b, a)
    if a == b:
        return a
    if ordered := common_ordered(a, b):
        return ordered
    a, b = plain(a), plain(b)
    return _either(a, b) if _are_alike(a, b) else _row(a, b).lossless(a, b)


def decimal_for(precision: int, scale: int, *operands: pa.DataType) -> pa.DataType:
    """A decimal for a result. It has at most 38 digits, unless an operand is a decimal256."""
    if any(map(types.is_decimal256, operands)):
        return pa.decimal256(min(precision, 76), scale)
    return pa.decimal128(min(precision, 38), scale)


def _are_alike(a: pa.DataType, b: pa.DataType) -> bool:
    return with_one_utc(a) == with_one_utc(b) or types.is_null(a) or types.is_null(b)


def _either(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    return b if types.is_null(a) else a


def _always(kind: pa.DataType | None) -> _Meeting:
    return lambda a, b: kind


def _wider(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    return max(a, b, key=lambda kind: kind.bit_width)


def _integer(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if types.is_signed_integer(a) == types.is_signed_integer(b):
        return _wider(a, b)
    bits = max(kind.bit_width * (1 + types.is_unsigned_integer(kind)) for kind in (a, b))
    return _SIGNED.get(bits, as_decimal(pa.uint64()))


def _digits(a: pa.DataType, b: pa.DataType) -> tuple[int, int]:
    """The precision and the scale that hold every value of two integer or decimal types."""
    a, b = as_decimal(a), as_decimal(b)
    scale = max(a.scale, b.scale)
    return max(a.precision - a.scale, b.precision - b.scale) + scale, scale


def _full_decimal(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    # A key of 64 bits gets 20 digits, signed or not, and an outer join's result shows that.
    precision, scale = _digits(*(pa.uint64() if types.is_int64(kind) else kind for kind in (a, b)))
    if precision > 76:
        return None
    return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)


def _capped_decimal(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    return decimal_for(*_digits(a, b), a, b)


def _roomy_decimal(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """An integer column need only fit by its values, which the run checks."""
    kind = _capped_decimal(a, b)
    whole = max(each.precision - each.scale for each in (a, b) if types.is_decimal(each))
    return kind if whole <= kind.precision - kind.scale else None


def _float(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    return reduce(_wider, filter(types.is_floating, (a, b)))


def _exact_float(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    other = b if types.is_floating(a) else a
    return pa.float64() if types.is_integer(other) and other.bit_width <= 32 else None


def _finer(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    return max(a, b, key=lambda kind: _UNITS.index(kind.unit))


def _timestamp(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """A time with no zone is no instant, so it meets none."""
    if (a.tz is None) != (b.tz is None):
        return None
    return with_known_zones(pa.timestamp(_finer(a, b).unit, a.tz))


def _with_time(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    return b if types.is_date(a) else a


def _with_local_time(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    kind = _with_time(a, b)
    return None if kind.tz else kind


def _list(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    item = common_type(a.value_type, b.value_type)
    return None if item is None else pa.large_list(item)


def _computed_list(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    item = _computed(a.value_type, b.value_type)
    large = types.is_large_list(a) or types.is_large_list(b)
    return None if item is None else (pa.large_list if large else pa.list_)(item)


def _computed(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    return arithmetic_type(plain(a), plain(b))


def _struct(a: pa.DataType, b: pa.DataType, meet: _Meeting = common_type) -> pa.DataType | None:
    if a.names != b.names:
        return None
    fields = [(x.name, meet(x.type, y.type)) for x, y in zip(a, b, strict=True)]
    return None if any(kind is None for _, kind in fields) else pa.struct(fields)


def _is_any_text(kind: pa.DataType) -> bool:
    return is_text(plain(kind))


def _is_any_bytes(kind: pa.DataType) -> bool:
    return is_bytes(plain(kind))


class _Row(NamedTuple):
    both: Callable[[pa.DataType], bool]
    common: _Meeting
    arithmetic: _Meeting
    lossless: _Meeting


def _row(a: pa.DataType, b: pa.DataType) -> _Row:
    return next(row for row in _TABLE if row.both(a) and row.both(b))


_NONE, _DOUBLE = _always(None), _always(pa.float64())
_TEXT, _BYTES = _always(pa.large_string()), _always(pa.large_binary())

# For two types that differ, the first row that both belong to.
_TABLE = (
    _Row(types.is_integer, _integer, _integer, _integer),
    _Row(is_exact, _full_decimal, _capped_decimal, _roomy_decimal),
    _Row(types.is_floating, _DOUBLE, _wider, _wider),
    _Row(is_number, _DOUBLE, _float, _exact_float),
    _Row(_is_any_text, _TEXT, _TEXT, _TEXT),
    _Row(_is_any_bytes, _BYTES, _BYTES, _BYTES),
    _Row(types.is_date, _wider, _wider, _wider),
    _Row(types.is_timestamp, _timestamp, _timestamp, _timestamp),
    _Row(is_instant, _with_local_time, _with_time, _NONE),
    _Row(types.is_duration, _finer, _finer, _finer),
    _Row(types.is_time, _finer, _finer, _finer),
    _Row(is_nested_list, _list, _computed_list, _NONE),
    _Row(types.is_struct, _struct, partial(_struct, meet=_computed), _NONE),
    _Row(lambda kind: True, _NONE, _NONE, _NONE),
)
