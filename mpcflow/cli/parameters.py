"""Turning `--param name=value` into the arguments of a user's function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from mpcflow.base.errors import MpcflowError

Params = Sequence[tuple[str, str]]

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# How to read each type, and what to call it. A bool is an int and a datetime a date, so they lead.
_READERS: dict[type, tuple[Callable[[str], Any], str]] = {
    bool: (lambda text: _TRUTHS[text.lower()], "true or false"),
    int: (int, "a whole number"),
    float: (float, "a number"),
    datetime: (datetime.fromisoformat, "a time such as 2024-05-01T06:30"),
    date: (date.fromisoformat, "a date such as 2024-05-01"),
    Path: (Path, "a path"),
}


def bind(
    function: Callable[..., Any], where: str, params: Params, *first: Any
) -> Callable[[], Any]:
    """The call of `function` with the arguments `first`, then `params` by name."""
    parameters = list(inspect.signature(function).parameters.values())
    named = {
        each.name: each
        for each in parameters[len(first) :]
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }
    rest = next((each for each in parameters if each.kind == each.VAR_KEYWORD), None)
    values = {}
    for name, text in params:
        if name in values:
            raise MpcflowError(f"--param {name} is given twice.")
        if (parameter := named.get(name, rest)) is None:
            has = f"Its parameters are {', '.join(named)}." if named else "It takes none."
            raise MpcflowError(f"{where} has no parameter {name!r}. {has}")
        values[name] = _converted(name, text, _type_of(parameter, function))
    missing = [n for n, each in named.items() if n not in values and each.default is each.empty]
    if missing:
        raise MpcflowError(f"{where} needs {' '.join(f'--param {n}=VALUE' for n in missing)}.")
    by_place = [values.pop(n, p.default) for n, p in named.items() if p.kind == p.POSITIONAL_ONLY]
    return lambda: function(*first, *by_place, **values)


def _type_of(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """The annotation without its `| None`, or else the type of the default."""
    if parameter.annotation is not parameter.empty:
        # Alone, so that another annotation, whose name only a type checker knows, does no harm.
        alone = SimpleNamespace(__annotations__={"it": parameter.annotation})
        with suppress(NameError):
            kind = get_type_hints(alone, getattr(inspect.unwrap(function), "__globals__", {}))["it"]
            options = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
            kinds = [each for each in options if each is not NoneType]
            return kinds[0] if len(kinds) == 1 else str
    return type(parameter.default)


def _converted(name: str, text: str, kind: Any) -> Any:
    for known, (read, expected) in _READERS.items():
        if isinstance(kind, type) and issubclass(kind, known):
            try:
                return read(text)
            except (KeyError, ValueError):
                raise MpcflowError(f"--param {name}: expected {expected}, not {text!r}.") from None
    return text
