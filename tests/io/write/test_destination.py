import datetime as dt
import os
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpcflow as mf
from mpcflow.io.write.destination import Destination
from tests.helpers import assert_same_rows, duck
from tests.io.scans import whole
from tests.io.write.tables import contents, write

OLD = pa.table({"n": [1, 2]})
NEW = pa.table({"n": [3, 4, 5]})


@pytest.fixture(params=["renamed", "moved in"])
def folder(request, tmp_path, monkeypatch):
    """An output folder: a plain one, or a mount point, which cannot be renamed."""
    if request.param == "moved in":
        (tmp_path / "out").mkdir()
        monkeypatch.setattr(os.path, "ismount", lambda path: True)
    return tmp_path / "out"


def test_one_file_for_each_server_with_rows(folder):
    destination = Destination(folder, NEW.schema, 12)
    tables = {2: [NEW[:1], NEW[:0], NEW[1:2]], 5: [NEW[:0]], 11: [NEW[2:]]}
    destination.writer(2, tables[2])  # an attempt whose worker died
    files = [file for server in tables for file in destination.writer(server, tables[server])]
    assert not list(folder.parent.rglob("*.parquet"))
    destination.commit(files)
    assert sorted(os.listdir(folder)) == ["part-00002.parquet", "part-00011.parquet"]
    assert os.listdir(folder.parent) == ["out"]
    assert pq.read_table(folder) == NEW


@pytest.mark.parametrize("partition_by", [None, "k"])
def test_no_rows_keep_their_schema(folder, partition_by):
    table = pa.table({"k": ["a"], "n": [1]})[:0]
    write(table, folder, partition_by=partition_by)
    assert whole(mf.read_parquet(folder)) == table


def test_files_are_replaced_only_on_request(folder):
    write(pa.table({"k": [1], "n": [2]}), folder, partition_by="k")
    with pytest.raises(mf.MpcflowError, match="overwrite=True"):
        write(NEW, folder)
    write(NEW, folder, overwrite=True)
    assert pq.read_table(folder) == NEW
    assert len(contents(folder.parent)) == 2


def test_files_that_came_meanwhile_are_kept(folder):
    slow = Destination(folder, NEW.schema, 1)
    files = slow.writer(0, [NEW])
    write(OLD, folder)
    with pytest.raises(mf.MpcflowError, match="already has files"):
        slow.commit(files)
    assert pq.read_table(folder) == OLD


def test_a_task_that_outlives_the_abort_leaves_nothing(folder):
    write(OLD, folder)
    before = contents(folder.parent)
    destination = Destination(folder, NEW.schema, 2, overwrite=True)
    assert contents(folder.parent) == before

    def interrupted():
        yield pa.table({"n": np.arange(300_000)})
        destination.abort()
        yield NEW

    for server, tables in enumerate([interrupted(), [NEW]]):
        with pytest.raises(mf.MpcflowError, match="called off"):
            destination.writer(server, tables)
    assert contents(folder.parent) == before


def test_a_flow_may_overwrite_what_it_reads(folder, cluster):
    write(NEW, folder)
    doubled = mf.read_parquet(folder).with_columns(n=mf.col("n") * 2)
    doubled.write_parquet(folder, overwrite=True, p=2, client=cluster)
    assert pq.read_table(folder)["n"].to_pylist() == [6, 8, 10]


@pytest.mark.parametrize(
    "key",
    [
        pa.array(["007", "a/b=c%", "", None, "..", "__HIVE_DEFAULT_PARTITION__", "é"]),
        pa.array(["1", "2"]).dictionary_encode(),
        pa.array([1, None, -1], pa.int8()),
        pa.array([0.1, 1e300]),
        pa.array([True, False]),
        pa.array([Decimal("1.50")]),
        pa.array([dt.date(2024, 1, 31)]),
        pa.array([1, 10**18], pa.timestamp("ns", "Europe/Paris")),
        pa.array([None], pa.string()),
    ],
    ids=lambda key: str(key.type),
)
def test_partition_columns_come_back_as_they_were(tmp_path, key):
    table = pa.table({"k": pa.concat_arrays([key, key]), "n": np.arange(2 * len(key))})
    write(table, tmp_path / "out", partition_by="k")
    back = whole(mf.read_parquet(tmp_path / "out"))
    assert back.schema == table.schema
    assert_same_rows(back, table)


def test_other_tools_read_what_is_written(tmp_path):
    rng = np.random.default_rng(0)
    n = rng.integers(-(2**63), 2**63 - 1, 10_000)
    table = pa.table({"k": n % 3, "n": n, "i": n.astype(np.int32), "s": (n % 9).astype(str)})
    write(table, tmp_path / "out", partition_by="k")
    files = f"{tmp_path}/out/*/*.parquet"
    assert_same_rows(duck(f"select k, n, i, s from '{files}'"), table)
    assert sorted(pl.read_parquet(files)["n"]) == sorted(n)


def test_a_refusal_touches_nothing(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text("mine")
    monkeypatch.chdir(tmp_path)
    union = pa.sparse_union([pa.field("a", pa.int8())])
    schema = pa.schema({"k": pa.list_(pa.int8()), "n": pa.int64()})
    for folder, columns, options, message in [
        (".", schema, {"overwrite": True}, "your working or home folder"),
        ("script.py", schema, {"overwrite": True}, "is a file"),
        ("script.py/out", schema, {}, "is a file"),
        ("", schema, {}, "expected a path"),
        ("out", schema, {"overwrite": "no"}, "True or False"),
        ("out", schema, {"partition_by": "z"}, "no column 'z'"),
        ("out", schema, {"partition_by": "k"}, "cannot name folders"),
        ("out", NEW.schema, {"partition_by": "n"}, "every column"),
        ("out", pa.schema({"u": union}), {}, "cannot hold column 'u'"),
    ]:
        with pytest.raises(mf.MpcflowError, match=message):
            Destination(folder, columns, 1, **options)
    assert os.listdir() == ["script.py"]
