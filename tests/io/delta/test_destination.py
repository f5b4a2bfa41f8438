import datetime as dt
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import dask
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from distributed import Client, LocalCluster

import mpcflow as mf
from mpcflow.io.delta.destination import DeltaDestination
from tests.helpers import CLUSTER, assert_same_rows
from tests.io.filters import VALUES, check_skipping, random_rows
from tests.io.scans import whole
from tests.io.write.tables import contents

NO_DELTA_TYPE = ("time32", "time64", "duration", "decimal256", "uint64")


def by_deltalake(table, options=None, where=None):
    return pa.table(DeltaTable(table, storage_options=options).scan(predicate=where).read_all())


def staged(rows, table, mode=None, partition_by=None, options=None):
    """A write whose files are there, and the function that commits it."""
    rows = pa.table(rows)
    write = DeltaDestination(
        table, rows.schema, 1, mode=mode, partition_by=partition_by, storage_options=options
    )
    parts = write.writer(0, [rows])
    return lambda: write.commit(parts)


def write(*args, **kwargs):
    staged(*args, **kwargs)()


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    """A table's path, and its options as fsspec and as deltalake name them."""
    if request.param == "disk":
        return str(tmp_path / "my t[1]"), None, None
    s3, (_, url) = request.getfixturevalue("s3"), request.getfixturevalue("bucket")
    theirs = {
        "AWS_ENDPOINT_URL": s3["endpoint_url"],
        "AWS_ACCESS_KEY_ID": s3["key"],
        "AWS_SECRET_ACCESS_KEY": s3["secret"],
        "AWS_REGION": s3["client_kwargs"]["region_name"],
        "AWS_ALLOW_HTTP": "true",
    }
    return url + "/t", s3, theirs


@pytest.fixture(scope="module")
def fragile():
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(**CLUSTER, env={"AWS_EC2_METADATA_DISABLED": "true"}) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


KILLED_CLIENT = """
import os, signal
import mpcflow as mf
from mpcflow.io.delta.destination import DeltaDestination
DeltaDestination._commit = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
mf.from_data({rows!r}).write_delta({table!r}, mode="append", storage_options={options!r}, p=2)
"""


def test_a_month_of_daily_writes(place, tmp_path, fragile):
    table, options, theirs = place
    days = {day: {"day": [day] * 4, "n": [*range(4 * day, 4 * day + 4)]} for day in range(30)}

    def die_once(part, server):
        if server.index == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    for day, rows in days.items():
        if day == 10:
            flow = mf.from_data(rows).map_partitions(die_once, schema="same")
            flow.write_delta(table, mode="append", storage_options=options, p=4, client=fragile)
            assert (tmp_path / "died").exists()
            continue
        if day == 20:
            script = KILLED_CLIENT.format(rows=rows, table=table, options=options)
            assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
            assert by_deltalake(table, theirs).num_rows == 80
        write(rows, table, "append", "day", options)
    write(days[7], table, "overwrite_partitions", options=options)
    days[3] = {"day": [3], "n": [-1]}
    write(days[3], table, "overwrite_partitions", options=theirs)

    expected = pa.concat_tables(map(pa.table, days.values()))
    assert_same_rows(by_deltalake(table, theirs), expected)
    assert_same_rows(mf.read_delta(table, storage_options=theirs).collect(p=3), expected)
    assert DeltaTable(table, storage_options=theirs).version() == 31


def test_writers_that_append_at_once_all_land(place):
    table, options, theirs = place
    commits = [staged({"n": [n]}, table, "append", options=options) for n in range(4)]
    # The test server checks that a version is free and takes it in two steps, unlike S3.
    with ThreadPoolExecutor(1 if options else 4) as pool:
        list(pool.map(lambda commit: commit(), commits))
    assert sorted(by_deltalake(table, theirs)["n"].to_pylist()) == [0, 1, 2, 3]


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(("mode", "left"), [("append", [1, 2]), ("overwrite_partitions", [1])])
def test_a_writer_that_loses_its_version_takes_the_next(place, monkeypatch, exists, mode, left):
    table, options, theirs = place
    if exists:
        write({"k": [0], "n": [0]}, table, None, "k", options)
    ours, rival = (staged({"k": [5], "n": [n]}, table, mode, "k", options) for n in (1, 2))
    rivals, commit = [rival], DeltaDestination._commit

    def overtaken(*args):
        while rivals:
            rivals.pop()()
        commit(*args)

    monkeypatch.setattr(DeltaDestination, "_commit", overtaken)
    ours()
    assert sorted(by_deltalake(table, theirs, "k = 5")["n"].to_pylist()) == left


@pytest.mark.parametrize(
    "kind", [k for k in VALUES if not str(k).startswith(NO_DELTA_TYPE)], ids=str
)
def test_every_type_comes_back_and_its_statistics_hold(tmp_path, kind):
    rng = random.Random(str(kind))
    rows = random_rows(rng, kind, 16).append_column("file", [[i // 2 for i in range(16)]])
    write(rows, tmp_path, partition_by="file")
    flow = mf.read_delta(tmp_path)
    expected = rows.cast(flow.schema)
    assert_same_rows(whole(flow), expected)
    assert_same_rows(by_deltalake(tmp_path), expected)
    check_skipping(rng, flow, kind, tries=4)


def test_deltalake_skips_by_the_statistics_without_losing_a_row(tmp_path):
    instant = dt.datetime(2024, 1, 1, 0, 0, 0, 1500, tzinfo=dt.UTC)
    write({"n": [1], "t": [instant], "x": [float("nan")], "s": ["z" * 99]}, tmp_path)
    write({"n": [5], "t": [instant.replace(year=2020)], "x": [1.0], "s": ["a"]}, tmp_path, "append")
    for where in ("n < 2", "t > '2024-01-01T00:00:00.0012Z'", "x > 2", "s > 'z'"):
        assert by_deltalake(tmp_path, where=where)["n"].to_pylist() == [1], where
    assert len(DeltaTable(tmp_path).file_uris(file_pruning_predicate="n < 2")) == 1


@pytest.mark.parametrize(
    "values",
    [
        ["a b/%=é", "NULL", None],
        [True, False],
        [1.5, float("inf"), 1e-7],
        [Decimal("0.0000001"), Decimal(0)],
        [dt.date(2024, 1, 31)],
        [dt.datetime(2024, 1, 1, 1, 2, 3, 4), dt.datetime(2024, 1, 1)],
        [dt.datetime(2024, 1, 1, 1, 2, 3, 4, dt.UTC)],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_partitions_are_matched_by_value_whoever_wrote_them(tmp_path, values):
    old, new = (pa.table({"k": values, "n": [n] * len(values)}) for n in (1, 2))
    write_deltalake(tmp_path, old, partition_by="k")
    for _ in range(2):
        run = mf.from_data(new).write_delta(tmp_path, mode="overwrite_partitions", p=2)
        assert_same_rows(by_deltalake(tmp_path), new)
    assert_same_rows(whole(mf.read_delta(tmp_path)), new)
    assert_same_rows(run.to_arrow(), new)


def test_an_overwrite_may_change_the_columns_and_keeps_the_history(tmp_path):
    write_deltalake(tmp_path, pa.table({"k": [1], "n": [1]}), partition_by="k")
    DeltaTable(tmp_path).alter.set_table_properties({"delta.checkpointInterval": "7"})
    mf.read_delta(tmp_path).with_columns(n=mf.col("n") + 1).write_delta(tmp_path, mode="overwrite")
    assert by_deltalake(tmp_path).to_pydict() == {"k": [1], "n": [2]}
    other = {"t": [dt.datetime(2024, 1, 1)], "s": ["x"]}
    write(other, tmp_path, "overwrite", "s")
    assert by_deltalake(tmp_path).to_pydict() == other
    assert DeltaTable(tmp_path).metadata().configuration["delta.checkpointInterval"] == "7"
    assert whole(mf.read_delta(tmp_path, version=0)).to_pydict() == {"k": [1], "n": [1]}
    write(pa.table(other)[:0], tmp_path, "overwrite")
    assert mf.read_delta(tmp_path).sort("t").plan(2).run().to_arrow() == pa.table(other)[:0]


def test_a_sorted_result_reads_back_sorted(tmp_path):
    mf.range(100).sort("id", descending=True).write_delta(tmp_path, p=12)
    assert whole(mf.read_delta(tmp_path))["id"].to_pylist() == list(range(100))[::-1]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ({"k": ["a"], "n": [1]}, {"mode": "error"}, "Delta table at .* already"),
        ({"k": ["a"]}, {}, "column 'n', which the result lacks"),
        ({"k": ["a"], "n": [1], "m": [1]}, {}, "the result has a column 'm'"),
        ({"k": ["a"], "n": [True]}, {}, "'n' is bool, but int64"),
        ({"k": ["a", "b"], "n": [1.0, 1.5]}, {}, "'n' is double, but int64"),
        ({"k": ["a"], "n": [1]}, {"partition_by": "n"}, r"partitioned by \['k'\]"),
        ({"k": ["a", ""], "n": [1, 2]}, {}, "'k' has the value ''"),
        ({"k": ["a"], "t": [dt.time(1)]}, {"mode": "overwrite"}, "cannot hold column 't'"),
        ({"k": ["a"], "K": [1]}, {"mode": "overwrite"}, "letter case"),
        ({"k": ["a"], "n": pa.array([1], "timestamp[ns]")}, {"mode": "overwrite"}, "'n' is timest"),
    ],
)
def test_a_refused_write_leaves_the_table_as_it_was(tmp_path, rows, options, message):
    write({"k": ["a"], "n": [0]}, tmp_path, partition_by="k")
    before = {path: data for path, data in contents(tmp_path).items() if data}
    with pytest.raises(mf.MpcflowError, match=message):
        mf.from_data(rows).write_delta(tmp_path, p=1, **{"mode": "append"} | options)
    assert {path: data for path, data in contents(tmp_path).items() if data} == before


def test_a_tables_own_rules_are_kept(tmp_path):
    strict = pa.table({"n": [1]}, pa.schema([pa.field("n", pa.int64(), nullable=False)]))
    write_deltalake(tmp_path, strict, configuration={"delta.appendOnly": "true"})
    with pytest.raises(mf.MpcflowError, match="append-only"):
        write({"n": [2]}, tmp_path, "overwrite")
    with pytest.raises(mf.MpcflowError, match=r"'n'.*null"):
        write({"n": [2, None]}, tmp_path, "append")
    DeltaTable(tmp_path).alter.add_constraint({"positive": "n > 0"})
    with pytest.raises(mf.MpcflowError, match=r"cannot write .*constraints.positive"):
        write({"n": [-1]}, tmp_path, "append")
    assert whole(mf.read_delta(tmp_path)) == strict


def test_plain_parquet_and_delta_are_not_mixed(tmp_path):
    mf.range(1).write_parquet(tmp_path / "plain", p=1)
    with pytest.raises(mf.MpcflowError, match="has files, but is no Delta table"):
        mf.range(1).write_delta(tmp_path / "plain", mode="append", p=1)
    mf.range(1).write_delta(tmp_path / "delta", p=1)
    with pytest.raises(mf.MpcflowError, match="Delta Lake"):
        mf.range(1).write_parquet(tmp_path / "delta", mode="append", p=1)
