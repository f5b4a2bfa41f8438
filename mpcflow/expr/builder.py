"""Expressions as users write them. Each wraps a `Term`."""

from __future__ import annotations

import decimal
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError, column_names, flattened, require_choice, whole_number
from mpcflow.base.type_names import as_type
from mpcflow.compute.ordering.order import Order
from mpcflow.expr.functions.calls import arrow_arity
from mpcflow.expr.functions.maths import ROUNDINGS
from mpcflow.expr.literals import as_written
from mpcflow.expr.namespaces.base import given
from mpcflow.expr.namespaces.nested import ListMethods, StructMethods
from mpcflow.expr.namespaces.text import TextMethods
from mpcflow.expr.namespaces.times import TimeMethods
from mpcflow.expr.nodes import Call, Column, Keyword, Literal, Term
from mpcflow.expr.reductions import Frame, Over, Reduction, outermost
from mpcflow.expr.terms import substituted

_NOT_ARROW = (pa.ArrowException, TypeError, ValueError, OverflowError)


def _operator(symbol: str, *, reflected: bool = False) -> Callable[[Expr, object], Expr]:
    def method(self: Expr, other: object) -> Expr:
        return _call(symbol, other, self) if reflected else _call(symbol, self, other)

    return method


def _aggregate(function: str, doc: str) -> Callable[[Expr], Expr]:
    def method(self: Expr) -> Expr:
        return reduced(function, self)

    method.__name__, method.__doc__ = function, doc
    return method


def _unary(function: str, doc: str) -> Callable[[Expr], Expr]:
    def method(self: Expr) -> Expr:
        return _call(function, self)

    method.__name__, method.__doc__ = function, doc
    return method


class Expr:
    """A value computed from each row, by SQL's rules. `col`, `lit` and `when` make one.

    Combine expressions with `+ - * / // % **`, comparisons, and `&`, `|`, `~`.
    """

    __array_ufunc__ = None  # so that a NumPy number on the left defers to this class

    def __init__(self, node: Term, name: str | None = None) -> None:
        self._node = node
        self._name = name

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
        return self.abs()

    def __invert__(self) -> Expr:
        return _call("~", self)

    def __bool__(self) -> NoReturn:
        raise MpcflowError(
            f"{self!r} has a value for each row, so it cannot be used with and, or, not, in or if. "
            "Use &, | and ~, with each comparison in brackets: (a > 1) & (a < 5)."
        )

    def __repr__(self) -> str:
        return str(self._node)

    def alias(self, name: str) -> Expr:
        """The same value, as a column called `name`."""
        return Expr(self._node, *column_names([name], "alias"))

    is_null = _unary("is_null", "Whether the value is null. NaN is not null.")
    is_not_null = _unary("is_not_null", "Whether the value is not null.")
    is_nan = _unary("is_nan", "Whether the number is NaN.")
    is_finite = _unary("is_finite", "Whether the number is neither infinite nor NaN.")
    is_infinite = _unary("is_infinite", "Whether the number is infinite.")
    abs = _unary("abs", "The number or duration without its sign.")
    sign = _unary("sign", "-1, 0 or 1.")
    floor = _unary("floor", "The number rounded down.")
    ceil = _unary("ceil", "The number rounded up.")
    sqrt = _unary("sqrt", "The square root. NaN for a negative number.")
    exp = _unary("exp", "e to the power of the number.")
    log10 = _unary("log10", "The logarithm to base 10.")
    log1p = _unary("log1p", "The natural logarithm of 1 more than the number.")
    sin = _unary("sin", "The sine of an angle in radians.")
    cos = _unary("cos", "The cosine of an angle in radians.")
    tan = _unary("tan", "The tangent of an angle in radians.")

    def log(self, base: object = None) -> Expr:
        """The logarithm to `base`, or else the natural one."""
        return _call("log", self, *given(base))

    def round(self, decimals: int = 0, mode: str = "half_away_from_zero") -> Expr:
        """The number rounded to so many places; to tens or more, if negative."""
        require_choice(mode, ROUNDINGS, "round: mode")
        options = () if mode == "half_away_from_zero" else (Keyword("mode", mode),)
        return _call("round", self, decimals, options=options)

    def clip(self, lower_bound: object = None, upper_bound: object = None) -> Expr:
        """The value, or the bound that it is beyond. A null bound is none."""
        return _call("clip", self, lower_bound, upper_bound)

    def fill_null(self, value: object) -> Expr:
        """The value, or `value` where it is null."""
        return _call("fill_null", self, value)

    def between(self, low: object, high: object) -> Expr:
        """Whether `low <= value <= high`."""
        return (self >= low) & (self <= high)

    def is_in(self, values: Iterable[object]) -> Expr:
        """Whether the value equals one of `values`, as SQL's IN."""
        return _call("is_in", self, options=(_value_list(values),))

    def cast(self, type: object, *, strict: bool = True) -> Expr:
        """The value as `type`: an Arrow type or its name.

        A value that does not fit is an error, or null if not `strict`.
        """
        lenient = () if strict else (Keyword("strict", False),)
        return _call("cast", self, options=(as_type(type, "cast"), *lenient))

    def call(self, name: str, /, *args: object, **options: object) -> Expr:
        """Any row-wise function of `pyarrow.compute`, with this value as its first argument."""
        arity = arrow_arity(name)
        taken = len(args) if arity is None else arity - 1
        plain = (name, args[taken:], tuple(options.items()))
        call = _call("call", self, *args[:taken], options=plain)
        if any(isinstance(option, Expr) for option in (*args[taken:], *options.values())):
            raise MpcflowError(f"{call!r}: an option of {name} must be a plain value.")
        return call

    count = _aggregate("count", "The number of values that are not null.")
    count_distinct = _aggregate("count_distinct", "The number of different values, null aside.")
    sum = _aggregate("sum", "The sum of the values.")
    mean = _aggregate("mean", "The mean of the values.")
    min = _aggregate("min", "The least value.")
    max = _aggregate("max", "The greatest value.")
    var = _aggregate("var", "The variance of a sample.")
    std = _aggregate("std", "The standard deviation of a sample.")
    first = _aggregate("first", "The first row's value, null or not.")
    last = _aggregate("last", "The last row's value, null or not.")
    any = _aggregate("any", "Whether some value is true.")
    all = _aggregate("all", "Whether every value is true.")

    def median(self) -> Expr:
        """The middle value, or the point halfway between the two in the middle."""
        return self.quantile(0.5)

    def quantile(self, q: float) -> Expr:
        """The exact value at share `q` of the way through the sorted values, interpolated."""
        if isinstance(q, bool) or not isinstance(q, numbers.Real) or not 0 <= float(q) <= 1:
            raise MpcflowError(f"quantile: q must be a number from 0 to 1, not {q!r}.")
        return reduced("quantile", self, options=(float(q),))

    def filter(self, condition: object) -> Expr:
        """Before an aggregate: only the values of the rows for which `condition` is true."""
        node, test = self._node, lit(condition)._node
        if isinstance(node, Reduction) and not node.filtered:
            return Expr(replace(node, args=(*node.args, test), filtered=True), self._name)
        if isinstance(node, Call) and node.function == "filter":
            node, test = node.args[0], Call("&", (node.args[1], test))
        return Expr(Call("filter", (node, test)), self._name)

    def lag(self, n: int = 1, default: object = None) -> Expr:
        """The value `n` rows earlier in the window, or `default` if there is no such row."""
        return self._shifted("lag", n, default)

    def lead(self, n: int = 1, default: object = None) -> Expr:
        """The value `n` rows later in the window, or `default` if there is no such row."""
        return self._shifted("lead", n, default)

    def _shifted(self, function: str, n: int, default: object) -> Expr:
        defaults = () if default is None else (default,)
        return reduced(function, self, *defaults, options=(whole_number(n, f"{function}: n"),))

    def over(
        self,
        *partition_by: object,
        order_by: object = None,
        descending: bool | Sequence[bool] = False,
        nulls: str = "last",
        rows: tuple[int | None, int | None] | None = None,
        range: tuple[object, object] | None = None,
    ) -> Expr:
        """This expression's aggregates and window functions, over each row's window.

        A frame is `(start, end)`: negative before the row, None for unbounded. Without one it is
        the whole partition or, with `order_by`, the rows up to this one and its ties.
        """
        partition = _keys(partition_by)
        order = () if order_by is None else _keys([order_by])
        labels = [f"{place}: {term}" for place, term in enumerate(order, 1)]
        how = Order.of(labels, descending, nulls, "over") if order else Order((), ())
        frame = _frame(rows, range)
        windows: dict[Term, Term] = {
            node: Over(
                node, (*node.args, *partition, *order), how.descending, how.nulls_first, frame
            )
            for node in outermost(self._node)
        }
        if not windows:
            raise MpcflowError(
                f"over: {self} has no aggregate or window function. Put one before it, as in "
                'col("a").sum().over("key") or mf.rank().over("key", order_by="a").'
            )
        return Expr(substituted(self._node, windows), self._name)

    def _method(self, function: str, *args: object, options: tuple[Any, ...]) -> Expr:
        return _call(function, self, *args, options=options)

    @property
    def dt(self) -> TimeMethods[Expr]:
        """The functions of dates, times and durations."""
        return TimeMethods(self._method)

    @property
    def struct(self) -> StructMethods[Expr]:
        """The functions of structs."""
        return StructMethods(self._method)

    @property
    def list(self) -> ListMethods[Expr]:
        """The functions of lists. Called, it is the aggregate that gives the values as a list."""
        return ListMethods(self._method, lambda: reduced("list", self))

    @property
    def str(self) -> TextMethods[Expr]:
        """The functions of text."""
        return TextMethods(self._method)


class When(Expr):
    """The value of the first branch whose condition is true; null if there is none."""

    def when(self, condition: object, value: object) -> When:
        """One more branch, for the rows that no earlier one took."""
        branch = lit(condition)._node, lit(value)._node
        return When(Call("when", (*self._node.args, *branch)), self._name)

    def otherwise(self, value: object) -> Expr:
        """The value for the rows that no branch took."""
        return Expr(Call("when", (*self._node.args, lit(value)._node)), self._name)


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
    return When(_call("when", condition, value)._node, _alias(value))


def coalesce(*values: object) -> Expr:
    """The first of `values` that is not null. Text names a column: write a constant with `lit`."""
    return _call("coalesce", *_operands(values, "coalesce"))


def concat_str(*values: object, separator: str = "", ignore_nulls: bool = False) -> Expr:
    """`values` as one text; null if one is null, unless `ignore_nulls`. Text names a column."""
    chosen = Keyword("separator", separator), Keyword("ignore_nulls", ignore_nulls)
    options = tuple(each for each in chosen if each.value)
    return _call("concat_str", *_operands(values, "concat_str"), options=options)


def _operands(values: Iterable[object], where: str) -> list[object]:
    if not (found := flattened(*values)):
        raise MpcflowError(f"{where}: give at least one expression or column name.")
    return [col(each) if isinstance(each, str) else each for each in found]


def _call(function: str, *args: object, options: tuple[Any, ...] = ()) -> Expr:
    return Expr(Call(function, tuple(lit(arg)._node for arg in args), options), _alias(args[0]))


def _alias(first: object) -> str | None:
    """A result keeps the alias of its first operand."""
    return first._name if isinstance(first, Expr) else None


def reduced(function: str, *args: object, options: tuple[Any, ...] = ()) -> Expr:
    """An aggregate or a window function of `args`, the first of which may be filtered."""
    first, *rest = (lit(arg)._node for arg in args)
    if isinstance(first, Call) and first.function == "filter":
        node = Reduction(function, (first.args[0], *rest, first.args[1]), options, True)
    else:
        node = Reduction(function, (first, *rest), options)
    return Expr(node, _alias(args[0]))


def _keys(keys: Iterable[object]) -> tuple[Term, ...]:
    return tuple((each if isinstance(each, Expr) else col(each))._node for each in flattened(*keys))


def _frame(rows: object, span: object) -> Frame | None:
    if rows is not None and span is not None:
        raise MpcflowError("over: give rows= or range=, not both.")
    unit, ends = ("range", span) if rows is None else ("rows", rows)
    if ends is None:
        return None
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise MpcflowError(
            f"over: {unit} is {ends!r}. Give (start, end): negative before the row, 0 for the row "
            "itself, None for unbounded."
        )
    return Frame(unit, *ends)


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
