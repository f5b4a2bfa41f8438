import datetime as dt
import os
import signal
import subprocess
import sys
from decimal import Decimal
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

import mpcflow as mf
from mpcflow.io.write.staging import Staging
from tests.helpers import CLUSTER
from tests.io.write.tables import assert_all_read, by_mpcflow, contents, rows, write

KILLED = """
import os, signal, sys
import mpcflow as mf

def replace(source, target, replace=os.replace):
    replace(source, target)
    if "part" in os.path.basename(target):
        os.kill(os.getpid(), signal.SIGKILL)

os.replace = replace
mf.from_data({"day": [20, 20], "n": [2000, 2001]}).write_parquet(sys.argv[1], mode="append", p=2)
"""


@pytest.mark.skipif(os.name != "posix", reason="sends SIGKILL")
def test_thirty_days(tmp_path):
    folder, died, expected = tmp_path / "t", tmp_path / "died", {}

    def load(day, mode="append", late=0, through=lambda flow: flow, **options):
        expected[day] = [100 * day + late, 100 * day + 1]
        flow = through(mf.from_data({"day": [day, day], "n": expected[day]}))
        flow.write_parquet(folder, mode=mode, partition_by="day", p=2, **options)

    def die_once(part, server):
        if server.index == 1 and not died.exists():
            died.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    for day in range(1, 31):
        if day == 10:
            with (
                LocalCluster(**CLUSTER) as workers,
                Client(workers, set_as_default=False) as client,
            ):
                load(
                    day, through=lambda f: f.map_partitions(die_once, schema="same"), client=client
                )
            continue
        if day == 20:
            killed = subprocess.run([sys.executable, "-c", KILLED, folder])
            assert killed.returncode == -signal.SIGKILL
            with pytest.raises(mf.MpcflowError, match="has not finished"):
                mf.read_parquet(folder)
        load(day)
        if day == 5:
            load(day, "overwrite_partitions")
    load(3, "overwrite_partitions", late=50)
    assert died.exists()
    assert sorted(os.listdir(tmp_path)) == ["died", "t"]
    assert_all_read(
        folder, pa.Table.from_pylist([{"day": d, "n": n} for d in expected for n in expected[d]])
    )


@pytest.mark.parametrize("first", ["part-00007.parquet", "data_0.parquet", "z9.snappy.parquet"])
def test_appended_rows_come_last(tmp_path, first):
    pq.write_table(pa.table({"n": [0]}), tmp_path / first)
    for n in range(1, 23, 2):
        write({"n": [n, n + 1]}, tmp_path, p=2, mode="append")
    assert by_mpcflow(tmp_path)["n"].to_pylist() == list(range(23))
    assert pq.read_table(tmp_path)["n"].to_pylist() == list(range(23))


@pytest.mark.parametrize("mode", ["append", "overwrite_partitions"])
def test_what_does_not_fit_is_refused(tmp_path, mode):
    good = {"k": [1], "n": pa.array([1], pa.int8()), "s": [{"a": [1]}]}
    write(good, tmp_path / "t", partition_by="k")
    before = contents(tmp_path)
    for table, options, message in [
        (good | {"x": [1]}, {}, "a column 'x'"),
        ({"k": [1], "n": [1]}, {}, "a column 's'"),
        (good | {"n": [True]}, {}, "'n' is bool, but int8"),
        (good | {"n": ["1"]}, {}, "'n' is string, but int8"),
        (good | {"n": [300]}, {}, "'n' is int64, but int8"),
        (good | {"n": [0.5]}, {}, "'n' is double, but int8"),
        (good | {"k": ["a"]}, {}, "'k' is string, but int64"),
        (good | {"s": [{"b": [1]}]}, {}, "'s' is struct"),
        (good | {"s": [{"a": [True]}]}, {}, "'s' is struct"),
        (good, {"partition_by": "n"}, r"partitioned by \['k'\]"),
        (good, {"overwrite": True}, "contradicts"),
    ]:
        with pytest.raises(mf.MpcflowError, match=message):
            write(table, tmp_path / "t", mode=mode, **options)
    write(pa.table(good)[:0], tmp_path / "t", mode=mode)
    assert contents(tmp_path) == before


def test_appended_files_take_the_tables_columns(tmp_path):
    at = pa.array([0], pa.timestamp("s"))
    write({"k": ["a"], "n": [1], "at": at, "x": [0.5]}, tmp_path / "t", partition_by="k")
    empty_text = pa.array([None], pa.string())
    write({"x": [2], "at": at, "n": empty_text, "k": ["b"]}, tmp_path / "t", mode="append")
    first, second = map(pq.read_schema, sorted(tmp_path.glob("t/k=*/*")))
    assert first == second
    assert_all_read(
        tmp_path / "t", {"k": ["a", "b"], "n": [1, None], "at": [*at, *at], "x": [0.5, 2]}
    )


@pytest.mark.parametrize("kind", [pa.string(), pa.null()])
def test_a_column_that_was_empty_takes_a_type_later(tmp_path, kind):
    for day, n in enumerate([pa.nulls(1, kind), [7], pa.nulls(1, kind)]):
        write({"day": [day], "n": n}, tmp_path, mode="append", partition_by="day")
    assert by_mpcflow(tmp_path).to_pydict() == {"day": [0, 1, 2], "n": [None, 7, None]}


def test_a_first_day_without_rows_sets_no_layout(tmp_path):
    table = pa.table({"k": [1], "n": [2]})
    for each in (table[:0], table[:0], table):
        write(each, tmp_path, mode="overwrite_partitions", partition_by="k")
    assert_all_read(tmp_path, table)


def test_partitions_are_needed_to_replace_them(tmp_path):
    write({"k": [1], "n": [2]}, tmp_path)
    for keys, message in [(None, "needs a partitioned table"), ("k", "not partitioned")]:
        with pytest.raises(mf.MpcflowError, match=message):
            write({"k": [1], "n": [3]}, tmp_path, mode="overwrite_partitions", partition_by=keys)


@pytest.mark.parametrize(
    ("spelled", "value"),
    [
        (quote("é b"), "é b"),
        ("01", 1),
        ("True", True),
        ("1.0", 1.0),
        ("1.5", Decimal("1.50")),
        ("2024-05-01 06%3A30%3A00", dt.datetime(2024, 5, 1, 6, 30)),
        ("2024-05-01%2006%3A30%3A00.000000000", dt.datetime(2024, 5, 1, 6, 30)),
        ("__HIVE_DEFAULT_PARTITION__", None),
    ],
)
def test_partitions_match_by_value(tmp_path, spelled, value):
    folder = tmp_path / f"my%20k={spelled}"
    folder.mkdir()
    pq.write_table(pa.table({"n": [1]}), folder / "000000_0")
    for mode, n, expected in [("append", 2, [1, 2]), ("overwrite_partitions", 3, [3])]:
        write({"my k": [value], "n": [n]}, tmp_path, mode=mode)
        assert os.listdir(tmp_path) == [folder.name]
        assert by_mpcflow(tmp_path)["n"].to_pylist() == expected


def test_new_folders_follow_a_foreign_table(tmp_path):
    pq.write_to_dataset(pa.table({"k": [1], "n": [1]}), tmp_path, partition_cols=["k"])
    with pytest.raises(mf.MpcflowError, match="'k' is string, but int64"):
        write({"k": ["x"], "n": [2]}, tmp_path, mode="append")
    write({"k": pa.array([0], pa.int8()), "n": [2]}, tmp_path, mode="append")
    write({"k": [300], "n": [3]}, tmp_path, mode="append")
    assert_all_read(tmp_path, {"k": [0, 1, 300], "n": [2, 1, 3]})


@pytest.mark.parametrize("partition_by", [None, "k"])
def test_a_run_reads_back_only_what_it_added(tmp_path, partition_by):
    options = {"mode": "append", "partition_by": partition_by, "p": 1}
    for added in ({"k": ["1", "2"], "n": [1, 2]}, {"k": ["1"], "n": [3]}):
        run = mf.from_data(added).write_parquet(tmp_path / "d[1]", **options)
        assert run.to_arrow().to_pydict() == added
    assert (
        mf.from_data(added).limit(0).write_parquet(tmp_path / "d[1]", **options).to_arrow().num_rows
        == 0
    )


def test_folders_are_named_as_hive_names_them(tmp_path):
    table = {"my k": ["語" * 30, "a b+c", "a/b:c", "NULL", "null"], "n": range(5)}
    write(table, tmp_path, partition_by="my k")
    assert {"my k=a b+c", "my k=a%2Fb%3Ac"} < set(os.listdir(tmp_path))
    assert_all_read(tmp_path, table)
    with pytest.raises(mf.MpcflowError, match="column 'my k' is too long"):
        write({"my k": ["語" * 90], "n": [1]}, tmp_path, mode="append")


@pytest.mark.parametrize(("key", "message"), [("_k", "pyarrow skips"), ("a:b", "DuckDB")])
def test_keys_that_other_tools_misread_are_warned_of(tmp_path, key, message):
    with pytest.warns(UserWarning, match=message):
        write({key: [1], "n": [2]}, tmp_path, partition_by=key)
    assert rows(by_mpcflow(tmp_path), key, "n") == [(1, 2)]


def test_a_disk_that_ignores_case(tmp_path, monkeypatch):
    monkeypatch.setattr(Staging, "ignores_case", lambda self: True)
    write({"k": ["a"], "j": [1], "n": [1]}, tmp_path / "t", partition_by=["k", "j"])
    for keys, mode in [(["A", "c"], "append"), (["b", "B"], "overwrite")]:
        with pytest.raises(mf.MpcflowError, match="column 'k' one case"):
            write(
                {"k": keys, "j": [2, 3], "n": [2, 3]},
                tmp_path / "t",
                mode=mode,
                partition_by=["k", "j"],
            )
    assert by_mpcflow(tmp_path / "t")["n"].to_pylist() == [1]
