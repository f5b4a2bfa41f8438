"""Hive partitions: columns whose values are in the names of folders, as in `year=2024/`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from urllib.parse import quote, unquote

import pyarrow as pa

from mpcflow.core.errors import MpcflowError
from mpcflow.io.files import File

_NULL = "__HIVE_DEFAULT_PARTITION__"
_GUESSES = {r"0|-?[1-9][0-9]*": pa.int64(), r"[0-9]{4}-[0-9]{2}-[0-9]{2}": pa.date32()}
# The key, in a Parquet footer, of the whole table's schema: folder names have no types or order.
SCHEMA_KEY = b"mpcflow.schema"

Constants = Mapping[str, pa.Scalar]


def can_name_folders(kind: pa.DataType) -> bool:
    """Whether the values of this type come back unchanged from their text."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    families = (pa.types.is_integer, pa.types.is_date, pa.types.is_timestamp, pa.types.is_decimal)
    others = (pa.string(), pa.large_string(), pa.string_view(), pa.float32(), pa.float64())
    return kind in (*others, pa.bool_(), pa.null()) or any(test(kind) for test in families)


def folder_name(column: str, text: str | None) -> str:
    """The folder for the rows in which `column` has this value."""
    value = _NULL if text is None else quote(text, safe="")
    return f"{quote(column, safe='')}={'%5F' + value[1:] if text == _NULL else value}"


def partition_values(files: Sequence[File], written: pa.Schema | None = None) -> list[Constants]:
    """Each file's partition columns, in the types that were `written` or that their text shows."""
    texts = [dict(_parse(name) for name in file.folders if "=" in name[1:]) for file in files]
    types = {field.name: field.type for field in written or ()}
    names = dict.fromkeys(name for each in texts for name in each)
    columns = {n: _typed(n, [each.get(n) for each in texts], types.get(n)) for n in names}
    return [{name: column[i] for name, column in columns.items()} for i in range(len(files))]


def with_constants(table: pa.Table, constants: Constants, wanted: Sequence[str]) -> pa.Table:
    """`table` with those of its partition columns that are `wanted`."""
    for name, value in constants.items():
        if name in wanted and name not in table.column_names:
            table = table.append_column(name, pa.repeat(value, table.num_rows))
    return table


def _parse(folder: str) -> tuple[str, str | None]:
    name, _, value = folder.partition("=")
    return unquote(name), None if value == _NULL else unquote(value)


def _typed(name: str, texts: list[str | None], kind: pa.DataType | None) -> pa.Array:
    column, present = pa.array(texts, pa.string()), {text for text in texts if text is not None}
    if not present:
        return pa.nulls(len(texts))
    if kind is not None and not pa.types.is_null(kind):
        try:
            return column.cast(kind.value_type if pa.types.is_dictionary(kind) else kind)
        except pa.ArrowInvalid as error:
            raise MpcflowError(
                f"partition column {name!r} was written as {kind}: {error}"
            ) from None
    for pattern, guess in _GUESSES.items():
        if all(re.fullmatch(pattern, text) for text in present):
            try:
                return column.cast(guess)
            except pa.ArrowInvalid:  # too large a number, or no such day
                break
    return column
