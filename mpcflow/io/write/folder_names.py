"""Naming Hive partitions' folders, as in `year=2024/`, so that other tools read them too."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from mpcflow.base.errors import MpcflowError, column_names, require_columns
from mpcflow.compute.tables import project
from mpcflow.io.hive import NULL

# What Hive escapes.
_SPECIAL = re.compile(
    r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^""" + (" <>|]" if os.name == "nt" else "]")
)

# A partition's value in each key, as text.
Values = tuple[str | None, ...]


def can_name_folders(kind: pa.DataType) -> bool:
    """Whether the values of this type come back unchanged from their text."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    families = (pa.types.is_integer, pa.types.is_date, pa.types.is_timestamp, pa.types.is_decimal)
    others = (pa.string(), pa.large_string(), pa.string_view(), pa.float32(), pa.float64())
    return kind in (*others, pa.bool_(), pa.null()) or any(test(kind) for test in families)


def partition_columns(partition_by: Any, schema: pa.Schema) -> tuple[str, ...]:
    """The columns that a `partition_by` option names, if they can name folders."""
    if partition_by is None or partition_by in ([], ()):
        return ()
    keys = column_names(partition_by, "partition_by")
    require_columns(schema, keys, "partition_by")
    for field in project(schema, keys):
        if not can_name_folders(field.type) or field.name[:1] in ("", "."):
            raise MpcflowError(
                f"partition_by: column {field.name!r} ({field.type}) cannot name folders. "
                "Use text, numbers, booleans, dates or timestamps, under a name with no dot first."
            )
    if len(keys) == len(schema):
        raise MpcflowError("partition_by names every column. Leave at least one for the files.")
    return keys


def warn_of_misread(keys: Sequence[str]) -> None:
    """Warn of the names that other tools would not get back from a folder."""
    for key in keys:
        if key.startswith("_"):
            problem = "pyarrow skips folders whose names start with '_', and will read no rows"
        elif _escaped(key) != key:
            problem = f"DuckDB will call this column {_escaped(key)!r}"
        else:
            continue
        warnings.warn(f"partition_by={key!r}: {problem}. Rename the column.", stacklevel=2)


def folder_name(column: str, text: str | None) -> str:
    """The folder for the rows in which `column` has this value."""
    return f"{_escaped(column)}={value_name(text)}"


def value_name(text: str | None) -> str:
    """What follows the `=` in a folder's name."""
    if text is None:
        return NULL
    if text == NULL or text.upper() == "NULL":  # DuckDB takes both for null
        return f"%{ord(text[0]):02X}{text[1:]}"
    return _escaped(text)


def _escaped(text: str) -> str:
    return _SPECIAL.sub(lambda match: f"%{ord(match[0]):02X}", text)
