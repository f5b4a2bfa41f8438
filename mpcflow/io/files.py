"""Finding the files that a path names, on disk or behind an fsspec URL, and opening them."""

from __future__ import annotations

import glob
import io
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any, TypeVar

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import merge_offset_ranges

from mpcflow.core.errors import MpcflowError

T = TypeVar("T")
StorageOptions = Mapping[str, Any] | None

# While this file is in a folder, a write is publishing there. It is no Parquet file, and its
# name sorts first, so that other tools refuse the folder too.
UNFINISHED = "0-UNFINISHED-WRITE.parquet"
# A store answers a request in the time that it takes to send about `_GAP` bytes.
_GAP, _REQUEST = 1 << 20, 32 << 20
_BOOKKEEPING = re.compile(r"\.|_(SUCCESS|committed|started|(common_)?metadata)|.*\$folder\$$|$")
_VERSIONS = ("size", "ETag", "etag", "generation", "mtime", "ino")


@dataclass(frozen=True)
class File:
    """A file, its `size` and `version` when it was listed, and how it was found.

    `folders` lie between it and the top of its table. It was `named` outright, or found in a folder
    or by a glob. If it is one of a `selection`, the table may have files that were not asked for.
    """

    fs: fsspec.AbstractFileSystem
    path: str
    size: int
    folders: tuple[str, ...] = ()
    version: tuple[Any, ...] = ()
    named: bool = False
    selection: bool = False

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def __str__(self) -> str:
        return shown(self.fs, self.path)

    def open(self) -> Any:
        """The file's bytes, unbuffered."""
        if not self.local:
            return _Ranges(self)
        source = pa.OSFile(self.path)
        if source.size() != self.size:
            source.close()
            raise self.changed()
        return source

    def changed(self) -> MpcflowError:
        return MpcflowError(f"{self} has changed since the flow was made. Make the flow again.")


@dataclass(frozen=True)
class Listing:
    """The files to read, and those beside them that are not taken for data."""

    files: list[File]
    skipped: list[File]
    paths: Sequence[tuple[fsspec.AbstractFileSystem, str]]

    def require_unchanged(self) -> None:
        """Raise if a file has been replaced since. Files that were added do not matter."""
        now = {}
        for fs, path in self.paths:
            fs.invalidate_cache()
            with reading(shown(fs, path)):
                now |= {(fs, name): info for name, info in _found(fs, path)[1].items()}
        for file in self.files:
            info = now.get((file.fs, file.path))
            if info is None or _version(info) != file.version:
                raise file.changed()

    @property
    def notes(self) -> list[str]:
        """A sentence that names the skipped files, if there are any."""
        names = [posixpath.basename(str(file)) for file in self.skipped]
        more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
        listed = ", ".join(map(repr, names[:5])) + more
        where = source_name(self.files + self.skipped)
        return [f"Skipped in {where}, as not data by name or kind: {listed}."] if names else []


class _Ranges(io.RawIOBase):
    """A remote file that fetches just the bytes asked for."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._at = 0
        self._ahead: dict[int, bytes] = {}

    def prefetch(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Fetch these ranges now, in few requests that overlap, in place of any earlier ones."""
        fs, paths = self._file.fs, [self._file.path] * len(ranges)
        paths, starts, stops = merge_offset_ranges(
            paths, [each[0] for each in ranges], [each[1] for each in ranges], _GAP, _REQUEST
        )
        fetched = zip(starts, stops, fs.cat_ranges(paths, starts, stops), strict=True)
        # What failed or came in another length is asked for again, and raises then.
        self._ahead = {a: got for a, b, got in fetched if type(got) is bytes and len(got) == b - a}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        file, start = self._file, self._at
        stop = file.size if size < 0 else min(file.size, start + size)
        if stop <= start:
            return b""
        for first, data in self._ahead.items():
            if first <= start and stop <= first + len(data):
                self._at = stop
                return data[start - first : stop - first]
        data = file.fs.cat_file(file.path, start=start, end=stop)
        if len(data) == file.size:  # a plain web server ignores the range
            data = data[start:stop]
        if len(data) != stop - start:
            raise file.changed()
        self._at = stop
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        memoryview(buffer).cast("B")[: len(data)] = data
        return len(data)


def shown(fs: fsspec.AbstractFileSystem, path: str) -> str:
    """The path for a message, without any password or signature that its URL holds."""
    if isinstance(fs, LocalFileSystem):
        return path
    return re.sub(r"(?<=://)[^/@]*@|\?.*=.*", "", fs.unstrip_protocol(path))


def locate(path: Any, options: StorageOptions) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system of `path`, and the absolute path in it."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise MpcflowError(f"expected a path or a URL, not {path!r}.")
    try:
        fs, inner = fsspec.core.url_to_fs(os.fspath(path), **(options or {}))
    except (ImportError, ValueError, TypeError) as error:
        raise MpcflowError(f"cannot open this kind of path: {error}") from error
    fs.invalidate_cache()
    return fs, inner


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Name `what` in any error that reading it raises."""
    try:
        yield
    except (MpcflowError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise MpcflowError(
            f"{what} is not there. The client and every worker must see it at this path."
        ) from error
    except Exception as error:  # each store and each codec has errors of its own
        raise MpcflowError(f"cannot read {what}: {error}") from error


def for_each(function: Callable[[File], T], files: Sequence[File]) -> list[T]:
    """`function` of each file. Requests to a remote store overlap."""
    if all(file.local for file in files):
        return [function(file) for file in files]
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, files))


def list_files(
    path: Any, options: StorageOptions, pick: Callable[[list[File]], list[File]]
) -> Listing:
    """The files of a path, folder, glob or list. `pick` tells a folder's data from its strays."""
    paths = list(path) if isinstance(path, list | tuple | Iterator) else [path]
    if not paths:
        raise MpcflowError("the list of paths is empty.")
    located, roots, files, skipped = [locate(each, options) for each in paths], [], [], []
    for fs, inner in located:
        with reading(shown(fs, inner)):
            root, data, strays = _expand(fs, inner, pick)
        roots.append(root.split("/"))
        files += data
        skipped += strays
    depth = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*roots, strict=False)))
    if isinstance(path, list | tuple | Iterator):
        # So that the columns do not depend on which files the list holds.
        while depth and "=" in roots[0][depth - 1][1:]:
            depth -= 1
        files = [replace(file, selection=True) for file in files]
    files = [replace(file, folders=tuple(file.path.split("/")[depth:-1])) for file in files]
    return Listing(files, skipped, located)


def source_name(files: Sequence[File]) -> str:
    """What a plan calls these files: the only one's name, or their folder's."""
    first, *others = dict.fromkeys(shown(file.fs, file.path) for file in files)
    return first.split("/")[-2 - len(files[0].folders) if others else -1] or "files"


def _expand(
    fs: fsspec.AbstractFileSystem, path: str, pick: Callable[[list[File]], list[File]]
) -> tuple[str, list[File], list[File]]:
    """The folder that `path` starts from, its data files, and the files that are passed over."""
    root, found = _found(fs, path)
    if list(found) == [path]:
        return root, [replace(_file(fs, path, found[path]), named=True)], []
    globbed = root != path.rstrip("/")
    listed = [replace(file, selection=globbed) for file in _in_sight(fs, root, found)]
    files = [file for file in listed if not hidden(posixpath.basename(file.path))]
    if not globbed or path.endswith(("*", "/")):
        files = pick(files)
    if not files:
        raise MpcflowError(f"there are no files to read in {shown(fs, path)}.")
    taken = set(files)
    return root, files, [file for file in listed if file not in taken]


def _found(fs: fsspec.AbstractFileSystem, path: str) -> tuple[str, dict[str, dict[str, Any]]]:
    """The folder that `path` starts from, and all that it names. If it exists, it is no pattern."""
    if fs.exists(path):
        info = fs.info(path)
        # In an object store, an empty object may stand for the folder of its name.
        if info["type"] == "directory" or info["size"] == 0:
            below = {name: each for name, each in _below(fs, path).items() if name != path}
            if below or info["type"] == "directory":
                return path.rstrip("/"), below
        return posixpath.dirname(path), {path: info}
    if not glob.has_magic(path):
        raise MpcflowError(f"there is no file or folder {shown(fs, path)}.")
    found: dict[str, dict[str, Any]] = {}
    for name, info in fs.glob(path, detail=True).items():
        folder = info["type"] != "file" or not info["size"]
        found |= _below(fs, name) if folder else {name: info}
    return posixpath.dirname(re.split(r"[*?[]", path)[0]), found


def _below(fs: fsspec.AbstractFileSystem, folder: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for name, info in fs.find(folder, detail=True).items():
        linked = info.get("islink") and fs.isdir(name)
        found |= _below(fs, name) if linked else {name: info}
    return found


def _in_sight(
    fs: fsspec.AbstractFileSystem, root: str, found: Mapping[str, dict[str, Any]]
) -> list[File]:
    """The files in order, without hidden folders and what tools keep for their own use."""
    files, folders = [], {str(above) for name in found for above in PurePosixPath(name).parents}
    for name in sorted(found, key=_natural):
        *above, own = name[len(root) :].split("/")
        if any(map(hidden, above)) or _BOOKKEEPING.match(own) or name in folders:
            continue
        if own == UNFINISHED:
            raise MpcflowError(
                f"a write to {shown(fs, posixpath.dirname(name))} has not finished. "
                "Wait for it, or run it again."
            )
        files.append(_file(fs, name, found[name]))
    return files


def hidden(name: str) -> bool:
    """Whether tools keep a file or folder of this name for themselves, as `_SUCCESS`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _natural(name: str) -> list[str | int]:
    """A key by which part.2 comes before part.10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def _file(fs: fsspec.AbstractFileSystem, path: str, info: Mapping[str, Any]) -> File:
    size = fs.size(path) if info.get("islink") else info["size"]
    return File(fs, path, len(fs.cat_file(path)) if size is None else size, version=_version(info))


def _version(info: Mapping[str, Any]) -> tuple[Any, ...]:
    """What changes when a file is written again, in the words of each kind of store."""
    return tuple(map(info.get, _VERSIONS if "mtime" in info else (*_VERSIONS, "created")))
