"""A run's write to a folder: what each mode allows, keeps and replaces."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from mpcflow.base.errors import MpcflowError, require_choice
from mpcflow.compute.tables import empty
from mpcflow.io.files import StorageOptions, locate
from mpcflow.io.write import naming
from mpcflow.io.write.errors import writing
from mpcflow.io.write.folder_names import partition_columns, warn_of_misread
from mpcflow.io.write.formats import Format, Parquet, read_back
from mpcflow.io.write.parts import Part
from mpcflow.io.write.publishing import Folder
from mpcflow.io.write.staging import StagingWriter
from mpcflow.io.write.table import Table, visible

MODES = ("error", "overwrite", "append", "overwrite_partitions")


@dataclass(frozen=True)
class Written:
    """The files that a write added, and the `folder` if it holds no others."""

    files: list[str]
    folder: str | None
    format: Format
    keys: tuple[str, ...]
    options: StorageOptions


def chosen_mode(mode: str | None, overwrite: bool) -> str:
    """The mode that the two options ask for."""
    if not isinstance(overwrite, bool):
        raise MpcflowError(f"overwrite must be True or False, not {overwrite!r}.")
    if mode is None:
        return "overwrite" if overwrite else "error"
    require_choice(mode, MODES, "mode")
    if overwrite and mode != "overwrite":
        raise MpcflowError(f"overwrite=True contradicts mode={mode!r}. Pass only mode.")
    return mode


class Destination:
    """A folder that a run will write: `writer` on the workers, then `commit` or `abort`."""

    def __init__(
        self,
        folder: Any,
        schema: pa.Schema,
        p: int,
        *,
        format: Format | None = None,
        mode: str | None = None,
        overwrite: bool = False,
        partition_by: str | Sequence[str] | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self._format, self._options = format or Parquet(), storage_options
        self._mode = chosen_mode(mode, overwrite)
        self._adds = self._mode in ("append", "overwrite_partitions")
        self._digits = max(5, len(str(p - 1)))
        self._keys = partition_columns(partition_by, schema)
        warn_of_misread(self._keys)
        self._schema = self._stored(schema)
        self._folder = Folder(*locate(folder, storage_options))
        self._url = self._folder.path if self._folder.local else os.fspath(folder).rstrip("/")
        with self._folder.claimed() as files:
            self._table = self._examine(files)
            if self._table:
                keys, fitted = self._table.partitioning(self._keys), self._table.fitted(schema)
                self._keys = partition_columns(keys, fitted)
                self._schema = self._stored(fitted)
        if self._mode == "overwrite_partitions" and not self._keys:
            raise MpcflowError(
                f'mode="overwrite_partitions" needs a partitioned table, and {self._folder.name} '
                'is none. Pass partition_by, or use mode="overwrite".'
            )

    @property
    def writer(self) -> Callable[[int, Iterable[pa.Table]], list[Any]]:
        """`writer(server, tables)` stages a server's rows. Asking for it starts the write."""
        return self._writer

    def commit(self, parts: Sequence[Part]) -> Written:
        """Publish the `parts` that the writers returned. If that fails, the write is aborted."""
        try:
            staged = parts or [self._writer.write(iter([empty(self._schema)]), (), 0, 0)]
            with self._folder.claimed(create=True) as files:
                table = self._examine(files, self._table)
                names = [] if table and not parts else self._publish(staged, files, table)
        finally:
            self.abort()
        urls = [f"{self._url}/{name}" for name in visible(names)]
        return Written(
            urls, None if self._adds else self._url, self._format, self._keys, self._options
        )

    def abort(self) -> None:
        """Remove what was staged. A task that is still writing finds the write closed."""
        self._folder.staging.close()

    @cached_property
    def _writer(self) -> StagingWriter:
        with writing(self._folder.name):
            self._folder.staging.open()
        # A footer's types would override those that readers now take from the folders' names.
        notes = not self._table or self._table.is_placeholder or self._table.has_key_types
        fs, path = self._folder.fs, self._folder.staging.path
        return StagingWriter(fs, path, self._schema, self._keys, self._format, notes)

    def _stored(self, schema: pa.Schema) -> pa.Schema:
        fields = (f if f.name in self._keys else self._format.stored(f) for f in schema)
        return pa.schema(fields, schema.metadata)

    def _examine(self, files: Sequence[str], known: Table | None = None) -> Table | None:
        """Refuse `files` that the mode does not allow. Gives the table that is added to, if any."""
        folder = self._folder
        if self._adds:
            if known and known.files == visible(files):
                return known
            if visible(files):
                return Table(folder, files, self._format, self._url, self._options)
        elif files and self._mode == "error":
            raise MpcflowError(
                f'{folder.name} already has files. Pass mode="append" to add to them, or '
                'mode="overwrite" (overwrite=True) to replace them all; or choose another folder.'
            )
        elif files and (folder.holds(Path.cwd()) or folder.holds(Path.home())):
            raise MpcflowError(
                f"overwriting would delete everything in {folder.name}, which holds your "
                "working or home folder. Write to a folder inside it."
            )
        else:
            folder.require_access(files)
        return None

    def _require_still_fitting(self, table: Table) -> None:
        """Another writer has changed the table during the run."""
        same = table.partitioning(self._keys) == self._keys
        then, now = self._schema, self._stored(table.fitted(self._schema))
        if isinstance(self._format, Parquet):
            then, now = read_back(then), read_back(now)
        names = [[n for n in schema.names if n not in self._keys] for schema in (then, now)]
        if not same or names[0] != names[1] or any(f.type != now.field(f.name).type for f in then):
            raise MpcflowError(
                f"another write has changed the columns or partitions of {self._folder.name} "
                "during this run. Nothing was written. Run it again."
            )

    def _publish(self, parts: Sequence[Part], files: list[str], table: Table | None) -> list[str]:
        if table and table is not self._table:
            self._require_still_fitting(table)
        added = {part.values for part in parts}
        known = table.partitions(self._schema) if table else {}
        if table:
            table.require_same_key_types(self._schema, list(added))
        folders = naming.partition_folders(self._keys, added, known)
        if self._folder.local:
            ignores_case = self._folder.staging.ignores_case()
            naming.require_disk_names(folders.values(), known, ignores_case)

        swaps = self._folder.can_swap and not self._adds
        taken = [] if swaps else visible(files)
        stem = naming.stem_after(taken, self._folder.staging.token) if taken else "part"
        moves = {p.name: posixpath.join(folders[p.values], self._name(stem, p)) for p in parts}
        if swaps:
            self._folder.swap(moves)
        elif not self._adds:
            self._folder.move_in(moves, files)
        elif table and table.is_placeholder:
            self._folder.move_in(moves, [], rowless=table.files)
        else:
            replaces = self._mode == "overwrite_partitions"
            gone = {folder for folder, values in known.items() if replaces and values in added}
            self._folder.move_in(moves, [name for name in files if posixpath.dirname(name) in gone])
        return list(moves.values())

    def _name(self, stem: str, part: Part) -> str:
        turn = f"-{part.turn:04}" if part.values else ""
        return f"{stem}-{part.server:0{self._digits}}{turn}{self._format.suffix}"
