"""Sums as SQL has them: exact for integers and decimals, with an error for an overflow.

An exact number is a row of 64-bit limbs in two's complement, the lowest first. Adding lets the
limbs wrap and counts the wraps in a `carry`, so only the final total has to fit.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.buffers import read_only
from mpcflow.compute.jit.decorator import compiled
from mpcflow.operators.vectorised import sum_by_code

_LOW_HALF = 0xFFFFFFFF


def sum_type(kind: pa.DataType) -> pa.DataType | None:
    """The type of a sum of such values. None if they cannot be added."""
    if pa.types.is_dictionary(kind):
        return sum_type(kind.value_type)
    if pa.types.is_floating(kind):
        return pa.float64()
    if pa.types.is_decimal256(kind):
        return pa.decimal256(76, kind.scale)
    if pa.types.is_decimal(kind):
        return pa.decimal128(38, kind.scale)
    if pa.types.is_uint64(kind) or pa.types.is_duration(kind):
        return kind
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return pa.int64()
    return None


def require_summable(schema: pa.Schema, column: str, where: str) -> pa.DataType:
    """The type of the column's sum, if it has one."""
    kind = schema.field(column).type
    total = sum_type(kind)
    if total is None:
        raise MpcflowError(f"{where}: column {column!r} is {kind}, not a number. Cast it first.")
    return total


def one_array(column: pa.ChunkedArray) -> pa.Array:
    """The column in one piece, with no copy if it is so already."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def present(column: pa.ChunkedArray | pa.Array) -> np.ndarray | None:
    """Which values are not null. None if all are."""
    return column.is_valid().to_numpy(zero_copy_only=False) if column.null_count else None


def to_limbs(array: pa.Array) -> np.ndarray:
    """The bits of each value, and zeros for a null."""
    width = array.type.byte_width // 8
    limbs = np.frombuffer(
        array.buffers()[1], np.int64, len(array) * width, array.offset * width * 8
    )
    limbs = limbs.reshape(-1, width)
    valid = present(array)
    if valid is not None:
        limbs = limbs * valid[:, None]
    return read_only(limbs)


def from_limbs(limbs: np.ndarray, kind: pa.DataType, valid: np.ndarray | None) -> pa.Array:
    """The values with these bits, and null where not `valid`."""
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(kind, len(limbs), [bitmap, pa.py_buffer(limbs.reshape(-1))])


def own_carry(limbs: np.ndarray, kind: pa.DataType) -> np.ndarray:
    """The carry of values that fit `kind`: only an unsigned one reads as if it had wrapped."""
    if pa.types.is_uint64(kind):
        return (limbs[:, 0] < 0).astype(np.int32)
    return np.zeros(len(limbs), np.int32)


def checked(total: pa.Array, carry: np.ndarray, column: str) -> pa.Array:
    """`total`, unless one of the sums does not fit its type."""
    try:
        total.validate(full=True)  # a decimal's digits run out before its bits do
        if np.array_equal(carry, own_carry(to_limbs(total), total.type)):
            return total
    except pa.ArrowInvalid:
        pass
    raise MpcflowError(
        f"the sum of column {column!r} overflows {total.type}. "
        "Cast the column to float64, or to a wider decimal, first."
    )


def to_floats(limbs: np.ndarray, carry: np.ndarray) -> np.ndarray:
    """The nearest floats to exact numbers."""
    value = carry.astype(np.float64)
    for i in reversed(range(limbs.shape[1])):
        # Every limb is read as signed, so that a small negative number loses no digits.
        value = value * 2.0**64 + limbs[:, i] + (limbs[:, i - 1] < 0 if i else 0)
    return value


def add_by_halves(
    limbs: np.ndarray, carry: np.ndarray, add: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The limbs and the carry of the sums that `add` makes. Sums of half limbs never wrap."""
    totals, over = [], 0
    for i, limb in enumerate(limbs.T, 1):
        low = add(limb & _LOW_HALF) + over
        high = add(limb >> 32 if i == limbs.shape[1] else limb >> 32 & _LOW_HALF) + (low >> 32)
        totals.append(high << 32 | low & _LOW_HALF)
        over = high >> 32
    return np.stack(totals, axis=1), (add(carry) + over + (totals[-1] < 0)).astype(np.int32)


@compiled
def _plus(a: np.int64, b: np.int64, signed: bool) -> tuple[np.int64, int]:
    """The wrapped sum of two limbs, and 1 or -1 if it wrapped up or down."""
    total = np.int64(np.uint64(a) + np.uint64(b))
    if not signed:
        return total, int(np.uint64(total) < np.uint64(a))
    if (a ^ total) & (b ^ total) < 0:
        return total, 1 if total < 0 else -1
    return total, 0


def _plain_add_by_group(
    limbs: np.ndarray, carry: np.ndarray, codes: np.ndarray, groups: int
) -> tuple[np.ndarray, np.ndarray]:
    return add_by_halves(limbs, carry, partial(sum_by_code, codes=codes, groups=groups))


@compiled.instead_of(_plain_add_by_group)
def add_by_group(
    limbs: np.ndarray, carry: np.ndarray, codes: np.ndarray, groups: int
) -> tuple[np.ndarray, np.ndarray]:
    """The limbs and the carry of each group's sum."""
    top = limbs.shape[1] - 1
    totals, carries = np.zeros((groups, top + 1), np.int64), np.zeros(groups, np.int32)
    for limb in range(top):
        for row in range(len(codes)):
            group = np.uint32(codes[row])
            totals[group, limb], wraps = _plus(totals[group, limb], limbs[row, limb], False)
            totals[group, limb + 1] += wraps
    for row in range(len(codes)):
        group = np.uint32(codes[row])
        totals[group, top], wraps = _plus(totals[group, top], limbs[row, top], True)
        if wraps or carry[row]:
            carries[group] += wraps + carry[row]
    return totals, carries


@compiled.instead_of(partial(add_by_halves, add=np.cumsum))
def add_running(limbs: np.ndarray, carry: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The limbs and the carry of the sum up to each row."""
    top = limbs.shape[1] - 1
    totals, carries = limbs.copy(), carry.copy()
    for row in range(1, len(totals)):
        wraps = 0
        for limb in range(top + 1):
            term, first = _plus(totals[row, limb], np.int64(wraps), limb == top)
            totals[row, limb], second = _plus(totals[row - 1, limb], term, limb == top)
            wraps = first + second
        carries[row] += carries[row - 1] + wraps
    return totals, carries
