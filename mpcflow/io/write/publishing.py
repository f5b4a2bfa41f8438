"""Putting staged files in a folder's place, so that no failure leaves half a result there."""

from __future__ import annotations

import os
import posixpath
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from mpcflow.core.errors import MpcflowError
from mpcflow.io.files import UNFINISHED, shown

# While this file is in a staging folder, the write goes on.
OPEN = "open"
_STAGING = ".mpcflow-staging-"
_WARNING = b"A write to this folder has not finished. Its files are not a complete result.\n"

# (a staged file's name, its path in the published folder)
Moves = Sequence[tuple[str, ...]]


@contextmanager
def writing(where: str) -> Iterator[None]:
    """Name `where` in any error that writing there raises."""
    try:
        yield
    except (MpcflowError, MemoryError):
        raise
    except Exception as error:  # each store has errors of its own
        raise MpcflowError(f"cannot write {where}: {error}") from error


class Folder:
    """A folder to be replaced.

    On disk, files are staged beside it and a rename publishes them all at once. Where nothing
    can be renamed (an object store, a mount point), they are staged in it and moved one by one.
    """

    def __init__(self, fs: fsspec.AbstractFileSystem, path: str, overwrite: bool) -> None:
        self.fs = fs
        self._local = isinstance(fs, LocalFileSystem)
        self._path = os.path.realpath(path) if self._local else path.rstrip("/")
        self._name = shown(fs, self._path)
        self._overwrite = overwrite
        self._token = uuid.uuid4().hex[:12]
        with writing(self._name):
            self._old_files()
            beside = self._place_beside() if self._local else None
        self._renames = beside is not None
        self.staging = posixpath.join(beside or self._path, _STAGING + self._token)

    def begin(self) -> None:
        """Make the staging folder."""
        with writing(self._name):
            if self._local:
                os.mkdir(self.staging)
            self.fs.pipe_file(f"{self.staging}/{OPEN}", _WARNING)

    def publish(self, moves: Moves) -> None:
        """Make the folder hold the staged files, and nothing else."""
        with writing(self._name):
            old = self._old_files()
            if self._renames:
                self._swap(moves)
            else:
                self._move_in(moves, old)

    def close(self) -> None:
        """Remove the staging folder. What cannot be removed is hidden, and does no harm."""
        with suppress(Exception):
            if self._local:  # first out of reach of a task that is about to add a file
                os.rename(self.staging, self.staging + "-closed")
                shutil.rmtree(self.staging + "-closed")
            else:
                self.fs.rm_file(f"{self.staging}/{OPEN}")
                self.fs.invalidate_cache()
                self.fs.rm(self.staging, recursive=True)

    def _old_files(self) -> list[str]:
        """The files that are there now, if they may be replaced."""
        self.fs.invalidate_cache()
        if self.fs.isfile(self._path):
            raise MpcflowError(f"{self._name} is a file. write_parquet needs a folder.")
        old = [
            name
            for name in self.fs.find(self._path)
            if not name.endswith("/") and _STAGING not in name[len(self._path) :]
        ]
        if old and not self._overwrite:
            raise MpcflowError(
                f"{self._name} already has files. Pass overwrite=True to replace them all, "
                "or choose another folder."
            )
        if old and self._local and (self._holds(Path.cwd()) or self._holds(Path.home())):
            raise MpcflowError(
                f"overwrite=True would delete everything in {self._name}, which holds your "
                "working or home folder. Write to a folder inside it."
            )
        return old

    def _holds(self, place: Path) -> bool:
        return place.resolve().is_relative_to(self._path)

    def _place_beside(self) -> str | None:
        """A folder from which a rename can replace this one."""
        path = Path(self._path)
        parent = next((parent for parent in path.parents if parent.exists()), path)
        if not parent.is_dir():
            raise MpcflowError(f"cannot make {self._name}: {parent} is a file.")
        writable = os.access(parent, os.W_OK)
        if not path.exists() and not writable:
            raise MpcflowError(f"cannot make {self._name}: no permission to write in {parent}.")
        fixed = not writable or os.path.ismount(path) or self._holds(Path.cwd())
        return None if fixed else parent.as_posix()

    def _swap(self, moves: Moves) -> None:
        ready = Path(self.staging, "ready")
        for staged, name in moves:
            (ready / name).parent.mkdir(parents=True, exist_ok=True)
            os.rename(Path(self.staging, staged), ready / name)
        path = Path(self._path)
        aside = path.with_name(f".mpcflow-replaced-{self._token}")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if path.exists():
                shutil.copymode(path, ready)
                os.rename(path, aside)
            os.rename(ready, path)
        finally:
            if aside.exists() and not path.exists():
                os.rename(aside, path)
        shutil.rmtree(aside, ignore_errors=True)

    def _move_in(self, moves: Moves, old: list[str]) -> None:
        """No old file is touched until every new one is in. A marker covers that time."""
        marker = f"{self._path}/{UNFINISHED}"
        ending = f"-{self._token}.parquet" if old else ".parquet"
        targets = [f"{self._path}/{name.removesuffix('.parquet')}{ending}" for _, name in moves]
        try:
            self.fs.pipe_file(marker, _WARNING)
            for (staged, _), target in zip(moves, targets, strict=True):
                self._move(f"{self.staging}/{staged}", target)
        except BaseException:
            self._remove(targets if marker in old else [*targets, marker])
            raise
        self._remove([*(name for name in old if name != marker), marker])

    def _move(self, source: str, target: str) -> None:
        if self._local:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.rename(source, target)
        else:
            self.fs.cp_file(source, target)

    def _remove(self, names: list[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self.fs.rm_file(name)
            if self._local:
                with suppress(OSError):  # the folder has other files
                    for folder in Path(name).relative_to(self._path).parents[:-1]:
                        os.rmdir(self._path / folder)
