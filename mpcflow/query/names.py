"""What the names in a query stand for. Letter case does not matter, unless two names clash."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.nodes import Term
from mpcflow.query.text import mistake

T = TypeVar("T")
_LISTED = 30


@dataclass(frozen=True)
class Field:
    """A column as the query knows it. A `hidden` one, merged by USING, needs its table's name."""

    name: str
    term: Term
    table: str | None = None
    hidden: bool = False


def matching(name: str, items: Iterable[T], name_of: Callable[[T], str]) -> list[T]:
    """The items with this name."""
    found = [item for item in items if name_of(item).casefold() == name.casefold()]
    exact = [item for item in found if name_of(item) == name]
    return exact if exact and len({getattr(item, "table", None) for item in found}) == 1 else found


def of_table(fields: Iterable[Field], table: str) -> list[Field]:
    """The fields that `table.*` gives, or `*` if `table` is empty."""
    if not table:
        return [field for field in fields if not field.hidden]
    return [field for field in fields if (field.table or "").casefold() == table.casefold()]


def find(fields: Iterable[Field], name: str, table: str = "") -> Field | None:
    """The one field with this name, if any has it."""
    found = matching(name, of_table(fields, table), lambda field: field.name)
    if len(found) > 1:
        choices = " or ".join(f"{each.table}.{each.name}" for each in found if each.table)
        raise MpcflowError(
            f"column {name!r} is ambiguous. Write {choices or 'its table before it'}."
        )
    return found[0] if found else None


def item_at(node: exp.Expr, items: Sequence[T]) -> T | None:
    """The item that a position in GROUP BY or ORDER BY stands for. None if `node` is none."""
    if not (isinstance(node, exp.Literal) and node.is_int):
        return None
    if not 1 <= int(node.name) <= len(items):
        raise mistake(node, f"there is no column {node.name}: the query has {len(items)}.")
    return items[int(node.name) - 1]


def column_names(names: Sequence[str], node: exp.Expr) -> list[str]:
    """The names of a table's columns, of which the alias of `node` may replace the first."""
    given = node.alias_column_names
    if len(given) > len(names):
        raise mistake(node, f"{node.alias} has {len(names)} columns, but {len(given)} are named.")
    return numbered([*given, *names[len(given) :]])


def unknown(kind: str, name: str, known: Iterable[str]) -> MpcflowError:
    """The error for a name that is none of the `known`."""
    spellings = {each.casefold(): each for each in known}
    if close := difflib.get_close_matches(name.casefold(), spellings.keys() - {name}, n=1):
        return MpcflowError(f"no {kind} {name!r}. Did you mean {spellings[close[0]]!r}?")
    if len(spellings) > _LISTED:
        return MpcflowError(f"no {kind} {name!r}.")
    listed = ", ".join(map(repr, spellings.values()))
    return MpcflowError(f"no {kind} {name!r}. There is {listed or 'none'}.")


def numbered(names: Sequence[str]) -> list[str]:
    """The names, with `_1`, `_2` and so on after those that come again."""
    result: dict[str, str] = {}
    uses: dict[str, int] = {}
    for name in names:
        new = name
        while new.casefold() in result:
            uses[name] = uses.get(name, 0) + 1
            new = f"{name}_{uses[name]}"
        result[new.casefold()] = new
    return list(result.values())
