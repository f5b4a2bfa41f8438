"""Decimals whose digits fit an int64, in which NumPy is faster than Arrow's 128 bits."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SAFE_DIGITS = 18


class Digits(NamedTuple):
    """Numbers without their decimal point, none further from 0 than `bound`."""

    values: np.ndarray
    bound: int


def digits_of(numbers: pa.Array | pa.Scalar) -> Digits | None:
    """The digits of decimals, or of integers. None unless all fit. Nulls hold anything."""
    array = pa.repeat(numbers, 1) if isinstance(numbers, pa.Scalar) else numbers
    if not len(array) or array.null_count == len(array):
        return None
    if pa.types.is_signed_integer(array.type):
        low = array.fill_null(0).to_numpy().astype(np.int64, copy=False)
    elif pa.types.is_decimal128(array.type):
        words = np.frombuffer(array.buffers()[1], np.int64, 2 * len(array), 16 * array.offset)
        low = words[::2].copy()
        if array.type.precision > _SAFE_DIGITS and not np.array_equal(low >> 63, words[1::2]):
            return None
    else:
        return None
    return Digits(low, max(-int(low.min()), int(low.max())))


def as_decimals(digits: np.ndarray, kind: pa.DataType, *sources: pa.Array | pa.Scalar) -> pa.Array:
    """`digits` as a decimal128, null wherever one of `sources` is."""
    buffer = pa.allocate_buffer(16 * len(digits))
    words = np.frombuffer(buffer, np.int64)
    words[::2] = digits
    np.right_shift(digits, 63, out=words[1::2])
    valid = None
    for source in sources:
        if isinstance(source, pa.Array) and source.null_count:
            valid = source.is_valid() if valid is None else pc.and_(valid, source.is_valid())
    if valid is not None and valid.offset:
        valid = pa.concat_arrays([valid])
    return pa.Array.from_buffers(kind, len(digits), [valid and valid.buffers()[1], buffer])


def fits(bound: int, kind: pa.DataType) -> bool:
    """Whether digits up to `bound` fit both an int64 and the decimal `kind`."""
    return pa.types.is_decimal128(kind) and bound < min(2**63, 10**kind.precision)
