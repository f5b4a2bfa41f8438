"""Every function that a `Call` can name: the operators here, and each family from its file."""

from __future__ import annotations

from functools import partial

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.casts import cast, cast_can_fail
from mpcflow.expr.functions import calendar, formats, lists, logic, maths, nested, patterns, text
from mpcflow.expr.functions.arithmetic import arithmetic, arithmetic_can_fail
from mpcflow.expr.functions.calls import call
from mpcflow.expr.functions.comparisons import comparison, is_in
from mpcflow.expr.functions.operands import Function, Operand, Rule, never
from mpcflow.expr.try_cast import try_cast
from mpcflow.expr.values import on_arrays


def _cast(target: pa.DataType, operand: Operand, *, strict: bool = True) -> Rule:
    if strict:
        return partial(cast, target=target), [None]
    return partial(on_arrays, partial(try_cast, target)), [operand.type]


def _fail(message: str, operand: Operand) -> Rule:
    """The rule of an error in any row that reaches it."""
    return partial(on_arrays, partial(_refuse, message)), [None]


def _refuse(message: str, rows: pa.Array) -> pa.Array:
    if len(rows):
        raise MpcflowError(message)
    return pa.nulls(0)


def _on_categories(*operands: Operand) -> bool:
    return any(operand.ordered for operand in operands)


def _if_narrowing(target: pa.DataType, operand: Operand, *, strict: bool = True) -> bool:
    return strict and cast_can_fail(operand.type, target)


_COALESCE = Function(logic.coalesce, never, logic.null_rows)
FUNCTIONS = {
    **{
        op: Function(partial(arithmetic, op), partial(arithmetic_can_fail, op))
        for op in ("+", "-", "*", "/", "//", "%", "**")
    },
    **{op: Function(partial(comparison, op), never) for op in ("==", "!=")},
    **{op: Function(partial(comparison, op), _on_categories) for op in ("<", "<=", ">", ">=")},
    "negate": Function(partial(call, "negate", (), ())),
    "&": Function(
        partial(logic.connective, "and_kleene"), never, partial(logic.unsettled_rows, False)
    ),
    "|": Function(
        partial(logic.connective, "or_kleene"), never, partial(logic.unsettled_rows, True)
    ),
    "~": Function(partial(logic.connective, "invert"), never),
    "is_in": Function(is_in, never),
    "is_null": Function(partial(logic.null_test, "is_null"), never),
    "is_not_null": Function(partial(logic.null_test, "is_valid"), never),
    "fill_null": _COALESCE,
    "coalesce": _COALESCE,
    "when": Function(logic.when, never, logic.branch_rows),
    "cast": Function(_cast, _if_narrowing),
    "fail": Function(_fail),
    "call": Function(call),
    **maths.FUNCTIONS,
    **text.FUNCTIONS,
    **patterns.FUNCTIONS,
    **calendar.FUNCTIONS,
    **formats.FUNCTIONS,
    **lists.FUNCTIONS,
    **nested.FUNCTIONS,
}
