"""What sort of value a type holds, whatever its width or encoding."""

from __future__ import annotations

import pyarrow as pa
from pyarrow import types

from mpcflow.base.nested_types import with_known_zones, without_views

_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19}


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


def is_bytes(kind: pa.DataType) -> bool:
    """Whether `kind` is a binary of either offset width, or of a fixed size."""
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind)


def value_type(kind: pa.DataType) -> pa.DataType:
    """`kind` without its extension, dictionary or runs."""
    if isinstance(kind, pa.BaseExtensionType):
        return value_type(kind.storage_type)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return value_type(kind.value_type)
    return kind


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
