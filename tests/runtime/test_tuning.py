"""Which jobs run compiled loops and tune the allocator, and what the user is told."""

import subprocess
import sys
import threading
from contextlib import nullcontext
from unittest import mock

import dask
import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow.compute.jit import decorator
from mpcflow.compute.jit.decorator import compiled, use_compiled
from mpcflow.runtime import progress, session, tuning
from mpcflow.runtime.executors import cluster as cluster_executor
from tests.helpers import wait_until

SEEN = pa.schema({"compiled": pa.bool_()})


@pytest.fixture(autouse=True)
def cold_workers(monkeypatch):
    monkeypatch.setattr(cluster_executor, "_warm", set())
    monkeypatch.setattr(decorator, "_called", set())


@pytest.fixture(params=["threads", "cluster"])
def client(request):
    return request.getfixturevalue("cluster") if request.param == "cluster" else None


def compiles(flow, client=None):
    """What the tasks at the end of `flow` do. The function raises, so that no loop has to run."""

    def tell(part):
        raise ValueError(f"compiled={use_compiled()}")

    with pytest.raises(mf.MpcflowError, match="compiled=") as caught:
        flow.map_partitions(tell, schema=SEEN).plan(2, predict="metadata").run(client)
    return "compiled=True" in str(caught.value)


@pytest.mark.parametrize(
    ("setting", "rows", "expected"),
    [("auto", 100, False), ("auto", 101, True), ("always", 1, True), ("never", 101, False)],
)
def test_the_size_or_the_clients_setting_decides(setting, rows, expected, client, monkeypatch):
    monkeypatch.setattr(tuning, "LARGE_JOB_ROWS", 100)
    with dask.config.set({"mpcflow.compile": setting}):
        assert compiles(mf.range(rows), client) == expected


@pytest.mark.compiled
def test_after_a_large_job_a_tenth_of_its_rows_are_enough(client, monkeypatch):
    monkeypatch.setattr(tuning, "LARGE_JOB_ROWS", 100)
    assert not compiles(mf.range(11), client)
    mf.range(101).shuffle(mf.Hash("id")).plan(2, predict="metadata").run(client)
    assert compiles(mf.range(11), client)
    assert not compiles(mf.range(10), client)


def test_a_few_wide_rows_are_a_large_job(monkeypatch):
    monkeypatch.setattr(tuning, "_LARGE_JOB_BYTES", 1000)
    assert compiles(mf.from_data({"text": ["x" * 1000] * 3}))


def test_a_job_becomes_large_once_a_loop_has_made_many_rows(monkeypatch):
    def grow(state):
        return state.map_partitions(lambda part: pa.concat_tables([part] * 20), schema="same")

    monkeypatch.setattr(tuning, "LARGE_JOB_ROWS", 100)
    assert not compiles(mf.range(2).iterate(grow, max_turns=1))
    assert compiles(mf.range(10).iterate(grow, max_turns=1))


@pytest.mark.parametrize("key", ["mpcflow.compile", "mpcflow.reuse-memory"])
@pytest.mark.parametrize("value", ["yes", ["auto"], None])
def test_a_bad_setting_is_named(key, value):
    with dask.config.set({key: value}), pytest.raises(mf.MpcflowError, match=f"{key} is .*'auto'"):
        mf.range(3).collect()


def spy_on_allocator():
    cluster_executor.reusing_memory = mock.Mock(
        side_effect=lambda limit: nullcontext(), real=cluster_executor.reusing_memory
    )


def allocator_was_tuned():
    spy = cluster_executor.reusing_memory
    cluster_executor.reusing_memory = spy.real
    return spy.called


@pytest.mark.parametrize(
    ("setting", "rows", "expected"),
    [("auto", 100, False), ("auto", 101, True), (True, 1, True), (False, 101, False)],
)
def test_whether_allocators_are_touched(setting, rows, expected, cluster, monkeypatch):
    monkeypatch.setattr(tuning, "LARGE_JOB_ROWS", 100)
    monkeypatch.setattr(session, "expect_large_arrays", here := mock.Mock())
    cluster.run(spy_on_allocator)
    try:
        with dask.config.set({"mpcflow.reuse-memory": setting, "mpcflow.compile": "never"}):
            mf.range(rows).plan(2, client=cluster).run()
    finally:
        there = any(cluster.run(allocator_was_tuned).values())
    assert (here.called, there) == (expected, expected)


@pytest.mark.compiled
def test_the_client_says_once_that_tasks_are_compiling(client, capsys, monkeypatch):
    def compile_a_loop(part):
        assert compiled(eval("lambda x: x + 1"))(1) == 2  # with no file, it is in no cache
        return part[:0]

    monkeypatch.setattr(progress, "_said", threading.Lock())
    flow = mf.range(4).map_partitions(compile_a_loop, schema="same")
    with dask.config.set({"mpcflow.compile": "always"}):
        flow.plan(2, predict="metadata").run(client)
    said = []
    wait_until(lambda: said.append(capsys.readouterr().err) or "".join(said).endswith("\n"))
    (line,) = "".join(said).splitlines()
    assert "compiling" in line
    assert "`mpcflow warm`" in line


JOBS = """
import sys
import numpy as np
import pyarrow as pa
import mpcflow as mf

for rows in (100, 300_000):
    keys = np.random.default_rng(0).zipf(1.5, rows) % 1000
    facts = mf.from_data({"k": keys, "text": pa.array(keys).cast("string"), "x": keys / 3})
    joined = facts.filter(mf.col("x") > 1).join(mf.range(1000), left_on="k", right_on="id")
    totals = joined.group_by("text").agg(n=("k", "sum"), x=("x", "mean"))
    print(totals.sort("text").plan(4).run().to_arrow().num_rows == len(set(keys[keys > 3])))
print("numba" in sys.modules)
"""


def test_small_and_medium_jobs_never_import_numba():
    done = subprocess.run([sys.executable, "-c", JOBS], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["True", "True", "False"], "")
