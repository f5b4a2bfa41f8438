"""Key columns as the flat NumPy arrays that compiled loops read."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.nested_types import with_wide_index, without_views
from mpcflow.compute.jit.decorator import compiled

_BYTES = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
_LARGE = {
    pa.string(): pa.large_string(),
    pa.string_view(): pa.large_string(),
    pa.binary(): pa.large_binary(),
    pa.binary_view(): pa.large_binary(),
}
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])
# What `decimal_numbers` finds a decimal to be.
WHOLE, FLOAT, LONG = 0, 1, 2


def read_only(values: np.ndarray) -> np.ndarray:
    """The same values. numba would compile a loop twice if only some arrays were writable."""
    view = values.view()
    view.flags.writeable = False
    return view


def nulls_of(array: pa.Array) -> np.ndarray | None:
    """Which values of a `decoded` array are null. None if none is."""
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


def decoded(array: pa.Array) -> pa.Array:
    """The same values with no extension, dictionary, run or view encoding. A map is a list."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return decoded(array.storage)
    if pa.types.is_dictionary(kind):
        return widened(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        return widened(array.values).take(np.searchsorted(array.run_ends, rows, side="right"))
    if pa.types.is_map(kind):
        return decoded(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return array.cast(_LARGE[kind])
    # So that Arrow can take from nested values, and join chunks of them.
    return array.cast(with_wide_index(without_views(kind))) if kind.num_fields else array


def widened(array: pa.Array) -> pa.Array:
    """`decoded`, with offsets that let strings grow past 2 GiB."""
    array = decoded(array)
    return array.cast(_LARGE[array.type]) if array.type in _LARGE else array


def flat(column: pa.ChunkedArray) -> pa.Array:
    """The column as one `decoded` array."""
    if column.num_chunks == 1:
        return decoded(column.chunk(0))
    chunks = column.chunks or [pa.nulls(0, column.type)]
    return pa.concat_arrays([widened(chunk) for chunk in chunks])


def list_lengths(array: pa.Array) -> np.ndarray:
    """How many items each list has; 0 for a null."""
    return pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)


def integers(array: pa.Array) -> np.ndarray:
    """The stored numbers of booleans, integers, dates or times, as uint64. Nulls hold anything."""
    kind = array.type
    if pa.types.is_boolean(kind):
        return array.fill_null(False).to_numpy(zero_copy_only=False).astype(np.uint64)
    letter = "u" if pa.types.is_unsigned_integer(kind) else "i"
    values = _stored(array, f"{letter}{kind.byte_width}")
    return (values if kind.byte_width == 8 else values.astype(np.int64)).view(np.uint64)


def floats(array: pa.Array) -> np.ndarray:
    """Floats of any width as float64, with one zero and one NaN. Nulls hold anything."""
    with np.errstate(invalid="ignore"):
        values = np.add(_stored(array, f"f{array.type.byte_width}"), 0.0, dtype=np.float64)
    values[np.isnan(values)] = np.nan
    return values


def _stored(array: pa.Array, dtype: str) -> np.ndarray:
    if not len(array):
        return np.zeros(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * int(dtype[1:]))


def byte_strings(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Strings, or values of one width, as `(ends, eights)`.

    Value i lies from byte `ends[i]` up to `ends[i + 1]`. `eights[b]` is the uint64 that starts
    at byte b, so that a loop can read eight bytes at once wherever they lie.
    """
    ends, data = stored_bytes(array)
    data = data if len(data) >= 16 else np.concatenate([data, np.zeros(16, np.uint8)])
    eights = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    return read_only(ends.astype(np.int64, copy=False)), read_only(eights)


def stored_bytes(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """As `byte_strings`, but the ends in their own width, and then the plain bytes."""
    kind, buffers, rows = array.type, array.buffers(), len(array)
    if kind in _BYTES:
        width = 4 if kind in _BYTES[:2] else 8
        ends = np.frombuffer(buffers[1], f"i{width}", rows + 1, width * array.offset)
    else:
        ends = np.arange(array.offset, array.offset + rows + 1) * kind.byte_width
    return read_only(ends), read_only(np.frombuffer(buffers[-1] or b"", np.uint8))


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


@compiled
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
        word = small + np.uint64(2 * exponent + negative) * np.uint64(0x9E3779B97F4A7C15)
        for limb in range(2, used):
            word = word * np.uint64(0xD1342543DE82EF95) + np.uint64(digits[limb])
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
