"""Rounding, bounds, and the functions of a pocket calculator."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base.plain_types import as_decimal, is_exact, is_number
from mpcflow.compute.buffers import nulls_of
from mpcflow.compute.hashing import hash_rows
from mpcflow.expr.functions.comparisons import comparison
from mpcflow.expr.functions.kernels import FLOAT, INTEGER, NUMBER, elementwise, kernel
from mpcflow.expr.functions.logic import meeting_type
from mpcflow.expr.functions.operands import Function, Operand, Rule, arrow, never
from mpcflow.expr.values import Values

ROUNDINGS = {
    "half_away_from_zero": "half_towards_infinity",
    "half_to_even": "half_to_even",
    "to_zero": "towards_zero",
}
# Arrow has these under the same names. Outside its domain, each gives NaN or infinity.
OF_A_FLOAT = (
    *("sqrt", "exp", "log10", "log2", "log1p", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
_SIGNED = replace(NUMBER, accepts=lambda kind: is_number(kind) or types.is_duration(kind))


def _rounded(mode: str, numbers: pa.Array, places: int = 0) -> pa.Array:
    """By Arrow's `mode`. A decimal loses the places that were rounded off."""
    kind = numbers.type
    if types.is_floating(kind):
        return _rounded_floats(mode, numbers.cast(pa.float64()), places).cast(kind, safe=False)
    digits = as_decimal(kind)
    if places >= digits.scale:
        return numbers
    places = max(places, digits.scale - digits.precision - 1)
    wide = pc.round(numbers.cast(pa.decimal256(76, digits.scale)), places, round_mode=mode)
    if types.is_integer(kind):
        return wide.cast(kind)
    make = pa.decimal256 if types.is_decimal256(kind) else pa.decimal128
    return wide.cast(make(kind.precision, max(places, 0)))


def _rounded_floats(mode: str, numbers: pa.Array, places: int) -> pa.Array:
    scale = 10.0 ** min(abs(places), 308)
    there, back = (pc.multiply, pc.divide) if places >= 0 else (pc.divide, pc.multiply)
    scaled = there(numbers, scale)
    if places > 0 and mode.startswith("half"):
        scaled = _without_false_halves(numbers, scale, scaled)
    rounded = back(pc.round(scaled, round_mode=mode), scale)
    return pc.if_else(pc.is_finite(rounded), rounded, numbers)


def _without_false_halves(numbers: pa.Array, scale: float, scaled: pa.Array) -> pa.Array:
    """The float 2.675 is below that decimal, but times 100 it gives 267.5. Move such a product."""
    products = scaled.fill_null(0).to_numpy().copy()
    halves = np.flatnonzero(np.abs(np.modf(products)[0]) == 0.5)
    (a, b), (c, d) = _split(numbers.take(halves).to_numpy()), _split(np.array(scale))
    error = a * c - products[halves] + a * d + b * c + b * d  # Dekker's exact product
    products[halves] += np.sign(error) / 2
    return pa.array(products, mask=nulls_of(numbers))


def _split(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first 26 bits of each float, and the rest."""
    fractions, exponents = np.frexp(numbers)
    high = np.ldexp(np.round(fractions * 2**26), exponents - 26)
    return high, numbers - high


def _round(numbers: pa.Array, places: int = 0, *, mode: str = "half_away_from_zero") -> pa.Array:
    return _rounded(ROUNDINGS[mode], numbers, places)


def _round_rule(numbers: Operand, *places: Operand, **options: str) -> Rule:
    """The places of a decimal are part of its type."""
    setting = replace(INTEGER, constant=types.is_decimal(numbers.type))
    return kernel(_round, NUMBER, setting, can_fail=_may_grow).rule(numbers, *places, **options)


def _may_grow(numbers: Operand, *places: Operand, **options: str) -> bool:
    """Rounding to tens may leave a type's range."""
    to_tens = (each.literal is None or (each.literal[0].as_py() or 0) < 0 for each in places)
    return is_exact(numbers.type) and any(to_tens)


def _is_signed_integer(operand: Operand) -> bool:
    return types.is_signed_integer(operand.type) or types.is_duration(operand.type)


def _sign(numbers: pa.Array) -> pa.Array:
    signs = pc.sign(numbers)
    return pc.if_else(pc.is_nan(signs), 0, signs).cast(pa.int8())


def _log(numbers: pa.Array, base: pa.Array | None = None) -> pa.Array:
    if base is None:
        return pc.ln(numbers)
    ratio = pc.divide(pc.log10(numbers), pc.log10(base))
    exact = pc.if_else(pc.equal(base, math.e), pc.ln(numbers), ratio)
    return pc.if_else(pc.equal(base, 2), pc.log2(numbers), exact)


def _cbrt(numbers: pa.Array) -> pa.Array:
    return pa.array(np.cbrt(numbers.fill_null(0).to_numpy()), mask=nulls_of(numbers))


def _gcd(left: pa.Array, right: pa.Array) -> pa.Array:
    divisors = np.gcd(*(pc.abs_checked(each).fill_null(0).to_numpy() for each in (left, right)))
    return pc.if_else(pc.and_(left.is_valid(), right.is_valid()), divisors, None)


def _bounded(compute: Callable[..., Values], *operands: Operand) -> Rule:
    """The rule of a function that picks among its operands by `<`."""
    kind = meeting_type(operands)
    less, _ = comparison("<", Operand(kind), Operand(kind))
    return partial(compute, less), [kind] * len(operands)


def _swapped(test: Values, new: Values, old: Values) -> Values:
    return old if types.is_null(old.type) else pc.if_else(pc.coalesce(test, False), new, old)


def _clip(less: Callable[..., Values], values: Values, low: Values, high: Values) -> Values:
    values = _swapped(less(values, low), low, values)
    return _swapped(less(high, values), high, values)


def _extreme(greatest: bool, less: Callable[..., Values], *values: Values) -> Values:
    def better(old: Values, new: Values) -> Values:
        test = less(old, new) if greatest else less(new, old)
        return _swapped(pc.or_kleene(test, pc.is_null(old)), new, old)

    return reduce(better, values)


def _uniform(numbers: pa.Array, *, seed: int) -> pa.Array:
    """For each different number, one that looks drawn from 0 up to 1."""
    return pa.array((hash_rows(pa.table({"": numbers}), seed) >> 11) / 2**53)


FUNCTIONS = {
    "uniform": elementwise(_uniform, INTEGER),
    **{name: kernel(partial(arrow, name), FLOAT) for name in OF_A_FLOAT},
    "is_nan": kernel(partial(arrow, "is_nan"), FLOAT),
    "is_finite": kernel(partial(arrow, "is_finite"), FLOAT),
    "is_infinite": kernel(partial(arrow, "is_inf"), FLOAT),
    "cbrt": kernel(_cbrt, FLOAT),
    "gcd": elementwise(_gcd, INTEGER, INTEGER, can_fail=True),
    "atan2": elementwise(partial(arrow, "atan2"), FLOAT, FLOAT),
    "log": elementwise(_log, FLOAT, FLOAT),
    "abs": kernel(partial(arrow, "abs_checked"), _SIGNED, can_fail=_is_signed_integer),
    "sign": kernel(_sign, NUMBER),
    "floor": kernel(partial(_rounded, "down"), NUMBER),
    "ceil": kernel(partial(_rounded, "up"), NUMBER),
    "round": Function(_round_rule, _may_grow),
    "clip": Function(partial(_bounded, _clip), never),
    "greatest": Function(partial(_bounded, partial(_extreme, True)), never),
    "least": Function(partial(_bounded, partial(_extreme, False)), never),
}
