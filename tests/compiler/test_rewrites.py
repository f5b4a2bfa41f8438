import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from tests.helpers import run_checked, run_in_both_models, stages

TABLE = pa.table({"k": np.arange(100) % 10, "v": np.arange(100), "text": ["x" * 50] * 100})


def rounds(flow, p=4):
    plan = flow.plan(p, predict="metadata").to_dict()
    return [[stage["name"] for stage in each["stages"]] for each in plan["rounds"]]


def test_independent_shuffles_share_a_round_unless_one_waits():
    first = mf.range(9).shuffle("id", name="a")
    assert rounds(first.union(mf.range(9).shuffle("id", name="b"))) == [["a", "b"]]
    second = mf.range(9).shuffle("id", name="b", after=first)
    assert rounds(first.union(second)) == rounds(second) == [["a"], ["b"]]
    assert run_in_both_models(first.union(second), 4, budget=100).to_arrow().num_rows == 18


def test_stage_names_are_unique():
    flow = mf.from_data(TABLE).shuffle("k").shuffle("v").shuffle("k", name="shuffle")
    assert rounds(flow) == [["shuffle"], ["shuffle#2"], ["shuffle#3"]]


@pytest.mark.parametrize("p", [1, 4])
def test_a_needless_shuffle_is_dropped_and_the_plan_says_so(p):
    once = mf.from_data(TABLE).shuffle("k", name="first").filter(mf.col("v") > 3)
    again = once.rename({"k": "key"}).shuffle("key", name="second")
    assert rounds(again, p) == [["first"]]
    assert '"second" is dropped' in str(again.plan(p))


def test_a_shuffle_stays_if_its_key_may_have_changed():
    once = mf.from_data(TABLE).shuffle("k")
    assert len(rounds(once.with_columns(k=mf.col("k") + 1).shuffle("k"))) == 2
    assert len(rounds(once.map_partitions(lambda part: part).shuffle("k"))) == 2
    assert len(rounds(once.shuffle(["k", "v"]))) == 2


def test_unused_columns_are_neither_read_nor_sent():
    report = run_checked(mf.from_data(TABLE).shuffle("k").select("k", "v"), 4).report.to_dict()
    assert report["input"]["bytes"] == report["measured"]["C_bytes"] == 1600


def test_counting_rows_sends_nothing_but_keys():
    joined = mf.from_data(TABLE).join(mf.from_data(TABLE), "k", strategy="hash")
    run = run_checked(joined.agg(n=("*", "count")), 4)
    assert run.to_arrow()["n"].to_pylist() == [1000]
    assert [sum(stage["measured"]["bytes"]) for stage in stages(run.report)[:2]] == [800, 800]


def test_a_shared_flow_is_computed_once():
    calls = []

    def noted(part, server):
        calls.append(server.index)
        return part

    shared = mf.from_data(TABLE).map_partitions(noted, schema="same")
    run = shared.shuffle("k").union(shared.shuffle("v"), shared).plan(4, predict="metadata").run()
    assert sorted(calls) == [0, 1, 2, 3]
    assert run.report.to_dict()["input"]["rows"] == 100


def test_defer_builds_for_the_plans_p():
    seen = []

    def build(p):
        seen.append(p)
        return mf.range(10).shuffle(mf.Gather(p - 1))

    parts = run_checked(mf.defer(build).select("id"), 3).partitions()
    assert [part.num_rows for part in parts] == [0, 0, 10]
    assert seen == [3]


@pytest.mark.parametrize(
    "step",
    [
        lambda flow: flow.with_columns(id=mf.col("id") + 1),
        lambda flow: flow.map_partitions(lambda t: {"id": t["id"] + 1}, format="numpy"),
        lambda flow: mf.defer(lambda p: flow.with_columns(id=mf.col("id") + 1)),
    ],
)
def test_a_thousand_chained_steps_plan_and_run(step, cluster):
    flow = mf.range(10)
    for number in range(1000):
        flow = step(flow.shuffle("id") if number % 100 == 0 else flow)
    run = run_checked(flow, 2, client=cluster)
    assert sorted(run.to_arrow()["id"].to_pylist()) == [*range(1000, 1010)]


def test_an_endless_flow_is_refused():
    def endless(p):
        return mf.defer(endless)

    with pytest.raises(mf.MpcflowError, match="more than 50,000 steps"):
        mf.defer(endless).plan(2)
