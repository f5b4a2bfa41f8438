"""Hive partitions: columns whose values are in the names of folders, as in `year=2024/`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import dropwhile
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.io.files import File
from mpcflow.io.listing import hidden

NULL = "__HIVE_DEFAULT_PARTITION__"
_GUESSES = {r"0|-?[1-9][0-9]*": pa.int64(), r"[0-9]{4}-[0-9]{2}-[0-9]{2}": pa.date32()}
# The key, in a Parquet footer, of the whole table's schema: folder names have no types or order.
SCHEMA_KEY = b"mpcflow.schema"

Constants = Mapping[str, pa.Scalar]


def parsed(folder: str) -> tuple[str, str | None]:
    """A folder's column and value. Arrow would take an escaped `NULL` text for null as well."""
    name, _, value = folder.partition("=")
    return unquote(name), None if value == NULL else unquote(value)


def partition_names(files: Sequence[File]) -> list[str]:
    """The columns that the files' folders name, outermost first."""
    return list(dict.fromkeys(name for file in files for name in _texts(file.folders)))


def partition_values(files: Sequence[File], known: pa.Schema | None = None) -> list[Constants]:
    """Each file's partition columns, in their `known` types or those that their text shows."""
    texts = [_texts(file.folders) for file in files]
    types = {field.name: field.type for field in known or () if field.type != pa.null()}
    beside = cache(partial(_texts_beside, files))
    columns = {}
    for name in partition_names(files):
        own = [each.get(name) for each in texts]
        kind = types.get(name) or _guess(own)
        if name not in types and kind != pa.string():
            kind = _guess(own + [each.get(name) for each in beside()])
        columns[name] = _typed(name, own, kind)
    return [{name: column[i] for name, column in columns.items()} for i in range(len(files))]


def with_constants(table: pa.Table, constants: Constants, wanted: Sequence[str]) -> pa.Table:
    """`table` with those of its partition columns that are `wanted`."""
    for name, value in constants.items():
        if name in wanted and name not in table.column_names:
            table = table.append_column(name, pa.repeat(value, table.num_rows))
    return table


def _texts(folders: Iterable[str]) -> dict[str, str | None]:
    return dict(parsed(folder) for folder in folders if folder.find("=") > 0)


def _texts_beside(files: Sequence[File]) -> list[dict[str, str | None]]:
    """The partitions of the whole table, where a glob or a list took only some of its files."""
    tops: dict[tuple[Any, str], int] = {}
    for file in files:
        depth = len(list(dropwhile(lambda folder: folder.find("=") < 1, file.folders)))
        if file.selection and depth:
            tops[file.fs, file.path.rsplit("/", depth + 1)[0]] = depth
    found = []
    for (fs, top), depth in tops.items():
        with suppress(OSError):  # the user may see only their own part
            for name, info in fs.find(top, 1 if depth == 1 else None, True, detail=True).items():
                folders = name[len(top) + 1 :].split("/")
                if info["type"] == "directory" and not any(map(hidden, folders)):
                    found.append(_texts(folders))
    return found


def _guess(texts: Sequence[str | None]) -> pa.DataType:
    """Unlike Arrow's guess, this leaves `007` as text."""
    present = [text for text in texts if text is not None]
    for pattern, kind in _GUESSES.items():
        if present and all(re.fullmatch(pattern, text) for text in present):
            with suppress(pa.ArrowInvalid):  # too large a number, or no such day
                return pa.array(present).cast(kind).type
    return pa.string() if present else pa.null()


def _typed(name: str, texts: list[str | None], kind: pa.DataType) -> pa.Array:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if not any(text is not None for text in texts):
        return pa.nulls(len(texts), kind)
    try:
        return pa.array(texts, pa.string()).cast(kind)
    except pa.ArrowException as error:
        raise MpcflowError(
            f"the folders of partition column {name!r} cannot be read as {kind}: {error}. "
            f"Rename the folder, or pass types={{{name!r}: 'string'}}."
        ) from None
