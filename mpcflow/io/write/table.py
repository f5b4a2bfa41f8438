"""The table that a folder holds already, and how a result is fitted to it."""

from __future__ import annotations

import csv
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq
from dask.utils import natural_sort_key

from mpcflow.base.errors import MpcflowError
from mpcflow.base.nested_types import merge_types
from mpcflow.base.plain_types import value_type
from mpcflow.compute.tables import project
from mpcflow.io import hive
from mpcflow.io.files import StorageOptions, reading
from mpcflow.io.listing import UNFINISHED, hidden
from mpcflow.io.parquet.folder import ParquetReader
from mpcflow.io.write.fitting import (
    TEXT,
    may_fit,
    misfit,
    require_same_columns,
    require_same_keys,
)
from mpcflow.io.write.folder_names import Values
from mpcflow.io.write.formats import Csv, Format
from mpcflow.io.write.publishing import Folder


def visible(files: Sequence[str]) -> list[str]:
    """The files that readers look at, in the order in which they are read."""
    kept = (name for name in files if not any(map(hidden, name.split("/"))))
    return sorted(kept, key=natural_sort_key)


class Table:
    """The `files` of a folder, of which some are visible, as a table.

    `url` and `options` are how a reader gets to the folder. `keys` are the partition columns.
    """

    def __init__(
        self,
        folder: Folder,
        files: Sequence[str],
        format: Format,
        url: str,
        options: StorageOptions,
    ) -> None:
        self._folder, self.files = folder, visible(files)
        if any(posixpath.basename(name) == UNFINISHED for name in self.files):
            raise MpcflowError(
                f"a write to {folder.name}, or to a folder in it, has not finished. "
                'Run that write again, or replace the table with mode="overwrite".'
            )
        self._reader = None if isinstance(format, Csv) else ParquetReader(url, None, options)
        self._own = [name for name in self.files if format.suffix in posixpath.basename(name)]
        if self._reader is None and not self._own:
            raise MpcflowError(f"{folder.name} has files, but no CSV files to add to.")
        # A README beside the partitions is no part of the layout.
        data = self._own or [name for name in self.files if "." not in posixpath.basename(name)]
        self._levels = {posixpath.dirname(name): _levels(name) for name in data or self.files}
        layouts = {tuple(key for key, _ in levels) for levels in self._levels.values()}
        if len(layouts) > 1:
            ways = " and by ".join(str(list(keys)) for keys in sorted(layouts))
            raise MpcflowError(
                f"{folder.name} has files partitioned by {ways}. "
                'Read it and write it again with mode="overwrite", so that it has one layout.'
            )
        self.keys = layouts.pop()

    @cached_property
    def is_placeholder(self) -> bool:
        """Whether it is the one file of a result with no rows, which shows no partitioning."""
        if self.keys or len(self.files) > 1:
            return False
        return self._reader.rows == 0 if self._reader else not self._csv_start[1]

    @cached_property
    def has_key_types(self) -> bool:
        """Whether a footer gives the types of the keys. Folder names have none."""
        if self._reader is None or not self._own:
            return False
        path = f"{self._folder.path}/{self._own[0]}"
        with reading(f"{self._folder.name}/{self._own[0]}"), self._folder.fs.open(path) as source:
            return hive.SCHEMA_KEY in (pq.read_metadata(source).metadata or {})

    def partitioning(self, asked: tuple[str, ...]) -> tuple[str, ...]:
        """The keys for a write that `asked` for these."""
        if self.is_placeholder:
            return asked
        require_same_keys(asked, self.keys, self._folder.name)
        return self.keys

    def fitted(self, schema: pa.Schema) -> pa.Schema:
        """The table's columns, in the types in which to add rows of `schema`."""
        stored = self._reader.schema.names if self._reader else self._csv_start[0]
        names = list(dict.fromkeys([*stored, *self.keys]))
        require_same_columns(schema.names, names, self._folder.name)
        fitted = pa.schema(map(self._fitted_field, project(schema, names)))
        self.partitions(fitted)
        return fitted

    def partitions(self, schema: pa.Schema) -> dict[str, Values]:
        """Each folder's values, spelled as a write of `schema` would spell them."""
        columns = []
        for i, field in enumerate(project(schema, self.keys)):
            texts = [levels[i][1] for levels in self._levels.values()]
            spelled = {text: _respelled(text, field.type) for text in set(texts) - {None}}
            if odd := sorted(str(text) for text, anew in spelled.items() if anew is None):
                raise MpcflowError(
                    f"column {field.name!r} is {field.type}, but {self._folder.name} has a "
                    f"partition for {odd[0]!r}. Cast the column to the table's type."
                )
            columns.append([spelled.get(text) for text in texts])
        return {folder: tuple(each[i] for each in columns) for i, folder in enumerate(self._levels)}

    def require_same_key_types(self, schema: pa.Schema, added: Sequence[Values]) -> None:
        """Refuse values that would change the type that readers guess from the folders' names."""
        if self._reader is None or self.has_key_types:
            return
        for i, field in enumerate(project(schema, self.keys)):
            kind = self._reader.schema.field(field.name).type
            guessed = value_type(kind) not in (*TEXT, pa.null())
            texts = {text for values in added if (text := values[i]) is not None}
            if guessed and any(_respelled(text, kind) != text for text in texts):
                raise misfit(field, kind)

    def _fitted_field(self, field: pa.Field) -> pa.Field:
        if self._reader is None:
            return field
        known = self._reader.schema.field(field.name)
        if not pa.types.is_null(field.type):
            if field.name in self._reader.valueless:
                return field
            if field.name in self.keys and not self.has_key_types:
                return field
        kind = merge_types(known.type, field.type)
        if not may_fit(field.type, kind):
            raise misfit(field, kind)
        return pa.field(field.name, kind, known.nullable or field.nullable)

    @cached_property
    def _csv_start(self) -> tuple[list[str], str]:
        """The first file's header, and the line after it."""
        path = f"{self._folder.path}/{self._own[0]}"
        with (
            reading(f"{self._folder.name}/{self._own[0]}"),
            self._folder.fs.open(path, "rt", compression="infer", encoding="utf-8-sig") as text,
        ):
            return next(csv.reader(text), []), text.readline()


def _levels(name: str) -> list[tuple[str, str | None]]:
    return [hive.parsed(folder) for folder in name.split("/")[:-1] if "=" in folder[1:]]


def _respelled(text: str | None, kind: pa.DataType) -> str | None:
    """The text that a write gives this value of `kind`, or None if it is not one."""
    kind = value_type(kind)
    # Some tools print nine digits of a second, which Arrow reads only as nanoseconds.
    finer = [pa.timestamp("ns", kind.tz)] if pa.types.is_timestamp(kind) else []
    for read_as in (kind, *finer):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return pa.scalar(text).cast(read_as).cast(kind).cast(pa.string()).as_py()
    return None
