"""Expressions as users write them. Each wraps a `Term`."""

from __future__ import annotations

import decimal
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError
from mpcflow.base.type_names import as_type
from mpcflow.expr.functions.calls import arrow_arity
from mpcflow.expr.literals import as_written
from mpcflow.expr.nodes import Call, Column, Literal, Term

_NOT_ARROW = (pa.ArrowException, TypeError, ValueError, OverflowError)


def _operator(symbol: str, *, reflected: bool = False) -> Callable[[Expr, object], Expr]:
    def method(self: Expr, other: object) -> Expr:
        return _call(symbol, other, self) if reflected else _call(symbol, self, other)

    return method


class Expr:
    """A value computed from each row, by SQL's rules. `col`, `lit` and `when` make one.

    Combine expressions with `+ - * / // % **`, comparisons, and `&`, `|`, `~`.
    """

    __array_ufunc__ = None  # so that a NumPy number on the left defers to this class

    def __init__(self, node: Term) -> None:
        self._node = node

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __pow__, __rpow__ = _operator("**"), _operator("**", reflected=True)
    __and__, __rand__ = _operator("&"), _operator("&", reflected=True)
    __or__, __ror__ = _operator("|"), _operator("|", reflected=True)
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]

    def __neg__(self) -> Expr:
        return _call("negate", self)

    def __abs__(self) -> Expr:
        return self.call("abs")

    def __invert__(self) -> Expr:
        return _call("~", self)

    def __bool__(self) -> NoReturn:
        raise MpcflowError(
            f"{self!r} has a value for each row, so it cannot be used with and, or, not, in or if. "
            "Use &, | and ~, with each comparison in brackets: (a > 1) & (a < 5)."
        )

    def __repr__(self) -> str:
        return str(self._node)

    def is_null(self) -> Expr:
        """Whether the value is null. NaN is not null."""
        return _call("is_null", self)

    def fill_null(self, value: object) -> Expr:
        """The value, or `value` where it is null."""
        return _call("fill_null", self, value)

    def between(self, low: object, high: object) -> Expr:
        """Whether `low <= value <= high`."""
        return (self >= low) & (self <= high)

    def is_in(self, values: Iterable[object]) -> Expr:
        """Whether the value equals one of `values`, as SQL's IN."""
        return _call("is_in", self, options=(_value_list(values),))

    def cast(self, type: object) -> Expr:
        """The value as `type`: an Arrow type or its name. A value that does not fit is an error."""
        return _call("cast", self, options=(as_type(type, "cast"),))

    def call(self, name: str, /, *args: object, **options: object) -> Expr:
        """Any row-wise function of `pyarrow.compute`, with this value as its first argument."""
        arity = arrow_arity(name)
        taken = len(args) if arity is None else arity - 1
        plain = (name, args[taken:], tuple(options.items()))
        call = _call("call", self, *args[:taken], options=plain)
        if any(isinstance(option, Expr) for option in (*args[taken:], *options.values())):
            raise MpcflowError(f"{call!r}: an option of {name} must be a plain value.")
        return call


class When(Expr):
    """The value of the first branch whose condition is true; null if there is none."""

    def when(self, condition: object, value: object) -> When:
        """One more branch, for the rows that no earlier one took."""
        return When(Call("when", (*self._node.args, lit(condition)._node, lit(value)._node)))

    def otherwise(self, value: object) -> Expr:
        """The value for the rows that no branch took."""
        return Expr(Call("when", (*self._node.args, lit(value)._node)))


def col(name: str) -> Expr:
    """The column called `name`."""
    if not isinstance(name, str):
        raise MpcflowError(f"col: expected a column name, not {name!r}.")
    return Expr(Column(name))


def lit(value: object) -> Expr:
    """The same value in every row. A plain value beside an expression is taken as one."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, np.generic) and (value.dtype.kind in "biuf" or value.dtype == "M8[D]"):
        value = value.item()
    try:
        scalar = value if isinstance(value, pa.Scalar) else pa.scalar(_widened(value))
    except _NOT_ARROW as error:
        raise MpcflowError(f"{value!r} cannot be a value in an expression: {error}") from None
    return Expr(Literal(scalar, repr(value)))


def when(condition: object, value: object) -> When:
    """SQL's CASE: `when(c1, v1).when(c2, v2).otherwise(v)`.

    A branch cannot fail on rows that it does not take.
    """
    return When(_call("when", condition, value)._node)


def _call(function: str, *args: object, options: tuple[Any, ...] = ()) -> Expr:
    return Expr(Call(function, tuple(lit(arg)._node for arg in args), options))


def _widened(value: object) -> object:
    """An integer beyond int64 as a decimal, since Arrow would refuse it."""
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return decimal.Decimal(value)
    return value


def _unrounded(values: list[Any]) -> list[Any]:
    """The values for one array. Numbers become decimals if neither int64 nor float64 holds all."""
    if not any(isinstance(value, int) and abs(value) > 2**53 for value in values):
        return values
    if not any(isinstance(_widened(value), float | decimal.Decimal) for value in values):
        return values
    return [as_written(value) if isinstance(value, int | float) else value for value in values]


def _value_list(values: Any) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return pc.unique(values)
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise MpcflowError(
            f"is_in: expected a list of values, not {values!r}. "
            'To match the rows of another flow, use join(how="semi").'
        )
    try:
        return pa.array(values if isinstance(values, np.ndarray) else _unrounded(list(values)))
    except _NOT_ARROW as error:
        raise MpcflowError(f"is_in: expected plain values of one type: {error}") from None
