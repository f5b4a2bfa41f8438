import datetime as dt
import math

import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow.logical.nodes.joins import AsOfJoin
from mpcflow.logical.verbs.building import apply
from tests.helpers import assert_same_rows, duck, run_checked, run_in_both_models, stages

DIRECTIONS = ("backward", "forward", "nearest")
TIMES = {
    "whole": pa.array([None, *range(-9, 30, 2), 4, 4, 4, 4], pa.int64()),
    "floats": pa.array([None, math.nan, math.inf, 0.0, -0.0, *np.arange(1, 9) * 1.5]),
}


def side(rng, rows, times):
    keys = pa.array([None, "a", "a", "a", "b", "c"])
    drawn = (values.take(rng.integers(len(values), size=rows)) for values in (keys, times))
    return pa.table([*drawn, pa.array(range(rows), pa.int64())], names=["k", "t", "id"])


def expected(left, right, by, direction, tolerance, how, strict=False):
    """Of equal times, the last row is the one before, and the first the one after."""
    gap = "case when l.t = r.t then 0 else least(abs(l.t - r.t)::double, 'inf'::double) end"
    on = {"backward": "r.t <= l.t", "forward": "r.t >= l.t", "nearest": "r.t + l.t is not null"}
    tests = [on[direction], *["l.k = r.k"] * bool(by), *["l.t != r.t"] * strict]
    tests += [] if tolerance is None else [f"{gap} <= {tolerance}"]
    before = f"(r.t <= l.t and {direction != 'forward'})"
    order = f"{gap}, {before} desc, if({before}, r.t, null) desc, r.t, if({before}, -r.id, r.id)"
    pairs = f"select l.id, first(r.id order by {order}) filter ({' and '.join(tests)}) as id_right"
    query = f"select id, id_right from l left join ({pairs} from l, r group by l.id) using (id)"
    return duck(query + " where id_right is not null" * (how == "inner"), l=left, r=right)


@pytest.mark.parametrize(
    ("times", "strategy"),
    [("whole", "sort"), ("floats", "sort"), ("whole", "hash"), ("floats", "broadcast")],
)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_as_of_joins_equal_duckdb(direction, times, strategy):
    rng = np.random.default_rng([DIRECTIONS.index(direction), len(times), len(strategy)])
    empty = [(0, 9, 2), (9, 0, 1)][rng.integers(2)]
    cases = [(90, 70, 7), (60, 9, 12) if times == "whole" else empty]
    for left_rows, right_rows, p in cases if strategy == "sort" else cases[:1]:
        left, right = (side(rng, rows, TIMES[times]) for rows in (left_rows, right_rows))
        by = "k" if strategy == "hash" or rng.random() < 0.6 else None
        tolerance, how = [None, None, 0, 2][rng.integers(4)], str(rng.choice(["left", "inner"]))
        options = {"by": by, "direction": direction, "tolerance": tolerance, "how": how}
        flow = mf.from_data(left).join_asof(mf.from_data(right), "t", strategy=strategy, **options)
        got = run_checked(flow.select("id", "id_right"), p).to_arrow()
        assert_same_rows(got, expected(left, right, **options))


@pytest.mark.parametrize("direction", DIRECTIONS[:2])
def test_a_strict_join_skips_equal_times(direction):
    rng = np.random.default_rng(0)
    left, right = (side(rng, 120, TIMES["whole"]) for _ in range(2))
    fields = {"times": ("t", "t"), "direction": direction, "strict": True, "strategy": "sort"}
    flow = apply(AsOfJoin, mf.from_data(left), mf.from_data(right), **fields)
    got = run_checked(flow.select("id", "id_right"), 12).to_arrow()
    assert_same_rows(got, expected(left, right, None, direction, None, "left", strict=True))


def test_it_equals_duckdbs_own_on_a_cluster_in_both_models(cluster):
    rng, start = np.random.default_rng(1), np.datetime64("2024-05-01T00:00:00", "s")
    trades = pa.table({"k": rng.integers(3, size=500), "at": start + rng.integers(9000, size=500)})
    seconds = rng.permutation(9000)[:400]
    quotes = pa.table(
        {
            "k": rng.integers(4, size=400).astype(np.int8),
            "since": (start + seconds).astype("M8[ms]"),
            "price": seconds,
        }
    )
    flow = mf.from_data(trades).join_asof(
        mf.from_data(quotes), left_on="at", right_on="since", by="k", strategy="sort"
    )
    sql = "select l.*, since, price from l asof left join r on l.k = r.k and l.at >= r.since"
    got = run_in_both_models(flow, 7, client=cluster).to_arrow()
    assert_same_rows(got, duck(sql, l=trades, r=quotes))


@pytest.mark.parametrize("share", [0.9, 1])
def test_a_heavy_key_is_spread_and_predicted(share):
    rng, n, p = np.random.default_rng(2), 50_000, 32
    left, right = (
        mf.from_data(
            pa.table({"k": (rng.random(n) > share) * np.arange(n), "t": rng.integers(n, size=n)})
        )
        for _ in range(2)
    )
    report = run_checked(left.join_asof(right, "t", by="k"), p).report
    sent = [stage for stage in stages(report) if not stage["control"]]
    predicted, measured = (
        np.sum([stage[figure]["rows"] for stage in sent], axis=0).max()
        for figure in ("predicted", "measured")
    )
    assert measured <= 1.2 * 2 * n / p
    assert predicted == pytest.approx(measured, rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "name one column"),
        ({"on": "t", "left_on": "t"}, "give either on="),
        ({"on": "nope"}, "nope"),
        ({"on": "t", "direction": "up"}, "direction is 'up'"),
        ({"on": "t", "tolerance": -1}, "join_asof: tolerance is -1"),
        ({"on": "t", "tolerance": dt.timedelta(1)}, "tolerance must be a number"),
        ({"on": "k", "direction": "nearest"}, "Both must be numbers"),
        ({"left_on": "t", "right_on": "k"}, "cannot be compared"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    flow = mf.from_data(pa.table({"k": ["a"], "t": [1]}))
    with pytest.raises(mf.MpcflowError, match=message):
        flow.join_asof(flow, **options)
