"""Decimals as the integers and floats that they equal, so that keys of those types can meet."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from mpcflow.compute.buffers import read_only
from mpcflow.compute.jit.decorator import compiled

_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])
# What `decimal_numbers` finds a decimal to be.
WHOLE, FLOAT, LONG = 0, 1, 2
_WHOLE_POWERS = np.array([10**exponent for exponent in range(20)], np.uint64)
_POWERS_OF_FIVE = np.array([float(5**exponent) for exponent in range(24)])  # the last is over 2^53
_GOLDEN, _LIMB = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD1342543DE82EF95)


def decimal_numbers(array: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Decimals as `(kinds, words, nearest)`, whatever their precision and scale.

    A WHOLE one fits 64 bits, and its word is that integer. A FLOAT is exactly the float
    `nearest`, or has at most 15 digits, so that this stands for it alone. The word of a LONG one
    is a digest of its digits. `nearest` is NaN where no float stands for the decimal.
    """
    width = array.type.byte_width
    limbs = np.frombuffer(array.buffers()[1], "<u4", len(array) * width // 4, array.offset * width)
    limbs = read_only(limbs.reshape(len(array), width // 4))
    return _decimal_numbers(limbs, array.type.scale, _POWERS_OF_TEN)


def _plain_decimal_numbers(
    limbs: np.ndarray, scale: int, powers: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    negative = limbs[:, -1] >> 31 == 1
    digits = _magnitudes(limbs, negative)
    exponents = _divide_out(digits, 10) - scale
    small, short = digits[0] | digits[1] << 32, ~digits[2:].any(axis=0)
    exponents[short & (small == 0)] = 0

    tens = _WHOLE_POWERS.take(exponents, mode="clip")
    limits = np.where(negative, np.uint64(1 << 63), ~np.uint64(0))
    whole = short & (exponents >= 0) & (exponents < len(_WHOLE_POWERS)) & (small <= limits // tens)
    wholes = np.where(whole, small * tens, 0)
    words, rounded = np.where(negative, -wholes, wholes), wholes.astype(np.float64)
    exact = whole & (np.where(rounded < 2.0**64, rounded, 0).astype(np.uint64) == wholes)

    brief = short & ~whole & (small < 10**15) & (np.abs(exponents) < len(powers))
    power = powers.take(np.abs(exponents), mode="clip")
    scaled = np.where(exponents > 0, small * power, small / power)
    nearest = np.where(exact, rounded, np.where(brief, scaled, np.nan))

    rest = np.flatnonzero(~whole & ~brief)
    digits, exponents = digits[:, rest], exponents[rest]
    digests = small[rest] + (2 * exponents + negative[rest]).view(np.uint64) * _GOLDEN
    for limb in range(2, len(digits)):
        digests = np.where(digits[limb:].any(axis=0), digests * _LIMB + digits[limb], digests)
    words[rest], nearest[rest] = digests, _exact_floats(digits, exponents)

    unknown = np.isnan(nearest)
    kinds = np.where(whole, WHOLE, np.where(unknown, LONG, FLOAT)).astype(np.int8)
    return kinds, words, np.where(negative & ~unknown, -nearest, nearest)


def _magnitudes(limbs: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """The absolute values in base 2^32: a row for each digit that is in use, and at least two."""
    digits = np.zeros((max(2, limbs.shape[1]), len(limbs)), np.uint64)
    carry = negative.astype(np.uint64)
    for digit, limb in zip(digits, limbs.T, strict=False):
        total = np.where(negative, ~limb, limb) + carry
        digit[:], carry = total & 0xFFFFFFFF, total >> 32
    return digits if digits[2:].any() else digits[:2]


def _divide_out(digits: np.ndarray, divisor: int) -> np.ndarray:
    """Divide each number but 0 in place, as often as that leaves no remainder. Says how often."""
    times, numbers = np.zeros(digits.shape[1], np.int64), np.flatnonzero(digits.any(axis=0))
    while len(numbers):
        quotients, rest = digits.take(numbers, axis=1), np.zeros(len(numbers), np.uint64)
        for digit in quotients[::-1]:
            digit[:], rest = np.divmod((rest << 32) + digit, divisor)
        numbers = numbers[rest == 0]
        digits[:, numbers] = quotients[:, rest == 0]
        times[numbers] += 1
    return times


def _exact_floats(digits: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """The floats that are exactly `digits` · 10^`exponents`, and NaN where none is."""
    fives, twos = (exponents + _divide_out(digits, prime) for prime in (5, 2))
    odd = (digits[0] | digits[1] << 32) * _POWERS_OF_FIVE.take(fives, mode="clip")
    exact = (fives >= 0) & (odd < 2.0**53) & ~digits[2:].any(axis=0)
    return np.ldexp(np.where(exact, odd, np.nan), twos)


@compiled.instead_of(_plain_decimal_numbers)
def _decimal_numbers(
    limbs: np.ndarray, scale: int, powers: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, ten = len(limbs), np.uint64(10)
    kinds, words = np.full(rows, LONG, np.int8), np.zeros(rows, np.uint64)
    nearest = np.full(rows, np.nan)
    digits = np.zeros(max(2, limbs.shape[1]), np.int64)
    for row in range(rows):
        negative = limbs[row, -1] >> 31 == 1
        used, exponent = _magnitude(limbs, row, negative, digits), -scale
        while used > 2 and _divide(digits, used, 10):
            used, exponent = used - (digits[used - 1] == 0), exponent + 1
        small = np.uint64(digits[0]) | np.uint64(digits[1]) << np.uint64(32)
        if used <= 2:
            while small and not small % ten:
                small, exponent = small // ten, exponent + 1
            limit = np.uint64(1 << 63) if negative else ~np.uint64(0)
            whole, zeros = small, exponent if small else 0
            while zeros > 0 and whole <= limit // ten:
                whole, zeros = whole * ten, zeros - 1
            sign = -1.0 if negative else 1.0
            if zeros == 0 and whole <= limit:
                kinds[row], words[row] = WHOLE, np.uint64(0) - whole if negative else whole
                if float(whole) < 2.0**64 and np.uint64(float(whole)) == whole:
                    nearest[row] = sign * float(whole)
                continue
            if small < np.uint64(10**15) and abs(exponent) < len(powers):
                power = powers[abs(exponent)]
                kinds[row] = FLOAT
                nearest[row] = sign * (small * power if exponent > 0 else small / power)
                continue
        word = small + np.uint64(2 * exponent + negative) * _GOLDEN
        for limb in range(2, used):
            word = word * _LIMB + np.uint64(digits[limb])
        words[row] = word
        exact = _exact_float(digits, _magnitude(limbs, row, negative, digits), -scale)
        if exact:
            kinds[row], nearest[row] = FLOAT, -exact if negative else exact
    return kinds, words, nearest


@compiled
def _exact_float(digits: np.ndarray, used: int, exponent: int) -> float:
    """The float that is exactly `digits` · 10^`exponent`, or 0 if none is. `digits` are not 0."""
    for _ in range(-exponent):
        if not _divide(digits, used, 5):
            return 0.0
    twos = exponent
    while _divide(digits, used, 2):
        twos += 1
    odd = 0.0
    for limb in range(used - 1, -1, -1):
        odd = odd * 2.0**32 + digits[limb]
    odd *= 5.0 ** max(0, exponent)
    return odd * 2.0**twos if odd < 2.0**53 else 0.0


@compiled
def _magnitude(limbs: np.ndarray, row: int, negative: bool, digits: np.ndarray) -> int:
    """Put the row's absolute value in `digits`, base 2^32, and say how many it uses."""
    carry, used = int(negative), 0
    for limb in range(limbs.shape[1]):
        value = np.int64(limbs[row, limb])
        total = (0xFFFFFFFF - value if negative else value) + carry
        digits[limb], carry = total & 0xFFFFFFFF, int(total >> 32)
        if digits[limb]:
            used = limb + 1
    return used


@compiled
def _divide(digits: np.ndarray, used: int, divisor: int) -> bool:
    """Divide in place, if that leaves no remainder."""
    rest = 0
    for limb in range(used - 1, -1, -1):
        rest = ((rest << 32) + digits[limb]) % divisor
    if rest:
        return False
    for limb in range(used - 1, -1, -1):
        digits[limb], rest = divmod((rest << 32) + digits[limb], divisor)
    return True
