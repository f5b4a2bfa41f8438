"""Aggregates by group, or over all rows, with combiners."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa
from toolz import groupby

from mpcflow.base.errors import MpcflowError, require_columns
from mpcflow.base.plain_types import plain
from mpcflow.compute.key_types import require_keys
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Algorithm, Bound, Context
from mpcflow.logical.nodes import Measure
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators.aggregate.branches import Meeting, branches
from mpcflow.operators.aggregate.kernels import SideBySide
from mpcflow.operators.combining import COMBINED, HashGroups
from mpcflow.operators.window.quantiles import quantiles
from mpcflow.physical.routers import Gather, Hash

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
    groups = Meeting(keys, hashed(*keys) if keys else Gather(), stage)
    flows = list(branches(flow, groups, by_method))
    if ranked:
        found = quantiles(flow, context, keys, ranked, stage)
        flows.append(found.shuffle(groups.router, name=f"{stage}.quantiles") if keys else found)
    first, *others = flows
    names = [each.name for each in node.outputs]
    result = first.map_partitions(SideBySide(keys, names), *others) if others else first
    if by_method.keys() <= {"combine"}:
        bound = COMBINED if keys else Bound("p", lambda p, inputs, output: p)
    else:
        bound = _bound(len(flows) + max(0, sorts - 1), combining=True)
    return Algorithm("combine and hash" if keys else "combine and gather", result, bound)


def _check(flow: Relation, node: nodes.Aggregate) -> None:
    schema = flow.schema
    require_keys(schema, node.keys, node.name)
    for each in node.outputs:
        where = f"agg: {each}"
        read = [*each.columns, *([] if each.where is None else [each.where])]
        if any(schema.get_field_index(name) < 0 for name in read):
            require_columns(schema, read, where)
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


def _bound(times: int, *, combining: bool) -> Bound:
    """For `times` stages in one round, each a sort or, if `combining`, of combined states."""
    formula = "IN/p + p" if combining else "IN/p"
    return Bound(
        formula if times == 1 else f"{times}·({formula})",
        lambda p, inputs, output: times * (inputs[0] / p + p * combining),
        worst_case=combining,
    )
