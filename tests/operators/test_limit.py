import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mpcflow as mf
from tests.helpers import PS, assert_same_rows, duck, run_checked, run_in_both_models
from tests.operators.order_inputs import keys, measured, sizes, tables

counts = st.sampled_from([5, 0, 100, 10**6, 2**70])


@pytest.mark.parametrize("p", PS)
@settings(max_examples=4)
@given(tables, counts)
def test_limit_gives_the_first_rows(p, table, n):
    run = run_in_both_models(mf.from_data(table).limit(n), p)
    assert_same_rows(run.to_arrow(), table.slice(0, min(n, table.num_rows)), ordered=True)


@pytest.mark.parametrize("p", PS)
@settings(max_examples=4)
@given(tables, counts, keys)
def test_top_k_equals_duckdb(p, table, k, by):
    run = run_in_both_models(mf.from_data(table).top_k(k, by), p)
    order = ", ".join(f"{name} desc nulls last" for name in by)
    expected = duck(f"select * from t order by {order}, i limit {min(k, 1000)}", t=table)
    assert_same_rows(run.to_arrow(), expected, ordered=True)


def test_the_load_does_not_depend_on_the_input():
    for rows in (1000, 100_000):
        assert measured(run_checked(mf.range(rows).limit(10), 8))["L"] == 80
        assert measured(run_checked(mf.range(rows).top_k(10, "id"), 8))["L"] == 80


def test_a_large_limit_is_spread_evenly():
    run = run_checked(mf.range(1_000_000).limit(80_000), 16)
    assert np.array_equal(run.to_arrow()["id"], np.arange(80_000))
    assert sizes(run) == [5000] * 16
    assert measured(run)["L"] == 5000


@pytest.mark.parametrize(("k", "p"), [(1000, 1), (40_000, 8)])
def test_top_k_of_many_rows_keeps_the_earliest_ties(k, p, cluster):
    values = np.random.default_rng(0).integers(2000, size=600_000)
    flow = mf.from_data({"v": values, "i": np.arange(len(values))}).top_k(k, "v")
    run = run_checked(flow, p, client=cluster)
    assert np.array_equal(run.to_arrow()["i"], np.argsort(-values, kind="stable")[:k])
    assert max(sizes(run)) == k // p


@pytest.mark.parametrize("n", [-1, 1.5, True])
def test_a_bad_count_is_refused(n):
    with pytest.raises(mf.MpcflowError, match="whole number"):
        mf.range(3).limit(n)
    with pytest.raises(mf.MpcflowError, match="whole number"):
        mf.range(3).top_k(n, "id")
