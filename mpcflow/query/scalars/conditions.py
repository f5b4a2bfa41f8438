"""Comparisons, AND, OR and NOT, and the expressions that choose among values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import pyarrow as pa
from pyarrow import types
from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.base.plain_types import is_number, is_text
from mpcflow.expr.nodes import Literal
from mpcflow.query.scalars.casts import alike, as_condition, widened
from mpcflow.query.scalars.registry import Sub, syntax, translates
from mpcflow.query.scalars.values import Value, call, constant, unless_null

_SYMBOLS = {exp.EQ: "==", exp.NEQ: "!=", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}


def joined(op: str, conditions: Iterable[Value]) -> Value:
    """`conditions` joined by `&` or `|`, which may be none."""
    first, *rest = list(conditions) or [constant(op == "&")]
    return reduce(partial(call, op), rest, first)


def _condition(node: exp.Expr, sub: Sub) -> Value:
    plainly = isinstance(node.unnest(), exp.Predicate | exp.Connector | exp.Not)
    return sub(node) if plainly else as_condition(sub(node))


@syntax(exp.And, exp.Or)
def _connective(node: exp.Connector, sub: Sub) -> Value:
    op = "&" if isinstance(node, exp.And) else "|"
    return joined(op, (_condition(each, sub) for each in node.flatten(unnest=False)))


@syntax(exp.Not)
def _not(node: exp.Not, sub: Sub) -> Value:
    return ~_condition(node.this, sub)


def _narrowed(value: Value, beside: Value) -> Value:
    """A midnight that meets dates is a date, so that files can be skipped by it."""
    if value.is_constant and value.type == pa.timestamp("us") and types.is_date(beside.type):
        day = value.cast(beside.type)
        return day if day.cast(value.type).term == value.term else value
    return value


def comparable(a: Value, b: Value) -> list[Value]:
    """The sides of a comparison, with the casts that SQL implies."""
    a, b = alike([a, b])
    if is_text(a.type) and is_number(b.type):
        a = a.cast(b.type)
    elif is_number(a.type) and is_text(b.type):
        b = b.cast(a.type)
    return [_narrowed(a, b), _narrowed(b, a)]


def compared(op: str, a: Value, b: Value) -> Value:
    """A comparison such as `<`."""
    if op in ("==", "!=") and types.is_nested(a.type):
        same = unless_null(call("identical", a, b), a, b)
        return same if op == "==" else ~same
    return call(op, *comparable(a, b))


def _same(a: Value, b: Value) -> Value:
    return call("coalesce", compared("==", a, b), a.is_null() & b.is_null())


def _row(node: exp.Expression, sub: Sub) -> list[Value]:
    """The values of `(a, b)`, or else the one value."""
    inner = node.unnest() if isinstance(node, exp.Paren) else node
    is_row = isinstance(inner, exp.Tuple) or (
        isinstance(inner, exp.Anonymous) and inner.name.lower() == "row"
    )
    return [sub(each) for each in (inner.expressions if is_row else [node])]


def _rows_compared(op: str, left: Sequence[Value], right: Sequence[Value]) -> Value:
    """In a row, as in DuckDB, null equals null and is above any value."""
    if len(left) != len(right):
        raise MpcflowError(f"a row of {len(left)} cannot be compared with one of {len(right)}.")
    if len(left) == 1:
        return compared(op, left[0], right[0])
    if op in ("==", "!="):
        same = joined("&", map(_same, left, right))
        return same if op == "==" else ~same
    pairs = zip(left, right, strict=True) if "<" in op else zip(right, left, strict=True)
    below = constant("=" in op)
    for a, b in reversed(list(pairs)):
        less = call("coalesce", compared("<", a, b), ~a.is_null() & b.is_null())
        below = less | (_same(a, b) & below)
    return below


def quantified(test: Callable[[Value], Value], node: exp.Expression, sub: Sub) -> Value:
    """`test` of an operand, or of ANY or ALL of a list that is written out."""
    if not _is_quantifier(node):
        return test(sub(node))
    listed = (node.expressions[0] if isinstance(node, exp.Anonymous) else node.this).unnest()
    if not _is_written_out(listed):
        raise MpcflowError("ANY and ALL need a query, or a list that is written out.")
    op = "|" if isinstance(node, exp.Any) else "&"
    return joined(op, (test(sub(each)) for each in listed.expressions))


def _is_written_out(values: exp.Expression) -> bool:
    return isinstance(values.unnest(), exp.Tuple | exp.Array)


def _is_quantifier(node: exp.Expression) -> bool:
    named = isinstance(node, exp.Anonymous) and node.name.lower() == "all" and node.expressions
    return bool(named) or isinstance(node, exp.Any | exp.All)


@syntax(*_SYMBOLS)
def _comparison(node: Any, sub: Sub) -> Value:
    op, right = _SYMBOLS[type(node)], node.expression
    if not _is_quantifier(right):
        return _rows_compared(op, _row(node.this, sub), _row(right, sub))
    if op == "==" and isinstance(right, exp.Any) and not _is_written_out(right.this):
        return _equals_any(sub(node.this), sub(right.this))
    return quantified(partial(compared, op, sub(node.this)), right, sub)


@syntax(exp.NullSafeEQ, exp.NullSafeNEQ)
def _distinctness(node: exp.Binary, sub: Sub) -> Value:
    left, right = _row(node.this, sub), _row(node.expression, sub)
    same = _same(*left, *right) if len(left + right) == 2 else _rows_compared("==", left, right)
    return same if isinstance(node, exp.NullSafeEQ) else ~same


@syntax(exp.Is)
def _is(node: exp.Is, sub: Sub) -> Value:
    if isinstance(node.expression, exp.Null):
        test = sub(node.this).is_null()
    elif isinstance(node.expression, exp.Boolean):
        truth = _condition(node.this, sub)
        test = call("coalesce", truth if node.expression.this else ~truth, False)
    else:
        raise MpcflowError("IS must be followed by NULL, TRUE, FALSE or DISTINCT FROM.")
    return ~test if node.args.get("negate") else test


@translates(exp.Between)
def _between(value: Value, low: Value, high: Value, *, symmetric: bool = False) -> Value:
    within = compared(">=", value, low) & compared("<=", value, high)
    return within | _between(value, high, low) if symmetric else within


@translates(exp.Contains, "contains")
def _contains(whole: Value, part: Value) -> Value:
    if is_text(whole.type):
        return call("str.contains", whole, part, literal=True)
    return call("list.contains", whole, part)


def _equals_any(value: Value, values: Value) -> Value:
    """As IN of a query that gives the list's items."""
    found = _contains(values, value)
    has_null = call("list.len", values) > call("list.len", call("list.drop_nulls", values))
    return call("when", values.is_null(), False, found | ~has_null, found)


@syntax(exp.In)
def _in(node: exp.In, sub: Sub) -> Value:
    if unnest := node.args.get("unnest"):
        return _equals_any(sub(node.this), sub(unnest.expressions[0]))
    if field := node.args.get("field"):
        return _contains(sub(field), sub(node.this))
    row, listed = _row(node.this, sub), [_row(each, sub) for each in node.expressions]
    if listed and all(len(each) == len(row) == 1 and each[0].is_constant for each in listed):
        pairs = [comparable(row[0], each) for (each,) in listed]
        members = call("make_list", *(each for _, each in pairs)).term
        flat = len({left.term for left, _ in pairs}) == 1 and not types.is_nested(row[0].type)
        if isinstance(members, Literal) and flat:
            return call("is_in", pairs[0][0], options=(members.scalar.values,))
    return joined("|", (_rows_compared("==", row, each) for each in listed))


def _results(values: Sequence[Value]) -> list[Value]:
    return widened(alike(values))


def _case_of(tests: Sequence[Value], values: Sequence[Value]) -> Value:
    """`values` has one for each test, and perhaps one for the rest."""
    results = _results(values)
    branches = (each for pair in zip(tests, results, strict=False) for each in pair)
    return call("when", *branches, *results[len(tests) :])


@syntax(exp.Case)
def _case(node: exp.Case, sub: Sub) -> Value:
    branches, rest = node.args["ifs"], node.args.get("default")
    if node.this is None:
        tests = [_condition(each.this, sub) for each in branches]
    else:
        subject = _row(node.this, sub)
        tests = [_rows_compared("==", subject, _row(each.this, sub)) for each in branches]
    values = [*(each.args["true"] for each in branches), *([rest] if rest else [])]
    return _case_of(tests, [sub(each) for each in values])


@translates(exp.If, "if")
def _if(test: Value, then: Value, otherwise: Value | None = None) -> Value:
    return _case_of([as_condition(test)], [then, otherwise] if otherwise else [then])


@translates(exp.Nvl2)
def _nvl2(value: Value, then: Value, otherwise: Value | None = None) -> Value:
    return _if(~value.is_null(), then, otherwise)


@translates(exp.Coalesce, "coalesce", "ifnull")
def _coalesce(first: Value, *rest: Value, is_nvl: bool = False, is_null: bool = False) -> Value:
    return call("coalesce", *_results([first, *rest]))


@translates(exp.Nullif, "nullif")
def nullif(value: Value, unwanted: Value) -> Value:
    """The value, or null where it is `unwanted`."""
    return call("when", compared("==", value, unwanted), None, value)


def _extreme(function: str, first: Value, *rest: Value, ignore_nulls: bool = True) -> Value:
    found = call(function, *_results([first, *rest]))
    nulls = joined("|", (each.is_null() for each in (first, *rest)))
    return found if ignore_nulls else call("when", ~nulls, found)


translates(exp.Greatest, "greatest")(partial(_extreme, "greatest"))
translates(exp.Least, "least")(partial(_extreme, "least"))


@translates("error")
def _error(message: Value) -> Value:
    return call("fail", message, options=(message.known("the message of error"),))
