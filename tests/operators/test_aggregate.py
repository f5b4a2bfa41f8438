import datetime as dt
import statistics
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings

import mpcflow as mf
from mpcflow.operators import combining
from tests.helpers import assert_same_rows, duck, run_checked, run_in_both_models, stages
from tests.operators.order_inputs import keys, measured, mixed, tables

SQL = {
    "mean": "avg({})",
    "var": "var_samp({})",
    "std": "stddev_samp({})",
    "first": "first({} order by i)",
    "last": "last({} order by i)",
    "list": "list({} order by i)",
    "count_distinct": "count(distinct {})",
}
COLUMNS = {
    "count": "*s",
    "count_distinct": "sf",
    "sum": "kfxnmb",
    "mean": "kxm",
    "var": "xn",
    "std": "m",
    "min": "ksfdmc",
    "max": "ksfdbc",
    "first": "s",
    "last": "f",
    "list": "sk",
}
EVERYTHING = {f"{fn} {c}": (c, fn) for fn, columns in COLUMNS.items() for c in columns}
MAX = 2**63 - 1


def expected(table, by, aggregates=EVERYTHING):
    terms = [f'{SQL.get(fn, fn + "({})").format(c)} as "{n}"' for n, (c, fn) in aggregates.items()]
    return duck(f"select {', '.join([*by, *terms])} from t group by all", t=table)


def total(values, function="sum", p=2):
    return mf.from_data({"v": values}).agg(x=("v", function)).collect(p=p)["x"]


@pytest.mark.parametrize("p", [1, 2, 7, 20])
@settings(max_examples=3)
@given(tables, keys)
def test_groups_equal_duckdbs(p, table, by):
    flow = mf.from_data(table).group_by(*by).agg(**EVERYTHING)
    result = run_in_both_models(flow, p).to_arrow()
    assert_same_rows(result, expected(table, by))
    assert result.schema == flow.schema


@pytest.mark.parametrize(("p", "rows"), [(1, 0), (2, 300), (7, 0), (7, 1), (64, 40)])
def test_aggregates_of_all_rows_equal_duckdbs(p, rows):
    run = run_in_both_models(mf.from_data(mixed(rows)).agg(**EVERYTHING), p)
    assert_same_rows(run.to_arrow(), expected(mixed(rows), []))


def test_a_long_input_streams_through_in_windows(monkeypatch):
    monkeypatch.setattr(combining, "_WINDOW_ROWS", 32)
    table = mixed(1000)
    flow = mf.from_data(table).group_by("k", "b").agg(**EVERYTHING)
    run = run_checked(flow, 2, predict="metadata")
    assert_same_rows(run.to_arrow(), expected(table, ["k", "b"]))
    assert sum(stages(run.report)[0]["measured"]["rows"]) <= 2 * 6 * 3 * 7


def test_a_cluster_gives_the_same_parts(cluster):
    flow = mf.from_data(mixed(2000)).group_by("s", "c").agg(**EVERYTHING)
    here, there = run_checked(flow, 7), run_checked(flow, 7, client=cluster)
    assert measured(there) == measured(here)
    assert_same_rows(there.to_arrow(), here.to_arrow(), ordered=True)


@pytest.mark.parametrize("p", [1, 3, 50])
@pytest.mark.parametrize(
    ("columns", "counts"),
    [
        ({"k": pa.array([0.0, -0.0, np.nan, -np.nan, None])}, [1, 2, 2]),
        ({"a": [1, 1, None, None], "b": [None, None, 1, None]}, [1, 1, 2]),
        ({"k": [None, None]}, [2]),
        ({"#count": [[1], [1], []]}, [1, 2]),
    ],
)
def test_which_keys_are_equal(p, columns, counts):
    run = run_checked(mf.from_data(columns).group_by(*columns).agg(n=("*", "count")), p)
    assert sorted(run.to_arrow()["n"].to_pylist()) == counts


def test_a_column_of_nulls():
    flow = mf.from_data({"v": [None, None]}).agg(**{fn: ("v", fn) for fn in COLUMNS})
    values = dict.fromkeys(COLUMNS) | {"count": 0, "count_distinct": 0, "list": [None, None]}
    assert flow.collect(p=1).to_pylist() == flow.collect(p=3).to_pylist() == [values]


@pytest.mark.parametrize("p", [1, 2, 5])
def test_only_the_true_total_has_to_fit(p):
    assert total([MAX, MAX, -MAX, -MAX, 5], p=p).to_pylist() == [5]
    assert total([MAX, MAX, MAX], "mean", p).to_pylist() == [float(MAX)]
    assert total(pa.array([2**63, MAX], pa.uint64()), p=p).to_pylist() == [2**64 - 1]
    for digits, kind in ((38, pa.decimal128(38)), (76, pa.decimal256(76))):
        big = 10**digits - 1
        values = pa.array([Decimal(n) for n in [big] * 7 + [-big] * 7 + [-3]], kind)
        assert total(values, p=p).to_pylist() == [-3]
        assert total(values, "mean", p).to_pylist() == [-0.2]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([MAX, 1]),
        pa.array([-MAX, -2]),
        pa.array([2**62] * 4),
        pa.array([2**63, 2**63], pa.uint64()),
        pa.array([Decimal(10**38 - 1), Decimal(1)], pa.decimal128(38)),
        pa.array([Decimal(2**126)] * 4, pa.decimal128(38)),
    ],
)
def test_an_overflow_is_an_error(values):
    with pytest.raises(mf.MpcflowError, match="sum of column 'v' overflows"):
        total(values)


def test_variance_far_from_zero():
    values = (1e9 + np.random.default_rng(0).random(1000)).tolist()
    assert total(values, "var", 7)[0].as_py() == pytest.approx(statistics.variance(values), 1e-6)
    assert total([0.1] * 1000, "std", 7).to_pylist() == [0]


def test_a_list_of_run_encoded_values():
    assert total(pc.run_end_encode(pa.array([1, 1, None])), "list").to_pylist() == [[1, 1, None]]


def test_durations_add_up():
    hours = [dt.timedelta(hours=n) for n in (1, 2)]
    assert total(hours).to_pylist() == [dt.timedelta(hours=3)]
    assert total(hours, "mean").to_pylist() == [dt.timedelta(minutes=90)]


@pytest.mark.parametrize("p", [16, 64])
def test_a_heavy_group_stays_balanced(p):
    rows, rng = 400_000, np.random.default_rng(0)
    k = np.where(rng.random(rows) < 0.9, 0, np.arange(rows))
    table = pa.table({"k": k, "a": np.arange(rows), "b": rng.integers(5, size=rows)})
    asked = {"x": ("a", "count_distinct"), "y": ("a", "sum"), "z": ("b", "count_distinct")}
    run = mf.from_data(table).group_by("k").agg(**asked).plan(p, predict="metadata").run()
    assert_same_rows(run.to_arrow(), expected(table, ["k"], asked))
    assert measured(run)["r"] == 2
    assert measured(run)["L"] <= 1.3 * rows / p


def test_nearly_distinct_keys_are_sent_as_they_are_whatever_is_aggregated():
    rows = 200_000
    table = pa.table(
        {"k": np.random.default_rng(0).integers(10 * rows, size=rows), "v": [1] * rows}
    )
    flow = mf.from_data(table).group_by("k").agg(n=("v", "sum"), m=("v", "max"))
    run = run_checked(flow, 2)
    assert measured(run)["C"] == measured(run_checked(flow.select("k"), 2))["C"] == rows
    assert run.to_arrow()["n"].to_numpy().sum() == rows
    assert run.to_arrow().num_rows == len(table["k"].unique())


@pytest.mark.parametrize("k", [np.arange(200_000) // 2, np.maximum(np.arange(200_000), 2000)])
def test_repeated_keys_are_combined(k):
    run = run_checked(mf.from_data({"k": k}).group_by("k").agg(n=("*", "count")), 2)
    assert measured(run)["C"] == len(np.unique(k))


def test_unused_aggregates_are_not_sent_and_states_are_shared():
    flow = mf.from_data(mixed(100)).group_by("k")
    flow = flow.agg(a=("x", "sum"), b=("x", "mean"), c=("x", "count"), d=("s", "list"))
    figures = measured(run_checked(flow.select("a", "b", "c"), 4))
    assert figures["C_bytes"] == figures["C"] * 3 * 8


@pytest.mark.parametrize("lying_by", [["k"], ["s", "k"], ["f"], ["k", "f"]])
def test_no_shuffle_when_the_groups_are_together_already(lying_by):
    table = mixed(300)
    grouped = mf.from_data(table).shuffle(lying_by).group_by("k", "s")
    asked = {"n": ("*", "count"), "u": ("f", "count_distinct")}
    run = run_in_both_models(grouped.agg(**asked), 7)
    assert_same_rows(run.to_arrow(), expected(table, ["k", "s"], asked))
    assert measured(run)["r"] == (2 if "f" in lying_by else 1)


def test_groups_that_lie_by_one_key_do_not_count_as_hashed_by_both():
    groups = mf.from_data(mixed(300)).shuffle("k").group_by("k", "s").agg(n=("*", "count"))
    assert measured(run_checked(groups.shuffle(["k", "s"]), 7))["r"] == 2
    assert measured(run_checked(groups.shuffle("k"), 7))["r"] == 1


@pytest.mark.parametrize(
    ("aggregates", "message"),
    [
        ({"t": ("s", "sum")}, "column 's' is string, not a number"),
        ({"t": ("nope", "min")}, "no column 'nope'"),
        ({"t": ("nope", "count_distinct")}, "no column 'nope'"),
        ({"t": ("x", "avg")}, "'avg'. Use one of 'count'"),
        ({"t": ("*", "sum")}, 'only with "count"'),
        ({"t": "sum"}, r"Give \(column, function\)"),
        ({"k": ("x", "sum")}, "'k' occurs twice"),
    ],
)
def test_mistakes_are_refused(aggregates, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mf.from_data(mixed(3)).group_by("k").agg(**aggregates)
