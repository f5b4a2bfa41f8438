"""The names under which staged files are published."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath

from dask.utils import natural_sort_key

from mpcflow.base.errors import MpcflowError
from mpcflow.io.hive import parsed
from mpcflow.io.write.folder_names import Values, folder_name, value_name

_NAME_BYTES = 255
_NUMBERED = re.compile(r"(.*)_([0-9]{6})-[0-9a-f]{12}-[-0-9]+\.\w+")


def stem_after(files: Sequence[str], token: str) -> str:
    """A start for new files' names, with which they are read after these `files`."""
    names = (
        next(n for n in name.split("/") if "=" not in n[1:] or name.endswith(n)) for name in files
    )
    last = max(names, key=natural_sort_key, default="")
    if numbered := _NUMBERED.fullmatch(last):
        return f"{numbered[1]}_{int(numbered[2]) + 1:06}-{token}"
    base = (
        "part" if natural_sort_key(last) < natural_sort_key("part_") else PurePosixPath(last).stem
    )
    return f"{base}_000001-{token}"


def partition_folders(
    keys: Sequence[str], partitions: Collection[Values], known: Mapping[str, Values]
) -> dict[Values, str]:
    """The folder for each partition. The `known` folders keep their spelling, and lend it."""
    folders: dict[Values, str] = {(): ""}
    spelled: dict[int, str] = {}
    for folder, values in known.items():
        levels = folder.split("/")
        if len(levels) == len(values):
            for i, level in enumerate(levels):
                folders[values[: i + 1]] = "/".join(levels[: i + 1])
                spelled[i] = level.partition("=")[0]
    for values in partitions:
        for i, text in enumerate(values):
            name = f"{spelled[i]}={value_name(text)}" if spelled else folder_name(keys[i], text)
            folders.setdefault(values[: i + 1], posixpath.join(folders[values[:i]], name))
    return {values: folders[values] for values in partitions}


def require_disk_names(new: Collection[str], kept: Collection[str], ignores_case: bool) -> None:
    """Refuse `new` folders that a disk cannot make, or would take for one another or the `kept`."""
    seen: dict[str, str] = {}
    for folder in (*kept, *new):
        path = PurePosixPath(folder)
        for level in (path, *path.parents[:-1]):
            key, text = parsed(level.name)
            if len(level.name.encode(errors="replace")) > _NAME_BYTES:
                raise MpcflowError(
                    f"partition_by: {(text or '')[:40]!r}… in column {key!r} is too long for a "
                    f"folder's name, which has at most {_NAME_BYTES} bytes. Shorten the values."
                )
            folded = unicodedata.normalize("NFC", str(level)).casefold()
            if ignores_case and (other := seen.setdefault(folded, str(level))) != str(level):
                raise MpcflowError(
                    f"partition_by: this disk takes the folders {other!r} and {str(level)!r} for "
                    f"one. Give the values of column {key!r} one case, or use another disk."
                )
