"""explode, sample, intersect and difference."""

import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow import col
from mpcflow.operators.columns import Explode
from mpcflow.physical.kernel import Part
from tests.helpers import assert_same_rows, duck, run_checked, run_in_both_models, stages
from tests.operators.order_inputs import measured, mixed

SIZES = [(0, 2), (1, 7), (90, 1), (90, 7)]


def lists(n, items):
    rng = np.random.default_rng(n)
    drawn = [[items[i] for i in rng.integers(len(items), size=k)] for k in rng.integers(4, size=n)]
    return pa.array([None if rng.random() < 0.2 else x for x in drawn], pa.array([items]).type)


@pytest.mark.parametrize(("n", "p"), SIZES)
@pytest.mark.parametrize(
    "items", [[1.5, None, float("nan")], ["a", None], [[1], [], None]], ids=str
)
def test_explode_equals_unnest(n, p, items):
    table = pa.table({"i": np.arange(n), "l": lists(n, items), "j": -np.arange(n)})
    run = run_in_both_models(mf.from_data(table).explode("l"), p)
    expected = duck("select i, unnest(l) as l, j from t", t=table)
    assert_same_rows(run.to_arrow(), expected, ordered=True)


@pytest.mark.parametrize(
    "kind", [pa.large_list(pa.int8()), pa.list_(pa.int8(), 2), pa.list_view(pa.int8())], ids=str
)
def test_explode_takes_every_kind_of_list(kind):
    flow = mf.from_data({"l": pa.array([[1, 2], None, [3, None], [5, 6]], kind), "i": [0, 1, 2, 3]})
    expected = {"l": [1, 2, 3, None, 5, 6], "i": [0, 0, 2, 2, 3, 3]}
    assert flow.explode("l").collect(p=2).to_pydict() == expected


def test_explode_of_nulls_gives_no_row():
    assert (
        run_checked(mf.from_data({"l": [None] * 3}).explode("l").distinct(), 2)
        .to_arrow()["l"]
        .length()
        == 0
    )


def test_explode_does_not_copy_a_wide_row_for_all_its_items_at_once():
    table = pa.table({"text": ["x" * 2**20], "l": [list(range(100))]})
    first = next(iter(Explode("l", table.schema).run(None, Part(table.schema, [table]))))
    assert first.nbytes < 40 * 2**20


@pytest.mark.parametrize("predict", ["scan", "sample"])
def test_the_loads_behind_explode_and_sample_are_predicted(predict):
    rows, rng = 300_000, np.random.default_rng(0)
    ends = np.append(0, np.cumsum(rng.integers(5, size=rows)))
    items = pa.ListArray.from_arrays(ends, rng.zipf(1.5, ends[-1]))
    flow = mf.from_data({"k": np.arange(rows), "l": items}).shuffle("k", name="first")
    flow = flow.explode("l").sample(0.3).shuffle("l", name="items")
    stage = stages(run_checked(flow, 8, predict=predict).report)[-1]
    assert max(stage["predicted"]["rows"]) == pytest.approx(max(stage["measured"]["rows"]), rel=0.1)


def test_a_sample_is_the_same_at_any_p(cluster):
    flow = mf.range(5000).sample(0.1, seed=3)
    rows = flow.collect(p=1)
    assert 400 < len(rows) < 600
    assert run_in_both_models(flow, 7, seed=9).to_arrow() == rows
    assert flow.collect(p=4, client=cluster) == rows
    assert mf.range(5000).sample(0.1).collect(p=1) != rows
    assert [mf.range(99).sample(share).count(p=3) for share in (0, 1)] == [0, 99]


def test_a_sample_of_a_sample_is_no_less_random():
    assert 1100 < mf.range(5000).sample(0.5).sample(0.5).count(p=2) < 1400


@pytest.mark.parametrize(("n", "p"), SIZES)
@pytest.mark.parametrize(("verb", "sql"), [("intersect", "intersect"), ("difference", "except")])
def test_sets_equal_duckdb(n, p, verb, sql):
    left, right = mixed(n).select(["k", "f", "s"]), mixed(60).select(["s", "k", "f"])
    for a, b in ((left, right), (right, left)):
        flow = getattr(mf.from_data(a), verb)(mf.from_data(b))
        expected = duck(f"from a {sql} select {', '.join(a.column_names)} from b", a=a, b=b)
        assert_same_rows(run_in_both_models(flow, p).to_arrow(), expected)


def test_sets_of_one_heavy_row_stay_balanced(cluster):
    heavy = mf.range(20_000).select(k=mf.when(col("id") < 18_000, 0).otherwise(col("id")))
    others = mf.range(19_000).select(k=col("id").cast("int32"))
    run = run_checked(heavy.difference(others), 8, client=cluster)
    assert sorted(run.to_arrow()["k"].to_pylist()) == list(range(19_000, 20_000))
    assert measured(run)["L"] < 1.2 * 21_000 / 8


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda f: f.explode("id"), "explode: column 'id' is int64, not a list"),
        (lambda f: f.explode("nope"), "explode: no column 'nope'"),
        (lambda f: f.explode(["id"]), "expected one column"),
        (lambda f: f.sample(10), "from 0 to 1, not 10"),
        (lambda f: f.sample(float("nan")), "from 0 to 1, not nan"),
        (lambda f: f.sample(0.5, seed=-1), "seed must be a whole number"),
        (lambda f: f.intersect(f.rename({"id": "k"})), "intersect: only one of flows 1 and 2"),
        (lambda f: f.difference(f.with_columns(id="a")), "difference: column 'id' is int64"),
        (lambda f: f.difference([1]), "difference: expected a Flow"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mistake(mf.range(3))


@pytest.mark.parametrize("predict", ["scan", "sample"])
def test_the_size_of_a_sample_is_predicted_closely(predict):
    ids = mf.range(200_000).select(k=col("id") % 500, v="id")
    for flow in (ids.shuffle("v"), ids.join(mf.range(500), left_on="k", right_on="id")):
        run = run_checked(flow.sample(0.1).shuffle(mf.RoundRobin()), 4, predict=predict)
        stage = stages(run.report)[-1]
        assert sum(stage["predicted"]["rows"]) == pytest.approx(20_000, rel=0.1)
        assert sum(stage["measured"]["rows"]) == pytest.approx(20_000, rel=0.03)
