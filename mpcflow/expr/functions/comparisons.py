"""Comparisons and IN. Arrow's own would get NaN, rounded numbers and ordered categories wrong."""

from __future__ import annotations

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base.coercion import common_type
from mpcflow.base.plain_types import is_exact, plain
from mpcflow.compute.categories import is_ordered, ranks
from mpcflow.expr.casts import cast, exact_floats, fits_floats
from mpcflow.expr.functions.operands import Operand, Rule, adapted, arrow, constant, meet
from mpcflow.expr.literals import cast_literal, compared_type
from mpcflow.expr.values import Values, any_true, as_column

_ARROW_NAMES = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_FLOAT = pa.float64()
# Far more than the relative error of a cast to float64.
_NEAR = 1e-14


def comparison(op: str, left: Operand, right: Operand) -> Rule:
    """The rule of a comparison such as `<`."""
    if types.is_null(left.type) or types.is_null(right.type):
        return partial(constant, pa.scalar(None, pa.bool_())), [None, None]
    name, kinds = _ARROW_NAMES[op], _compared_types(left, right)
    if op not in ("==", "!=") and (left.ordered or right.ordered):
        pairs = zip((left, right), kinds, strict=True)
        return partial(_compare_categories, name), [None if o.ordered else k for o, k in pairs]
    if kinds[0] != kinds[1]:
        return partial(_compare_exactly, name), kinds
    return partial(_compare_floats if types.is_floating(kinds[0]) else arrow, name), kinds


def is_in(values: pa.Array, operand: Operand) -> Rule:
    """The rule of SQL's IN."""
    if types.is_null(operand.type) or types.is_null(values.type):
        return partial(constant, pa.scalar(None if len(values) else False, pa.bool_())), [None]
    listed = Operand(plain(values.type), values)
    kind, listed_kind = _compared_types(Operand(operand.type), listed)
    members = cast_literal(values.drop_null(), listed_kind)
    if kind != listed_kind:
        members = exact_floats(members).drop_null()
    return partial(_member, _one_zero_and_nan(members), values.null_count > 0), [kind]


def _compared_types(left: Operand, right: Operand) -> list[pa.DataType]:
    """One type twice; or a float64 and an exact number, since neither holds all of the other."""
    a, b = adapted([left, right], compared_type)
    kind = meet(a, b)
    if types.is_floating(kind) and (is_exact(a) or is_exact(b)):
        return [each if is_exact(each) else _FLOAT for each in (a, b)]
    if types.is_decimal(kind):  # 38 digits may not hold both sides
        kind = common_type(a, b) or kind
    return [kind] * 2


def _compare_floats(name: str, left: Values, right: Values) -> Values:
    """NaN equals NaN and is above every number: where there is one, compare "is NaN"."""
    if isinstance(right, pa.Scalar) and pc.is_nan(right).as_py() is False:
        if opposite := {"greater": "less_equal", "greater_equal": "less"}.get(name):
            return pc.invert(pc.call_function(opposite, [left, right]))
        return pc.call_function(name, [left, right])
    nans = pc.is_nan(left), pc.is_nan(right)
    ordinary = pc.call_function(name, [left, right])
    if not any(map(any_true, nans)):
        return ordinary
    return pc.if_else(pc.or_(*nans), pc.call_function(name, nans), ordinary)


def _compare_exactly(name: str, left: Values, right: Values) -> Values:
    """A float against an integer or a decimal. They are equal just where a join matches them."""
    sides = left, right
    a, b = (cast(side, _FLOAT) for side in sides)
    found = _compare_floats(name, a, b)
    if all(map(fits_floats, sides)):
        return found
    near = pc.less_equal(pc.abs(pc.subtract(a, b)), pc.multiply(pc.abs(a), _NEAR))
    if not any_true(near):
        return found
    unsure = as_column(near, 1).fill_null(False).combine_chunks()
    close = (as_column(side, len(unsure)).filter(unsure) for side in sides)
    settled = _compare_floats(name, _signs(*close), pa.scalar(0.0))
    exact = pc.replace_with_mask(as_column(found, 1).combine_chunks(), unsure, settled)
    return exact[0] if isinstance(found, pa.Scalar) else exact


def _signs(left: pa.ChunkedArray, right: pa.ChunkedArray) -> pa.Array:
    """The sign of `left - right`, which have no null and no NaN."""
    signs = pc.sign(pc.subtract(exact_floats(left), exact_floats(right))).combine_chunks()
    rest = signs.is_null()
    # Python compares numbers of any two types exactly.
    pairs = zip(left.filter(rest).to_pylist(), right.filter(rest).to_pylist(), strict=True)
    exact = [0.0 if x == y else 1.0 if x > y else -1.0 for x, y in pairs]
    return pc.replace_with_mask(signs, rest, pa.array(exact, _FLOAT))


def _compare_categories(name: str, left: Values, right: Values) -> Values:
    """By place among the ordered categories of one side, or of both."""
    sides = left, right
    places = ranks([as_column(side, 1) for side in sides])
    if any(is_ordered(each.type) for each in places):  # there are only nulls
        return pa.scalar(None, pa.bool_())
    pairs = zip(places, sides, strict=True)
    return pc.call_function(name, [p[0] if isinstance(s, pa.Scalar) else p for p, s in pairs])


def _member(members: pa.Array, has_null: bool, values: Values) -> Values:
    """SQL's IN. `members` are of the type of `values`, or else float64."""
    comparable = values if values.type == members.type else exact_floats(values)
    found = pc.is_in(_one_zero_and_nan(comparable), members)
    known = found if has_null else pc.is_valid(values)
    return pc.if_else(known, found, None)


def _one_zero_and_nan(values: Values) -> Values:
    """Arrow's hashing tells 0.0 from -0.0, and one NaN from another."""
    if not types.is_floating(values.type):
        return values
    zero, nan = pa.scalar(0.0, values.type), pa.scalar(float("nan"), values.type)
    return pc.if_else(pc.is_nan(values), nan, pc.add(values, zero))
