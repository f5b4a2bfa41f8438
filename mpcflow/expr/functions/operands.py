"""What a function's rule is given and gives back, and the type in which operands meet."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base.coercion import arithmetic_type
from mpcflow.base.nested_types import merge_types
from mpcflow.base.plain_types import is_instant, is_text
from mpcflow.expr.casts import DURATION_ADVICE
from mpcflow.expr.literals import literal_type
from mpcflow.expr.values import Values


class Mismatch(Exception):
    """The operands' types do not fit the operation."""


@dataclass(frozen=True)
class Operand:
    """What is known of a value at plan time: its plain type, and the value if it is a literal."""

    type: pa.DataType
    literal: pa.Array | None = None
    ordered: bool = False  # it is a column of ordered categories


# A function of the operands, and the types to which they are cast first (None: as they are).
Rule = tuple[Callable[..., Values], Sequence[pa.DataType | None]]


def always(*arguments: object, **options: object) -> bool:
    """For a function that can fail."""
    return True


def never(*arguments: object, **options: object) -> bool:
    """For a function that cannot fail."""
    return False


@dataclass(frozen=True)
class Function:
    """`rule` and `can_fail` are given a call's options, and then an `Operand` for each argument.

    `rule` raises Mismatch if the types do not fit. `can_fail` is whether some value makes the
    function itself raise. With `needed_rows`, an argument cannot fail on any other rows.
    """

    rule: Callable[..., Rule]
    can_fail: Callable[..., bool] = always
    needed_rows: Callable[[Sequence[Values], int], Iterator[np.ndarray]] | None = None


def arrow(name: str, *values: Values) -> Values:
    """Arrow's function `name`, with no options."""
    return pc.call_function(name, values)


def constant(value: pa.Scalar, *values: Values) -> Values:
    """`value`, whatever the `values`."""
    return value


def adapted(
    operands: Sequence[Operand],
    adapt: Callable[[pa.Array, pa.DataType], pa.DataType] = literal_type,
) -> list[pa.DataType]:
    """The operands' types, once literals have taken the type of the columns that they meet."""
    columns = [each.type for each in operands if each.literal is None]
    beside = next((kind for kind in columns if not types.is_null(kind)), None)
    if beside is None:
        beside = next((each.type for each in operands if is_instant(each.type)), pa.null())
    return [each.type if each.literal is None else adapt(each.literal, beside) for each in operands]


def meet(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """The `arithmetic_type`, where a boolean may also be an integer, and text a date."""
    for one, other in ((a, b), (b, a)):
        if (types.is_boolean(one) and types.is_integer(other)) or (
            is_text(one) and is_instant(other)
        ):
            return other
    kind = arithmetic_type(merge_types(a, b), merge_types(b, a))
    if kind is None:
        raise Mismatch(f"{a} and {b} have no common type. {advice(a, b)}")
    return kind


def advice(a: pa.DataType, b: pa.DataType) -> str:
    """What to do about two types that do not meet."""
    if not (types.is_duration(a) or types.is_duration(b)):
        return "Use cast on one of them"
    if is_instant(a) or is_instant(b):
        return "A duration can be added to a date or a timestamp, or subtracted from one"
    return f"{DURATION_ADVICE}. To get a duration from a number, multiply it by one"
