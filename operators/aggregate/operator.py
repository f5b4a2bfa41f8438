"""Aggregates by group, or over all rows, with combiners."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from toolz import groupby

from mpcflow.base.errors import MpcflowError, require_choice, require_distinct
from mpcflow.compute.key_types import require_keys
from mpcflow.logical.lowering import Algorithm, Bound, Setting, expand
from mpcflow.operators.aggregate.functions import FUNCTIONS, bind
from mpcflow.operators.aggregate.kernels import Combine, Finish, SideBySide
from mpcflow.operators.combining import COMBINED, HashGroups
from mpcflow.physical.routers import Gather

if TYPE_CHECKING:
    from mpcflow.api.flow import Flow

# For each output column, the input column and the function.
Requests = Mapping[str, tuple[str, str]]


def aggregate(flow: Flow, keys: tuple[str, ...], requests: Requests) -> Flow:
    """One row for each group. One round; each server sends a group once, so L = O(IN/p + p).

    count_distinct takes a round before that, which spreads a heavy group's values over the servers.
    """
    if not keys and not requests:
        raise MpcflowError('agg: name at least one aggregate, as in agg(n=("*", "count")).')
    require_distinct([*keys, *requests], "agg")
    checked = {name: _checked(name, request) for name, request in requests.items()}
    name = "group_by" if keys else "agg"
    return expand(name, partial(_build, name, keys, checked), flow)


def _build(
    stage: str, keys: tuple[str, ...], requests: Requests, setting: Setting, flow: Flow
) -> Algorithm:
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


def _combined(flow: Flow, keys: tuple[str, ...], requests: Requests, stage: str) -> Flow:
    aggregates = [bind(name, *request, flow.schema) for name, request in requests.items()]
    states = flow.map_partitions(Combine.of(keys, aggregates))
    together = states.shuffle(HashGroups(*keys) if keys else Gather(), name=stage)
    return together.map_partitions(Finish(keys, aggregates))


def _count_distinct(
    flow: Flow, keys: tuple[str, ...], column: str, names: list[str], stage: str
) -> Flow:
    require_keys(flow.schema, [column], f"agg: {names[0]}=({column!r}, 'count_distinct')")
    values = _combined(flow, keys if column in keys else (*keys, column), {}, f"{stage}.distinct")
    return _combined(values, keys, dict.fromkeys(names, (column, "count")), stage)


def _bound(keyed: bool, counted: int, branches: int) -> Bound:
    if counted:
        formula = "IN/p + p" if branches == 1 else f"{branches}·(IN/p + p)"
        return Bound(formula, lambda p, inputs, _: branches * (inputs[0] / p + p), worst_case=True)
    return COMBINED if keyed else Bound("p", lambda p, inputs, output: p)


def _checked(name: str, request: object) -> tuple[str, str]:
    if not (
        isinstance(request, tuple | list) and len(request) == 2 and isinstance(request[0], str)
    ):
        raise MpcflowError(
            f'agg: {name} is {request!r}. Give (column, function), as in {name}=("price", "sum").'
        )
    column, function = request
    require_choice(function, FUNCTIONS, f"agg: the function of {name}")
    if column == "*" and function != "count":
        raise MpcflowError(f'agg: "*" goes only with "count". Name a column for {function}.')
    return column, function
