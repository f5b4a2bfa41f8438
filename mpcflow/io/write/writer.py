"""Writing one server's rows as Parquet files, which stay staged until the whole run is done."""

from __future__ import annotations

import base64
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from mpcflow.core.errors import MpcflowError, column_names, require_columns
from mpcflow.core.sizes import table_bytes
from mpcflow.core.tables import concat, conform, empty, project, take
from mpcflow.io import hive
from mpcflow.io.files import StorageOptions, locate, shown
from mpcflow.io.write.publishing import OPEN, Folder, writing

_GROUP_ROWS = 1 << 18
_GROUP_BYTES = 64 << 20
# With partition_by, a server sorts this much into folders at a time, with one file open.
_PARTITION_BYTES = 256 << 20
_PROBE_ROWS = 4096


class Destination:
    """A folder that a run will write: `writer` on the workers, then `commit` or `abort`."""

    def __init__(
        self,
        folder: Any,
        schema: pa.Schema,
        p: int,
        *,
        partition_by: str | Sequence[str] | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        if not isinstance(overwrite, bool):
            raise MpcflowError(f"overwrite must be True or False, not {overwrite!r}.")
        keys = _partition_columns(partition_by, schema)
        _require_writable(project(schema, [name for name in schema.names if name not in keys]))
        self._folder = Folder(*locate(folder, storage_options), overwrite)
        digits = max(5, len(str(p - 1)))
        self._writer = _Writer(self._folder.fs, self._folder.staging, schema, keys, digits)

    @cached_property
    def writer(self) -> _Writer:
        """`writer(server, tables)` stages a server's rows. Asking for it starts the write."""
        self._folder.begin()
        return self._writer

    def commit(self, files: Sequence[str]) -> None:
        """Publish the `files` that the writers returned. If it fails, the write is aborted."""
        try:
            files = files or [self.writer.stage("", 0, [empty(self._writer.schema)])]
            self._folder.publish([tuple(file.split("/", 1)) for file in files])
        finally:
            self.abort()

    def abort(self) -> None:
        """Remove what was staged. A task that is still writing finds the write closed."""
        self._folder.close()


def _partition_columns(partition_by: Any, schema: pa.Schema) -> tuple[str, ...]:
    if partition_by is None or partition_by in ([], ()):
        return ()
    keys = column_names(partition_by, "partition_by")
    require_columns(schema, keys, "partition_by")
    for field in project(schema, keys):
        if not hive.can_name_folders(field.type) or field.name[:1] in ("", "."):
            raise MpcflowError(
                f"partition_by: column {field.name!r} ({field.type}) cannot name folders. "
                "Use text, numbers, booleans, dates or timestamps, under a name with no dot first."
            )
    if len(keys) == len(schema):
        raise MpcflowError("partition_by names every column. Leave at least one for the files.")
    return keys


def _require_writable(schema: pa.Schema) -> None:
    for field in schema:
        try:
            pq.write_table(empty(pa.schema([field])), pa.BufferOutputStream())
        except pa.ArrowException as error:
            raise MpcflowError(
                f"Parquet cannot hold column {field.name!r} ({field.type}). Cast it or drop it."
            ) from error


@dataclass(frozen=True)
class _Writer:
    """Each attempt writes under names of its own; only those that it returns are published."""

    fs: fsspec.AbstractFileSystem
    staging: str
    schema: pa.Schema
    keys: tuple[str, ...]
    digits: int

    def __call__(self, server: int, tables: Iterable[pa.Table]) -> list[str]:
        tables = (conform(table, self.schema) for table in tables if table.num_rows)
        if not self.keys:
            groups = _regroup(tables, _GROUP_ROWS, _GROUP_BYTES)
            first = next(groups, None)
            return [] if first is None else [self.stage("", server, chain([first], groups))]
        return [
            self.stage(folder, server, _regroup([rows], _GROUP_ROWS, _GROUP_BYTES), turn)
            for turn, table in enumerate(_regroup(tables, 1 << 24, _PARTITION_BYTES))
            for folder, rows in _partitions(table, self.keys)
        ]

    def stage(self, folder: str, server: int, groups: Iterable[pa.Table], turn: int = 0) -> str:
        """Write row groups to one file. Returns "staged name/name to publish it under"."""
        staged = f"{uuid.uuid4().hex}.tmp"
        path = f"{self.staging}/{staged}"
        self._require_open()
        try:
            self._write(path, iter(groups))
            self._require_open()
        except BaseException:
            with suppress(OSError):
                self.fs.rm_file(path)
            raise
        suffix = f"-{turn:04}" if self.keys else ""
        return f"{staged}/{folder}part-{server:0{self.digits}}{suffix}.parquet"

    def _write(self, path: str, groups: Iterator[pa.Table]) -> None:
        first, where = next(groups), shown(self.fs, path)
        with writing(where):
            local = isinstance(self.fs, LocalFileSystem)
            sink = pa.OSFile(path, "wb") if local else self.fs.open(path, "wb")
        with sink, pq.ParquetWriter(sink, first.schema, **_encodings(first)) as parquet:
            if self.keys:
                stored = base64.b64encode(self.schema.serialize())
                parquet.add_key_value_metadata({hive.SCHEMA_KEY: stored})
            for group in chain([first], groups):  # an error of the flow's is not the file's
                with writing(where):
                    parquet.write_table(group, row_group_size=_GROUP_ROWS)

    def _require_open(self) -> None:
        self.fs.invalidate_cache(self.staging)
        if not self.fs.exists(f"{self.staging}/{OPEN}"):
            raise MpcflowError(
                f"{shown(self.fs, self.staging)} is not there: the write was called off, or this "
                "worker does not share the client's files. Write to a place that all can reach."
            )


def _regroup(tables: Iterable[pa.Table], rows: int, size: int) -> Iterator[pa.Table]:
    """The same rows, in tables of at most `rows` rows and about `size` bytes."""
    held: list[pa.Table] = []
    held_rows, held_bytes = 0, 0.0
    for table in tables:
        width = max(1, table_bytes(table) / table.num_rows)
        while table.num_rows:
            room = min(rows - held_rows, int((size - held_bytes) / width) + 1, table.num_rows)
            held.append(table.slice(0, room))
            table = table.slice(room)
            held_rows, held_bytes = held_rows + room, held_bytes + room * width
            if held_rows == rows or held_bytes >= size:
                yield pa.concat_tables(held)
                held, held_rows, held_bytes = [], 0, 0.0
    if held:
        yield concat(held, held[0].schema)


def _partitions(table: pa.Table, keys: tuple[str, ...]) -> Iterator[tuple[str, pa.Table]]:
    """Each folder, with its rows in their order and without the columns that it names."""
    texts = {str(i): table[key].cast(pa.large_string()) for i, key in enumerate(keys)}
    numbered = pa.table({**texts, "row": np.arange(table.num_rows)})
    groups = numbered.group_by(list(texts), use_threads=False).aggregate([("row", "list")])
    rest = table.drop_columns(list(keys)).combine_chunks()  # once, rather than in every take
    for values, rows in zip(
        groups.select(list(texts)).to_pylist(), groups["row_list"], strict=True
    ):
        names = map(hive.folder_name, keys, values.values())
        yield "/".join(names) + "/", take(rest, rows.values.to_numpy())


def _encodings(table: pa.Table) -> Mapping[str, Any]:
    """Dictionaries where values repeat; else deltas for integers, which are smaller and faster."""
    dictionaries, deltas = [], {}
    for field, column in zip(table.schema, table.columns, strict=True):
        kind = field.type
        whole = kind in (pa.int64(), pa.int32()) or pa.types.is_timestamp(kind)
        if pa.types.is_dictionary(kind) or _repeats(column.slice(0, _PROBE_ROWS)):
            dictionaries.append(field.name)
        elif whole and "." not in field.name:  # which might be the path of a struct's field too
            deltas[field.name] = "DELTA_BINARY_PACKED"
    return {"use_dictionary": dictionaries, "column_encoding": deltas, "write_batch_size": 8192}


def _repeats(column: pa.ChunkedArray) -> bool:
    try:
        return len(column) < _PROBE_ROWS or 2 * len(pc.unique(column)) < len(column)
    except pa.ArrowNotImplementedError:
        return False
