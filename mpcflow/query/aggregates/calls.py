"""Calls of aggregates and window functions: their names, and the clauses around them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from sqlglot import exp

from mpcflow.query.aggregates.formulas import FORMULAS
from mpcflow.query.text import unsupported

# Each name, sqlglot's if it has one, with our function and how many values that takes.
AGGREGATES = {
    name: (function, arity)
    for arity, functions in {
        1: {
            "count": "count",
            "count_if": "count_if",
            "count_distinct": "approx_distinct",
            "sum": "sum fsum",
            "mean": "avg mean favg",
            "min": "min",
            "max": "max",
            "var": "variance",
            "std": "stddev stddev_samp",
            "var_pop": "variance_pop",
            "std_pop": "stddev_pop",
            "first": "first first_value any_value arbitrary",
            "last": "last last_value",
            "list": "array_agg array_unique_agg",
            "any": "logical_or",
            "all": "logical_and every",
            "product": "product",
            "bit_and": "bitwise_and_agg",
            "bit_or": "bitwise_or_agg",
            "bit_xor": "bitwise_xor_agg",
            "mode": "mode",
            "median": "median",
            "quantile": "percentile_cont",
            "quantile_disc": "percentile_disc quantile approx_quantile",
            "string_agg": "group_concat",
        },
        2: {
            "corr": "corr",
            "covar_pop": "covar_pop",
            "covar_samp": "covar_samp",
            "arg_min": "arg_min",
            "arg_max": "arg_max",
        },
        0: {"count": "count_star"},
    }.items()
    for function, names in functions.items()
    for name in names.split()
}
RANKINGS = ("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile")
OFFSETS = ("lag", "lead", "nth_value")
_KNOWN = {*AGGREGATES, *FORMULAS, *RANKINGS}
NAMES = sorted({*_KNOWN, *OFFSETS, "string_agg", "bool_and", "bool_or", "quantile_cont", "list"})
_EXTREMES = ("min", "max", "arg_min", "arg_max")
_SKIP_NULLS = ("any_value", "array_unique_agg")

GROUPINGS = exp.Grouping, exp.GroupingId
_MODIFIERS = (exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup)


@dataclass(frozen=True)
class Written:
    """A call with the clauses that may stand in and around it."""

    name: str
    args: list[exp.Expr]
    where: exp.Expr | None
    distinct: bool
    ignores_nulls: bool
    order: list[exp.Ordered]
    within_group: bool
    limit: exp.Expr | None = None  # of a list


def is_aggregate(node: exp.Expr) -> bool:
    """Whether `node` is an aggregate or a window function, with whatever modifies it."""
    while isinstance(node, _MODIFIERS):
        node = node.this
    if isinstance(node, GROUPINGS):
        return False
    return isinstance(node, exp.AggFunc) or _name(node) in _KNOWN


def _name(node: exp.Expr) -> str:
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    return node.sql_name().lower() if isinstance(node, exp.Func) else ""


def written(node: exp.Expr) -> Written:
    """Take a call apart."""
    around: dict[type, Any] = {}
    while isinstance(node, _MODIFIERS):
        around[type(node)] = node.args.get("expression")
        node = node.this
    if node.args.get("from_first") is False:
        raise unsupported(node, "FROM LAST", "Reverse the window's order.")
    if node.args.get("include_nulls"):
        raise unsupported(node, advice="Use first(value ORDER BY key).")
    args: list[exp.Expr] = []
    order, distinct = around.get(exp.WithinGroup), isinstance(node, exp.ArrayUniqueAgg)
    given = [node.args.get(key) for key in node.arg_types]
    for arg in (
        each for value in given for each in (value if isinstance(value, list) else [value])
    ):
        if isinstance(arg, exp.IgnoreNulls):
            around[exp.IgnoreNulls], arg = None, arg.this
        if isinstance(arg, exp.Limit):
            around[exp.Limit], arg = arg.expression, arg.this
        if isinstance(arg, exp.Order):
            order, arg = arg, arg.this
        if isinstance(arg, exp.Distinct):
            distinct = True
            args += arg.expressions
        elif isinstance(arg, exp.Expr) and not isinstance(arg, exp.Star | exp.Identifier):
            args.append(arg)
    where = around.get(exp.Filter)
    call = Written(
        _name(node),
        args,
        where.this if isinstance(where, exp.Where) else where,
        distinct,
        exp.IgnoreNulls in around or _name(node) in _SKIP_NULLS or "nulls_excluded" in node.args,
        order.expressions if order else [],
        exp.WithinGroup in around,
        around.get(exp.Limit),
    )
    return _as_list(call) if node.args.get("count") and call.name in _EXTREMES else call


def _as_list(call: Written) -> Written:
    """max(x, 3) and arg_max(x, key, 3) are the first three of a list in order."""
    value, key, limit = call.args[0], call.args[-2], call.args[-1]
    order = exp.Ordered(this=key.copy(), desc=call.name.endswith("max"), nulls_first=False)
    known = exp.and_(*(each.is_(exp.null()).not_() for each in (value, key)), call.where)
    return replace(call, name="array_agg", args=[value], where=known, order=[order], limit=limit)
