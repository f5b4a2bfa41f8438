"""Conditions, nulls and CASE.

Some need a later argument only on the rows that the earlier ones left open. A function that ends
in `_rows` yields those rows for each argument in turn, while the caller adds its `values`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.expr.functions.operands import Mismatch, Operand, Rule, adapted, arrow, meet
from mpcflow.expr.values import Values, as_column


def connective(name: str, *operands: Operand) -> Rule:
    """The rule of and, or and not, by Arrow's `name`."""
    return partial(arrow, name), [_boolean(operand) for operand in operands]


def null_test(name: str, operand: Operand) -> Rule:
    """The rule of SQL's IS NULL and IS NOT NULL, by Arrow's `name`."""
    return partial(arrow, name), [operand.type]


def coalesce(*operands: Operand) -> Rule:
    """The rule of SQL's COALESCE."""
    return _coalesce, [meeting_type(operands)] * len(operands)


def when(*operands: Operand) -> Rule:
    """The rule of SQL's CASE: a condition and a value for each branch, then perhaps the rest."""
    tests, values = operands[:-1:2], operands[1::2]
    rest = operands[2 * len(tests) :]
    kind = meeting_type([*values, *rest])
    return _case, [each for test in tests for each in (_boolean(test), kind)] + [kind] * len(rest)


def unsettled_rows(settling: bool, values: Sequence[Values], size: int) -> Iterator[np.ndarray]:
    """For and, which false settles, and for or, which true settles."""
    yield np.ones(size, bool)
    yield ~_where(values[0], settling, size)


def null_rows(values: Sequence[Values], size: int) -> Iterator[np.ndarray]:
    """For COALESCE."""
    open_rows = np.ones(size, bool)
    while True:
        yield open_rows
        open_rows = open_rows & _where(pc.is_null(values[-1]), True, size)


def branch_rows(values: Sequence[Values], size: int) -> Iterator[np.ndarray]:
    """For CASE."""
    open_rows = np.ones(size, bool)
    while True:
        yield open_rows
        taken = open_rows & _where(values[-1], True, size)
        yield taken
        open_rows = open_rows & ~taken


def _where(flags: Values, wanted: bool, size: int) -> np.ndarray:
    return pc.equal(as_column(flags, size), wanted).fill_null(False).to_numpy()


def _boolean(operand: Operand) -> pa.DataType:
    if not (types.is_boolean(operand.type) or types.is_null(operand.type)):
        raise Mismatch(
            f"expected a condition (true or false), not {operand.type}. "
            "With & and |, put each comparison in brackets"
        )
    return pa.bool_()


def meeting_type(operands: Sequence[Operand]) -> pa.DataType:
    """The type in which any of `operands` may be the result."""
    return reduce(meet, adapted(operands))


def _case(*values: Values) -> Values:
    if types.is_null(values[1].type):
        return pa.scalar(None)
    tests = values[:-1:2]
    flags = pc.make_struct(*tests, field_names=[""] * len(tests))
    rest = values[-1] if len(values) % 2 else pa.scalar(None, values[1].type)
    return pc.case_when(flags, *values[1::2], rest)


def _coalesce(*values: Values) -> Values:
    return values[-1] if types.is_null(values[0].type) else pc.coalesce(*values)
