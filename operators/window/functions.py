"""The window functions: which states each needs over which frames, and how it gets its value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError
from mpcflow.base.plain_types import plain
from mpcflow.compute.key_types import require_keys
from mpcflow.compute.ordering.order import Order
from mpcflow.expr.casts import cast
from mpcflow.logical.nodes import Measure
from mpcflow.operators import sums
from mpcflow.operators.aggregate import functions as aggregates
from mpcflow.operators.window.frames import (
    END,
    PARTITION,
    START,
    Fixed,
    Range,
    Rows,
    Span,
    span_of,
    within_reach,
)
from mpcflow.operators.window.holistic import Distinct, DistinctCount, Items, Ranked
from mpcflow.operators.window.interpolation import Quantile
from mpcflow.operators.window.states import (
    Count,
    ExactSum,
    Extreme,
    FloatSum,
    Merged,
    Nth,
    PeerGroups,
    State,
    joined,
    picked,
)

RANKINGS = ("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile")
# Repeated values make no difference to these.
_IDEMPOTENT = (
    *("min", "max", "any", "all", "first", "last", "nth_value"),
    *("arg_min", "arg_max", "bit_and", "bit_or"),
)
_HOLISTIC = ("count_distinct", "list", "string_agg", "quantile", "median", "mode")

ROWS = Count(None, None)


def _first(*fields: Any) -> Any:
    return fields[0]


@dataclass(frozen=True)
class Function:
    """An output column. `finish` gets the fields of all `parts`, then the row's `own` columns."""

    field: pa.Field
    parts: tuple[tuple[State, Span], ...]
    finish: Callable[..., Any] = _first
    own: tuple[str, ...] = ()


def is_holistic(measure: Measure) -> bool:
    """Whether it needs every row of its frame: no small state sums them up."""
    return measure.function in _HOLISTIC or _sees_repeats(measure)


def _sees_repeats(measure: Measure) -> bool:
    return measure.distinct and measure.function not in _IDEMPOTENT


def bind(measure: Measure, order: Order, schema: pa.Schema) -> Function:
    """The function that `measure` asks for, on rows of `schema` in `order`."""
    if measure.function in RANKINGS:
        return _ranking(measure, order, schema)
    if measure.function in ("lag", "lead"):
        return _shift(measure, schema)
    span = span_of(measure.frame, order, schema)
    if measure.function in ("first", "last", "nth_value"):
        return _nth(measure, span, schema)
    if measure.function == "mode" or (is_holistic(measure) and len(measure.columns) > 1):
        raise MpcflowError(
            f"{measure.name}: this aggregate can only be taken over a whole partition. "
            "Leave out the window's order and frame."
        )
    distinct = _sees_repeats(measure)
    if distinct or measure.function == "count_distinct":
        require_keys(schema, measure.columns, measure.name)
    if measure.function == "count" and distinct:
        measure = replace(measure, function="count_distinct")
    elif distinct and measure.function != "count_distinct":
        kind, states, finish = _aggregate(replace(measure, where=None, distinct=False), schema)
        parts = tuple((Distinct(measure.columns[0], measure.where, each), span) for each in states)
        return Function(pa.field(measure.name, kind), parts, finish)
    kind, states, finish = _aggregate(measure, schema)
    return Function(pa.field(measure.name, kind), tuple((each, span) for each in states), finish)


def _count(measure: Measure) -> int:
    """Its option, a number of rows or tiles."""
    (n,) = measure.options or (1,)
    assert isinstance(n, int)
    return within_reach(n)


def _ranking(measure: Measure, order: Order, schema: pa.Schema) -> Function:
    if measure.where is not None:
        raise MpcflowError(f"{measure.name}: a ranking takes no filter. Filter the flow instead.")
    peers = (
        Span(Range(Fraction(0), False), Range(Fraction(0), True)) if order.columns else PARTITION
    )
    earlier, size = (ROWS, Span(START, peers.start)), (ROWS, PARTITION)
    so_far = ROWS, Span(START, Rows(1))
    groups = PeerGroups(None, max(schema.names, key=len) + "'"), Span(START, peers.start)
    whole, share = pa.field(measure.name, pa.int64()), pa.field(measure.name, pa.float64())
    return {
        "row_number": Function(whole, (so_far,)),
        "rank": Function(whole, (earlier,), partial(np.add, 1)),
        "dense_rank": Function(whole, (groups,), partial(np.add, 1)),
        "percent_rank": Function(share, (earlier, size), _percent_rank),
        "cume_dist": Function(share, ((ROWS, Span(START, peers.stop)), size), np.divide),
        "ntile": Function(whole, (so_far, size), partial(_ntile, _count(measure))),
    }[measure.function]


def _percent_rank(earlier: np.ndarray, size: np.ndarray) -> np.ndarray:
    return earlier / np.maximum(size - 1, 1)


def _ntile(n: int, number: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The first `large` tiles have one row more than the others."""
    small, large = np.divmod(size, np.minimum(size, n))
    return 1 + np.maximum((number - 1) // (small + 1), (number - 1 - large) // small)


def _shift(measure: Measure, schema: pa.Schema) -> Function:
    column, *default = measure.columns
    step = -_count(measure) if measure.function == "lag" else _count(measure)
    if measure.where is None or not step:
        state, span = Nth(column, None), Span(Rows(step), Rows(step + 1))
    else:
        state = Nth(column, measure.where, abs(step), from_end=step < 0)
        span = Span(START, Rows(0)) if step < 0 else Span(Rows(1), END)
    kind = schema.field(column).type
    if not default:
        return Function(pa.field(measure.name, kind), ((state, span),))
    kind = plain(schema.field(default[0]).type if pa.types.is_null(kind) else kind)
    finish = partial(_or_default, kind, state.n)
    return Function(pa.field(measure.name, kind), ((state, span),), finish, tuple(default))


def _or_default(
    kind: pa.DataType, n: int, values: pa.ChunkedArray, counts: np.ndarray, default: pa.ChunkedArray
) -> pa.ChunkedArray:
    rows, lacking = np.arange(len(values)), np.flatnonzero(counts < n)
    rows[lacking] = len(values) + np.arange(len(lacking))
    default = picked(default, lacking)
    return picked(joined(cast(values, kind), cast(default, kind)), rows)


def _nth(measure: Measure, span: Span, schema: pa.Schema) -> Function:
    (column,), n = measure.columns, _count(measure)
    if n < 1:
        n, span = 1, Span(END, END)
    elif (
        measure.where is None
        and isinstance(span.start, Fixed | Rows)
        and (span.start.offset or 0) >= 0
    ):
        n, span = 1, Span(type(span.start)((span.start.offset or 0) + n - 1), span.stop)
    state = Nth(column, measure.where, n, from_end=measure.function == "last")
    return Function(pa.field(measure.name, schema.field(column).type), ((state, span),))


def _aggregate(
    measure: Measure, schema: pa.Schema
) -> tuple[pa.DataType, list[State], Callable[..., Any]]:
    """The result's type, the states, and what makes the one of the others."""
    function, where, column = measure.function, measure.where, (*measure.columns, None)[0]
    if function == "count_distinct":
        return pa.int64(), [DistinctCount(column, where)], _first
    if function in ("quantile", "median"):
        quantile = Quantile.of(measure, schema)
        return quantile.kind, [Ranked(column, where, quantile)], _first
    general = aggregates.bind(measure, schema)
    kind = general.field.type
    if function == "count":
        return kind, [Count(column, where)], _first
    if function in ("list", "string_agg"):
        return kind, [Items(column, where)], general.finish
    if function in ("min", "max", "any", "all"):
        return kind, [Extreme(column, where, function in ("max", "any"))], general.finish
    if function in ("sum", "mean"):
        return kind, *_arithmetic(measure, schema)
    return kind, [Merged(None, None, each) for each in general.states], general.finish


def _arithmetic(measure: Measure, schema: pa.Schema) -> tuple[list[State], Callable[..., Any]]:
    (column,), where, is_sum = measure.columns, measure.where, measure.function == "sum"
    kind = sums.require_summable(schema, column, measure.name)
    if pa.types.is_floating(kind):
        return [Count(column, where), FloatSum(column, where)], _float_sum if is_sum else _mean
    finish = partial(_exact_sum, column, kind) if is_sum else partial(_exact_mean, kind)
    return [Count(column, where), ExactSum(column, where, kind)], finish


def _float_sum(count: np.ndarray, total: np.ndarray) -> pa.Array:
    return sums.from_limbs(total, pa.float64(), count > 0)


def _exact_sum(column: str, kind: pa.DataType, count: np.ndarray, *total: np.ndarray) -> pa.Array:
    *limbs, carry = total
    return sums.checked(sums.from_limbs(np.stack(limbs, axis=1), kind, count > 0), carry, column)


def _mean(count: np.ndarray, total: np.ndarray) -> pa.Array:
    return _float_sum(count, total / np.maximum(count, 1))


def _exact_mean(kind: pa.DataType, count: np.ndarray, *total: np.ndarray) -> pa.Array:
    *limbs, carry = total
    totals = sums.to_floats(np.stack(limbs, axis=1), carry) / 10.0 ** getattr(kind, "scale", 0)
    mean = _mean(count, totals)
    return pc.round(mean).cast(pa.int64()).cast(kind) if pa.types.is_duration(kind) else mean
