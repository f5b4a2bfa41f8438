"""Aggregates by group, or over all rows, with combiners."""

from __future__ import annotations

from collections.abc import Mapping

from toolz import groupby

from mpcflow.compute.key_types import require_keys
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Algorithm, Bound, Context
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators.aggregate.functions import bind
from mpcflow.operators.aggregate.kernels import Combine, Finish, SideBySide
from mpcflow.operators.combining import COMBINED, HashGroups
from mpcflow.physical.routers import Gather

# For each output column, the input column and the function.
Requests = Mapping[str, tuple[str, str]]


@lowers(nodes.Regroup)
def _regroup(node: nodes.Regroup, context: Context, flow: Relation) -> Algorithm:
    """Bring each group to one server. One round; L = O(IN/p + the largest group)."""
    bound = Bound("IN/p", lambda p, inputs, output: inputs[0] / p)
    return Algorithm("hash", flow.shuffle(HashGroups(*node.keys), name="group_by"), bound)


@lowers(nodes.Aggregate)
def _aggregate(node: nodes.Aggregate, context: Context, flow: Relation) -> Algorithm:
    """One row for each group. One round; each server sends a group once, so L = O(IN/p + p).

    count_distinct takes a round before that, which spreads a heavy group's values over the servers.
    """
    stage, keys = node.name, node.keys
    requests = {each.name: ((*each.columns, "*")[0], each.function) for each in node.outputs}
    require_keys(flow.schema, keys, stage)
    plain = {name: each for name, each in requests.items() if each[1] != "count_distinct"}
    counted = groupby(lambda name: requests[name][0], [n for n in requests if n not in plain])

    first, *others = [
        *([_combined(flow, keys, plain, stage)] if plain or not counted else []),
        *(_count_distinct(flow, keys, column, names, stage) for column, names in counted.items()),
    ]
    result = first.map_partitions(SideBySide(keys, list(requests)), *others) if others else first
    strategy = "combine and hash" if keys else "combine and gather"
    return Algorithm(strategy, result, _bound(bool(keys), len(counted), 1 + len(others)))


def _combined(flow: Relation, keys: tuple[str, ...], requests: Requests, stage: str) -> Relation:
    aggregates = [bind(name, *request, flow.schema) for name, request in requests.items()]
    states = flow.map_partitions(Combine.of(keys, aggregates))
    together = states.shuffle(HashGroups(*keys) if keys else Gather(), name=stage)
    return together.map_partitions(Finish(keys, aggregates))


def _count_distinct(
    flow: Relation, keys: tuple[str, ...], column: str, names: list[str], stage: str
) -> Relation:
    require_keys(flow.schema, [column], f"agg: {names[0]}=({column!r}, 'count_distinct')")
    values = _combined(flow, keys if column in keys else (*keys, column), {}, f"{stage}.distinct")
    return _combined(values, keys, dict.fromkeys(names, (column, "count")), stage)


def _bound(keyed: bool, counted: int, branches: int) -> Bound:
    if counted:
        formula = "IN/p + p" if branches == 1 else f"{branches}·(IN/p + p)"
        return Bound(formula, lambda p, inputs, _: branches * (inputs[0] / p + p), worst_case=True)
    return COMBINED if keyed else Bound("p", lambda p, inputs, output: p)
