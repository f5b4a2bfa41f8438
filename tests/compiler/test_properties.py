"""What is known of the rows' order and keys spares an operator its rounds, and only then."""

import numpy as np
import pytest

import mpcflow as mf
from mpcflow import col
from tests.helpers import duck, run_checked, run_in_both_models, stages

RNG = np.random.default_rng(0)
ROWS = {"a": RNG.integers(9, size=2000), "b": RNG.integers(99, size=2000), "i": np.arange(2000)}


def strategies(flow, p=4):
    return [each["strategy"] for each in flow.plan(p).to_dict()["operators"]]


@pytest.mark.parametrize(
    ("then", "spared"),
    [
        (lambda flow: flow.sort("a", "b"), True),
        (lambda flow: flow.filter(col("i") > 5).rename({"a": "z"}).sort("z"), True),
        (lambda flow: flow.with_row_index().sort("a"), True),
        (lambda flow: flow.sort("b"), False),
        (lambda flow: flow.sort("b", "a"), False),
        (lambda flow: flow.sort("a", "b", "i"), False),
        (lambda flow: flow.sort("a", descending=True), False),
        (lambda flow: flow.sort("a", nulls="first"), False),
        (lambda flow: flow.with_columns(a=-col("a")).sort("a"), False),
        (lambda flow: flow.union(flow).sort("a"), False),
        (lambda flow: flow.shuffle("i").sort("a"), False),
        (lambda flow: flow.map_partitions(lambda part: part[::-1]).sort("a"), False),
    ],
)
def test_sorted_rows_are_not_sorted_again(then, spared):
    ranked = mf.from_data(ROWS).sort("a", "b")
    assert (strategies(then(ranked))[-1] == "already sorted") == spared
    unknown = ranked.map_partitions(lambda part: part, schema="same")
    assert then(ranked).collect(p=4) == then(unknown).collect(p=4)


def test_a_result_remembers_its_order_at_the_same_p():
    kept = mf.from_data(ROWS).sort("a").plan(4).run().flow
    assert strategies(kept.sort("a")) == ["already sorted"]
    assert strategies(kept.sort("a"), 3) == ["sample sort"]


def test_unique_keys_need_no_distinct():
    groups = mf.from_data(ROWS).group_by("a", "b").agg(n=("*", "count"))
    assert strategies(groups.rename({"a": "z"}).distinct())[-1] == "already distinct"
    for flow, rows in [
        (groups.distinct("a"), 9),
        (groups.union(groups).distinct(), groups.collect(p=1).num_rows),
        (groups.with_columns(b=0).distinct("a", "b"), 9),
    ]:
        assert run_checked(flow, 4).to_arrow().num_rows == rows


@pytest.mark.parametrize("p", [1, 4, 64])
def test_a_few_rows_are_sorted_in_one_round(p):
    groups = mf.from_data(ROWS).group_by("a").agg(n=("*", "count"))
    expected = duck(
        "select a, count(*) n from t group by a order by n, a", t=mf.from_data(ROWS).collect()
    )
    run = run_checked(groups.sort("n", "a"), p)
    assert [stage["name"] for stage in stages(run.report)] == ["group_by", "sort"]
    assert run.to_arrow().to_pydict() == expected.to_pydict()
    assert len(stages(mf.range(100).sort("id").plan(p, predict="metadata"))) == 1


@pytest.mark.parametrize("rows", [0, 3, 100])
def test_a_few_sorted_rows_are_spread_evenly_and_predicted(rows):
    ranked = mf.range(1000).filter(col("id") < rows).sort("id", descending=True)
    few = mf.range(rows).sort("id", descending=True)
    for flow in (ranked, few):
        run = run_in_both_models(flow, 7)
        assert run.to_arrow()["id"].to_pylist() == list(range(rows))[::-1]
        run_checked(flow.filter(col("id") % 2 == 0).shuffle("id").limit(5), 7)
    output = run.report.to_dict()["output"]
    assert output["predicted"]["basis"] == "exact"
    assert output["measured"]["rows"] == [len(run) for run in np.array_split(range(rows), 7)]
