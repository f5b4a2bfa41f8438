"""Writing one server's rows as files: one, or one for each partition."""

from __future__ import annotations

import posixpath
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from mpcflow.compute.categories import is_ordered
from mpcflow.compute.retyping import retype
from mpcflow.compute.sizes import table_bytes
from mpcflow.compute.tables import compact, concat, take
from mpcflow.io.files import shown
from mpcflow.io.write.errors import writing
from mpcflow.io.write.fitting import misfit
from mpcflow.io.write.folder_names import Values, folder_name
from mpcflow.io.write.formats import GROUP_ROWS, Format

_GROUP_BYTES = 64 << 20
# With partition_by, a server sorts this much into folders at a time, with one file open.
_PARTITION_BYTES = 256 << 20


@dataclass(frozen=True)
class Part:
    """A file that was written: the `turn`th of its server for the partition with these `values`."""

    name: str  # below the writer's folder
    size: int
    values: Values
    server: int
    turn: int
    footer: pq.FileMetaData | None


@dataclass(frozen=True)
class PartWriter:
    """`writer(server, tables)` writes rows into `folder`, in a sub-folder for each of `keys`.

    The rows get the columns and types of `schema`, if their values fit exactly. Every attempt
    writes under names of its own, so only the parts that it returns belong to the result.
    With `notes_schema`, a partitioned file's footer has the whole schema. Every file's name has
    the `tag` in it.
    """

    fs: fsspec.AbstractFileSystem
    folder: str
    schema: pa.Schema
    keys: tuple[str, ...]
    format: Format
    notes_schema: bool = False
    tag: str = ""

    def __call__(self, server: int, tables: Iterable[pa.Table]) -> list[Part]:
        tables = (self._fitted(table) for table in tables if table.num_rows)
        if not self.keys:
            groups = _regroup(tables, GROUP_ROWS, _GROUP_BYTES)
            first = next(groups, None)
            return [] if first is None else [self.write(chain([first], groups), (), server, 0)]
        return [
            self.write(_regroup([rows], GROUP_ROWS, _GROUP_BYTES), values, server, turn)
            for turn, table in enumerate(_regroup(tables, 1 << 24, _PARTITION_BYTES))
            for values, rows in _partitions(table, self.keys)
        ]

    def write(self, groups: Iterator[pa.Table], values: Values, server: int, turn: int) -> Part:
        """Write row groups to one file, or leave none."""
        name = self._new_name(values, server, turn)
        path = f"{self.folder}/{name}"
        footers: list[pq.FileMetaData] = []
        try:
            size = self._fill(path, groups, footers)
        except BaseException:
            with suppress(OSError):
                self.fs.rm_file(path)
            raise
        return Part(name, size, values, server, turn, footers[0] if footers else None)

    def _fitted(self, table: pa.Table) -> pa.Table:
        if table.schema.equals(self.schema):
            return table
        columns = []
        for field in self.schema:
            given = table[field.name]
            # Plain values have no place in the order of a file's categories.
            unplaced = is_ordered(field.type) and not is_ordered(given.type)
            unplaced &= field.name not in self.keys and given.null_count < len(given)
            if unplaced or (column := retype(given, field.type)) is None:
                raise misfit(table.schema.field(field.name), field.type)
            columns.append(column)
        return pa.Table.from_arrays(columns, schema=self.schema)

    def _new_name(self, values: Values, server: int, turn: int) -> str:
        name = f"part-{server:05}-{turn:04}-{self.tag}{uuid.uuid4().hex}{self.format.suffix}"
        folder = "".join(f"{name}/" for name in map(folder_name, self.keys, values))
        if isinstance(self.fs, LocalFileSystem):
            with writing(posixpath.join(self.folder, folder)):
                self.fs.makedirs(posixpath.join(self.folder, folder), exist_ok=True)
        return folder + name

    def _fill(self, path: str, groups: Iterator[pa.Table], footers: list[pq.FileMetaData]) -> int:
        first, where = next(groups), shown(self.fs, path)
        whole = self.schema if self.keys and self.notes_schema else None
        with ExitStack() as closing_sink, ExitStack() as closing_file:
            with writing(where):
                local = isinstance(self.fs, LocalFileSystem)
                sink = pa.OSFile(path, "wb") if local else self.fs.open(path, "wb")
                closing_sink.enter_context(sink)
                append = closing_file.enter_context(self.format.file(sink, first, whole, footers))
            for group in chain([first], groups):  # an error of the flow's is not the file's
                with writing(where):
                    append(group)
            with writing(where):
                closing_file.close()
                size = sink.tell()
                closing_sink.close()
        return size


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


def _partitions(table: pa.Table, keys: tuple[str, ...]) -> Iterator[tuple[Values, pa.Table]]:
    """Each partition, with its rows in their order and without the keys."""
    texts = {str(i): table[key].cast(pa.large_string()) for i, key in enumerate(keys)}
    numbered = pa.table({**texts, "row": np.arange(table.num_rows)})
    groups = numbered.group_by(list(texts), use_threads=False).aggregate([("row", "list")])
    rest = compact(table.drop_columns(list(keys)))  # once, rather than in every take
    for values, rows in zip(
        groups.select(list(texts)).to_pylist(), groups["row_list"], strict=True
    ):
        yield tuple(values.values()), take(rest, rows.values.to_numpy())
