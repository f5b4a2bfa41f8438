"""The aggregate functions: the states that each needs, and how it gets its value from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError
from mpcflow.base.plain_types import is_text, plain
from mpcflow.compute.key_types import require_keys
from mpcflow.compute.tables import project
from mpcflow.logical.nodes import Measure
from mpcflow.operators import sums
from mpcflow.operators.aggregate import states
from mpcflow.operators.aggregate.states import Column, State


def _itself(column: pa.ChunkedArray, *rest: pa.ChunkedArray) -> Column:
    return column


@dataclass(frozen=True)
class Aggregate:
    """An output column. `finish` gets the columns of `states`: all null for no rows at all."""

    field: pa.Field
    states: tuple[State, ...]
    finish: Callable[..., Column] = _itself
    additive: bool = False


@dataclass(frozen=True)
class _Call:
    """A measure, and the columns that it aggregates."""

    measure: Measure
    schema: pa.Schema

    @property
    def type(self) -> pa.DataType:
        return self.schema[0].type

    @property
    def label(self) -> str:
        return f"agg: {self.measure}"

    def state(self, kind: Callable[..., State], type: pa.DataType, **options: object) -> State:
        return kind(self.measure.columns, type, self.measure.where, **options)

    def gives(
        self, type: pa.DataType, *needs: State, finish: Callable[..., Column] = _itself
    ) -> Aggregate:
        additive = self.measure.function in ("count", "sum")
        return Aggregate(pa.field(self.measure.name, type), needs, finish, additive)

    def require(self, fits: Callable[[pa.DataType], bool], what: str) -> None:
        for field in self.schema:
            if not (fits(plain(field.type)) or pa.types.is_null(field.type)):
                raise MpcflowError(
                    f"{self.label}: column {field.name!r} is {field.type}, not {what}. "
                    "Cast it first."
                )

    def require_numbers(self) -> None:
        for field in self.schema:
            sums.require_summable(pa.schema([field]), field.name, self.label)
        self.require(lambda kind: not pa.types.is_duration(kind), "a number")


def bind(measure: Measure, schema: pa.Schema) -> Aggregate:
    """How to compute `measure` from rows of `schema`, which has its columns."""
    return _BINDERS[measure.function](_Call(measure, project(schema, measure.columns)))


def _bind_count(call: _Call) -> Aggregate:
    return call.gives(pa.int64(), call.state(states.Count, pa.int64()), finish=_count)


def _bind_sum(call: _Call) -> Aggregate:
    (column,) = call.measure.columns
    kind = sums.require_summable(call.schema, column, call.label)
    if pa.types.is_floating(kind):
        return call.gives(kind, call.state(states.FloatSum, kind))
    total = call.state(states.ExactSum, kind)
    return call.gives(kind, total, finish=partial(_exact_sum, column, kind))


def _bind_mean(call: _Call) -> Aggregate:
    count, total = _bind_count(call), _bind_sum(call)
    kind = total.field.type
    finish = _mean if pa.types.is_floating(kind) else partial(_exact_mean, kind)
    result = kind if pa.types.is_duration(kind) else pa.float64()
    return call.gives(result, *count.states, *total.states, finish=finish)


def _bind_statistic(
    state: Callable[..., State], finish: Callable[..., Column], call: _Call
) -> Aggregate:
    call.require_numbers()
    return call.gives(pa.float64(), call.state(state, pa.float64()), finish=finish)


def _bind_pick(state: type[State], call: _Call) -> Aggregate:
    if issubclass(state, states.Min):
        require_keys(call.schema, call.measure.columns, call.label)
    return call.gives(call.type, call.state(state, call.type))


def _bind_test(state: type[State], call: _Call) -> Aggregate:
    call.require(pa.types.is_boolean, "a condition (true or false)")
    return call.gives(pa.bool_(), call.state(state, call.type), finish=_boolean)


def _bind_best(descending: bool, call: _Call) -> Aggregate:
    require_keys(pa.schema(list(call.schema)[1:]), call.measure.columns[1:], call.label)
    by = tuple(call.schema.types[1:])
    return call.gives(call.type, call.state(states.Best, call.type, by=by, descending=descending))


def _bind_bits(operation: str, call: _Call) -> Aggregate:
    call.require(pa.types.is_integer, "an integer")
    kind = pa.int64() if pa.types.is_null(call.type) else plain(call.type)
    return call.gives(kind, call.state(states.Fold, kind, operation=operation))


def _bind_list(call: _Call) -> Aggregate:
    items = call.state(states.Items, call.type, distinct=call.measure.distinct)
    return call.gives(*items.fields.values(), items, finish=_null_if_empty)


def _bind_string_agg(call: _Call) -> Aggregate:
    call.require(is_text, "text")
    (separator,) = call.measure.options or (",",)
    kind = pa.large_string() if pa.types.is_large_string(plain(call.type)) else pa.string()
    finish = partial(_joined, pa.scalar(separator, kind))
    return call.gives(kind, *_bind_list(call).states, finish=finish)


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


def _spread(n: pa.ChunkedArray, total: pa.ChunkedArray, lost: int) -> Column:
    """A sample has `lost` one degree of freedom, and a population none."""
    freedom = n.fill_null(0).to_numpy() - lost
    return pa.array(total.to_numpy() / np.maximum(freedom, 1), mask=freedom < 1)


def _variance(lost: int, *moments: pa.ChunkedArray) -> Column:
    """Of `CoMoments`, it is the covariance."""
    return _spread(moments[0], moments[-1], lost)


def _deviation(lost: int, *moments: pa.ChunkedArray) -> Column:
    return pc.sqrt(_variance(lost, *moments))


def _correlation(*moments: pa.ChunkedArray) -> Column:
    n, _, x_squares, _, y_squares, products = (each.fill_null(0).to_numpy() for each in moments)
    with np.errstate(all="ignore"):
        return pa.array(products / (np.sqrt(x_squares) * np.sqrt(y_squares)), mask=n == 0)


def _boolean(column: pa.ChunkedArray) -> Column:
    return column.cast(pa.bool_())


def _null_if_empty(lists: pa.ChunkedArray) -> pa.ChunkedArray:
    return states.only_where(lists, pc.list_value_length(lists).fill_null(0).to_numpy() > 0)


def _joined(separator: pa.Scalar, lists: pa.ChunkedArray) -> Column:
    """Each list's texts in one. Nulls are skipped, and with nothing else the result is null."""
    joined = []
    for chunk in lists.chunks:
        texts = chunk.flatten().cast(separator.type)
        owners = np.repeat(np.arange(len(chunk)), chunk.value_lengths().fill_null(0))
        sizes = np.bincount(owners[np.asarray(texts.is_valid())], minlength=len(chunk))
        offsets, empty = np.append(0, np.cumsum(sizes)), pa.array(sizes == 0)
        present = pa.LargeListArray.from_arrays(offsets, texts.drop_null(), mask=empty)
        joined.append(pc.binary_join(present, separator))
    return pa.chunked_array(joined, separator.type)


_BINDERS: dict[str, Callable[[_Call], Aggregate]] = {
    "count": _bind_count,
    "sum": _bind_sum,
    "mean": _bind_mean,
    "product": partial(_bind_statistic, states.Fold, _itself),
    "var": partial(_bind_statistic, states.Moments, partial(_variance, 1)),
    "var_pop": partial(_bind_statistic, states.Moments, partial(_variance, 0)),
    "std": partial(_bind_statistic, states.Moments, partial(_deviation, 1)),
    "std_pop": partial(_bind_statistic, states.Moments, partial(_deviation, 0)),
    "covar_samp": partial(_bind_statistic, states.CoMoments, partial(_variance, 1)),
    "covar_pop": partial(_bind_statistic, states.CoMoments, partial(_variance, 0)),
    "corr": partial(_bind_statistic, states.CoMoments, _correlation),
    "min": partial(_bind_pick, states.Min),
    "max": partial(_bind_pick, states.Max),
    "first": partial(_bind_pick, states.First),
    "last": partial(_bind_pick, states.Last),
    "all": partial(_bind_test, states.Min),
    "any": partial(_bind_test, states.Max),
    "arg_min": partial(_bind_best, False),
    "arg_max": partial(_bind_best, True),
    "bit_and": partial(_bind_bits, "bitwise_and"),
    "bit_or": partial(_bind_bits, "bitwise_or"),
    "bit_xor": partial(_bind_bits, "bitwise_xor"),
    "list": _bind_list,
    "string_agg": _bind_string_agg,
}
