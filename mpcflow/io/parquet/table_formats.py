"""Recognising tables whose log says which of their Parquet files count. The rest are stale."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence

import fsspec

from mpcflow.base.errors import MpcflowError
from mpcflow.io.files import File, shown

_ELSE = "Export it as plain Parquet, or pass the list of its current files."
_FORMATS = {
    "_delta_log": "a Delta Lake table, whose folder keeps removed rows too. Use read_delta.",
    ".hoodie": f"a Hudi table, whose folder keeps removed rows too. {_ELSE}",
    "metadata": f"an Iceberg table, whose folder keeps removed rows too. {_ELSE}",
}


def refuse_table_formats(files: Sequence[File]) -> None:
    """Refuse files that a folder or glob found in such a table. Named files are meant."""
    roots = {(file.fs, root): None for file in files if not file.named for root in _roots(file)}
    for fs, root in roots:
        for name in _FORMATS.keys() & _entries(fs, root):
            if name != "metadata" or any(
                each.endswith(".metadata.json") for each in _entries(fs, f"{root}/{name}")
            ):
                raise MpcflowError(f"read_parquet: {shown(fs, root)} is {_FORMATS[name]}")


def _roots(file: File) -> Iterator[str]:
    """The folders at which a table with this file may start."""
    folder, below = posixpath.dirname(file.path), len(file.folders)
    while folder.strip("/"):
        name = posixpath.basename(folder)
        if "=" not in name:
            yield folder
            if below <= 0 and name != "data":  # where Iceberg keeps its files
                return
        folder, below = posixpath.dirname(folder), below - 1


def _entries(fs: fsspec.AbstractFileSystem, folder: str) -> set[str]:
    try:
        return {posixpath.basename(name.rstrip("/")) for name in fs.ls(folder, detail=False)}
    except OSError:  # a folder above the user's may be closed to them
        return set()
