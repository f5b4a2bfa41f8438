"""Rows that several steps read, when the data is too large for memory."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import get_task_stream

import mpcflow as mf
from mpcflow import col
from mpcflow.io.parquet.reader import ParquetFiles
from mpcflow.runtime import layout
from tests.helpers import wait_until

ROWS, P = 3000, 7
TIMES = np.random.default_rng(0).permutation(ROWS)
EVENTS = mf.from_data({"key": 0 * TIMES, "time": TIMES})


def lay_out(monkeypatch, *, spills):
    monkeypatch.setattr(layout.Layout, "of", lambda *_: layout.Layout((0, 2, 3, P), spills))


def window():
    ranked = EVENTS.with_columns(found=mf.rank().over("key", order_by="time"))
    return ranked, list(range(1, ROWS + 1))


def median():
    return EVENTS.group_by("key").agg(found=col("time").median()), [(ROWS - 1) / 2]


def as_of():
    even = EVENTS.filter(col("time") % 2 == 0).with_columns(found=col("time"))
    joined = EVENTS.join_asof(even, "time", by="key", strategy="sort")
    return joined, [time - time % 2 for time in range(ROWS)]


@pytest.mark.parametrize("spills", [False, True])
@pytest.mark.parametrize("case", [window, median, as_of])
def test_dask_is_left_no_rows_to_spill_or_to_move(case, spills, cluster, monkeypatch):
    lay_out(monkeypatch, spills=spills)
    flow, expected = case()
    plan = flow.plan(P, predict="metadata")
    with get_task_stream(cluster) as stream:
        result = plan.run(cluster).to_arrow()
    assert sorted(result["found"].to_pylist()) == expected
    kept = [task["nbytes"] for task in stream.data if "_keep-" in str(task["key"])]
    assert (max(kept) < ROWS) == spills

    def files(dask_worker):
        return list(Path(dask_worker.local_directory).glob("shuffle-*"))

    wait_until(lambda: not any(cluster.run(files).values()))


def test_a_source_that_is_read_again_gives_each_step_only_its_columns(tmp_path, monkeypatch):
    lay_out(monkeypatch, spills=True)
    pq.write_table(pa.table({"time": TIMES, "other": -TIMES}), tmp_path / "events.parquet")
    plan = mf.read_parquet(tmp_path).sort("time").plan(P, predict="metadata")
    asked, scan = set(), ParquetFiles.scan

    def noting(self, columns, *rest):
        asked.add(tuple(columns))
        return scan(self, columns, *rest)

    monkeypatch.setattr(ParquetFiles, "scan", noting)
    assert plan.run().to_arrow()["other"].to_pylist() == list(range(0, -ROWS, -1))
    assert asked == {("time",), ("time", "other")}


@pytest.mark.parametrize("predict", ["scan", "sample"])
def test_a_plan_can_look_at_rows_that_wait_on_disk(predict, cluster, monkeypatch):
    lay_out(monkeypatch, spills=True)
    twice = EVENTS.map_partitions(lambda part: part.filter(part["time"].to_numpy() < 100))
    flow = twice.shuffle("time").union(twice.shuffle("key"))
    result = flow.plan(P, predict=predict, client=cluster).run(cluster).to_arrow()
    assert sorted(result["time"].to_pylist()) == sorted([*range(100)] * 2)
