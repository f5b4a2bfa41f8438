"""Comparisons that Arrow's functions would get wrong: NaN, rounded numbers, ordered categories."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.core.categories import is_ordered, ranks
from mpcflow.core.expressions_types import Values, any_true, as_column, cast, exact_floats

_FLOAT = pa.float64()
# Far more than the relative error of a cast to float64.
_NEAR = 1e-14


def compare_floats(name: str, left: Values, right: Values) -> Values:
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


def compare_exactly(name: str, left: Values, right: Values) -> Values:
    """A float against an integer or a decimal. They are equal just where a join matches them."""
    sides = left, right
    floats = [exact_floats(side) for side in sides]
    if all(_nulls(held) == _nulls(side) for held, side in zip(floats, sides, strict=True)):
        return compare_floats(name, *floats)
    rows = max((len(side) for side in sides if not isinstance(side, pa.Scalar)), default=1)
    columns = [as_column(side, rows) for side in sides]
    a, b = (
        pc.coalesce(as_column(held, rows), cast(column, _FLOAT))
        for held, column in zip(floats, columns, strict=True)
    )
    rounded = pc.or_(*(as_column(held, rows).is_null() for held in floats))
    near = pc.less_equal(pc.abs(pc.subtract(a, b)), pc.multiply(pc.abs(a), _NEAR))
    unsure = pc.and_(rounded, near).fill_null(False).combine_chunks()
    # Python compares numbers of any two types exactly.
    pairs = zip(*(column.filter(unsure).to_pylist() for column in columns), strict=True)
    signs = np.array([1.0 if x > y else 0.0 if x == y else -1.0 for x, y in pairs])
    settled = compare_floats(name, pa.array(signs, _FLOAT), pa.scalar(0.0))
    found = pc.replace_with_mask(compare_floats(name, a, b).combine_chunks(), unsure, settled)
    return found[0] if all(isinstance(side, pa.Scalar) for side in sides) else found


def _nulls(values: Values) -> int:
    return int(not values.is_valid) if isinstance(values, pa.Scalar) else values.null_count


def compare_categories(name: str, left: Values, right: Values) -> Values:
    """By place among the ordered categories of one side, or of both."""
    sides = left, right
    places = ranks([as_column(side, 1) for side in sides])
    if any(is_ordered(each.type) for each in places):  # there are only nulls
        return pa.scalar(None, pa.bool_())
    pairs = zip(places, sides, strict=True)
    return pc.call_function(name, [p[0] if isinstance(s, pa.Scalar) else p for p, s in pairs])


def member(members: pa.Array, has_null: bool, values: Values) -> Values:
    """SQL's IN. `members` are of the type of `values`, or else float64."""
    comparable = values if values.type == members.type else exact_floats(values)
    found = pc.is_in(one_zero_and_nan(comparable), members)
    known = found if has_null else pc.is_valid(values)
    return pc.if_else(known, found, None)


def one_zero_and_nan(values: Values) -> Values:
    """Arrow's hashing tells 0.0 from -0.0, and one NaN from another."""
    if not types.is_floating(values.type):
        return values
    zero, nan = pa.scalar(0.0, values.type), pa.scalar(float("nan"), values.type)
    return pc.if_else(pc.is_nan(values), nan, pc.add(values, zero))
