import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mpcflow as mf
from tests.helpers import PS, assert_same_rows, duck, run_checked, run_in_both_models, stages
from tests.operators.order_inputs import control_load, keys, measured, mixed, sizes, tables

IN = 1_000_000
SHAPES = {
    "uniform": lambda rng: rng.integers(2**40, size=IN),
    "zipf": lambda rng: rng.zipf(1.2, IN),
    "equal": lambda rng: np.zeros(IN, np.int64),
    "sorted": lambda rng: np.arange(IN),
    "reversed": lambda rng: np.arange(IN)[::-1],
}


@pytest.mark.parametrize("p", PS)
@settings(max_examples=4)
@given(tables, keys, st.data())
def test_equals_duckdb(p, table, by, data):
    descending = [data.draw(st.booleans()) for _ in by]
    nulls = data.draw(st.sampled_from(["first", "last"]))
    run = run_in_both_models(mf.from_data(table).sort(by, descending=descending, nulls=nulls), p)
    pairs = zip(by, descending, strict=True)
    order = ", ".join(f"{name} {'desc' if down else 'asc'} nulls {nulls}" for name, down in pairs)
    expected = duck(f"select * from t order by {order}, i", t=table)
    assert_same_rows(run.to_arrow(), expected, ordered=True)
    assert all(part.schema == table.schema for part in run.partitions())


def test_descending_with_nulls_first():
    flow = mf.from_data({"k": [2, None, 1, 3]}).sort("k", descending=True, nulls="first")
    assert run_checked(flow, 3).to_arrow()["k"].to_pylist() == [None, 3, 2, 1]


def test_some_servers_hold_only_nulls():
    flow = mf.from_data({"k": [None] * 6 + ["b", "a"]}).sort("k")
    assert run_checked(flow, 4).to_arrow()["k"].to_pylist() == ["a", "b"] + [None] * 6


def test_three_rows_on_fifty_servers():
    run = run_in_both_models(mf.from_data({"k": [3, 1, 2]}).sort("k"), 50)
    assert run.to_arrow()["k"].to_pylist() == [1, 2, 3]
    assert max(sizes(run)) == 1


def test_one_key_keeps_its_order_and_is_spread():
    run = run_checked(mf.range(100_000).with_columns(k=7).sort("k"), 16)
    assert np.array_equal(run.to_arrow()["id"], np.arange(100_000))
    assert all(abs(rows - 6250) <= 1250 for rows in sizes(run))


def test_columns_may_have_the_names_of_the_samples_own():
    flow = mf.from_data({"position": [2, 1, 2], "weight": [1, 5, 0]}).sort(["position", "weight"])
    assert flow.collect(p=2)["weight"].to_pylist() == [5, 0, 1]


@pytest.mark.parametrize("shape", SHAPES)
def test_load_is_within_15_percent_of_even(shape):
    flow = mf.from_data({"k": SHAPES[shape](np.random.default_rng(1))}).sort("k")
    for p in (16, 64, 256):
        figures = measured(flow.plan(p, predict="metadata").run())
        assert figures["r_data"] == 1
        assert figures["L_data"] <= 1.15 * IN / p


@pytest.mark.parametrize(("p", "holders"), [(16, 2), (64, 1), (256, 3)])
def test_load_is_even_when_a_few_servers_hold_everything(p, holders):
    table = {"k": SHAPES["uniform"](np.random.default_rng(p)), "on": np.arange(IN) % holders}
    run = mf.from_data(table).shuffle(mf.To("on")).sort("k").plan(p, predict="metadata").run()
    assert max(sizes(run)) <= 1.15 * IN / p


def test_samples_grow_slowly_and_stay_below_the_data():
    small, large = (
        mf.range(n).sort("id").plan(64, predict="metadata").run() for n in (IN, 16 * IN)
    )
    assert control_load(large) <= 4 * control_load(small)
    assert control_load(large) < measured(large)["L_data"]


def test_only_wanted_columns_are_sent_and_the_load_is_predicted_exactly():
    run = run_checked(mf.from_data(mixed(1000, nulls=0)).sort("k").select("n"), 4)
    data = stages(run.report)[-1]
    assert (data["name"], data["router"], data["predicted"]["basis"]) == (
        "sort",
        "Range(k)",
        "exact",
    )
    assert sum(data["measured"]["bytes"]) == 1000 * (8 + 1)


def test_a_cluster_gives_the_same_parts(cluster):
    flow = mf.from_data(mixed(5000)).sort(["s", "f"])
    here, there = run_checked(flow, 7), run_checked(flow, 7, client=cluster)
    assert sizes(there) == sizes(here)
    assert there.to_arrow()["i"] == here.to_arrow()["i"]


def test_an_unknown_column_is_refused():
    with pytest.raises(mf.MpcflowError, match=r"sort: no column 'idd'.*'id'"):
        mf.range(3).sort("idd")
