import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mpcflow as mf
from mpcflow.operators import band_join
from tests.helpers import assert_same_rows, duck, run_checked, run_in_both_models


def band(left, right, within):
    left, right = ({"k": keys, "i": np.arange(len(keys))} for keys in (left, right))
    sides = mf.from_data(left), mf.from_data(right)
    return band_join(*sides, left_on="k", right_on="k", within=within)


def pairs(table):
    return sorted(zip(table["i"].to_pylist(), table["i_right"].to_pylist(), strict=True))


TENTHS = st.lists(st.none() | st.integers(-20, 20).map(lambda n: n / 10), max_size=40)


@pytest.mark.parametrize("p", [1, 7, 20])
@settings(max_examples=8)
@given(left=TENTHS, right=TENTHS, within=st.sampled_from([0.1, 0, 0.3, 1, 100]))
def test_band_join_equals_duckdb(p, left, right, within):
    left, right = (pa.array(keys, pa.float64()) for keys in (left, right))
    tables = {n: pa.table({"k": k, "i": np.arange(len(k))}) for n, k in (("l", left), ("r", right))}
    columns = "l.*, r.k as k_right, r.i as i_right"
    expected = duck(
        f"select {columns} from l, r where abs(l.k - r.k) <= {within}::double", **tables
    )
    assert_same_rows(run_checked(band(left, right, within), p).to_arrow(), expected)


NOON = dt.datetime(2020, 1, 1, 12)


@pytest.mark.parametrize(
    ("left", "right", "within", "expected"),
    [
        ([2**63 - 1, -(2**63)], [-(2**63) + 2, 2**63 - 3, 2**63 - 4], 2, [(0, 1), (1, 0)]),
        ([2**63 - 1], [-(2**63)], 10**30, [(0, 0)]),
        (pa.array([2**64 - 1], "u8"), pa.array([0, 2**64 - 2], "u8"), 1.9, [(0, 1)]),
        (pa.array([-1, 3], "i1"), [0.0, 4.5], 1, [(0, 0)]),
        ([math.nan, math.inf, 1e308], [math.nan, math.inf, -1e308, 1e308], 1e308, [(2, 3)]),
        ([Decimal("1.00"), None], [Decimal("1.3"), Decimal("1.4")], 0.3, [(0, 0)]),
        ([dt.date(2020, 1, 1)], [dt.date(2020, 1, 3), dt.date(2020, 1, 4)], 2, [(0, 0)]),
        ([NOON.date()], [NOON, NOON.replace(second=1)], dt.timedelta(hours=12), [(0, 0)]),
        (pa.array([5, 9]).dictionary_encode(), [6], 1, [(0, 0)]),
        (pa.nulls(2), [NOON], dt.timedelta(1), []),
    ],
)
def test_keys_of_every_kind(left, right, within, expected):
    assert pairs(run_checked(band(left, right, within), 7).to_arrow()) == expected


@pytest.mark.parametrize(
    ("left", "right", "within", "message"),
    [
        ([1], [1], -1, "within is -1"),
        ([1], [1], math.nan, "within is nan"),
        ([1], [1], "1h", "within is '1h'"),
        ([1], [1], dt.timedelta(1), "within must be a number"),
        ([NOON], [NOON], 5, "within must be a datetime.timedelta"),
        (["a"], ["a"], 1, "left column 'k' is string .* Both must be numbers"),
        ([1], [NOON], 1, "Both must be numbers"),
        ([Decimal(10**20)], [1], 1, "more than 18 digits"),
    ],
)
def test_mistakes_are_refused(left, right, within, message):
    with pytest.raises(mf.MpcflowError, match=message):
        band(left, right, within).collect(p=2)


def test_both_models_and_a_cluster_agree_on_a_narrowed_join(cluster):
    left, right = np.random.default_rng(0).zipf(1.5, (2, 300))
    flow = band(left, right, 2).select("i_right", "i")
    here, there = run_in_both_models(flow, 7), run_checked(flow, 7, client=cluster)
    assert here.partitions() == there.partitions()
    expected = np.argwhere(abs(left[:, None] - right) <= 2)
    assert pairs(there.to_arrow()) == list(map(tuple, expected.tolist()))


RNG = np.random.default_rng(1)
SPREAD = RNG.integers(10**7, size=(2, 50_000))
LOADS = {
    "uniform": (*SPREAD, 100),
    "a wide band": (*SPREAD[:, :5000], 10**6),
    "one value": (*np.zeros((2, 2000), int), 0),
    "heavy on the left": (np.where(RNG.random(50_000) < 0.7, 5 * 10**6, SPREAD[0]), SPREAD[1], 999),
    "a dense cluster": (*np.sort(np.where(SPREAD % 30, SPREAD, SPREAD % 101)), 20),
    "heavy values that just miss": (np.zeros(50_000), np.full(50_000, 1.5), 1),
}


@pytest.mark.parametrize(("left", "right", "within"), LOADS.values(), ids=LOADS)
def test_load_and_output_are_balanced_under_skew(left, right, within):
    p, size, ordered = 64, len(left) + len(right), np.sort(right)
    result = np.sum(
        ordered.searchsorted(left + within, "right") - ordered.searchsorted(left - within)
    )
    report = run_checked(
        band(left, right, within).select("i"), p, predict="metadata"
    ).report.to_dict()
    outputs = report["output"]["measured"]["rows"]
    assert (sum(outputs), report["measured"]["r_data"]) == (result, 1)
    assert report["measured"]["L_data"] <= 2 * (size / p + math.sqrt(result / p))
    assert max(outputs) <= 2 * (size + result) / p
