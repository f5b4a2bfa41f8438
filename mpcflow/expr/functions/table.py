"""Every function that a `Call` can name. A new one is an entry here, and a method of `Expr`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.expr.casts import cast, cast_can_fail
from mpcflow.expr.functions import logic
from mpcflow.expr.functions.arithmetic import arithmetic
from mpcflow.expr.functions.calls import call
from mpcflow.expr.functions.comparisons import comparison, is_in
from mpcflow.expr.functions.operands import Operand, Rule
from mpcflow.expr.values import Values


def _cast(target: pa.DataType, operand: Operand) -> Rule:
    return partial(cast, target=target), [None]


def _always(*arguments: object) -> bool:
    return True


def _never(*arguments: object) -> bool:
    return False


def _on_categories(*operands: Operand) -> bool:
    return any(operand.ordered for operand in operands)


def _if_narrowing(target: pa.DataType, operand: Operand) -> bool:
    return cast_can_fail(operand.type, target)


@dataclass(frozen=True)
class Function:
    """`rule` and `can_fail` are given a call's options, and then an `Operand` for each argument.

    `rule` raises Mismatch if the types do not fit. `can_fail` is whether some value makes the
    function itself raise. With `needed_rows`, an argument cannot fail on any other rows.
    """

    rule: Callable[..., Rule]
    can_fail: Callable[..., bool] = _always
    needed_rows: Callable[[Sequence[Values], int], Iterator[np.ndarray]] | None = None


FUNCTIONS = {
    **{op: Function(partial(arithmetic, op)) for op in ("+", "-", "*", "/", "//", "%", "**")},
    **{op: Function(partial(comparison, op), _never) for op in ("==", "!=")},
    **{op: Function(partial(comparison, op), _on_categories) for op in ("<", "<=", ">", ">=")},
    "negate": Function(partial(call, "negate", (), ())),
    "&": Function(
        partial(logic.connective, "and_kleene"), _never, partial(logic.unsettled_rows, False)
    ),
    "|": Function(
        partial(logic.connective, "or_kleene"), _never, partial(logic.unsettled_rows, True)
    ),
    "~": Function(partial(logic.connective, "invert"), _never),
    "is_in": Function(is_in, _never),
    "is_null": Function(logic.is_null, _never),
    "fill_null": Function(logic.fill_null, _never, logic.null_rows),
    "when": Function(logic.when, _never, logic.branch_rows),
    "cast": Function(_cast, _if_narrowing),
    "call": Function(call),
}
