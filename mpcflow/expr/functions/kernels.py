"""Functions whose rule is a list of parameters: what each takes, and in which type."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base.nested_types import is_nested_list
from mpcflow.base.plain_types import is_instant, is_number, is_text
from mpcflow.expr.casts import cast
from mpcflow.expr.functions.operands import Function, Mismatch, Operand, Rule
from mpcflow.expr.values import Values, aligned, on_arrays


@dataclass(frozen=True)
class Parameter:
    """What a function takes in one place. `example` has the type that stands in for null's."""

    wanted: str
    accepts: Callable[[pa.DataType], bool]
    example: pa.Scalar
    converted: bool = False  # every operand is cast to the example's type
    checked: bool = False  # some values are refused, such as a malformed pattern
    constant: bool = False  # the result's type may depend on it

    def type_of(self, operand: Operand) -> pa.DataType:
        """The type in which `operand` is taken."""
        if self.constant and operand.literal is None:
            raise Mismatch(f"{self.wanted} must be a plain value here, not a column")
        if types.is_null(operand.type):
            return self.example.type
        if not self.accepts(operand.type):
            raise Mismatch(f"expected {self.wanted}, not {operand.type}. Use cast first")
        return self.example.type if self.converted else operand.type


TEXT = Parameter("text", is_text, pa.scalar(" "))
PATTERN = replace(TEXT, checked=True)
NAME = replace(TEXT, constant=True)
INTEGER = Parameter("an integer", types.is_integer, pa.scalar(1), converted=True)
NUMBER = Parameter("a number", is_number, pa.scalar(1))
FLOAT = Parameter("a number", is_number, pa.scalar(1.0), converted=True)
INSTANT = Parameter("a date or a timestamp", is_instant, pa.scalar(0, pa.timestamp("us")))
DURATION = Parameter("a duration", types.is_duration, pa.scalar(0, pa.duration("us")))
LIST = Parameter("a list", is_nested_list, pa.scalar([], pa.list_(pa.null())))


def elementwise(
    compute: Callable[..., pa.Array], *parameters: Parameter, can_fail: bool = False
) -> Function:
    """A function that `compute`s on arrays of one length, one for each parameter."""

    def rule(*operands: Operand, **options: Any) -> Rule:
        kinds = [each.type_of(operand) for each, operand in zip(parameters, operands, strict=False)]
        return partial(aligned, partial(compute, **options)), kinds

    return Function(rule, lambda *operands, **options: can_fail)


def kernel(
    compute: Callable[..., pa.Array],
    subject: Parameter,
    *settings: Parameter,
    can_fail: bool | Callable[..., bool] = False,
) -> Function:
    """A function that `compute`s on an array, with a plain value for each of its `settings`.

    The last settings may be left out. A null one gives null. If one is a column, `compute` is
    called once for each of its different values.
    """

    def may_raise(first: Operand, *rest: Operand, **options: Any) -> bool:
        unchecked = (p.checked and o.literal is None for p, o in zip(settings, rest, strict=False))
        return any(unchecked) or (
            can_fail(first, *rest, **options) if callable(can_fail) else can_fail
        )

    def rule(first: Operand, *rest: Operand, **options: Any) -> Rule:
        kind, function = subject.type_of(first), partial(compute, **options)
        kinds = [each.type_of(o) for each, o in zip(settings[: len(rest)], rest, strict=True)]
        given = [None if each.literal is None else each.literal[0].as_py() for each in rest]
        if None in given:  # settings are checked together, so take none of them at its word
            given = [
                value if each.constant and value is not None else each.example.as_py()
                for each, value in zip(settings, given, strict=False)
            ]
        # Arrow looks at a pattern or a zone only once there is a row.
        result = function(pa.nulls(1, kind), *given).type
        harmless = not may_raise(first, *rest, **options)
        return partial(_with_settings, function, kind, result, harmless), [None, *kinds]

    return Function(rule, may_raise)


def _with_settings(
    compute: Callable[..., pa.Array],
    kind: pa.DataType,
    result: pa.DataType,
    harmless: bool,
    values: Values,
    *settings: Values,
) -> Values:
    def on_rows(chosen: Sequence[pa.Scalar], array: pa.Array) -> pa.Array:
        if not len(array) or not all(each.is_valid for each in chosen):
            return pa.nulls(len(array), result)
        # A dictionary may hold entries that no row has, so they must not be able to fail.
        if harmless and types.is_dictionary(array.type) and len(array.dictionary) < len(array):
            return on_rows(chosen, array.dictionary).take(array.indices)
        return compute(cast(array, kind), *(each.as_py() for each in chosen))

    def in_groups(array: pa.Array, *columns: pa.Array) -> pa.Array:
        if not len(array):
            return pa.nulls(0, result)
        codes = np.array([pc.dictionary_encode(c, "encode").indices.to_numpy() for c in columns])
        order = np.lexsort(codes)
        groups = np.split(order, np.flatnonzero(np.diff(codes[:, order]).any(axis=0)) + 1)
        array = cast(array, kind)
        found = [on_rows([c[rows[0]] for c in columns], array.take(rows)) for rows in groups]
        return pa.concat_arrays(found).take(np.argsort(order))

    if all(isinstance(each, pa.Scalar) for each in settings):
        return on_arrays(partial(on_rows, settings), values)
    return aligned(in_groups, values, *settings)
