"""What the namespaces share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from mpcflow.expr.nodes import Keyword

E = TypeVar("E")


class Namespace(Generic[E]):
    """Methods of an expression. `apply(function, *args, options=)` calls a function on it."""

    _prefix: str

    def __init__(self, apply: Callable[..., E]) -> None:
        self._apply = apply

    def _call(self, name: str, *args: object, **keywords: Any) -> E:
        """The function behind method `name`. What was left at its default is not passed on."""
        defaults = getattr(type(self), name).__kwdefaults__ or {}
        options = [Keyword(key, value) for key, value in keywords.items() if value != defaults[key]]
        return self._apply(f"{self._prefix}.{name}", *args, options=tuple(options))


def given(value: object) -> tuple[object, ...]:
    """An optional argument, to be unpacked."""
    return () if value is None else (value,)


def method(name: str, doc: str) -> Callable[[Namespace[E]], E]:
    """A method that takes no argument."""

    def call(self: Namespace[E]) -> E:
        return self._call(name)

    call.__name__, call.__doc__ = name, doc
    return call
