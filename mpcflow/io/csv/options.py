"""What the user has said about a CSV file."""

from __future__ import annotations

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

import pyarrow as pa

from mpcflow.base.errors import MpcflowError, column_names, require_choice, whole_number
from mpcflow.base.type_names import as_type

# As a separator: any run of spaces and tabs.
BLANKS = " "


@dataclass(frozen=True)
class CsvOptions:
    """The options of `read_csv`. What is None is detected."""

    names: tuple[str, ...] | None = None
    header: bool | None = None
    sep: str | None = None
    null: tuple[str, ...] | None = None
    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    skip_rows: int | None = None
    comment: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    on_bad_lines: str = "error"
    keep_empty_rows: bool = False

    @classmethod
    def of(cls, **given: Any) -> Self:
        """The options in their plain form. Raises for one that makes no sense."""
        checked = {name: _CHECKS[name](value) for name, value in given.items() if value is not None}
        if "names" in checked:
            checked.setdefault("header", False)
        return cls(**checked)


def declared_types(types: Any) -> dict[str, pa.DataType]:
    """The `types` option of a reader."""
    if isinstance(types, pa.Schema):
        types = dict(zip(types.names, types.types, strict=True))
    if not isinstance(types, Mapping) or not all(isinstance(name, str) for name in types):
        raise _refused("types", types, 'a dict such as {"zip": "string"}')
    return {name: as_type(kind, f"types of {name!r}") for name, kind in types.items()}


def _refused(option: str, value: object, expected: str) -> MpcflowError:
    return MpcflowError(f"{option} must be {expected}, not {value!r}.")


def _flag(option: str, hint: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise _refused(option, value, f"True or False{hint}")
    return value


def _choice(option: str, choices: tuple[str, ...], value: Any) -> str:
    require_choice(value, choices, option)
    return value


def _sep(value: Any) -> str:
    sep = {r"\s+": BLANKS, r"\t": "\t"}.get(value, value) if isinstance(value, str) else ""
    if len(sep) != 1 or not sep.isascii() or sep in '"\r\n\0':
        raise _refused("sep", value, "one ASCII character other than a quote or a line end")
    return sep


def _null(value: Any) -> tuple[str, ...]:
    texts = tuple(value) if isinstance(value, list | tuple | set) else (value,)
    if not all(isinstance(text, str) for text in texts):
        raise _refused("null", value, "a string or a list of strings")
    return texts


def _comment(value: Any) -> str:
    if not isinstance(value, str) or "\n" in value:
        raise _refused("comment", value, 'what a comment starts with, or "" for none')
    return value


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
        return codecs.lookup(value).name.removesuffix("-sig")
    except (LookupError, TypeError):
        raise _refused("encoding", value, 'a name such as "utf-8" or "cp1252"') from None


def _date_format(value: Any) -> str:
    try:
        if datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(value), value).year == 2001:
            return value
    except Exception:  # a format that repeats a field fails as a regular expression
        pass
    raise _refused("date_format", value, 'a strptime format with a year, such as "%d/%m/%Y"')


_CHECKS: dict[str, Any] = {
    "names": lambda value: column_names(value, "names"),
    "header": partial(_flag, "header", " (skip_rows= skips lines above it)"),
    "sep": _sep,
    "null": _null,
    "types": declared_types,
    "skip_rows": lambda value: whole_number(value, "skip_rows"),
    "comment": _comment,
    "encoding": _encoding,
    "decimal": partial(_choice, "decimal", (".", ",")),
    "date_format": _date_format,
    "on_bad_lines": partial(_choice, "on_bad_lines", ("error", "skip")),
    "keep_empty_rows": partial(_flag, "keep_empty_rows", ""),
}
