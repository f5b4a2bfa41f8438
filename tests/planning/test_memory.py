"""What a plan says of a worker's memory, and what becomes of a run that cannot fit."""

import json
import os
import re
import signal

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

import mpcflow as mf
from mpcflow import col
from mpcflow.report.saved import load_report
from mpcflow.report.text import plan_text
from mpcflow.runtime.executors.threads import Threads
from mpcflow.runtime.layout import Resources
from mpcflow.runtime.task.failures import WorkersDied
from tests.helpers import CLUSTER

GB = 1e9
KEY = mf.when(col("id") % 2 == 0, 7).otherwise(col("id"))


@pytest.fixture
def workers(monkeypatch):
    """Threads that pass for workers of any size, so that large plans need no cluster."""

    def pretend(count, memory, threads=1):
        resources = Resources(count, count * threads, memory)
        monkeypatch.setattr(Threads, "__init__", lambda self: setattr(self, "resources", resources))

    with dask.config.set({"mpcflow.compile": "never"}):
        yield pretend


def wide(rows, columns=15):
    return mf.range(rows).with_columns(**{f"v{i}": col("id") + i for i in range(columns)})


def memory(flow, p):
    return flow.plan(p, predict="sample").to_dict()["memory"]


def skewed_join(folder, rows):
    """Half of the rows, of 1 kB each, have the key 7."""
    ids = np.arange(rows)
    text = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), ["x" * 986])
    table = pa.table({"k": np.where(ids % 2, ids, 7), "text": text})
    pq.write_table(table, folder / "facts.parquet", row_group_size=100_000, store_schema=False)
    keys = mf.range(rows).rename({"id": "k"})
    return mf.read_parquet(folder / "facts.parquet").join(keys, "k", strategy="hash")


def test_a_small_plan_needs_little_more_than_the_process(cluster, tmp_path):
    plan = mf.range(1000).shuffle("id").plan(4, client=cluster)
    need = plan.to_dict()["memory"]
    limits = [worker["memory_limit"] for worker in cluster.scheduler_info()["workers"].values()]
    assert need["limit"] == (min(limits) or None)
    assert 100e6 < need["per_worker"] < 300e6
    assert (need["basis"], need["warning"], need["would_do"][0]["workers"]) == ("estimate", None, 1)
    assert "Memory     A worker needs ~" in str(plan)
    assert "A worker needs ~" in plan.to_html()
    (tmp_path / "report.json").write_text(json.dumps(plan.run().report.to_dict()))
    assert "A worker needs ~" in plan_text(load_report(tmp_path / "report.json"))


def test_what_a_server_holds_counts_though_nothing_is_sent(workers):
    workers(2, 16 * GB)
    kept = memory(wide(20_000_000), 256)
    assert kept["per_worker"] > 20e6 * 128 / 2 > kept["if_written"]
    assert kept["stage"] is None


def test_a_kernels_copy_and_the_threads_count(workers):
    def need(step, threads=1):
        workers(2, 64 * GB, threads)
        return memory(step(wide(16_000_000).shuffle(mf.RoundRobin())), 8)["unspillable"]

    def function(format):
        return lambda flow: flow.map_partitions(lambda part: part, format=format, schema="same")

    plain, arrow = need(lambda flow: flow), need(function("arrow"))
    assert plain < arrow < need(function("pandas"))
    assert need(function("arrow"), threads=4) > 2 * arrow


def test_dask_spills_results_and_more_workers_would_hold_them(workers):
    workers(2, 2 * GB)
    plan = wide(100_000_000).shuffle(mf.RoundRobin()).plan(1024, predict="metadata")
    need = plan.to_dict()["memory"]
    assert need["unspillable"] < need["per_worker"] <= need["limit"]
    assert need["warning"] is None
    enough = plan.workers_needed("2GB")
    assert need["would_do"] == [{"workers": enough, "limit": 2 * GB, "threads": 1}]
    assert 12.8 / 2 < enough < 32
    assert plan.workers_needed("64GB") == 1
    assert plan.workers_needed("300MB") is None
    with pytest.raises(mf.MpcflowError, match=r"memory is '4'. Give a size"):
        plan.workers_needed("4")


def test_a_window_of_four_times_a_workers_memory_is_not_warned_of(workers):
    workers(2, GB)
    ranked = wide(4_000_000, 124).with_columns(rank=mf.rank().over(order_by="id"))
    need = ranked.plan(256, predict="metadata").to_dict()["memory"]
    assert need["warning"] is None


def test_a_figure_that_rests_on_no_prediction_says_so():
    plan = mf.range(1000).shuffle("id").plan(4, predict="metadata")
    assert plan.to_dict()["memory"]["basis"] == "unknown"
    assert 'a guess: stage "shuffle" is not predicted' in " ".join(str(plan).split())


def test_a_plan_that_may_not_fit_warns_and_says_what_would(workers):
    workers(2, 2 * GB)
    plan = wide(8_000_000).sort("v0").plan(2, predict="sample")
    figures = plan.to_dict()
    assert re.match(
        'This may not fit.* at stage "sort.*", and has 2 GB', figures["memory"]["warning"]
    )
    assert "Warning    This may not fit" in str(plan)
    (p,) = re.findall(r"With p=(\d+), a worker would need", " ".join(figures["advice"]))
    assert memory(wide(8_000_000).sort("v0"), int(p))["warning"] is None


def test_an_inbox_of_955_mb_is_refused_on_workers_of_1_gb(workers, monkeypatch, tmp_path):
    workers(2, 1 * GB)
    plan = skewed_join(tmp_path, 1_900_000).plan(128)
    assert plan.to_dict()["memory"]["warning"].startswith("A run would be refused")
    monkeypatch.setattr("mpcflow.api.plan.Runner", None)
    with pytest.raises(mf.BudgetExceeded) as refused:
        plan.run()
    text = str(refused.value)
    assert re.match(
        r'round 1, stages "join.left" and "join.right": .* 95\d MB, and Dask ends', text
    )
    assert "k = 7 alone has 950,001 rows" in text
    assert re.search('With strategy="(skew|broadcast)" for the join, a worker would need', text)
    assert "p=" not in text


@pytest.mark.parametrize("written", [False, True])
def test_a_run_with_no_forecast_is_refused_at_once(written, workers, tmp_path, monkeypatch):
    workers(2, 20e6)
    monkeypatch.setattr("mpcflow.api.plan.Runner", None)
    seen = []
    flow = skewed_join(tmp_path, 40_000).map_partitions(seen.append, schema={"n": "int64"})
    with pytest.raises(mf.BudgetExceeded, match=r"(?s)Dask ends a worker of 20 MB.*k = 7 alone"):
        flow.write_parquet(tmp_path / "out", p=8) if written else flow.collect(p=8)
    assert not seen
    assert not (tmp_path / "out").exists()


def test_an_inbox_behind_a_function_is_refused_by_the_senders_counts(workers):
    workers(2, 20e6)
    seen = []
    keyed = wide(400_000).with_columns(k=KEY).map_partitions(lambda part: part, schema="same")
    flow = keyed.shuffle("k").map_partitions(seen.append, schema={"n": "int64"})
    with pytest.raises(mf.BudgetExceeded, match=r"(?s)receive 3\d\.?\d? MB.*k = 7 alone has about"):
        flow.collect(p=8)
    assert not seen


def test_workers_without_a_limit_are_never_ended(monkeypatch):
    resources = Resources(2, 2, 1 * GB, limited=False)
    monkeypatch.setattr(Threads, "__init__", lambda self: setattr(self, "resources", resources))
    need = memory(wide(40_000_000).shuffle(mf.Gather()), 128)
    assert (need["limit"], need["warning"]) == (None, None)


def test_workers_that_die_are_blamed_on_a_stage_and_a_key():
    def fatal(part):
        if part.num_rows > 5000:
            os.kill(os.getpid(), signal.SIGKILL)

    keyed = mf.range(20_000).with_columns(k=KEY)
    flow = keyed.shuffle("k", name="by_k").map_partitions(fatal, schema="same")
    options = CLUSTER | {"scheduler_kwargs": {"dashboard": False, "allowed_failures": 0}}
    with (
        LocalCluster(**options) as fragile,
        Client(fragile, set_as_default=False) as client,
        pytest.raises(mf.MpcflowError) as died,
    ):
        flow.collect(p=8, client=client)
    assert str(died.value).startswith('round 1, stage "by_k": workers keep dying as they receive')
    assert re.search(r"k = 7 alone has (about )?10,0\d\d rows", str(died.value))


@pytest.mark.parametrize("predict", ["metadata", "scan"])
def test_a_turn_over_the_budget_is_refused_by_its_round_and_turn(predict):
    sizes = []

    def note(part):
        sizes.append(part.num_rows)
        return part

    def turn(state):
        return state.union(state).shuffle(mf.RoundRobin()).map_partitions(note, schema="same")

    flow = mf.range(64).shuffle("id").iterate(turn, max_turns=9)
    with pytest.raises(mf.BudgetExceeded, match=r'^round 7, turn 6, stage "[^"]+": .* 1,02\d rows'):
        flow.plan(4, budget=1000, predict=predict).run()
    assert predict == "scan" or max(sizes) <= 1000


def test_rows_that_grow_wide_are_laid_out_by_their_width_without_a_forecast(workers):
    workers(2, 20e6)
    with pytest.raises(mf.BudgetExceeded, match="Dask ends a worker of 20 MB"):
        wide(400_000).with_columns(k=KEY).shuffle("k").collect(p=8)


def test_a_death_in_the_first_function_needs_no_forecast(monkeypatch):
    def die(self, tasks, *rest, **options):
        monkeypatch.undo()
        raise WorkersDied.on(next(key for key in tasks if key[0].startswith("round1")))

    flow = mf.range(100).map_partitions(lambda part: part, schema="same").shuffle("id")
    plan = flow.plan(4, predict="metadata")
    monkeypatch.setattr(Threads, "run", die)
    with pytest.raises(mf.MpcflowError, match=r'^round 1, stage "shuffle": .* as they send it'):
        plan.run()
