"""Finding the files that a path, a folder, a glob or a list names."""

from __future__ import annotations

import glob
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any

import fsspec
from dask.utils import natural_sort_key

from mpcflow.base.errors import MpcflowError
from mpcflow.io.files import File, StorageOptions, locate, reading, shown

# While this file is in a folder, a write is publishing there. It is no Parquet file, and its
# name sorts first, so that other tools refuse the folder too.
UNFINISHED = "0-UNFINISHED-WRITE.parquet"
_BOOKKEEPING = re.compile(r"\.|_(SUCCESS|committed|started|(common_)?metadata)|.*\$folder\$$|$")
_VERSIONS = ("size", "ETag", "etag", "generation", "mtime")


@dataclass(frozen=True)
class Listing:
    """The files to read, and those beside them that are not taken for data."""

    files: list[File]
    skipped: list[File]
    paths: Sequence[tuple[fsspec.AbstractFileSystem, str]]

    def require_unchanged(self) -> None:
        """Raise if a file has been replaced since. Files that were added do not matter."""
        now: dict[tuple[Any, str], Mapping[str, Any]] = {}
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
        names = some([posixpath.basename(str(file)) for file in self.skipped])
        where = source_name(self.files + self.skipped)
        return [f"Skipped in {where}, as not data by name or kind: {names}."] if names else []


def some(names: Sequence[str]) -> str:
    """The first few of `names`, for a note."""
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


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
    for name in sorted(found, key=natural_sort_key):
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


def _file(fs: fsspec.AbstractFileSystem, path: str, info: Mapping[str, Any]) -> File:
    size = fs.size(path) if info.get("islink") else info["size"]
    return File(fs, path, len(fs.cat_file(path)) if size is None else size, version=_version(info))


def _version(info: Mapping[str, Any]) -> tuple[Any, ...]:
    """What changes when a file is written again, in the words of each kind of store."""
    return tuple(map(info.get, _VERSIONS if "mtime" in info else (*_VERSIONS, "created")))
