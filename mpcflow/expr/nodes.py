"""An expression as it was written, before any schema gives it a type."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from mpcflow.expr.trees import Tree, bottom_up

_TEXT_WIDTH = 160
_LISTED = 5
# Every other function is written as a method of its first argument.
_FREE = (
    *("coalesce", "concat_str", "greatest", "least"),
    *("make_date", "make_interval", "make_list", "make_range", "make_struct"),
)


class Keyword(NamedTuple):
    """An option of a `Call` that is given by name."""

    name: str
    value: Any


class Term(Tree):
    """A node of an expression. `str` gives the Python that builds it, shortened if it is long."""

    args: tuple[Term, ...]

    def _written(self) -> str:
        raise NotImplementedError

    @cached_property
    def _text(self) -> str:
        """The text as an operand: an operator's is in brackets."""
        text, half = self._written(), _TEXT_WIDTH // 2
        return text if len(text) <= _TEXT_WIDTH else f"{text[:half]} … {text[-half:]}"

    def __repr__(self) -> str:
        for term in bottom_up(self, skip=lambda term: "_text" in vars(term)):
            term._text  # noqa: B018 (cached from below, so that none recurses)
        is_operator = isinstance(self, Call) and not self.function[0].isalpha()
        return self._text[1:-1] if is_operator else self._text


@dataclass(frozen=True, eq=False, repr=False)
class Column(Term):
    """The value of a column."""

    name: str
    args = ()

    def _content(self) -> tuple[object, ...]:
        return (self.name,)

    def _written(self) -> str:
        return f"col({self.name!r})"


@dataclass(frozen=True, eq=False, repr=False)
class Literal(Term):
    """One value for every row. `spelling` is how the user wrote it, and only serves messages."""

    scalar: pa.Scalar
    spelling: str | None = None
    args = ()

    def _content(self) -> tuple[object, ...]:
        return (self.scalar,)

    def _written(self) -> str:
        return self.spelling or repr(self.scalar.as_py())


@dataclass(frozen=True, eq=False, repr=False)
class Call(Term):
    """A function of `FUNCTIONS`, applied to `args`. `options` are plain values, such as a type."""

    function: str
    args: tuple[Term, ...]
    options: tuple[Any, ...] = ()

    def _content(self) -> tuple[object, ...]:
        return self.function, self.options

    def _written(self) -> str:
        first, *rest = self.args
        if self.function == "when":
            pairs = zip(self.args[::2], self.args[1::2], strict=False)
            otherwise = f".otherwise({rest[-1]})" if len(self.args) % 2 else ""
            return ".".join(f"when({test}, {value})" for test, value in pairs) + otherwise
        if self.function in ("negate", "~"):
            return f"({'~' if self.function == '~' else '-'}{first._text})"
        if not self.function[0].isalpha():
            return f"({first._text} {self.function} {rest[0]._text})"
        if self.function == "call":
            name, extra, keywords = self.options
            shown = [*map(repr, (name, *rest, *extra)), *(f"{k}={v!r}" for k, v in keywords)]
        else:
            shown = [*map(repr, rest), *map(_option_text, self.options)]
        if self.function in _FREE:
            return f"{self.function}({', '.join([repr(first), *shown])})"
        return f"{first._text}.{self.function}({', '.join(shown)})"


def _option_text(option: object) -> str:
    if isinstance(option, Keyword):
        return f"{option.name}={_option_text(option.value)}"
    if isinstance(option, pa.Array):
        listed = ", ".join(map(repr, option[:_LISTED].to_pylist()))
        return f"[{listed}, …]" if len(option) > _LISTED else f"[{listed}]"
    return repr(str(option) if isinstance(option, pa.DataType) else option)
