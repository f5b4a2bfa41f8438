"""A call of an aggregate or a window function as a `Reduction`."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.base.plain_types import is_text, plain
from mpcflow.expr.builder import Expr
from mpcflow.expr.nodes import Literal, Term
from mpcflow.expr.reductions import Reduction
from mpcflow.expr.terms import conjunction
from mpcflow.query.functions import AGGREGATES, NAMES, OFFSETS, RANKINGS, Written
from mpcflow.query.names import unknown
from mpcflow.query.scope import Scope

# The functions whose result depends on the order of their rows.
ORDERED = ("first", "last", "list", "string_agg")
_QUANTILES = ("median", "quantile", "quantile_disc")
_COUNTS = ("count", "count_distinct")


def reduction_of(call: Written, scope: Scope) -> Reduction:
    """The call, but for any ORDER BY inside it."""
    function, args, options = _function(call, scope)
    values = [scope.checked(arg) for arg in args]
    tests = [scope.condition(call.where)] if call.where else []
    if call.ignores_nulls and values:
        tests.append((~Expr(values[0]).is_null())._node)
    distinct = call.distinct and function not in ("min", "max", "any", "all", "count_distinct")
    if function == "count" and distinct:
        function, distinct = "count_distinct", False
    if function == "count_if":
        function, values = "sum", [_as_number(scope.condition(args[0]))]
    elif function in ("sum", "mean") and scope.type_of(values[0]) == pa.bool_():
        values = [_as_number(values[0])]
    elif function == "string_agg" and not is_text(plain(scope.type_of(values[0]))):
        values = [scope.term(exp.cast(args[0], "text"))]
    elif function == "count" and values and _is_a_value(values[0]):
        values = []
    where = [conjunction(tests)] if tests else []
    return Reduction(function, (*values, *where), options, bool(where), distinct)


def is_count(reduction: Reduction) -> bool:
    """Whether it is 0 for no rows, where other aggregates are null."""
    return reduction.function in _COUNTS


def _as_number(condition: Term) -> Term:
    return Expr(condition).cast("int64")._node


def _is_a_value(term: Term) -> bool:
    return isinstance(term, Literal) and term.scalar.is_valid


def _function(call: Written, scope: Scope) -> tuple[str, Sequence[exp.Expr], tuple[object, ...]]:
    """Our function, the arguments that it reads in each row, and the constant ones."""
    name, args = call.name, call.args
    if name in RANKINGS:
        _require_arguments(call, name == "ntile")
        return name, (), tuple(_positive(scope.whole_number(arg), name) for arg in args)
    if name in OFFSETS:
        _require_arguments(call, *((2,) if name == "nth_value" else (1, 2, 3)))
        n = scope.whole_number(args[1]) if len(args) > 1 else 1
        if name == "nth_value":
            return name, args[:1], (_positive(n, name),)
        name = name if n >= 0 else {"lag": "lead", "lead": "lag"}[name]
        return name, [args[0], *args[2:]], (abs(n),)
    if name not in AGGREGATES:
        raise unknown("aggregate", name, NAMES)
    function, arity = AGGREGATES[name]
    if call.within_group and function not in ORDERED:
        args = [*(each.this for each in call.order), *args]
    if function in _QUANTILES:
        return "quantile", args[:1], _quantile(function, call, args[1:], scope)
    if function == "string_agg":
        _require_arguments(call, 1, 2)
        return function, args[:1], (str(scope.constant(args[1])) if args[1:] else ",",)
    if function != "count" or (len(args) > 1 and not call.distinct):
        _require_arguments(call, arity - len(args) + len(call.args))
    return function, args, ()


def _quantile(
    function: str, call: Written, shares: Sequence[exp.Expr], scope: Scope
) -> tuple[object, ...]:
    _require_arguments(call, 1 if function == "median" or call.within_group else 2)
    share = scope.constant(shares[0]) if shares else 0.5
    if isinstance(share, list | str | None) or not 0 <= share <= 1:
        raise MpcflowError(f"a quantile is one number from 0 to 1, not {share!r}.")
    backwards = call.within_group and call.order[0].args.get("desc")
    value = (call.order[0].this if call.within_group else call.args[0]).copy()
    discrete = function == "quantile_disc" or is_text(plain(scope.type_of(scope.term(value))))
    if backwards and discrete:
        raise MpcflowError("percentile_disc in descending order is not supported. Leave out DESC.")
    return (float(1 - share if backwards else share), *["discrete"] * discrete)


def _positive(n: int, name: str) -> int:
    if n < 1:
        raise MpcflowError(f"{name} needs a number of at least 1, not {n}.")
    return n


def _require_arguments(call: Written, *allowed: int) -> None:
    if len(call.args) not in allowed:
        counts = " or ".join(str(int(count)) for count in allowed)
        raise MpcflowError(f"{call.name} takes {counts} arguments, not {len(call.args)}.")
