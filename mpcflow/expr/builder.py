"""Expressions as users write them. `expressions_program` types and evaluates them."""

from __future__ import annotations

import decimal
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError
from mpcflow.base.type_names import as_type
from mpcflow.expr.casts import as_written
from mpcflow.expr.functions import arrow_function

_TEXT_WIDTH = 160
_NOT_ARROW = (pa.ArrowException, TypeError, ValueError, OverflowError)


def _operator(symbol: str, *, reflected: bool = False) -> Callable[[Expr, object], Expr]:
    def method(self: Expr, other: object) -> Expr:
        left, right = (lit(other), self) if reflected else (self, lit(other))
        return Expr(symbol, (left, right), f"({left._text} {symbol} {right._text})")

    return method


class Expr:
    """A value computed from each row, by SQL's rules. `col`, `lit` and `when` make one.

    Combine expressions with `+ - * / // % **`, comparisons, and `&`, `|`, `~`.
    """

    __array_ufunc__ = None  # so that a NumPy number on the left defers to this class

    def __init__(self, op: str, args: tuple[Expr, ...], text: str, detail: Any = None) -> None:
        self._op = op
        self._args = args
        self._detail = detail
        half = _TEXT_WIDTH // 2
        self._text = text if len(text) <= _TEXT_WIDTH else f"{text[:half]} … {text[-half:]}"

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
        return Expr("negate", (self,), f"(-{self._text})")

    def __abs__(self) -> Expr:
        return self.call("abs")

    def __invert__(self) -> Expr:
        return Expr("~", (self,), f"(~{self._text})")

    def __bool__(self) -> NoReturn:
        raise MpcflowError(
            f"{self!r} has a value for each row, so it cannot be used with and, or, not, in or if. "
            "Use &, | and ~, with each comparison in brackets: (a > 1) & (a < 5)."
        )

    def __repr__(self) -> str:
        bracketed = self._text.startswith("(") and not self._op.isidentifier()
        return self._text[1:-1] if bracketed else self._text

    def is_null(self) -> Expr:
        """Whether the value is null. NaN is not null."""
        return self._method("is_null")

    def fill_null(self, value: object) -> Expr:
        """The value, or `value` where it is null."""
        other = lit(value)
        return Expr("fill_null", (self, other), f"{self._text}.fill_null({other!r})")

    def between(self, low: object, high: object) -> Expr:
        """Whether `low <= value <= high`."""
        return (self >= low) & (self <= high)

    def is_in(self, values: Iterable[object]) -> Expr:
        """Whether the value equals one of `values`, as SQL's IN."""
        array = _value_list(values)
        listed = ", ".join(map(repr, array[:5].to_pylist())) + (", …" if len(array) > 5 else "")
        return self._method("is_in", f"[{listed}]", array)

    def cast(self, type: object) -> Expr:
        """The value as `type`: an Arrow type or its name. A value that does not fit is an error."""
        target = as_type(type, "cast")
        return self._method("cast", repr(str(target)), target)

    def call(self, name: str, /, *args: object, **options: object) -> Expr:
        """Any row-wise function of `pyarrow.compute`, with this value as its first argument."""
        function, arity = arrow_function(name)
        taken = len(args) if arity is None else arity - 1
        shown = [repr(name), *map(repr, args), *(f"{k}={v!r}" for k, v in options.items())]
        text = f"{self._text}.call({', '.join(shown)})"
        if any(isinstance(option, Expr) for option in (*args[taken:], *options.values())):
            raise MpcflowError(f"{text}: an option of {name} must be a plain value.")
        operands = (self, *map(lit, args[:taken]))
        return Expr("call", operands, text, (function, args[taken:], options))

    def _method(self, name: str, shown: str = "", detail: Any = None) -> Expr:
        return Expr(name, (self,), f"{self._text}.{name}({shown})", detail)


class When(Expr):
    """The value of the first branch whose condition is true; null if there is none."""

    def __init__(self, earlier: When | None, condition: object, value: object) -> None:
        test, result = lit(condition), lit(value)
        before = "" if earlier is None else f"{earlier._text}."
        branches = () if earlier is None else earlier._args[:-1]
        text = f"{before}when({test!r}, {result!r})"
        super().__init__("when", (*branches, test, result, lit(None)), text)

    def when(self, condition: object, value: object) -> When:
        """One more branch, for the rows that no earlier one took."""
        return When(self, condition, value)

    def otherwise(self, value: object) -> Expr:
        """The value for the rows that no branch took."""
        rest = lit(value)
        return Expr("when", (*self._args[:-1], rest), f"{self._text}.otherwise({rest!r})")


def col(name: str) -> Expr:
    """The column called `name`."""
    if not isinstance(name, str):
        raise MpcflowError(f"col: expected a column name, not {name!r}.")
    return Expr("col", (), f"col({name!r})", name)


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
    return Expr("lit", (), repr(value), scalar)


def when(condition: object, value: object) -> When:
    """SQL's CASE: `when(c1, v1).when(c2, v2).otherwise(v)`.

    A branch cannot fail on rows that it does not take.
    """
    return When(None, condition, value)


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
