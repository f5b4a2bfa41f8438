"""Each rewrite: what the plan becomes, and that the rows stay the same."""

import datetime as dt
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpcflow as mf
from mpcflow import col
from tests.helpers import run_checked, stages

ROWS = pa.table({"k": np.arange(1000), "v": np.arange(1000) % 7})


@pytest.fixture
def file(tmp_path):
    pq.write_table(ROWS, tmp_path / "t.parquet", row_group_size=100)
    return tmp_path / "t.parquet"


def planned(flow):
    """The optimized plan's lines, without their numbers and sizes."""
    lines = flow.plan(2, predict="metadata").logical().split("As planned\n")[1].splitlines()
    return [re.sub(r"^ *#\d+ |\((#\d+(, )?)+\)| +~.*", "", line) for line in lines]


def same_rows(flow, p=3):
    """The optimized run, whose rows are those of the flow as written, in order."""
    run = run_checked(flow, p)
    assert run.to_arrow() == run_checked(flow, p, optimize=False).to_arrow()
    return run


def skipped(run):
    return [source.get("skipped_rows", 0) for source in run.report.to_dict()["sources"]]


@pytest.mark.parametrize(
    "before",
    [
        lambda flow: flow.select("k", "v"),
        lambda flow: flow.drop("v"),
        lambda flow: flow.rename({"k": "a"}).rename({"a": "k"}),
        lambda flow: flow.with_columns(w=col("v") * 2).filter(col("w") != 4).select("k"),
        lambda flow: flow.with_columns(old=col("k")).drop("k").rename({"old": "k"}),
    ],
)
def test_a_condition_reaches_the_reader(file, before):
    flow = before(mf.read_parquet(file)).filter(col("k") < 10)
    run = same_rows(flow)
    assert skipped(run) == [900]
    assert run.report.to_dict()["input"]["rows"] == 100
    assert "skips 900 of the 1,000 rows of t.parquet" in str(flow.plan(3))
    assert skipped(flow.plan(3, optimize=False).run()) == [0]


def test_one_day_of_a_table_is_all_of_its_input(tmp_path):
    days = [dt.date(2024, 1, 1) + dt.timedelta(n // 10) for n in range(200)]
    mf.from_data({"day": days, "n": range(200)}).write_parquet(tmp_path, partition_by="day", p=1)
    flow = mf.read_parquet(tmp_path).select("n", "day").filter(col("day") == days[50])
    for predict in ("scan", "sample", "metadata"):
        assert flow.plan(4, predict=predict).to_dict()["input"]["rows"] == 10


def test_a_condition_goes_into_each_branch_of_a_union(file, tmp_path):
    pq.write_table(ROWS.cast(pa.schema({"k": "int32", "v": "int64"})), tmp_path / "n.parquet", 500)
    both = mf.read_parquet(file).union(mf.read_parquet(tmp_path / "n.parquet"))
    assert skipped(same_rows(both.filter(col("k") >= 950))) == [900, 500]
    # In the narrow branch this product would overflow.
    assert same_rows(both.filter(col("k") * col("k") * col("k") * col("k") > 0)).to_arrow().num_rows


def test_a_condition_stays_above_a_column_that_is_computed(file):
    flow = (
        mf.read_parquet(file).with_columns(k=-col("k")).filter((col("k") < -990) & (col("v") < 6))
    )
    assert planned(flow) == [
        "read t.parquet where v < 6",
        "filter col('v') < 6",
        "with_columns k = (-col('k'))",
        "filter col('k') < -990",
    ]
    assert same_rows(flow).to_arrow().num_rows == 8


def test_names_that_swap_take_their_conditions_along(file):
    flow = mf.read_parquet(file).rename({"k": "v", "v": "k"}).filter(col("k") == 3)
    assert planned(flow)[0] == "read t.parquet where v == 3"
    assert same_rows(flow).to_arrow().num_rows == 143


def test_a_condition_that_can_fail_meets_no_new_row():
    texts = mf.from_data({"s": ["1", "x", None, "7"], "ok": [True, False, None, True]})
    large = col("s").cast("int64") > 5
    flagged = texts.with_columns(good=col("s") != "x")
    for flow in (texts.filter(col("ok")).filter(large), flagged.filter(col("good") & large)):
        assert same_rows(flow, 1).to_arrow()["s"].to_pylist() == ["7"]


def test_nothing_crosses_a_function_or_changes_a_flow_that_others_read(file):
    called = mf.read_parquet(file).map_partitions(lambda part: part, schema="same")
    assert skipped(same_rows(called.filter(col("k") < 10))) == [0]
    shared = mf.read_parquet(file).select("k")
    assert same_rows(shared.filter(col("k") < 10).union(shared)).to_arrow().num_rows == 1010


def test_a_deferred_flow_is_optimized_too(file):
    flow = mf.defer(lambda p: mf.read_parquet(file).select("k")).filter(col("k") < 10)
    assert skipped(same_rows(flow)) == [900]


@pytest.mark.parametrize("n", [0, 5, 2000])
@pytest.mark.parametrize("options", [{}, {"descending": True, "nulls": "first"}])
def test_a_sort_and_a_limit_are_a_top_k(n, options):
    values = pa.array([None if i % 11 == 0 else i % 7 for i in range(1000)])
    rows = mf.from_data({"v": values, "i": range(1000)})
    flow = rows.sort("v", **options).with_columns(w=col("i") + 1).limit(n)
    assert [line.split()[0] for line in planned(flow)] == ["read", "top_k", "with_columns"]
    rounds = same_rows(flow).report.to_dict()["measured"]["r"]
    assert rounds == 1 or n > 5  # many rows are spread


def test_a_sort_that_is_read_again_stays():
    ranked = mf.from_data(ROWS).sort("v")
    flow = ranked.limit(3).union(ranked)
    assert "sort v" in planned(flow)
    same_rows(flow)


def test_a_subplan_that_is_written_twice_is_computed_once(file):
    calls = []

    def noted(part):
        calls.append(len(part))
        return part

    def totals(function="sum"):
        rows = mf.read_parquet(file).map_partitions(noted, schema="same")
        return rows.group_by("v").agg(n=("k", function))

    report = totals().union(totals()).plan(3, predict="metadata").run().report
    assert ([stage["name"] for stage in stages(report)], sum(calls)) == (["group_by"], 1000)
    assert len(stages(same_rows(totals().union(totals("max"))).report)) == 2


def test_what_only_looks_alike_is_not_shared(file):
    def noise(part, server):
        return {"x": server.rng.random(len(part))}

    drawn = mf.range(5).map_partitions(noise).union(mf.range(5).map_partitions(noise))
    assert len(set(same_rows(drawn).to_arrow()["x"].to_pylist())) == 10
    shuffled = mf.range(5).shuffle("id").union(mf.range(5).shuffle("id"))
    assert len(stages(shuffled.plan(2))) == 2
    for a, b in [
        (mf.range(3), mf.range(4)),
        (mf.from_data({"id": [1]}), mf.from_data({"id": [2]})),
        (mf.range(3).filter(col("id") > 0), mf.range(3).filter(col("id") > 1)),
    ]:
        same_rows(a.distinct().union(b.distinct()))


def test_random_numbers_do_not_depend_on_the_rewrites(file):
    flow = mf.read_parquet(file).select("k").filter(col("k") % 2 == 0)
    same_rows(flow.map_partitions(lambda part, server: {"x": server.rng.random(2)}))


def test_the_plan_shows_both_of_its_logical_forms(file):
    flow = mf.read_parquet(file).select("k").filter(col("k") < 10).sort("k").limit(3)
    assert flow.plan(2).logical().splitlines()[:8] == [
        "As written",
        "  #1 read t.parquet",
        "  #2 select(#1) k",
        "  #3 filter(#2) col('k') < 10",
        "  #4 sort(#3) k",
        "  #5 limit(#4) 3",
        "",
        "As planned",
    ]
    assert planned(flow) == [
        "read t.parquet where k < 10",
        "filter col('k') < 10",
        "select k",
        "top_k 3 by k",
    ]
    assert re.search(r"filter.* ~10 rows", flow.plan(2).logical())
    with pytest.raises(mf.MpcflowError, match="optimize must be True or False"):
        flow.plan(optimize="no")
