"""Planning on workers that are small for the input."""

import tracemalloc

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpcflow as mf
from mpcflow.runtime.executors.threads import Threads

MEMORY = 24_000_000
ROWS = 4_000_000


@pytest.fixture(autouse=True)
def small_machine(monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", MEMORY)
    with dask.config.set(num_workers=2):
        yield


def test_threads_have_the_memory_that_dask_finds():
    assert Threads().resources.memory == MEMORY
    with pytest.raises(mf.MpcflowError, match="more than 12 MB"):
        mf.range(ROWS).collect()


def test_a_part_that_no_worker_can_hold_is_not_scanned():
    flow = mf.range(ROWS).filter(mf.col("id") % 2 == 0).shuffle("id")
    flow.plan(1)  # loading the compiled loops takes memory too
    tracemalloc.start()
    try:
        plan = flow.plan(1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < MEMORY
    assert plan.to_dict()["predicted"]["L"] == pytest.approx(ROWS / 2, rel=0.05)
    assert 'predict="sample". Raise p' in plan.to_dict()["advice"][0]
    with pytest.raises(mf.MpcflowError, match="Raise p"):
        plan.run()


def test_speedup_scans_only_where_there_is_room():
    points = mf.speedup(mf.range(ROWS).shuffle("id"), [1, 2, 512]).to_dict()["points"]
    assert [point["basis"] for point in points[1:]] == ["estimate", "exact"]
    assert points[0]["L"] == ROWS


def test_only_the_columns_that_a_scan_reads_count(tmp_path):
    columns = {
        "k": np.zeros(200_000, np.int8),
        "v": pa.repeat(pa.scalar(bytes(32), pa.binary(32)), 200_000),
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=50_000)
    rows = mf.read_parquet(tmp_path / "t.parquet")
    assert rows.shuffle("k").plan(2).to_dict()["predicted"]["basis"] == "exact"
    assert rows.shuffle("v").plan(2).to_dict()["predicted"]["basis"] == "estimate"
