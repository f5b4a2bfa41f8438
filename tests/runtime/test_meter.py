import json
import threading
import time
from pathlib import Path

import dask
import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow.runtime import layout
from tests.helpers import run_checked, stages, wait_until


def test_the_meter_against_counts_worked_out_on_paper():
    # A row is 8 bytes for n, 4 and its length for word, and 1 for flag: 14, 15, 13, 17 and 13.
    rows = mf.from_data(
        {
            "n": [1, 2, 3, None, 5],
            "word": ["a", "bb", None, "dddd", ""],
            "flag": [True, False, None, True, True],
            "to": [[0], [0, 2], [2], [2], []],
        }
    )
    note = mf.range(2).shuffle(mf.Broadcast(), name="note", control=True)
    sent = rows.shuffle(mf.To("to"), name="sent")
    flow = sent.map_partitions(lambda part, _: part, note).shuffle(mf.Gather(1), name="all")
    report = run_checked(flow, 3).report
    measured = {stage["name"]: stage["measured"] for stage in stages(report)}
    assert (measured["sent"]["rows"], measured["sent"]["bytes"]) == ([2, 0, 3], [29, 0, 45])
    assert (measured["note"]["rows"], measured["note"]["bytes"]) == ([2, 2, 2], [16, 16, 16])
    assert (measured["all"]["rows"], measured["all"]["bytes"]) == ([0, 5, 0], [0, 74, 0])
    figures = report.to_dict()
    assert figures["input"]["rows"] == 7
    assert figures["output"]["measured"]["rows"] == [0, 5, 0]
    totals = {"r": 2, "L": 5, "C": 16, "L_bytes": 74, "C_bytes": 196, "r_data": 2, "L_data": 5}
    assert totals.items() <= figures["measured"].items()
    assert json.loads(json.dumps(figures, allow_nan=False)) == figures


def test_with_no_shuffle_all_costs_are_zero():
    figures = run_checked(mf.range(5), 2).report.to_dict()
    assert [figures["measured"][name] for name in ("r", "L", "C")] == [0, 0, 0]


@pytest.mark.parametrize("p", [127, 128, 129])
def test_no_row_is_lost_around_the_size_of_a_byte(p):
    result = run_checked(mf.range(1000).shuffle("id"), p).to_arrow()
    assert sorted(result["id"].to_pylist()) == [*range(1000)]


def mixed_flow():
    rng = np.random.default_rng(1)
    words = pa.array(rng.zipf(1.5, 5000).astype(str))
    rows = mf.from_data({"word": words, "n": np.arange(5000)})
    counts = rows.group_by("word").agg(times=("*", "count"))
    return rows.shuffle(mf.RoundRobin()).join(counts, "word", strategy="skew").sort("times")


def outcome(run):
    return run.partitions(), [stage["measured"] for stage in stages(run.report)]


@pytest.mark.parametrize("p", [5, 300])
def test_threads_and_processes_give_the_same_partitions_and_loads(p, cluster):
    plan = mixed_flow().plan(p, predict="metadata")
    assert outcome(plan.run(cluster)) == outcome(plan.run())


@pytest.mark.parametrize("groups", [1, 3, 17])
@pytest.mark.parametrize("on_cluster", [False, True])
def test_the_grouping_of_servers_into_tasks_changes_nothing(
    groups, on_cluster, cluster, monkeypatch
):
    plan = mixed_flow().plan(20, predict="metadata", budget=5000)
    expected = outcome(plan.run())
    bounds = tuple(layout.run_starts(20, groups).tolist())
    monkeypatch.setattr(layout.Layout, "of", lambda *_: layout.Layout(bounds, spills=groups == 3))
    assert outcome(plan.run(cluster if on_cluster else None)) == expected


def test_every_kind_of_column_comes_through_an_exchange_on_disk(cluster, monkeypatch):
    ids = range(300)
    words = pa.array([None if i % 7 == 0 else "é" * (i % 5) for i in ids])
    rows = pa.table(
        {
            "id": ids,
            "flag": [None if i % 3 == 0 else i % 2 == 0 for i in ids],
            "word": words,
            "view": words.cast(pa.string_view()),
            "coded": words.dictionary_encode(),
            "price": pa.array(ids, pa.int32()).cast(pa.decimal128(12, 2)),
            "nested": [{"list": [i] * (i % 3)} for i in ids],
            "nothing": pa.nulls(300),
        }
    )
    monkeypatch.setattr(layout.Layout, "of", lambda *_: layout.Layout((0, 2, 3, 7), spills=True))
    result = run_checked(mf.from_data(rows).shuffle("id"), 7, client=cluster).to_arrow()
    assert result.schema == rows.schema
    assert sorted(result.to_pylist(), key=lambda row: row["id"]) == rows.to_pylist()

    def files(dask_worker):
        return list(Path(dask_worker.local_directory).glob("shuffle-*"))

    wait_until(lambda: not any(cluster.run(files).values()))


def test_on_threads_no_task_outlives_an_error():
    started, ended = threading.Event(), threading.Event()

    def slow_or_failing(part, server):
        if server.index == 0:
            started.wait(30)
            raise ValueError("bad row")
        started.set()
        time.sleep(0.3)
        ended.set()
        return part

    flow = mf.range(9).map_partitions(slow_or_failing, schema="same")
    with dask.config.set(num_workers=2), pytest.raises(mf.MpcflowError, match="bad row"):
        flow.plan(2, predict="metadata").run()
    assert ended.is_set()


def test_bytes_cross_only_between_workers(cluster):
    plan = mf.range(100_000).shuffle("id").plan(8)
    assert plan.run().report.to_dict()["run"]["crossed_bytes"] == 0
    run = plan.run(cluster).report.to_dict()["run"]
    assert sum(worker["rows"] for worker in run["workers"]) == 100_000
    assert 0 < run["crossed_bytes"] <= 800_000
