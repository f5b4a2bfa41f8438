"""The library's errors, and the checks of arguments that raise them."""

from __future__ import annotations

import difflib
import numbers
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import pyarrow as pa

# Controls, formats (bidi among them), surrogates, and line and paragraph separators.
_INVISIBLE = ("Cc", "Cf", "Cs", "Zl", "Zp")


def safe(text: object) -> str:
    """`text` with its control and bidi characters written out, so that a terminal shows them."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _INVISIBLE else char
        for char in str(text)
    )


class MpcflowError(Exception):
    """Every error that mpcflow raises on purpose. Its only control characters are line breaks."""

    def __init__(self, *args: object) -> None:
        super().__init__(*("\n".join(map(safe, str(arg).split("\n"))) for arg in args))


class BudgetExceeded(MpcflowError):
    """A server would receive, or hold of the result, more than the budget.

    `plan` is the plan that was refused.
    """

    def __init__(self, message: str, plan: Any = None) -> None:
        super().__init__(message)
        self.plan = plan

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args  # a plan belongs to its process


def require_columns(schema: pa.Schema, names: Iterable[str], where: str) -> None:
    """Refuse any of `names` that `schema` lacks. `where` names the step that asked."""
    known = schema.names
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            listed = ", ".join(map(repr, known[:30])) + (", …" if len(known) > 30 else "")
            raise MpcflowError(f"{where}: no column {name!r}.{hint} The columns are {listed}.")


def require_distinct(names: Iterable[str], where: str) -> None:
    """Refuse a column name that occurs twice."""
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise MpcflowError(f"{where}: column {name!r} occurs twice. Give each its own name.")
        seen.add(name)


def require_choice(value: object, choices: Collection[str], option: str) -> None:
    """Refuse a value of `option` that is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise MpcflowError(f"{option} is {value!r}. Use one of {', '.join(map(repr, choices))}.")


def whole_number(value: object, option: str, *, least: int = 0) -> int:
    """`value` as an int, if it is an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise MpcflowError(f"{option} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def flattened(*arguments: Any) -> tuple[Any, ...]:
    """Columns may be given in a list, as several arguments, or both."""
    lists = (each if isinstance(each, list | tuple) else [each] for each in arguments)
    return tuple(name for names in lists for name in names)


def column_names(value: object, where: str) -> tuple[str, ...]:
    """One column name, or a list of at least one, as a tuple."""
    names = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not names or not all(isinstance(name, str) for name in names):
        raise MpcflowError(f"{where}: expected a column name or a list of names, not {value!r}.")
    require_distinct(names, where)
    return names
