"""Which function translates which of sqlglot's nodes, and how it is given their arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.query.scalars.values import Value, call, constant

Sub: TypeAlias = Callable[[Any], Value]
F = TypeVar("F", bound=Callable[..., Value])

# By the class of a node, or by the name of a function for which sqlglot has none.
TRANSLATIONS: dict[type | str, Callable[[Any, Sub], Value]] = {}
# Flags with which sqlglot records how DuckDB behaves, or that change no result.
_AS_IN_DUCKDB = {
    *("null_if_pos_overflow", "inferred_group", "value_constructor", "big_int"),
    *("fractions_supported", "fraction_in_string", "century_from_zero", "struct_name_inheritance"),
}


def syntax(*kinds: type) -> Callable[[F], F]:
    """Register a function of a node, and of `sub`, which translates the node's operands."""

    def register(function: F) -> F:
        TRANSLATIONS.update(dict.fromkeys(kinds, function))
        return function

    return register


def translates(*keys: type | str) -> Callable[[F], F]:
    """Register a function of values, for classes of nodes and for names in SQL.

    Its positional parameters take a node's first arguments, in sqlglot's order, and its
    keyword-only ones those of their name. A node that has any other argument is refused.
    """

    def register(function: F) -> F:
        translation = partial(_with_values, function, inspect.signature(function))
        TRANSLATIONS.update(dict.fromkeys(keys, translation))
        return function

    return register


def same_as(function: str, count: int, *keys: type | str, **keywords: object) -> None:
    """Register SQL's names for a function of `FUNCTIONS` that has `count` arguments."""
    places = [inspect.Parameter(f"_{n}", inspect.Parameter.POSITIONAL_ONLY) for n in range(count)]
    applied: Any = partial(call, function, **keywords)  # type: ignore[arg-type]
    applied.__signature__ = inspect.Signature(places)
    translates(*keys)(applied)


def _with_values(
    function: Callable[..., Value], signature: inspect.Signature, node: exp.Expression, sub: Sub
) -> Value:
    def value(arg: Any) -> Any:
        if isinstance(arg, exp.Var):
            return constant(arg.name)
        return sub(arg) if isinstance(arg, exp.Expression) else arg

    named: dict[str, Any] = {}
    if isinstance(node, exp.Anonymous):
        name, given = node.name.lower(), node.expressions
    else:
        name = node.sql_name().lower() if isinstance(node, exp.Func) else node.key
        given, named = _arguments(node, signature, name)
    try:
        signature.bind(*given, **named)
    except TypeError:
        raise MpcflowError(f"{name} does not take {len(given)} argument(s).") from None
    return function(*map(value, given), **{key: value(arg) for key, arg in named.items()})


def _arguments(
    node: exp.Expression, signature: inspect.Signature, name: str
) -> tuple[list[Any], dict[str, Any]]:
    parameters = signature.parameters.values()
    keywords = {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}
    keys = [key for key in node.arg_types if key not in keywords]
    if any(each.kind == each.VAR_POSITIONAL for each in parameters):
        keys = [key for key in keys if key in ("this", "expression", "expressions")]
    else:
        keys = keys[: len(parameters) - len(keywords)]
    for key, arg in node.args.items():
        if arg not in (None, False, []) and key not in {*keys, *keywords, *_AS_IN_DUCKDB}:
            raise MpcflowError(f"{name} is not supported with {key.replace('_', ' ')}.")
    found = (node.args.get(key) for key in keys)
    given = [each for arg in found for each in (arg if isinstance(arg, list) else [arg])]
    while given and given[-1] is None:
        given.pop()
    return given, {key: node.args[key] for key in keywords if node.args.get(key) is not None}
