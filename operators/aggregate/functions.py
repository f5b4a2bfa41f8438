"""The aggregate functions: the states that each needs, and how it gets its value from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError, require_columns
from mpcflow.compute.key_types import require_keys
from mpcflow.operators import sums
from mpcflow.operators.aggregate import states
from mpcflow.operators.aggregate.states import Column, State

_PICKS: dict[str, Callable[..., State]] = {
    "min": states.Min,
    "max": states.Max,
    "first": states.First,
    "last": states.Last,
    "list": states.Items,
}


def _itself(column: pa.ChunkedArray) -> Column:
    return column


@dataclass(frozen=True)
class Aggregate:
    """An output column. `finish` gets the columns of `states`: all null for no rows at all."""

    field: pa.Field
    states: tuple[State, ...]
    finish: Callable[..., Column] = _itself
    additive: bool = False


def bind(name: str, column: str, function: str, schema: pa.Schema) -> Aggregate:
    """The aggregate `name=(column, function)` on rows of `schema`. It is not count_distinct."""
    where = f"agg: {name}=({column!r}, {function!r})"
    if column != "*":
        require_columns(schema, [column], where)
    if function == "count":
        count = states.Count(None if column == "*" else column, pa.int64())
        return Aggregate(pa.field(name, pa.int64()), (count,), _count, additive=True)
    if function in _PICKS:
        if function in ("min", "max"):
            require_keys(schema, [column], where)
        state = _PICKS[function](column, schema.field(column).type)
        return Aggregate(pa.field(name, *state.fields.values()), (state,))
    return _arithmetic(name, column, function, sums.require_summable(schema, column, where), where)


def _arithmetic(name: str, column: str, function: str, kind: pa.DataType, where: str) -> Aggregate:
    exact = not pa.types.is_floating(kind)
    total = (states.ExactSum if exact else states.FloatSum)(column, kind)
    if function == "sum":
        finish = partial(_exact_sum, column, kind) if exact else _itself
        return Aggregate(pa.field(name, kind), (total,), finish, additive=True)
    if function == "mean":
        result = pa.field(name, kind if pa.types.is_duration(kind) else pa.float64())
        count = states.Count(column, pa.int64())
        return Aggregate(result, (count, total), partial(_exact_mean, kind) if exact else _mean)
    if pa.types.is_duration(kind):
        raise MpcflowError(f"{where}: column {column!r} is {kind}. Cast it to int64 first.")
    spread = _variance if function == "var" else _deviation
    return Aggregate(pa.field(name, pa.float64()), (states.Moments(column, kind),), spread)


def _count(count: pa.ChunkedArray) -> Column:
    return count.fill_null(0)


def _exact_sum(
    column: str, kind: pa.DataType, bits: pa.ChunkedArray, carry: pa.ChunkedArray
) -> Column:
    return sums.checked(sums.one_array(bits).view(kind), carry.fill_null(0).to_numpy(), column)


def _mean(count: pa.ChunkedArray, total: pa.ChunkedArray | pa.Array) -> Column:
    return pc.divide(total, count)  # where the count is 0, the total is null


def _exact_mean(
    kind: pa.DataType, count: pa.ChunkedArray, bits: pa.ChunkedArray, carry: pa.ChunkedArray
) -> Column:
    totals = sums.to_floats(sums.to_limbs(sums.one_array(bits)), carry.fill_null(0).to_numpy())
    totals /= 10.0 ** getattr(kind, "scale", 0)
    mean = _mean(count, pa.array(totals, mask=bits.is_null().to_numpy()))
    return pc.round(mean).cast(pa.int64()).cast(kind) if pa.types.is_duration(kind) else mean


def _variance(n: pa.ChunkedArray, mean: pa.ChunkedArray, squares: pa.ChunkedArray) -> Column:
    freedom = n.fill_null(0).to_numpy() - 1
    return pa.array(squares.to_numpy() / np.maximum(freedom, 1), mask=freedom < 1)


def _deviation(*moments: pa.ChunkedArray) -> Column:
    return pc.sqrt(_variance(*moments))
