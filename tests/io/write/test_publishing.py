import itertools
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import duckdb
import pyarrow as pa
import pytest
from fsspec.implementations.local import LocalFileSystem

import mpcflow as mf
from mpcflow.io.listing import UNFINISHED
from mpcflow.io.write.destination import Destination
from mpcflow.io.write.formats import Csv
from mpcflow.io.write.publishing import Folder
from tests.helpers import duck
from tests.io.write.tables import READERS, assert_all_read, by_pyarrow, contents, rows, write

OLD = {"k": [1, 2], "n": [10, 20]}
NEW = {"k": [2, 3], "n": [21, 30]}
NEXT = {"k": [4], "n": [40]}
AFTER = {
    "overwrite": [(2, 21), (3, 30)],
    "append": [(1, 10), (2, 20), (2, 21), (3, 30)],
    "overwrite_partitions": [(1, 10), (2, 21), (3, 30)],
}
CHANGES = [
    *((os, name) for name in ("rename", "replace", "mkdir", "rmdir", "remove", "unlink")),
    (LocalFileSystem, "pipe_file"),
]


class Stopped(BaseException):
    pass


@contextmanager
def stopping(step, for_good):
    """Fail the `step`th change to the disk, and all later ones as if the process had died."""
    calls, stopped = itertools.count(), []

    def guarded(change):
        def call(*args, **kwargs):
            if next(calls) == step or (stopped and for_good):
                stopped.append(True)
                raise Stopped
            return change(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Stopped):
        for owner, name in CHANGES:
            patch.setattr(owner, name, guarded(getattr(owner, name)))
        yield stopped


def seen(folder):
    """What each reader that does not refuse the folder finds."""
    for read in READERS:
        with suppress(mf.MpcflowError, duckdb.Error, pa.ArrowInvalid, FileNotFoundError):
            yield rows(read(folder), "k", "n")


@pytest.mark.parametrize(
    ("mode", "mounted", "killed"),
    [
        *((mode, False, True) for mode in AFTER),
        ("overwrite", True, True),
        ("overwrite", False, False),
        ("overwrite_partitions", False, False),
    ],
)
def test_a_failure_at_any_step(tmp_path, monkeypatch, mode, mounted, killed):
    monkeypatch.setattr(os.path, "ismount", lambda path: mounted and path.exists())
    write(OLD, tmp_path / "old" / "t", partition_by="k")
    old, new = rows(pa.table(OLD), "k", "n"), AFTER[mode]
    states = set()
    for step in itertools.count():
        again, later = (tmp_path / f"{name}{step}" / "t" for name in ("again", "later"))
        shutil.copytree(tmp_path / "old", again.parent)
        with stopping(step, killed) as stopped:
            write(NEW, again, partition_by="k", mode=mode)
        if not stopped:
            break
        paths = (path.relative_to(again.parent).as_posix() for path in again.parent.rglob("*"))
        marker = (again / UNFINISHED).exists() and len((again / UNFINISHED).read_bytes())
        state = (marker, *sorted(re.sub("[0-9a-f]{12,}", "", path) for path in paths))
        if state in states:
            continue
        states.add(state)
        found = list(seen(again))
        assert all(each in (old, new) for each in found)
        assert killed or len(found) == len(READERS)

        shutil.copytree(again.parent, later.parent)
        write(NEXT, later, mode="append")
        assert rows(by_pyarrow(later), "k", "n") in ([*old, (4, 40)], [*new, (4, 40)])
        write(NEW, again, partition_by="k", mode=mode)
        assert rows(by_pyarrow(again), "k", "n") == new
        assert all(path.match("t/k=?/part*.parquet") for path in again.parent.rglob("*.*"))
    assert step > 8


@pytest.mark.parametrize("after_no_rows", [False, True])
def test_a_killed_first_append_can_run_again(tmp_path, after_no_rows):
    for step in itertools.count():
        folder = tmp_path / str(step) / "t"
        if after_no_rows:
            write(pa.table(NEW)[:0], folder)
        with stopping(step, True) as stopped:
            write(NEW, folder, p=2, mode="append")
        if not stopped:
            break
        write(NEW, folder, p=2, mode="append")
        assert by_pyarrow(folder).to_pydict() == NEW
    assert step > 8


def test_globs_that_miss_the_top_marker_are_refused_too(tmp_path, monkeypatch):
    monkeypatch.setattr(Folder, "_remove", lambda self, names: None)
    write(OLD, tmp_path / "p", partition_by="k", mode="append")
    write(OLD, tmp_path / "c", mode="append", format=Csv())
    for pattern, read in (("p/*/*.parquet", mf.read_parquet), ("c/*.csv", mf.read_csv)):
        with pytest.raises(duckdb.Error):
            duck(f"select * from '{tmp_path}/{pattern}'")
        with pytest.raises(mf.MpcflowError):
            read(tmp_path / pattern)


def test_a_marker_that_lists_nothing_needs_an_overwrite(tmp_path, monkeypatch):
    monkeypatch.setattr(os.path, "ismount", lambda path: True)
    write(OLD, tmp_path)
    (tmp_path / UNFINISHED).write_text("A write to this folder has not finished.\n")
    with pytest.raises(mf.MpcflowError, match="has not finished"):
        write(NEW, tmp_path, mode="append")
    write(NEW, tmp_path, mode="overwrite")
    assert_all_read(tmp_path, NEW)


def test_writers_at_once_all_land(tmp_path):
    def append(n):
        write({"k": [1, 2], "n": [n, n]}, tmp_path / "a" / "t", partition_by="k", mode="append")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(append, range(16)))
    assert_all_read(tmp_path / "a" / "t", {"k": [1] * 16 + [2] * 16, "n": [*range(16)] * 2})


@pytest.mark.parametrize(("other", "keys"), [({"k": [1], "n": [0.5]}, None), (OLD, "k")])
def test_a_table_that_changed_meanwhile_is_checked_again(tmp_path, other, keys):
    slow = Destination(tmp_path / "t", pa.table(NEW).schema, 1, mode="append")
    parts = slow.writer(0, [pa.table(NEW)])
    write(other, tmp_path / "t", partition_by=keys)
    before = contents(tmp_path / "t")
    with pytest.raises(mf.MpcflowError, match="another write has changed"):
        slow.commit(parts)
    assert contents(tmp_path / "t") == before


def test_files_that_cannot_be_deleted_are_refused_first(tmp_path, monkeypatch):
    write(OLD, tmp_path / "t", partition_by="k")
    before = contents(tmp_path)
    monkeypatch.setattr(os, "access", lambda path, mode: not str(path).endswith("k=2"))
    for mode in AFTER:
        with pytest.raises(mf.MpcflowError, match=r"no permission .*k=2"):
            write(NEW, tmp_path / "t", mode=mode)
    assert contents(tmp_path) == before
