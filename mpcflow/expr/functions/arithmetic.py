"""The arithmetic operators, which mean one thing for numbers, and others for text and times."""

from __future__ import annotations

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base.plain_types import is_number, is_text
from mpcflow.expr.functions.numbers import numeric, numeric_can_fail
from mpcflow.expr.functions.operands import Mismatch, Operand, Rule, adapted, advice, constant, meet
from mpcflow.expr.functions.times import calendar_spans, durations, temporal
from mpcflow.expr.values import Values


def arithmetic(op: str, left: Operand, right: Operand) -> Rule:
    """The rule of an operator such as `+`."""
    a, b = adapted([left, right])
    known = [kind for kind in (a, b) if not types.is_null(kind)]
    if known and all(map(is_number, known)):
        return numeric(op, known[0], known[-1])
    if len(known) < 2:
        return partial(constant, pa.scalar(None)), [None, None]
    if op == "+" and is_text(a) and is_text(b):
        return _concatenate, [meet(a, b)] * 2
    if rule := calendar_spans(op, a, b) or durations(op, a, b) or temporal(op, a, b):
        return rule
    raise Mismatch(f"{op} does not apply to {a} and {b}. {advice(a, b)}")


def arithmetic_can_fail(op: str, left: Operand, right: Operand) -> bool:
    """Whether some values overflow, or divide by zero."""
    a, b = adapted([left, right])
    if is_number(a) and is_number(b):
        return numeric_can_fail(op, a, b)
    return not (op == "-" and types.is_date(a) and types.is_date(b))


def _concatenate(left: Values, right: Values) -> Values:
    return pc.binary_join_element_wise(left, right, pa.scalar("", left.type))
