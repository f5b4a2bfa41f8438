"""Arithmetic on integers, floats and decimals."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base.coercion import decimal_for
from mpcflow.base.plain_types import as_decimal
from mpcflow.compute.digits import combined
from mpcflow.compute.jit.decorator import use_compiled
from mpcflow.expr.functions.operands import Mismatch, Rule, arrow, meet
from mpcflow.expr.values import Values, in_batches, relabelled

CHECKED = {
    "+": "add_checked",
    "-": "subtract_checked",
    "*": "multiply_checked",
    "//": "divide_checked",
    "%": "remainder_checked",
}
_FLOAT = pa.float64()


def numeric(op: str, a: pa.DataType, b: pa.DataType) -> Rule:
    """The rule of `op` for two types of number."""
    kind = meet(a, b)
    if op == "**":
        return partial(arrow, "power"), [_FLOAT] * 2
    if op == "/":
        return partial(arrow, "divide"), [kind if types.is_floating(kind) else _FLOAT] * 2
    if op == "%" and types.is_floating(kind):
        return partial(arrow, "remainder"), [kind] * 2
    if op == "%" and types.is_signed_integer(kind):
        return integer_remainder, [kind] * 2
    if op == "//" and types.is_decimal(kind):
        if types.is_integer(a) and types.is_integer(b):
            return _wide_quotient, [kind] * 2
        kind = _FLOAT
    if types.is_decimal(kind):
        return _decimal(op, as_decimal(a), as_decimal(b), kind)
    return partial(arrow, CHECKED[op]), [kind] * 2


def numeric_can_fail(op: str, a: pa.DataType, b: pa.DataType) -> bool:
    """Whether `op` refuses some numbers of these types."""
    kind = meet(a, b)
    if op in ("/", "**") or types.is_floating(kind):
        return op == "//"
    if op in ("//", "%") or not types.is_decimal(kind):
        return True
    return (
        as_decimal(a).precision + as_decimal(b).precision > 38 if op == "*" else kind.precision > 37
    )


def integer_remainder(left: Values, right: Values) -> Values:
    """The smallest integer % -1 is 0, where Arrow sees an overflow."""
    one = pa.scalar(1, right.type)
    return pc.remainder_checked(left, pc.if_else(pc.equal(right, pc.negate(one)), one, right))


def _wide_quotient(left: Values, right: Values) -> Values:
    """`//` of a uint64 and a signed integer, which meet as decimals."""
    wide = pa.decimal256(left.type.precision, 0)
    quotient = pc.divide_checked(left.cast(wide), right.cast(wide))
    return pc.round(quotient, round_mode="towards_zero").cast(left.type)


def _decimal(op: str, a: pa.DataType, b: pa.DataType, common: pa.DataType) -> Rule:
    if op == "*":
        precision, scale = a.precision + b.precision, a.scale + b.scale
    else:
        a = b = common
        precision, scale = common.precision + (op != "%"), common.scale
    result = decimal_for(precision, scale, a, b)
    if scale > result.precision:
        raise Mismatch(f"the product has {scale} decimal places. Cast a side to fewer, or to float")
    if precision > 75 and types.is_decimal256(result):
        raise Mismatch("the result may need over 75 digits. Cast a side to fewer, or to float")
    roomy = precision < 38 or types.is_decimal256(result)
    wide = partial(_decimal_result if roomy else _crowded_result, CHECKED[op], result)
    return (wide if op == "%" else partial(in_batches, partial(_in_int64, op, result, wide))), [
        a,
        b,
    ]


def _in_int64(op: str, result: pa.DataType, wide: Callable[..., Values], *sides: Values) -> Values:
    """A sum, difference or product of decimals: on their digits if that is safe, or else `wide`."""
    found = combined(op, sides[0], sides[1], result) if use_compiled() else None
    return wide(*sides) if found is None else found


def _decimal_result(name: str, result: pa.DataType, *values: Values) -> Values:
    return relabelled(arrow(name, *values), result)


def _crowded_result(name: str, result: pa.DataType, *values: Values) -> Values:
    """Arrow refuses a result whose type could overflow; SQL, only a value that does."""
    digits = [_digits_used(each) for each in values]
    if sum(digits) < 38:
        kinds = [pa.decimal128(n, each.type.scale) for n, each in zip(digits, values, strict=True)]
        return _decimal_result(name, result, *map(relabelled, values, kinds))
    # Declared as 37 digits so that the product's type is legal; 256 bits hold its value.
    wide = (each.cast(pa.decimal256(37, each.type.scale), safe=False) for each in values)
    return arrow(name, *wide).cast(result)


def _digits_used(values: Values) -> int:
    ends = [values] if isinstance(values, pa.Scalar) else pc.min_max(values).values()
    whole = max((end.as_py().adjusted() + 1 for end in ends if end.is_valid), default=1)
    return max(1, whole) + values.type.scale
