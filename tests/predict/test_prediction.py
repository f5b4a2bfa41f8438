"""What plans predict for joins, aggregates and keys, in each mode."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpcflow as mf
from mpcflow import col
from tests.helpers import duck, run_checked, shared, stages

ROWS = 400_000  # more than a sketch keeps
COUNT = ("*", "count")


def zipf(rng, rows, keys, exponent):
    chances = np.arange(1.0, keys + 1) ** -exponent
    return rng.choice(keys, rows, p=chances / chances.sum())


def named(figures, name):
    if name == "output":
        return figures.to_dict()["output"]
    return next(stage for stage in stages(figures) if stage["name"] == name)


def assert_close(stage, within=0.1):
    predicted, load = stage["predicted"], max(stage["measured"]["rows"])
    assert predicted["basis"] == "estimate"
    assert predicted["low"] <= load <= predicted["high"]
    assert max(predicted["rows"]) == pytest.approx(load, rel=within)


def test_the_two_leg_openflights_join_is_counted_and_names_atl():
    names = ["airline", "airline_id", "src", "src_id", "dst", "dst_id", "shared", "stops", "kit"]
    routes = mf.read_csv(shared("openflights/routes.dat"), names=names, null="\\N")
    plan = routes.join(routes, left_on="dst", right_on="src", strategy="hash").plan(16)
    output = named(plan, "output")
    assert output["predicted"]["basis"] == "exact"
    assert sum(output["predicted"]["rows"]) == 11_084_449
    top = output["heavy_keys"][0]
    assert (top["key"], top["rows"]) == (["ATL"], 833_565)
    leaving = named(plan, "join.right")["heavy_keys"][0]
    assert (leaving["key"], leaving["rows"], leaving["server"]) == (["ATL"], 915, top["server"])


@pytest.mark.parametrize("strategy", ["hash", "auto"])
def test_ten_billion_pairs_take_the_memory_of_their_inputs(strategy):
    side = mf.from_data({"k": np.zeros(100_000, np.int64), "v": np.arange(100_000)})
    flow = side.join(side, "k", strategy=strategy).shuffle(["v", "v_right"], name="pairs")
    side.limit(9).join(side.limit(9), "k", strategy=strategy).plan(2)  # imports and compiles
    tracemalloc.start()
    try:
        plan = flow.plan(16)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(named(plan, "pairs")["predicted"]["rows"]) == pytest.approx(10**10, abs=16)
    assert peak < 200e6


def test_a_stage_behind_two_joins_is_exact_if_one_side_has_its_key():
    rng = np.random.default_rng(0)
    a, b, c = (
        mf.from_data({x: zipf(rng, 3000, 500, 0.7), y: zipf(rng, 3000, 500, 0.7)})
        for x, y in ("ab", "bc", "cd")
    )
    flow = a.join(b, "b", strategy="hash").join(c, "c", strategy="hash").shuffle("d")
    report = run_checked(flow.select("d"), 8).report
    assert {stage["predicted"]["basis"] for stage in stages(report)} == {"exact"}


@pytest.fixture(scope="module")
def facts():
    rng = np.random.default_rng(1)
    keys = pa.array(zipf(rng, ROWS, ROWS, 1.1), mask=rng.random(ROWS) < 0.2)
    return pa.table({"k": keys, "u": rng.integers(ROWS, size=ROWS)})


@pytest.fixture(scope="module")
def dimension():
    rng = np.random.default_rng(2)
    return mf.from_data({"id": np.arange(ROWS), "g": zipf(rng, ROWS, 5000, 0.8)})


def test_the_heavy_keys_of_a_large_input_are_counted_null_too(facts):
    stage = stages(mf.from_data(facts).shuffle("k").agg(n=COUNT).plan(16))[0]
    truth = duck("select k, count(*) n from t group by k order by n desc limit 3", t=facts)
    assert [(key["key"][0], key["rows"]) for key in stage["heavy_keys"][:3]] == [
        (row["k"], row["n"]) for row in truth.to_pylist()
    ]
    rows = stage["predicted"]["rows"]
    assert all(rows[key["server"]] >= key["rows"] for key in stage["heavy_keys"])


def test_even_keys_are_not_called_heavy(facts):
    assert stages(mf.from_data(facts).shuffle("u").plan(16))[0]["heavy_keys"] == []


@pytest.mark.parametrize("strategy", ["hash", "skew"])
@pytest.mark.parametrize("how", ["inner", "outer"])
def test_a_stage_behind_a_join_of_large_inputs(facts, dimension, how, strategy):
    options = {"left_on": "k", "right_on": "id", "how": how, "strategy": strategy}
    flow = mf.from_data(facts).join(dimension, **options).shuffle("g", name="next")
    assert_close(named(run_checked(flow, 16).report, "next"), 0.05)


def test_a_heavy_key_that_the_other_side_has_once_is_not_missed():
    keys = np.arange(4 * ROWS)
    left = mf.from_data({"k": keys})
    for heavy in (17, 100_003, 777_777):
        right = mf.from_data({"k": np.repeat([heavy, 5], [ROWS // 2, 1])})
        output = named(left.join(right, "k", strategy="hash").plan(16), "output")
        assert max(output["predicted"]["rows"]) == pytest.approx(ROWS // 2, rel=0.01)


def test_a_filter_on_the_totals_of_many_groups(facts):
    counts = mf.from_data(facts).union(mf.from_data(facts.slice(ROWS // 2)))
    counts = counts.group_by("u").agg(n=COUNT).filter(col("n") >= 4)
    assert_close(named(run_checked(counts.shuffle("n", name="next"), 16).report, "next"), 0.05)


def test_a_cluster_predicts_what_threads_do(facts, dimension, cluster):
    flow = mf.from_data(facts).join(dimension, left_on="k", right_on="id").shuffle("g")
    here, there = (stages(flow.plan(16, client=client)) for client in (None, cluster))
    assert here == there


def test_sample_mode_reads_no_more_of_a_larger_input(tmp_path):
    read = []
    for rows in (200_000, 2_000_000):
        path = tmp_path / f"{rows}.parquet"
        keys = np.random.default_rng(rows).integers(rows, size=rows)
        pq.write_table(pa.table({"k": keys}), path, row_group_size=100_000)
        plan = mf.read_parquet(path).shuffle("k").plan(16, predict="sample")
        read.append(plan.to_dict()["planning"]["rows_read"])
        assert_close(stages(plan.run().report)[0], 0.05)
    assert 0 < read[1] <= 2 * read[0]


def test_noise_in_a_sample_does_not_raise_l():
    plan = mf.range(10**9).shuffle("id").plan(2000, predict="sample")
    assert max(stages(plan)[0]["predicted"]["rows"]) == pytest.approx(500_000, rel=0.2)


def test_metadata_mode_reads_nothing_and_knows_what_no_value_changes():
    rows = mf.range(1000)
    flow = rows.shuffle(mf.Gather(2), name="all").filter(col("id") > 5).shuffle("id", name="some")
    plan = flow.plan(4, predict="metadata")
    assert plan.to_dict()["planning"]["rows_read"] == 0
    gathered, hashed = (named(plan, name)["predicted"] for name in ("all", "some"))
    assert (gathered["basis"], gathered["rows"]) == ("exact", [0, 0, 1000, 0])
    assert (hashed["basis"], hashed["rows"]) == ("bound", [1000] * 4)


def test_strings_that_a_footer_understates_are_measured_in_a_sample(tmp_path):
    pq.write_table(
        pa.table({"k": np.arange(5000), "s": ["x" * 2000] * 5000}), tmp_path / "t.parquet"
    )
    (stage,) = stages(mf.read_parquet(tmp_path).shuffle("k").plan(4))
    assert stage["predicted"]["bytes_basis"] == "estimate"
    assert sum(stage["predicted"]["bytes"]) == pytest.approx(5000 * 2012, rel=0.01)


@pytest.mark.parametrize("predict", ["scan", "sample"])
def test_a_chain_of_a_thousand_steps(predict):
    flow = mf.range(100)
    for _ in range(500):
        flow = flow.with_columns(id=col("id") + 1).shuffle("id")
    output = named(flow.plan(2, predict=predict), "output")["predicted"]
    assert (output["basis"], sum(output["rows"])) == ("exact", 100)


@pytest.mark.parametrize(
    ("heavy", "predict", "strategy"),
    [(0, "scan", "hash"), (0, "sample", "hash"), (0, "metadata", "skew"), (3000, "scan", "skew")],
)
def test_a_join_is_hashed_only_if_samples_rule_out_skew(heavy, predict, strategy):
    side = mf.from_data({"k": np.maximum(np.arange(ROWS), heavy)})
    (operator,) = side.join(side, "k").plan(16, predict=predict).to_dict()["operators"]
    assert operator["strategy"] == strategy


@pytest.mark.parametrize("predict", ["scan", "metadata"])
def test_a_constant_string_has_its_own_width(predict):
    flow = mf.range(1000).with_columns(text=mf.lit("x" * 985)).shuffle(mf.Gather())
    totals = run_checked(flow, 2, predict=predict).report.to_dict()
    assert totals["predicted"]["C_bytes"] == totals["measured"]["C_bytes"]
