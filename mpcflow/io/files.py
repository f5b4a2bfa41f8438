"""A file on disk or behind an fsspec URL: opening it, and naming it in errors."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import merge_offset_ranges

from mpcflow.base.errors import MpcflowError

T = TypeVar("T")
StorageOptions = Mapping[str, Any] | None

# A store answers a request in the time that it takes to send about `_GAP` bytes.
_GAP, _REQUEST = 1 << 20, 32 << 20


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
