"""Arithmetic, and the functions of numbers."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import pyarrow as pa
from pyarrow import types
from sqlglot import exp

from mpcflow.base.plain_types import is_number
from mpcflow.expr.functions.maths import OF_A_FLOAT
from mpcflow.query.scalars.casts import alike, is_span, is_text_literal, widened
from mpcflow.query.scalars.conditions import nullif
from mpcflow.query.scalars.intervals import interval
from mpcflow.query.scalars.registry import Sub, same_as, syntax, translates
from mpcflow.query.scalars.values import Value, arrow, call, constant

_SYMBOLS = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.IntDiv: "//", exp.Mod: "%"}
_BITS = {
    exp.BitwiseAnd: "bit_wise_and",
    exp.BitwiseOr: "bit_wise_or",
    exp.BitwiseXor: "bit_wise_xor",
    exp.BitwiseLeftShift: "shift_left_checked",
    exp.BitwiseRightShift: "shift_right_checked",
}
_CLASSES = {getattr(exp, name.title(), None) or name: name for name in (*OF_A_FLOAT, "cbrt")}


@syntax(*_SYMBOLS)
def _arithmetic(node: Any, sub: Sub) -> Value:
    chain = [node]  # a + b + c leans left, and may be longer than the stack is deep
    while type(chain[-1].this) in _SYMBOLS:
        chain.append(chain[-1].this)
    left = sub(chain[-1].this)
    for step in reversed(chain):
        op, right = _SYMBOLS[type(step)], sub(step.expression)
        if step.args.get("typed") and types.is_integer(left.type) and types.is_integer(right.type):
            op = "//"
        left = computed(op, left, nullif(right, constant(0)) if step.args.get("safe") else right)
    return left


def computed(op: str, a: Value, b: Value) -> Value:
    """An operator such as `+`."""
    if op == "+" and types.is_time(b.type) and types.is_date(a.type):
        return a + (b - constant(0, b.type))
    if op == "+" and is_text_literal(b) and types.is_timestamp(a.type):
        b = interval(b.known("an interval"))
    if is_text_literal(a) and is_span(b.type):
        a = a.cast(pa.timestamp("us"))
    if is_text_literal(a) or is_text_literal(b) or (op == "-" and types.is_timestamp(b.type)):
        a, b = alike([a, b])
    return call(op, *widened([a, b]))


@translates(exp.Neg)
def _negated(value: Value) -> Value:
    return value * -1 if types.is_interval(value.type) else call("negate", value)


def _bitwise(name: str, a: Value, b: Value) -> Value:
    return arrow(name, a, b)


for _kind, _name in _BITS.items():
    translates(_kind)(partial(_bitwise, _name))
for _key, _name in _CLASSES.items():
    same_as(_name, 1, _key, _name)

same_as("**", 2, exp.Pow, "pow", "power")
same_as("gcd", 2, "gcd")
translates("lcm")(lambda a, b: call("abs", a // call("clip", call("gcd", a, b), 1, None) * b))
same_as("abs", 1, exp.Abs, "abs")
same_as("sign", 1, exp.Sign, "sign")
same_as("log", 1, exp.Ln, "ln")
same_as("atan2", 2, exp.Atan2, "atan2")
same_as("is_nan", 1, exp.IsNan, "isnan")
same_as("is_infinite", 1, exp.IsInf, "isinf")
same_as("is_finite", 1, "isfinite")
translates(exp.BitwiseNot)(lambda value: arrow("bit_wise_not", value))
translates(exp.Pi, "pi")(lambda: constant(math.pi))
translates(exp.Degrees, "degrees")(lambda angle: computed("*", angle, constant(180 / math.pi)))
translates(exp.Radians, "radians")(lambda angle: computed("*", angle, constant(math.pi / 180)))
translates(exp.Cot, "cot")(lambda angle: constant(1.0) / call("tan", angle))
translates(exp.SafeDivide)(lambda a, b: a / nullif(b, constant(0)))


@translates(exp.Log, "log", "log2")
def _log(first: Value, number: Value | None = None) -> Value:
    return call("log", number, first) if number else call("log10", first)


def _whole(function: str, number: Value) -> Value:
    return call(function, number.cast(pa.float64()) if types.is_integer(number.type) else number)


translates(exp.Floor, "floor")(partial(_whole, "floor"))
translates(exp.Ceil, "ceil", "ceiling")(partial(_whole, "ceil"))


def _rounded(mode: str | None, number: Value, places: Value | None = None) -> Value:
    if places and not places.is_constant and types.is_decimal(number.type):
        number = number.cast(pa.float64())
    if places and is_number(places.type):
        places = places.cast(pa.int32())
    options: dict[str, Any] = {"mode": mode} if mode else {}
    return call("round", number, places or 0, **options)


translates(exp.Round, "round")(partial(_rounded, None))
translates(exp.Trunc, "trunc")(partial(_rounded, "to_zero"))
translates("round_even", "roundbankers")(partial(_rounded, "half_to_even"))
