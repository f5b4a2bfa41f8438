"""A band join's keys and distance, as plain numbers in one unit."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.base.coercion import common_type
from mpcflow.base.errors import MpcflowError, require_columns
from mpcflow.compute import buffers
from mpcflow.compute.key_types import cast_keys

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY = 86_400


def check_arguments(left_on: object, right_on: object, within: Any) -> None:
    """Refuse what is wrong whatever the schemas."""
    for option, name in (("left_on", left_on), ("right_on", right_on)):
        if not isinstance(name, str):
            raise MpcflowError(f"band_join: {option} must be one column's name, not {name!r}.")
    check_distance(within)


def check_distance(within: Any, where: str = "band_join", option: str = "within") -> None:
    """Refuse what is no distance. `where` names the step in an error, and `option` the argument."""
    is_number = isinstance(within, numbers.Real | Decimal) and not isinstance(
        within, bool | np.timedelta64
    )
    known = isinstance(within, timedelta) or (is_number and math.isfinite(within))
    if not known or _amount(within) < 0:
        raise MpcflowError(
            f"{where}: {option} is {within!r}. Give a finite number or a datetime.timedelta, "
            "of at least zero."
        )


def _amount(within: Any) -> Fraction:
    """A number as it was written, or a timedelta's seconds."""
    if not isinstance(within, timedelta):
        return Fraction(str(within))
    nanoseconds = getattr(within, "nanoseconds", 0)  # pandas has them
    micro = (within.days * _DAY + within.seconds) * 10**6 + within.microseconds
    return Fraction(1000 * micro + nanoseconds, 10**9)


@dataclass(frozen=True)
class Band:
    """Keys `on` each side, compared in type `kind`. `within` is in that type's stored unit."""

    on: tuple[str, str]
    kind: pa.DataType
    within: float

    @classmethod
    def of(
        cls,
        on: tuple[str, str],
        within: Any,
        left: pa.Schema,
        right: pa.Schema,
        where: str = "band_join",
        option: str = "within",
    ) -> Band:
        """The band for these schemas, or an error if they do not fit."""
        require_columns(left, on[:1], f"{where}, left side")
        require_columns(right, on[1:], f"{where}, right side")
        a, b = left.field(on[0]).type, right.field(on[1]).type
        keys = f"{where}: left column {on[0]!r} is {a} and right column {on[1]!r} is {b}"
        kind = common_type(a, b)
        if kind is not None and pa.types.is_null(kind):
            return cls(on, pa.int64(), 0)
        unit = None if kind is None else _unit(kind)
        if unit is None:
            raise MpcflowError(f"{keys}. Both must be numbers, or points in time of one kind.")
        amount = _amount(within)
        if pa.types.is_date(kind) and not isinstance(within, timedelta):
            amount *= _DAY
        elif pa.types.is_temporal(kind) != isinstance(within, timedelta):
            wanted = "a datetime.timedelta" if pa.types.is_temporal(kind) else "a number"
            raise MpcflowError(f"{keys}, so {option} must be {wanted}, not {within!r}.")
        if pa.types.is_floating(kind):
            return cls(on, kind, float(within))
        return cls(on, kind, min(math.floor(amount / unit), 2**64 - 1))

    def numbers(self, table: pa.Table, side: int) -> tuple[np.ndarray, np.ndarray]:
        """The side's keys as float64, int64 or uint64, and which of them can match."""
        column = table[self.on[side]]
        if pa.types.is_floating(self.kind):  # subtracting rounds an integer, as in SQL
            values = buffers.flat(column).cast(pa.float64(), safe=False)
            floats = values.to_numpy(zero_copy_only=False)
            return floats, np.isfinite(floats)
        array = buffers.flat(cast_keys(column, self.kind))
        valid = np.asarray(array.is_valid())
        if pa.types.is_decimal(self.kind):
            return self._unscaled(array, side), valid
        words = buffers.integers(array)
        return (words if self.kind == pa.uint64() else words.view(np.int64)), valid

    def _unscaled(self, array: pa.Array, side: int) -> np.ndarray:
        wide = array.cast(pa.decimal256(76, self.kind.scale))
        try:
            return wide.view(pa.decimal256(76, 0)).cast(pa.int64()).fill_null(0).to_numpy()
        except pa.ArrowInvalid:
            raise MpcflowError(
                f"as {self.kind}, a key in column {self.on[side]!r} has more than 18 digits. "
                "Cast the keys to float64, or to fewer decimal places."
            ) from None


def _unit(kind: pa.DataType) -> Fraction | None:
    """What a stored 1 stands for; in seconds, for a time. None if values have no distance."""
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return Fraction(1)
    if pa.types.is_decimal(kind):
        return Fraction(10) ** -kind.scale
    if pa.types.is_date(kind):
        return Fraction(_DAY) if pa.types.is_date32(kind) else Fraction(1, _PER_SECOND["ms"])
    return Fraction(1, _PER_SECOND[kind.unit]) if hasattr(kind, "unit") else None
