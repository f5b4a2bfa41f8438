"""SQL's TRY_CAST: null for each value that `cast` would refuse."""

from __future__ import annotations

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base.plain_types import is_exact, is_number, is_text, plain
from mpcflow.expr.casts import cast, is_readable
from mpcflow.expr.parsing import read


def try_cast(target: pa.DataType, values: pa.Array) -> pa.Array:
    """`values`, of a plain type, as `target`."""
    kind = plain(target)
    if is_text(values.type) and is_readable(kind):
        values = read(pc.utf8_trim_whitespace(values), kind)
    if is_number(values.type) and is_number(kind):
        values = pc.if_else(_in_range(values, kind), values, None)
    cast(values[:0], target)  # types that have no cast are an error all the same
    return _in_halves(values, target)


def _in_range(numbers: pa.Array, target: pa.DataType) -> pa.Array:
    """False for numbers that are surely out of range. The few at its ends are left to be tried."""
    floats = cast(numbers, pa.float64())
    if not is_exact(target):
        return pc.equal(pc.is_inf(floats), pc.is_inf(floats.cast(target, safe=False)))
    if types.is_integer(target):
        limits = np.iinfo(target.to_pandas_dtype())
        low, high = limits.min - 0.5, limits.max + 0.5
    else:
        high = float(Decimal(10) ** (target.precision - target.scale))
        low = -high
    return pc.and_(pc.greater_equal(floats, low), pc.less_equal(floats, high))


def _in_halves(values: pa.Array, target: pa.DataType) -> pa.Array:
    """Arrow does not say which value it refused, so look for it by bisection."""
    try:
        return cast(values, target)
    except pa.ArrowInvalid:
        if len(values) == 1:
            return pa.nulls(1, target)
    middle = len(values) // 2
    halves = values[:middle], values[middle:]
    return pa.concat_arrays([_in_halves(half, target) for half in halves])
