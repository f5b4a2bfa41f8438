"""Putting staged files into a folder, so that no failure leaves a reader half a result.

A whole folder on a disk is swapped by renaming. Otherwise files are moved in one by one, behind
a marker that readers refuse. The marker lists the files whose removal makes the folder whole:
first the new ones, and once they are all in, the old ones. The next write removes them.
"""

from __future__ import annotations

import hashlib
import json
import os
import posixpath
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath

import fsspec
from fsspec.implementations.local import LocalFileSystem

from mpcflow.base.errors import MpcflowError
from mpcflow.io.files import shown
from mpcflow.io.listing import UNFINISHED
from mpcflow.io.write.errors import writing
from mpcflow.io.write.locks import locked
from mpcflow.io.write.staging import STAGING, Staging

# The last byte is not UTF-8, so that readers of CSV fail too.
_WARNING = b"A write to this folder has not finished. Its files are not a complete result.\xff\n"

# For each staged file's name, its name below the folder.
Moves = Mapping[str, str]


class Folder:
    """A folder to be written. Its files are named by their paths below it."""

    def __init__(self, fs: fsspec.AbstractFileSystem, path: str) -> None:
        self.fs = fs
        self.local = isinstance(fs, LocalFileSystem)
        self.path = Path(os.path.realpath(path)).as_posix() if self.local else path.rstrip("/")
        self.name = shown(fs, self.path)
        self._parent, own_name = posixpath.split(self.path)
        tag = hashlib.sha256(os.fsencode(own_name)).hexdigest()[:12]
        self._aside = f"{self._parent}/.mpcflow-replaced-{tag}"
        with writing(self.name):
            beside = self._place_beside() if self.local else None
        self.can_swap = beside is not None
        self.staging = Staging(fs, beside or self.path, tag)

    @contextmanager
    def claimed(self, *, create: bool = False) -> Iterator[list[str]]:
        """The folder's files, once what a killed write left is put right. Other writers wait."""
        with writing(self.name), ExitStack() as locks:
            if self.local:
                if create:
                    os.makedirs(self._parent, exist_ok=True)
                elif not os.path.isdir(self._parent):
                    yield []
                    return
                # A swap replaces the folder, and a mount point has other parents elsewhere.
                for folder in dict.fromkeys([self._parent, self.path]):
                    locks.enter_context(locked(folder))
                self._settle_swap()
            files = self._files()
            yield self._files() if UNFINISHED in files and self._settle_moves() else files

    def holds(self, place: Path) -> bool:
        return self.local and place.resolve().is_relative_to(self.path)

    def require_access(self, names: Collection[str]) -> None:
        """Refuse now if these files could not be made or deleted later."""
        for folder in {Path(self.path, name).parent for name in names} if self.local else ():
            if folder.exists() and not os.access(folder, os.W_OK):
                raise MpcflowError(f"no permission to add or delete files in {folder}.")

    def swap(self, moves: Moves) -> None:
        """Make the folder hold the staged files, and nothing else."""
        # DuckDB's ** looks into hidden folders, and might find the files twice from the parent.
        Path(self.staging.path, UNFINISHED).write_bytes(_WARNING)
        ready = Path(self.staging.path, "ready")
        for staged, name in moves.items():
            (ready / name).parent.mkdir(parents=True, exist_ok=True)
            os.rename(Path(self.staging.path, staged), ready / name)
        try:
            if os.path.exists(self.path):
                shutil.copymode(self.path, ready)
                os.rename(self.path, self._aside)
            os.rename(ready, self.path)
        finally:
            self._settle_swap()

    def move_in(self, moves: Moves, old: Sequence[str], rowless: Sequence[str] = ()) -> None:
        """Add the staged files, then delete the `old`, and the `rowless` that nobody would miss.

        Removing the marker is the very last step, so an append that fails at any other is undone,
        and running it again adds its rows once.
        """
        new = list(moves.values())
        # A reader's glob, such as */*.csv, may pass the folder's own marker by.
        stem, suffix = PurePosixPath(UNFINISHED).stem, PurePosixPath(new[0]).suffix
        near = {posixpath.join(posixpath.dirname(name), stem + suffix) for name in [*new, *old]}
        markers = sorted(near - {UNFINISHED})
        # A marker that outlived `claimed` lists nothing. It must stay while the old files do.
        was_whole = UNFINISHED not in old
        old = [name for name in old if name not in (UNFINISHED, *near)]
        self.require_access([UNFINISHED, *new, *old])
        try:
            if was_whole:
                self._mark([*new, *markers])
            for name in markers:
                self._put(name, _WARNING)
            for staged, name in moves.items():
                self._move(staged, name)
            if old or not was_whole:
                self._mark([*old, *markers])
            self.staging.close()
            self._remove([*old, *rowless, *markers, UNFINISHED])
        except BaseException:
            with suppress(Exception):  # the next write will try again
                self._settle_moves()
            raise

    def _files(self) -> list[str]:
        """Tools mark a store's folders with empty objects, which are no files."""
        self.fs.invalidate_cache()
        if self.fs.isfile(self.path) and (self.local or self.fs.size(self.path)):
            raise MpcflowError(f"{self.name} is a file. A result is written to a folder.")
        start = self.path.rstrip("/") + "/"
        found = {
            name.removeprefix(start): info["size"]
            for name, info in self.fs.find(start, detail=True).items()
            if name.startswith(start) and not name.endswith(("/", "$folder$"))
        }
        folders = {str(folder) for name in found for folder in PurePosixPath(name).parents}
        return [
            name
            for name, size in found.items()
            if STAGING not in name and (size or name not in folders)
        ]

    def _place_beside(self) -> str | None:
        """A folder from which a rename can replace this one."""
        path = Path(self.path)
        parent = next((parent for parent in path.parents if parent.exists()), path)
        if not parent.is_dir():
            raise MpcflowError(f"cannot make {self.name}: {parent} is a file.")
        writable = os.access(parent, os.W_OK)
        if not path.exists() and not writable:
            raise MpcflowError(f"cannot make {self.name}: no permission to write in {parent}.")
        fixed = not writable or os.path.ismount(path) or self.holds(Path.cwd())
        return None if fixed else parent.as_posix()

    def _settle_swap(self) -> None:
        """Put the old folder back if the new one did not arrive, or else delete it."""
        if not os.path.exists(self._aside):
            return
        if not os.path.exists(self.path):
            os.rename(self._aside, self.path)
            return
        # Half deleted, it must not be mistaken for a table. Under this name it gets swept.
        trash = f"{self.staging.path}-replaced"
        os.rename(self._aside, trash)
        shutil.rmtree(trash, ignore_errors=True)

    def _settle_moves(self) -> bool:
        """Remove what the marker lists. False if it has no list."""
        try:
            listed = json.loads(self.fs.cat_file(f"{self.path}/{UNFINISHED}").splitlines()[-1])
        except (ValueError, IndexError):
            return False
        self._remove([*(name for name in listed if ".." not in name.split("/")), UNFINISHED])
        return True

    def _mark(self, to_remove: Sequence[str]) -> None:
        content = _WARNING + json.dumps(to_remove).encode()
        if self.local:  # where a file, unlike an object, can be left half written
            self.fs.pipe_file(f"{self.staging.path}/marker", content)
            self._move("marker", UNFINISHED)
        else:
            self._put(UNFINISHED, content)

    def _put(self, name: str, content: bytes) -> None:
        self.fs.pipe_file(self._made_room_for(name), content)

    def _move(self, staged: str, name: str) -> None:
        move = os.replace if self.local else self.fs.cp_file
        move(f"{self.staging.path}/{staged}", self._made_room_for(name))

    def _made_room_for(self, name: str) -> str:
        path = f"{self.path}/{name}"
        if self.local:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        return path

    def _remove(self, names: Sequence[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self.fs.rm_file(f"{self.path}/{name}")
            for folder in PurePosixPath(name).parents[:-1] if self.local else ():
                with suppress(OSError):  # it has other files
                    os.rmdir(f"{self.path}/{folder}")
