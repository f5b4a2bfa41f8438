"""Predicting the stages behind one function of a large input, from calls on a few servers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import mpcflow as mf
from tests.helpers import run_checked
from tests.predict.test_prediction import assert_close, named, zipf

ROWS = 60_000


@pytest.fixture(autouse=True)
def no_flow_is_small(monkeypatch):
    monkeypatch.setattr("mpcflow.predict.program.MOST_BYTES", 0)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(3)
    columns = {"k": zipf(rng, ROWS, 9000, 1.0), "g": zipf(rng, ROWS, 3000, 0.9)}
    return mf.from_data(columns | {"v": rng.integers(100, size=ROWS)})


def keep_some(part):
    return part.filter(pc.less(part["v"], 40))


def explode(part):
    return part.take(np.arange(len(part)).repeat(part["v"].to_numpy() % 5))


def combine(part):
    return part.group_by("g", use_threads=False).aggregate([("v", "sum")])


@pytest.mark.parametrize("model", ["stateful", "stateless"])
@pytest.mark.parametrize("predict", ["scan", "sample"])
@pytest.mark.parametrize("p", [16, 64])
def test_a_function_behind_a_shuffle_is_called_on_a_quarter_of_the_servers(rows, p, predict, model):
    called = []

    def spy(part, server):
        called.append(server.index)
        return part

    spied = rows.shuffle("k").map_partitions(spy, schema="same")
    spied.join(rows.select("g").distinct(), "g").sort("v").plan(p, predict=predict, model=model)
    assert len(called) == len(set(called)) == p // 4


@pytest.mark.parametrize("function", [keep_some, explode, combine])
def test_the_next_stage_is_estimated(rows, function):
    flow = rows.shuffle("k").map_partitions(function).shuffle("g", name="next")
    assert_close(named(run_checked(flow, 32).report, "next"))


def test_rows_that_stay_on_their_server_are_not_scaled_up(rows):
    flow = rows.shuffle("k").map_partitions(explode).shuffle("k", name="next")
    stage = named(run_checked(flow, 32).report, "next")
    assert_close(stage, 0.001)
    assert stage["predicted"]["rows"] == pytest.approx(stage["measured"]["rows"], rel=0.2)


@pytest.mark.parametrize("function", [keep_some, explode, combine])
def test_a_function_on_a_sample_of_a_join(rows, function):
    rng = np.random.default_rng(4)
    other = mf.from_data({"k": np.arange(9000).repeat(6), "g": zipf(rng, 54_000, 20_000, 0.5)})
    joined = rows.drop("g").join(other, "k").shuffle(["k", "g", "v"])
    flow = joined.map_partitions(function).shuffle("g", name="next")
    assert_close(named(run_checked(flow, 32).report, "next"), 0.2)


def test_a_function_on_a_small_source_is_counted_if_it_feeds_a_stage(rows):
    report = run_checked(rows.map_partitions(explode).shuffle("g", name="next"), 16).report
    assert named(report, "next")["predicted"]["basis"] == "exact"


def test_the_last_function_of_a_flow_is_not_run_in_full(rows):
    sizes = []
    rows.map_partitions(lambda part: sizes.append(len(part)) or part, schema="same").plan(16)
    assert sizes == [ROWS // 16] * 4


def test_an_error_on_a_true_inbox_is_raised(rows):
    flow = rows.shuffle("k").map_partitions(lambda part: 1 / 0, schema="same").shuffle("g")
    with pytest.raises(mf.MpcflowError, match=r"server \d+: ZeroDivisionError"):
        flow.plan(16)


def test_an_error_on_a_sample_only_leaves_the_stage_unknown():
    def whole_runs_only(part):
        assert pc.all(pc.equal(part["id"].value_counts().field("counts"), 2)).as_py() is not False
        return part

    twice = pa.table({"id": np.arange(600_000) // 2})
    flow = mf.from_data(twice).shuffle("id").map_partitions(whole_runs_only, schema="same")
    report = run_checked(flow.shuffle(mf.Gather(), name="next"), 8, predict="sample").report
    predicted = named(report, "next")["predicted"]
    assert predicted["basis"] == "unknown"
    assert "AssertionError" in predicted["why"]
