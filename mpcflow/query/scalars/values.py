"""A term with its type, and calls on such values. Calls of constants become constants."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from functools import cached_property
from typing import Any

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.base.plain_types import plain
from mpcflow.expr.binding import bind
from mpcflow.expr.builder import Expr
from mpcflow.expr.evaluate import constant_value
from mpcflow.expr.nodes import Call, Keyword, Literal, Term


def _operator(symbol: str) -> Callable[[Value, object], Value]:
    return lambda self, other: call(symbol, self, other)


class Value:
    """What a piece of SQL computes. Its operators are those of `Expr`, with no further coercion."""

    def __init__(self, term: Term, type_of: Callable[[Expr], pa.DataType] | None = None) -> None:
        self.term = term
        self.type_of = type_of  # None if the term reads no column

    @cached_property
    def type(self) -> pa.DataType:
        """Its plain type, which takes binding the whole term to find."""
        if isinstance(self.term, Literal):
            return plain(self.term.scalar.type)
        if self.type_of is None:
            return plain(bind(self.term, pa.schema([]), "sql").type)
        return plain(self.type_of(Expr(self.term)))

    @property
    def is_constant(self) -> bool:
        return isinstance(self.term, Literal)

    def known(self, what: str, kind: Any = str) -> Any:
        """The constant that `what` has to be, of the Python type `kind`."""
        value = self.term.scalar.as_py() if isinstance(self.term, Literal) else None
        if not isinstance(value, kind):
            wanted = "constant text" if kind is str else "a constant"
            raise MpcflowError(f"{what} must be {wanted}, not {self.term}.")
        return value

    def cast(self, kind: pa.DataType, **keywords: object) -> Value:
        return self if self.type == kind else call("cast", self, options=(kind,), **keywords)

    def is_null(self) -> Value:
        return call("is_null", self)

    def __invert__(self) -> Value:
        return call("~", self)

    __add__, __sub__, __mul__ = _operator("+"), _operator("-"), _operator("*")
    __truediv__, __floordiv__, __mod__ = _operator("/"), _operator("//"), _operator("%")
    __and__, __or__ = _operator("&"), _operator("|")
    __lt__, __gt__, __ge__ = _operator("<"), _operator(">"), _operator(">=")
    equals = _operator("==")


def constant(value: object, kind: pa.DataType | None = None) -> Value:
    """A plain value, or an Arrow scalar, in every row."""
    if isinstance(value, Value):
        return value
    scalar = value if isinstance(value, pa.Scalar) else pa.scalar(value, kind)
    return Value(Literal(scalar, _spelling(scalar)))


def _spelling(scalar: pa.Scalar) -> str | None:
    try:
        value = scalar.as_py()
    except (OverflowError, ValueError):  # a time beyond Python's years
        return f"{scalar.value} as {scalar.type}"
    if isinstance(value, Decimal):
        return f"{value:f}"
    return repr(str(value)) if isinstance(value, date | time) else None


def call(function: str, *args: object, options: tuple[Any, ...] = (), **keywords: object) -> Value:
    """A function of `FUNCTIONS`. One that fails on constants is left to the run to reach."""
    values = [constant(arg) for arg in args]
    named = (Keyword(*each) for each in keywords.items())
    term = Call(function, tuple(each.term for each in values), (*options, *named))
    if all(each.is_constant for each in values):
        with suppress(MpcflowError):
            return constant(constant_value(term))
    return Value(term, next((each.type_of for each in values if each.type_of), None))


def arrow(name: str, *args: object, **options: object) -> Value:
    """A function of `pyarrow.compute`."""
    return call("call", *args, options=(name, (), tuple(options.items())))


def choose(test: Value, then: object, otherwise: object = None) -> Value:
    """CASE with one branch, which is settled here if `test` is a constant."""
    if isinstance(test.term, Literal):
        return constant(then if test.term.scalar.as_py() else otherwise)
    return call("when", test, then, otherwise)


def unless_null(result: Value, *operands: Value) -> Value:
    """`result`, but null where one of `operands` is."""
    for each in operands:
        if not (isinstance(each.term, Literal) and each.term.scalar.is_valid):
            result = call("when", call("is_not_null", each), result)
    return result
