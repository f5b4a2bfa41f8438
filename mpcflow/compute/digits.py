"""Decimals whose digits fit an int64, which is faster than Arrow's 128 bits.

Each function gives None if some digits do not fit, even those that lie under a null.
"""

from __future__ import annotations

from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.compute.buffers import read_only
from mpcflow.compute.jit.decorator import compiled

_OPERATORS = "+-*"


def digits_of(decimals: pa.Array) -> np.ndarray | None:
    """The decimals without their point."""
    if not pa.types.is_decimal128(decimals.type) or not len(decimals):
        return None
    words = _words(decimals)
    short = decimals.type.precision <= 18 or np.array_equal(words[::2] >> 63, words[1::2])
    return words[::2] if short else None


def rescaled(numbers: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Signed integers or decimals as the decimal `kind`, if it has no fewer places."""
    gained = kind.scale - getattr(numbers.type, "scale", 0)
    if pa.types.is_signed_integer(numbers.type):
        digits = numbers.fill_null(0).to_numpy().astype(np.int64, copy=False)
    elif (digits := digits_of(numbers)) is None:
        return None
    if not len(digits) or gained < 0:
        return None
    if not _fits(max(1, -int(digits.min()), int(digits.max())) * 10**gained, kind):
        return None
    words = _new_words(len(digits))
    np.multiply(digits, 10**gained, out=words[::2])
    np.right_shift(words[::2], 63, out=words[1::2])
    return _decimals(words, kind, [numbers])


def combined(
    op: str, left: pa.Array | pa.Scalar, right: pa.Array | pa.Scalar, kind: pa.DataType
) -> pa.Array | None:
    """The product of two decimals, or the sum or difference of two of one scale, as `kind`.

    It compiles: in NumPy it would be no faster than in Arrow.
    """
    arrays = [side for side in (left, right) if isinstance(side, pa.Array)]
    scalars = [side for side in (left, right) if isinstance(side, pa.Scalar)]
    if (
        not len(arrays[0])
        or not all(s.is_valid for s in scalars)
        or not pa.types.is_decimal128(kind)
    ):
        return None
    words = _new_words(len(arrays[0]))
    a, b, high = map(int, _combine(_OPERATORS.index(op), _words(left), _words(right), words))
    bound = (a + 1) * (b + 1) if op == "*" else a + b + 2
    return _decimals(words, kind, arrays) if not high and _fits(bound, kind) else None


def _fits(bound: int, kind: pa.DataType) -> bool:
    return pa.types.is_decimal128(kind) and bound < min(2**63, 10**kind.precision)


def _words(decimals: pa.Array | pa.Scalar) -> np.ndarray:
    """The low and then the high half of each decimal128."""
    array = pa.repeat(decimals, 1) if isinstance(decimals, pa.Scalar) else decimals
    return read_only(np.frombuffer(array.buffers()[1], np.int64, 2 * len(array), 16 * array.offset))


def _new_words(rows: int) -> np.ndarray:
    return np.frombuffer(pa.allocate_buffer(16 * rows), np.int64)


def _decimals(words: np.ndarray, kind: pa.DataType, sources: list[pa.Array]) -> pa.Array:
    """Null wherever one of `sources` is."""
    flags = [each.is_valid() for each in sources if each.null_count]
    valid = pa.concat_arrays([reduce(pc.and_, flags)]).buffers()[1] if flags else None
    return pa.Array.from_buffers(kind, len(words) // 2, [valid, pa.py_buffer(words)])


@compiled
def _combine(
    op: int, left: np.ndarray, right: np.ndarray, words: np.ndarray
) -> tuple[int, int, bool]:
    """Fill `words`, from sides that may have just one value.

    Gives the bits that each side's magnitudes use, and whether some value needs its high half.
    """
    a = b = high = 0
    left_step, right_step = np.uint64(2 * (len(left) > 2)), np.uint64(2 * (len(right) > 2))
    one, two = np.uint64(1), np.uint64(2)  # an unsigned index is not tested for its sign
    for row in range(np.uint64(len(words) // 2)):
        x, y = left[row * left_step], right[row * right_step]
        high |= (x >> 63 ^ left[row * left_step + one]) | (y >> 63 ^ right[row * right_step + one])
        a, b = a | (x ^ x >> 63), b | (y ^ y >> 63)
        z = x + y if op == 0 else x - y if op == 1 else x * y
        words[row * two], words[row * two + one] = z, z >> 63
    return a, b, high != 0
