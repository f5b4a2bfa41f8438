"""A call of an aggregate or a window function as a term of `Reduction`s."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import pyarrow as pa
from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.base.plain_types import is_instant, is_number, is_text, plain
from mpcflow.expr.builder import Expr, lit, when
from mpcflow.expr.nodes import Call, Literal, Term
from mpcflow.expr.reductions import Reduction, outermost
from mpcflow.expr.terms import conjunction
from mpcflow.query.aggregates.calls import AGGREGATES, NAMES, OFFSETS, RANKINGS, Written
from mpcflow.query.aggregates.formulas import FORMULAS
from mpcflow.query.names import unknown
from mpcflow.query.scalars.casts import as_text
from mpcflow.query.scope import Scope

# The functions whose result depends on the order of their rows.
ORDERED = ("first", "last", "list", "string_agg", "mode", "arg_min", "arg_max")
_QUANTILES = ("median", "quantile", "quantile_disc")
_COUNTS = ("count", "count_distinct")


def term_of(call: Written, scope: Scope) -> Term:
    """The call, but for any ORDER BY inside it. Some take several reductions."""
    if call.name in FORMULAS:
        return _by_formula(call, scope)
    function, args, options = _function(call, scope)
    values = [scope.checked(arg) for arg in args]
    is_count_of_rows = function == "count" and len(values) > 1
    known = values if is_count_of_rows else values[:1] if call.ignores_nulls else []
    reduced = partial(_reduced, call, _tests(call, known, scope))
    kind = plain(scope.type_of(values[0])) if values else pa.null()
    if function in _QUANTILES:
        return _quantiles(call, function, partial(reduced, "quantile"), values[0], scope)
    if call.limit:
        if function != "list":
            raise MpcflowError(f"LIMIT is not supported in {call.name}.")
        size = lit(_positive(scope.whole_number(call.limit), call.name))._node
        return Call("list.head", (reduced(function, values), size))
    if function == "mean" and is_instant(kind):
        epoch = lit(pa.scalar(0, kind if pa.types.is_timestamp(kind) else pa.timestamp("us")))
        return (epoch + Expr(reduced(function, [(Expr(values[0]) - epoch)._node])))._node
    if function == "count_if":
        function, values = "sum", [_as_number(scope.condition(args[0]))]
    elif function in ("sum", "mean") and kind == pa.bool_():
        values = [_as_number(values[0])]
    elif function == "string_agg":
        values = [as_text(scope.value(values[0])).term]
    elif function == "count" and not call.distinct and all(map(_is_a_value, values)):
        values = []
    return reduced(function, values, options)


def _tests(call: Written, known: Sequence[Term], scope: Scope) -> list[Term]:
    """The conditions on the rows that count: FILTER, and that the `known` are not null."""
    tests = [scope.condition(call.where)] if call.where else []
    return [*tests, *(Call("is_not_null", (each,)) for each in known)]


def _reduced(
    call: Written,
    tests: Sequence[Term],
    function: str,
    values: Sequence[Term],
    options: tuple[object, ...] = (),
) -> Term:
    distinct = call.distinct and function not in ("min", "max", "any", "all", "count_distinct")
    if function == "count" and distinct:
        function, distinct = "count_distinct", False
    where = [conjunction(tests)] if tests else []
    return Reduction(function, (*values, *where), options, bool(where), distinct)


def _by_formula(call: Written, scope: Scope) -> Term:
    formula = FORMULAS[call.name]
    _require_arguments(call, len(inspect.signature(formula).parameters) - 1)
    if call.distinct:
        raise MpcflowError(f"DISTINCT is not supported in {call.name}. Put it in a subquery.")
    values = [scope.value(scope.checked(arg)).cast(pa.float64()).term for arg in call.args]
    tests = _tests(call, values, scope)

    def of(function: str, *args: Expr) -> Expr:
        return Expr(_reduced(call, tests, function, [each._node for each in args]))

    return formula(of, *map(Expr, values))._node


def reductions_in(term: Term) -> list[Reduction]:
    """The parts of what `term_of` gives that read many rows."""
    return list(dict.fromkeys(outermost(term)))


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
    if call.within_group and function in (*_QUANTILES, "mode"):
        args = [*(each.this for each in call.order), *args]
    if function in _QUANTILES:
        _require_arguments(call, 1 if function == "median" or call.within_group else 2)
        return function, args[:1], ()
    if function == "string_agg":
        _require_arguments(call, 1, 2)
        return function, args[:1], (_separator(args[1], scope) if args[1:] else ",",)
    if function != "count" or (len(args) > 1 and not call.distinct):
        _require_arguments(call, arity - len(args) + len(call.args))
    return function, args, ()


def _quantiles(
    call: Written,
    function: str,
    reduced: Callable[..., Term],
    value: Term,
    scope: Scope,
) -> Term:
    """One quantile, or a list of them. Only DuckDB's own `quantile` is discrete."""
    given = 0.5 if function == "median" else scope.constant(call.args[-1])
    shares: list[Any] = given if isinstance(given, list) and given else [given]
    if not all(isinstance(each, int | float | Decimal) and 0 <= each <= 1 for each in shares):
        raise MpcflowError(f"a quantile is a number from 0 to 1, or a list of them, not {given!r}.")
    kind = plain(scope.type_of(value))
    interpolates = call.name == "quantile" and scope.catalog.dialect != "duckdb"
    discrete = (function == "quantile_disc" and not interpolates) or is_text(kind)
    backwards = call.within_group and call.order[0].args.get("desc")
    if backwards and not is_number(kind):
        raise MpcflowError("a quantile in descending order is supported only for numbers.")

    def signed(term: Term) -> Term:
        return Call("negate", (term,)) if backwards else term

    options = ["discrete"] * discrete
    found = tuple(signed(reduced([signed(value)], (float(q), *options))) for q in shares)
    if not isinstance(given, list):
        return found[0]
    return when(Expr(found[0]).is_not_null(), Expr(Call("make_list", found)))._node


def _separator(node: exp.Expr, scope: Scope) -> str:
    return str(scope.value(scope.term(node)).known("a separator"))


def _positive(n: int, name: str) -> int:
    if n < 1:
        raise MpcflowError(f"{name} needs a number of at least 1, not {n}.")
    return n


def _require_arguments(call: Written, *allowed: int) -> None:
    if len(call.args) not in allowed:
        counts = " or ".join(str(int(count)) for count in allowed)
        raise MpcflowError(f"{call.name} takes {counts} arguments, not {len(call.args)}.")
