import datetime as dt
import math

import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow import col
from mpcflow.operators.join.conditional.maxima import Maxima
from mpcflow.operators.join.conditional.partners import Partners
from tests.helpers import assert_same_rows, duck, run_checked, run_in_both_models, stages

HOWS = ("inner", "left", "right", "outer", "semi", "anti")
a, b, f, s, k = map(col, "abfsk")
ra, rb, rf, rs, rk = (col(f"{name}_right") for name in "abfsk")
PLACEMENTS = [
    *(("k", strategy) for strategy in ("hash", "broadcast", "skew", "auto")),
    *((None, strategy) for strategy in ("auto", "broadcast", "auto")),
]
# Each as an expression and in SQL.
CONDITIONS = {
    "differs": (a != ra, "l.a != r.a"),
    "either": ((a < ra) | (s == rs), "l.a < r.a or l.s = r.s"),
    "less": (f < rf, "l.f < r.f"),
    "text": ((s >= rs) & (b != rb), "l.s >= r.s and l.b != r.b"),
    "within": ((a >= ra) & (a < ra + 3), "l.a >= r.a and l.a < r.a + 3"),
    "around": ((a < rb) & (rb <= b), "l.a < r.b and r.b <= l.b"),
    "overlap": ((a <= rb) & (ra < b), "l.a <= r.b and r.a < l.b"),
    "three": ((a > rf) & (f <= rf) & (s < rs), "l.a > r.f and l.f <= r.f and l.s < r.s"),
    "guarded": ((a > 4) & (rs != "a") & (b + 1 == rb), "l.a > 4 and r.s != 'a' and l.b + 1 = r.b"),
    "one side": (ra > 9, "r.a > 9"),
}


def side(rng, rows):
    def drawn(values, kind):
        return pa.array(values, kind).take(rng.integers(len(values), size=rows))

    return pa.table(
        {
            "k": drawn([None, *[0] * 12, 1, 2, 3], pa.int64()),
            "a": drawn([None, *range(12)], pa.int32()),
            "b": drawn([None, *range(14)], pa.int64()),
            "f": drawn([None, math.nan, 0.0, -0.0, 1.5, 7.0, math.inf], pa.float64()),
            "s": drawn([None, "", "a", "b", "rather a long text"], pa.string()),
            "id": pa.array(range(rows), pa.int64()),
        }
    )


def expected(left, right, sql, how):
    """Pairs come from a cross product, so that no join of DuckDB's own decides them."""
    pairs = f"select * from (select l.id, r.id as id_right, ({sql}) as ok from l, r) where ok"
    own = "select id from l where id {} in (select id from pairs)"
    lone_left = f"select id, null::bigint from ({own.format('not')})"
    lone_right = "select null::bigint, id from r where id not in (select id_right from pairs)"
    parts = {"left": [lone_left], "right": [lone_right], "outer": [lone_left, lone_right]}
    query = " union all ".join(["select id, id_right from pairs", *parts.get(how, [])])
    if how in ("semi", "anti"):
        query = own.format("not" if how == "anti" else "")
    return duck(f"with pairs as materialized ({pairs}) {query}", l=left, r=right)


def ids(flow):
    return flow.select([name for name in ("id", "id_right") if name in flow.schema.names])


@pytest.mark.parametrize("turn", range(3 * len(CONDITIONS)))
def test_conditions_equal_duckdb(turn):
    rng, (condition, sql) = np.random.default_rng(turn), list(CONDITIONS.values())[turn // 3]
    how = HOWS[(turn + turn // 6) % 6]
    on, strategy = PLACEMENTS[turn % len(PLACEMENTS)]
    sizes = {7: (0, 30), 14: (40, 0), 23: (99, 1)}.get(turn, rng.integers(100, 250, size=2))
    left, right = (side(rng, rows) for rows in sizes)
    flow = mf.from_data(left).join(
        mf.from_data(right), on, condition=condition, how=how, strategy=strategy
    )
    got = run_checked(ids(flow), (2, 7, 1, 5, 16)[turn % 5]).to_arrow()
    assert_same_rows(got, expected(left, right, f"({sql})" + " and l.k = r.k" * bool(on), how))


@pytest.mark.parametrize(
    ("name", "on", "strategy"), [("differs", "k", "skew"), ("overlap", None, "auto")]
)
def test_an_outer_join_is_stateless_and_runs_on_a_cluster(cluster, name, on, strategy):
    rng, (condition, sql) = np.random.default_rng(0), CONDITIONS[name]
    left, right = side(rng, 150), side(rng, 150)
    flow = mf.from_data(left).join(
        mf.from_data(right), on, condition=condition, how="outer", strategy=strategy
    )
    got = run_in_both_models(flow, 4, client=cluster).to_arrow()
    assert got.schema == flow.schema
    sql = f"({sql})" + " and l.k = r.k" * bool(on)
    assert_same_rows(got.select(["id", "id_right"]), expected(left, right, sql, "outer"))


@pytest.mark.parametrize(("how", "less"), [("semi", True), ("anti", False)])
def test_one_inequality_needs_only_the_extremes(how, less):
    rng = np.random.default_rng(5)
    left, right = side(rng, 200), side(rng, 20)
    condition, sql = (f < rf, "l.f < r.f") if less else (f >= rf, "l.f >= r.f")
    flow = mf.from_data(left).join(mf.from_data(right), condition=condition, how=how)
    run = run_checked(ids(flow), 32)
    assert data_load(run) <= 32
    assert_same_rows(run.to_arrow(), expected(left, right, sql, how))


def test_nulls_equal_is_for_the_named_keys_alone():
    rng = np.random.default_rng(1)
    left, right = side(rng, 200), side(rng, 200)
    flow = mf.from_data(left).join(
        mf.from_data(right), "k", condition=(a == ra) & (b < rb), nulls_equal=True
    )
    sql = "l.k is not distinct from r.k and l.a = r.a and l.b < r.b"
    assert_same_rows(run_checked(ids(flow), 7).to_arrow(), expected(left, right, sql, "inner"))


def test_equalities_become_keys_and_name_names_the_stages():
    flow = mf.range(5000).join(
        mf.range(5000), condition=col("id") + 1 == col("id_right"), name="up"
    )
    run = run_checked(flow, 8)
    assert [stage["name"] for stage in stages(run.report)] == ["up.left", "up.right"]
    assert run.to_arrow().num_rows == 4999


def test_a_guard_spares_an_operand_that_would_fail():
    left = mf.from_data(pa.table({"text": ["1", "x", "3"]}))
    condition = (col("text") != "x") & (col("text").cast("int64") < col("id"))
    got = left.join(mf.range(3), condition=condition, how="left").plan(2).run().to_arrow()
    assert_same_rows(got, pa.table({"text": ["1", "x", "3"], "id": [2, None, None]}))


def test_dates_meet_timestamps():
    days = pa.table({"day": [dt.date(2024, 1, day) for day in range(1, 29)] * 3})
    starts = [dt.datetime(2024, 1, day, day % 2) for day in range(1, 25)] * 3
    spans = pa.table({"start": starts, "stop": [each + dt.timedelta(2) for each in starts]})
    condition = (col("day") >= col("start")) & (col("day") < col("stop"))
    flow = mf.from_data(days).join(mf.from_data(spans), condition=condition)
    sql = "select * from l join r on day >= start and day < stop"
    assert_same_rows(run_checked(flow, 4).to_arrow(), duck(sql, l=days, r=spans))


def data_load(run):
    rounds = run.report.to_dict()["rounds"]
    loads = ([s["measured"]["rows"] for s in each["stages"] if not s["control"]] for each in rounds)
    return max(np.sum(each, axis=0).max() for each in loads if each)


@pytest.mark.parametrize("on", ["k", None])
def test_an_interval_join_is_balanced_and_tests_few_pairs(monkeypatch, on):
    rng, n, p = np.random.default_rng(2), 30_000, 16
    keys = np.where(rng.random(n) < 0.9, 0, np.arange(n))
    starts = (rng.random(n) ** 3 * 100 * n).astype(np.int64) + 3 * np.arange(n)
    stops = starts + np.where(np.arange(n) == 0, 200 * n, 20)  # one spans all the others
    points = pa.table({"k": keys, "t": rng.permutation(starts) + 5})
    spans = pa.table({"k": keys, "start": starts, "stop": stops})
    condition = (col("t") >= col("start")) & (col("t") < col("stop"))
    flow = mf.from_data(points).join(mf.from_data(spans), on, condition=condition, how="left")
    plan, tested, passing = flow.plan(p), [], Partners._passing
    monkeypatch.setattr(
        Partners, "_passing", lambda *args: tested.append(len(args[2])) or passing(*args)
    )
    run = plan.run()
    assert data_load(run) <= 1.6 * 2 * n / p
    assert 0 < sum(tested) <= 2 * run.to_arrow().num_rows


@pytest.mark.parametrize("how", ["left", "anti"])
def test_the_output_is_predicted_from_samples(how):
    rng, n = np.random.default_rng(3), 300_000
    table = pa.table({"k": rng.integers(n // 2, size=n), "a": rng.integers(3, size=n)})
    flow = mf.from_data(table).join(mf.from_data(table), "k", condition=a != ra, how=how)
    output = run_checked(flow, 4).report.to_dict()["output"]
    assert 1 / 1.5 < sum(output["predicted"]["rows"]) / sum(output["measured"]["rows"]) < 1.5


def test_the_tree_finds_just_the_places_that_reach_a_floor():
    rng = np.random.default_rng(4)
    numbers, floors = rng.permutation(3000), rng.integers(2900, 3001, size=60)
    begins, ends = np.sort(rng.integers(3001, size=(2, 60)), axis=0)
    batches = Maxima(numbers).reaching(begins, ends, floors)
    found = sorted(pair for batch in batches for pair in zip(*batch, strict=True))
    assert found == [
        (i, j) for i in range(60) for j in range(begins[i], ends[i]) if numbers[j] >= floors[i]
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"condition": "id < 3"}, "condition must be an expression"),
        ({"condition": col("id") + 1}, "not a condition"),
        ({"condition": col("nope") > 1}, "nope"),
        ({"condition": col("id").sum() > 1}, "one pair of rows at a time"),
        ({"condition": col("id") > 1, "validate": "1:1"}, "validate checks keys"),
        ({"on": "id", "strategy": "ranges"}, "needs a condition with <"),
    ],
)
def test_bad_conditions_are_refused(options, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mf.range(3).join(mf.range(3), **options).plan(2)
