"""Aggregates by group, or over all rows, with combiners."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from toolz import groupby

from mpcflow.base.errors import MpcflowError, require_columns
from mpcflow.base.plain_types import plain
from mpcflow.compute.key_types import require_keys
from mpcflow.compute.tables import fresh_name
from mpcflow.expr.builder import col
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Algorithm, Bound, Context
from mpcflow.logical.nodes import Measure
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators.aggregate.functions import bind
from mpcflow.operators.aggregate.kernels import Combine, Finish, SideBySide
from mpcflow.operators.combining import COMBINED, HashGroups
from mpcflow.operators.window.quantiles import quantiles
from mpcflow.physical.routers import Gather, Hash, Router

_QUANTILES = ("quantile", "median")
# With `distinct`, these need each value's repeats removed beforehand. Others are not changed by
# repeats, or remove them by themselves.
_SEE_REPEATS = (
    *("count", "sum", "mean", "product", "bit_xor"),
    *("var", "var_pop", "std", "std_pop", "covar_samp", "covar_pop", "corr"),
)


@lowers(nodes.Regroup)
def _regroup(node: nodes.Regroup, context: Context, flow: Relation) -> Algorithm:
    """Bring each group to one server. One round; L = O(IN/p + the largest group)."""
    bound = Bound("IN/p", lambda p, inputs, output: inputs[0] / p)
    return Algorithm("hash", flow.shuffle(HashGroups(*node.keys), name="group_by"), bound)


@lowers(nodes.Aggregate)
def _aggregate(node: nodes.Aggregate, context: Context, flow: Relation) -> Algorithm:
    """One row for each group. One round; each server sends a group once, so L = O(IN/p + p).

    Distinct values and modes take a round before that, which spreads a heavy group's values over
    the servers. Quantiles take a sort.
    """
    stage, keys = node.name, node.keys
    _check(flow, node)
    by_method = groupby(_method, map(_spelled_out, node.outputs))
    ranked = by_method.get("sort", [])
    sorts = len({(each.columns, each.where, each.distinct) for each in ranked})
    if by_method.keys() == {"sort"}:
        result = quantiles(flow, context, keys, ranked, stage)
        return Algorithm("sort and select", result, _bound(sorts, combining=False))

    # A sort moves rows whatever they lie by, so then all branches meet by the hash of all keys.
    hashed = Hash if ranked else HashGroups
    groups = _Groups(keys, hashed(*keys) if keys else Gather(), stage)
    branches = list(_branches(flow, groups, by_method))
    if ranked:
        found = quantiles(flow, context, keys, ranked, stage)
        branches.append(found.shuffle(groups.router, name=stage) if keys else found)
    first, *others = branches
    names = [each.name for each in node.outputs]
    result = first.map_partitions(SideBySide(keys, names), *others) if others else first
    if by_method.keys() <= {"combine"}:
        bound = COMBINED if keys else Bound("p", lambda p, inputs, output: p)
    else:
        bound = _bound(len(branches) + max(0, sorts - 1), combining=True)
    return Algorithm("combine and hash" if keys else "combine and gather", result, bound)


def _check(flow: Relation, node: nodes.Aggregate) -> None:
    schema = flow.schema
    require_keys(schema, node.keys, node.name)
    for each in node.outputs:
        where = f"agg: {each}"
        read = [*each.columns, *([] if each.where is None else [each.where])]
        require_columns(schema, [n for n in read if schema.get_field_index(n) < 0], where)
        if each.distinct or each.function in ("count_distinct", "mode"):
            require_keys(schema, each.columns, where)
        test = pa.bool_() if each.where is None else plain(schema.field(each.where).type)
        if test not in (pa.bool_(), pa.null()):
            raise MpcflowError(f"{where}: the filter is {test}, not a condition (true or false).")


def _spelled_out(measure: Measure) -> Measure:
    if measure.function == "count_distinct":
        return replace(measure, function="count", distinct=True)
    return measure


def _method(measure: Measure) -> str:
    if measure.function in _QUANTILES:
        return "sort"
    if measure.function == "mode":
        return "mode"
    return "distinct" if measure.distinct and measure.function in _SEE_REPEATS else "combine"


@dataclass(frozen=True)
class _Groups:
    """Groups with equal `keys`, which meet in a `stage`."""

    keys: tuple[str, ...]
    router: Router
    stage: str

    def combined(self, flow: Relation, measures: Sequence[Measure]) -> Relation:
        """A row for each group, from each server's states."""
        aggregates = [bind(each, flow.schema) for each in measures]
        states = flow.map_partitions(Combine.of(self.keys, aggregates))
        together = states.shuffle(self.router, name=self.stage)
        return together.map_partitions(Finish(self.keys, aggregates))

    def split_by(self, columns: Sequence[str]) -> _Groups:
        """A group for each value of `columns` in each of these."""
        keys = tuple(dict.fromkeys([*self.keys, *columns]))
        return _Groups(keys, HashGroups(*keys), f"{self.stage}.distinct")


def _branches(
    flow: Relation, groups: _Groups, by_method: Mapping[str, list[Measure]]
) -> Iterator[Relation]:
    """Flows that hold the same groups on the same servers, each with some of the measures."""
    if "combine" in by_method or not by_method:
        yield groups.combined(flow, by_method.get("combine", []))
    for alike in groupby(lambda each: each.columns, by_method.get("distinct", [])).values():
        yield _of_distinct_values(flow, groups, alike)
    for each in by_method.get("mode", []):
        yield _mode(flow, groups, each)


def _of_distinct_values(flow: Relation, groups: _Groups, measures: Sequence[Measure]) -> Relation:
    """Measures of the same columns. A value is sent once, with the filters that it ever met."""
    columns = measures[0].columns
    filters = dict.fromkeys(each.where for each in measures if each.where is not None)
    met = {where: fresh_name(f"{where} (ever)", flow.schema) for where in filters}
    flags = [Measure(name, "any", (where,)) for where, name in met.items()]
    values = groups.split_by(columns).combined(flow, flags)

    def of_values(measure: Measure) -> Measure:
        counts_rows = measure.function == "count" and len(columns) > 1
        where = None if measure.where is None else met[measure.where]
        return replace(measure, columns=() if counts_rows else columns, where=where)

    return groups.combined(values, [*map(of_values, measures)])


def _mode(flow: Relation, groups: _Groups, measure: Measure) -> Relation:
    """The most frequent value and, of several such, the one that occurs first."""
    row, first, times = (fresh_name(name, flow.schema) for name in ("row", "first", "times"))
    tally = [
        Measure(first, "min", (row,), where=measure.where),
        Measure(times, "count", (), where=measure.where),
    ]
    values = groups.split_by(measure.columns).combined(flow.with_row_index(row), tally)
    values = values.with_columns(**{first: -col(first)})
    by = (first,) if measure.distinct else (times, first)
    return groups.combined(values, [Measure(measure.name, "arg_max", (*measure.columns, *by))])


def _bound(times: int, *, combining: bool) -> Bound:
    """For `times` stages in one round, each a sort or, if `combining`, of combined states."""
    formula = "IN/p + p" if combining else "IN/p"
    return Bound(
        formula if times == 1 else f"{times}·({formula})",
        lambda p, inputs, output: times * (inputs[0] / p + p * combining),
        worst_case=combining,
    )
