"""The hidden folder in which a run's files wait until all are complete."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from mpcflow.base.errors import MpcflowError
from mpcflow.io.files import shown
from mpcflow.io.write.folder_names import Values
from mpcflow.io.write.locks import locked
from mpcflow.io.write.parts import Part, PartWriter

STAGING = ".mpcflow-staging-"
# While this file is in a staging folder, the write goes on.
_OPEN = "open"


class Staging:
    """A staging folder in `place`. Those of the writes to one folder have the same `tag`."""

    def __init__(self, fs: fsspec.AbstractFileSystem, place: str, tag: str) -> None:
        self._fs, self._place, self._prefix = fs, place, f"{STAGING}{tag}-"
        self._local = isinstance(fs, LocalFileSystem)
        self._alive, self._closed = ExitStack(), False
        self.token = uuid.uuid4().hex[:12]
        self.path = f"{place.rstrip('/')}/{self._prefix}{self.token}"

    def open(self) -> None:
        """Make the folder. On disk, first remove those that killed clients left."""
        if self._local:
            with locked(self._place):
                self._sweep()
                os.mkdir(self.path)
                self._alive.enter_context(locked(self.path))
        else:
            self._require_deleting()
        self._fs.pipe_file(f"{self.path}/{_OPEN}", b"")

    def ignores_case(self) -> bool:
        """Whether this disk takes `a` and `A` for one name."""
        return self._local and os.path.exists(f"{self.path}/{_OPEN.upper()}")

    def close(self) -> None:
        """Remove the folder. What cannot be removed is hidden, and does no harm."""
        if self._closed:
            return
        self._closed = True
        with self._alive, suppress(Exception):
            if self._local:  # first out of reach of a task that is about to add a file
                os.rename(self.path, self.path + "-closed")
                shutil.rmtree(self.path + "-closed")
            else:
                with suppress(FileNotFoundError):
                    self._fs.rm_file(f"{self.path}/{_OPEN}")
                self._fs.invalidate_cache()
                for name in self._fs.find(self.path):  # `rm` would take the path for a pattern
                    self._fs.rm_file(name)
                self._fs.rmdir(self.path)

    def _sweep(self) -> None:
        with suppress(PermissionError):  # a folder may take files, yet not be listed
            for name in os.listdir(self._place):
                if name.startswith(self._prefix):
                    with locked(path := f"{self._place}/{name}", wait=False) as abandoned:
                        if abandoned:
                            shutil.rmtree(path, ignore_errors=True)

    def _require_deleting(self) -> None:
        probe = f"{self.path}/probe"
        self._fs.pipe_file(probe, b"")
        try:
            self._fs.rm_file(probe)
        except PermissionError as error:
            raise MpcflowError(
                f"no permission to delete in {shown(self._fs, self._place)}: {error}. A write "
                "needs it, to remove its temporary files. Grant it, or use write_delta."
            ) from error


class StagingWriter(PartWriter):
    """Writes into a staging folder while that is open, under names that no reader's glob finds."""

    def write(self, groups: Iterator[pa.Table], values: Values, server: int, turn: int) -> Part:
        self._require_open()
        part = super().write(groups, values, server, turn)
        try:
            self._require_open()
        except MpcflowError:
            with suppress(OSError):
                self.fs.rm_file(f"{self.folder}/{part.name}")
            raise
        return replace(part, footer=None)  # the client has no use for them, and they are large

    def _new_name(self, values: Values, server: int, turn: int) -> str:
        return f"{uuid.uuid4().hex}.tmp"

    def _require_open(self) -> None:
        self.fs.invalidate_cache(self.folder)
        if not self.fs.exists(f"{self.folder}/{_OPEN}"):
            raise MpcflowError(
                f"{shown(self.fs, self.folder)} is not there: the write was called off, or this "
                "worker does not share the client's files. Write to a place that all can reach."
            )
