import datetime
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow import col
from mpcflow.compute.ordering.order import Order
from mpcflow.expr.reductions import Frame
from mpcflow.logical import nodes
from mpcflow.logical.nodes import Measure
from mpcflow.logical.verbs.building import apply
from tests.helpers import assert_same_rows, duck, run_checked, run_in_both_models, stages
from tests.operators.window.inputs import rows

# Each is a function, its columns, its options, and its SQL.
RANKINGS = [
    (name, (), (), f"{name}()") for name in ("rank", "dense_rank", "percent_rank", "cume_dist")
]
POSITIONAL = [
    ("row_number", (), (), "row_number()"),
    ("ntile", (), (4,), "ntile(4)"),
    ("ntile", (), (200,), "ntile(200)"),
    ("lag", ("s",), (1,), "lag(s, 1)"),
    ("lag", ("x", "id"), (40,), "lag(x, 40, id)"),
    ("lead", ("d", "x"), (3,), "lead(d, 3, x)"),
    ("lead", ("x",), (0,), "lead(x, 0)"),
]
PICKS = [
    ("first", ("s",), (), "first_value(s)"),
    ("last", ("x",), (), "last_value(x)"),
    ("nth_value", ("id",), (3,), "nth_value(id, 3)"),
]
FOURTH = [("nth_value", ("x",), (4,), "nth_value(x, 4)")]
AGGREGATES = [
    ("count", (), (), "count(*)"),
    ("count", ("s",), (), "count(s)"),
    *(("sum", (name,), (), f"sum({name})") for name in "dyf"),
    ("sum", ("x",), (), "sum(x)"),
    *(("mean", (name,), (), f"avg({name})") for name in "xdy"),
    ("min", ("s",), (), "min(s)"),
    ("max", ("f",), (), "max(f)"),
    ("var", ("y",), (), "var_samp(y)"),
    ("std", ("x",), (), "stddev_samp(x)"),
    ("arg_max", ("s", "id"), (), "arg_max(s, id)"),
    ("bit_xor", ("x",), (), "bit_xor(x)"),
    ("covar_pop", ("x", "y"), (), "covar_pop(x, y)"),
    ("any", ("c",), (), "bool_or(c)"),
    ("all", ("c",), (), "bool_and(c)"),
]
HOLISTIC = [
    ("quantile", ("x",), (0.25,), "quantile_cont(x, 0.25)"),
    ("quantile", ("s",), (0.7, "discrete"), "quantile_disc(s, 0.7)"),
]
DISTINCT = [
    ("count", ("f",), (), "count(distinct f)"),
    ("sum", ("d",), (), "sum(distinct d)"),
    ("mean", ("y",), (), "avg(distinct y)"),
    ("var", ("x",), (), "var_samp(distinct x)"),
]
LIST = [("list", ("x",), (), "list(x)"), ("string_agg", ("s",), ("-",), "string_agg(s, '-')")]
ROW_FRAMES = [(None, 0), (-2, 1), (None, -3), (2, None), (-60, -25), (1, 40), (3, 1), (None, None)]
HOURS = datetime.timedelta(hours=1)
RANGE_FRAMES = [
    ("t", 0, 0),
    ("t", 0, None),
    ("t", -3, 2),
    ("t", None, -2),
    ("f", -0.5, 1.5),
    ("f", 1, None),
    ("d", Decimal("-1.25"), Decimal("-0.25")),
    ("day", -60 * HOURS, 0),
    ("ts", 2 * HOURS, 30 * HOURS),
]


class Case:
    """Measures of one window, and the same in SQL."""

    def __init__(self, keys, order, frame=None):
        self.keys, self.order, self.frame = keys, order, frame
        self.measures, self.selected = [], []

    def add(self, functions, *, where=None, distinct=False):
        for function, columns, options, sql in functions:
            sql += f" filter (where {where})" if where else ""
            self._add(function, columns, options, where, distinct, sql)
        return self

    def ignoring_nulls(self, functions):
        for function, columns, options, sql in functions:
            self._add(
                function, columns, options, f"has_{columns[0]}", False, sql[:-1] + " ignore nulls)"
            )
        return self

    def _add(self, function, columns, options, where, distinct, sql):
        name = f"{function}_{len(self.measures)}"
        self.measures.append(Measure(name, function, columns, options, where, distinct, self.frame))
        cast = "::bigint" if (function, columns) == ("sum", ("x",)) else ""
        self.selected.append(f"({sql} over w){cast} as {name}")

    def _window(self):
        nulls = "nulls first" if self.order.nulls_first else "nulls last"
        pairs = zip(self.order.columns, self.order.descending, strict=True)
        by = [f"{name} {'desc' * descending} {nulls}" for name, descending in pairs]
        frame = ""
        if self.frame:
            start, end = _bound(self.frame.start, "preceding"), _bound(self.frame.end, "following")
            frame = f"{self.frame.unit} between {start} and {end}"
        if self.frame and self.frame.unit == "rows":
            by.append("id")  # our ties are in input order
        partition = f"partition by {', '.join(self.keys)}" if self.keys else ""
        return f"{partition} {'order by ' * bool(by)}{', '.join(by)} {frame}"

    def check(self, table, *ps, run=run_checked, predict="metadata", **options):
        for name in ("s", "x", "d", "id"):
            table = table.append_column(f"has_{name}", table[name].is_valid())
        sql = f"select id, {', '.join(self.selected)} from t window w as ({self._window()})"
        expected = duck(f"{sql} order by id", t=table)
        fields = {"keys": self.keys, "order": self.order, "outputs": tuple(self.measures)}
        flow = apply(nodes.Window, mf.from_data(table), **fields).select(expected.column_names)
        for p in ps:
            got = pa.concat_tables(run(flow, p, predict=predict, **options).partitions()).sort_by(
                "id"
            )
            for name, text in zip(got.column_names[1:], self.selected, strict=True):
                assert got[name].type == expected[name].type or "list" in name, text
                assert _close(got[name]) == _close(expected[name]), f"{text} at p = {p}"


def _close(column):
    if pa.types.is_floating(column.type):
        return [v if v is None else f"{round(v, 7) + 0.0:.6g}" for v in column.to_pylist()]
    return column.to_pylist()


def _bound(offset, unbounded):
    if offset is None or not offset:
        return "current row" if offset is not None else f"unbounded {unbounded}"
    size = abs(offset)
    text = f"interval {size // HOURS} hours" if isinstance(size, datetime.timedelta) else size
    return f"{text} {'following' if size == offset else 'preceding'}"


def _shape(seed, column="t"):
    """Keys and an order: the seeds go through all combinations."""
    return ("k",) * (seed % 3 > 0), Order((column,), (seed % 2 > 0,), seed % 4 > 1)


@pytest.mark.parametrize("seed", range(4))
def test_rankings_and_the_default_frame(seed):
    Case(*_shape(seed, "tfts"[seed])).add(RANKINGS + AGGREGATES).check(rows(seed), 1, 7)


@pytest.mark.parametrize("order", [Order((), ()), Order(("s", "t"), (True, False))], ids=str)
@pytest.mark.parametrize("keys", [(), ("k", "c")], ids=str)
def test_functions_of_a_rows_position(keys, order):
    case = Case(keys, order, Frame("rows", None, 0)).add(POSITIONAL)
    case.ignoring_nulls(POSITIONAL[3:6]).check(rows(5), 2, 9)


@pytest.mark.parametrize("seed", range(len(ROW_FRAMES)))
def test_row_frames(seed):
    frame = Frame("rows", *ROW_FRAMES[seed])
    case = Case(*_shape(seed), frame).add(PICKS + AGGREGATES).add(AGGREGATES[:6], where="c")
    case.ignoring_nulls(PICKS[:2] + FOURTH)
    case.check(rows(seed), 6)
    case = Case(*_shape(seed + 1), frame)
    if seed % 2:
        case.add(HOLISTIC + LIST).add(LIST, where="c")
    else:
        case.add(DISTINCT, distinct=True).add(DISTINCT[:1], distinct=True, where="c")
    case.check(rows(seed), 3)


@pytest.mark.parametrize("seed", range(len(RANGE_FRAMES)))
def test_range_frames(seed):
    column, *ends = RANGE_FRAMES[seed]
    frame = Frame("range", *ends)
    case = Case(*_shape(seed, column), frame).add(AGGREGATES).add(AGGREGATES[:2], where="c")
    case.check(rows(seed), 6)
    shape = _shape(seed + 1, column)
    Case(*shape, frame).add(HOLISTIC).add(DISTINCT[:2], distinct=True).check(rows(seed), 5)


def alone(seed):
    """One function: with others, their cuts might make up for one that it forgets."""
    rng = random.Random(seed)
    if rng.random() < 0.5:
        column, *ends = rng.choice(RANGE_FRAMES)
        case = Case(*_shape(rng.randrange(12), column), rng.choice([None, Frame("range", *ends)]))
        return case.add([rng.choice(3 * RANKINGS + AGGREGATES + HOLISTIC)])
    case = Case(*_shape(rng.randrange(12)), Frame("rows", *rng.choice(ROW_FRAMES)))
    if rng.random() < 0.3:
        return case.ignoring_nulls([rng.choice([*POSITIONAL[3:6], *PICKS[:2], *FOURTH])])
    return case.add([rng.choice(POSITIONAL + 3 * PICKS + AGGREGATES[:4] + HOLISTIC + LIST)])


def test_one_function_at_a_time():
    Case(*_shape(1)).add(RANKINGS[1:2]).check(rows(0), 7)
    for seed in range(10):
        alone(seed).check(rows(seed), 3 + seed % 9)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_more_servers_than_rows(count):
    case = Case(*_shape(count), Frame("rows", -1, 1))
    case.add(POSITIONAL + PICKS + AGGREGATES + HOLISTIC + LIST).check(
        rows(0, count), 12, predict="scan"
    )


def test_whole_partitions_without_an_order():
    for keys in ((), ("k",)):
        Case(keys, Order((), ())).add(RANKINGS + AGGREGATES).check(rows(1), 6)
        Case(keys, Order((), ())).add(AGGREGATES).check(rows(1), 6)
        case = Case(keys, Order((), ())).add(RANKINGS[:1] + HOLISTIC)
        case.add(DISTINCT, distinct=True).check(rows(1), 3)


def test_stateless_and_on_a_cluster(cluster):
    case = Case(*_shape(1), Frame("range", -2, 0)).add(RANKINGS + AGGREGATES + HOLISTIC)
    case.check(rows(2), 5, run=run_in_both_models, predict="scan")
    case.check(rows(2), 5, client=cluster)


def _values(table, expression, p=3):
    flow = mf.from_data(table).with_row_index("row").with_columns(result=expression)
    return flow.collect(p=p).sort_by("row")["result"].to_pylist()


def test_a_sliding_sum_forgets_what_has_left_its_frame():
    x = [1e300, 0.1, 0.2, np.nan, 1e-300, 2e-300, np.inf, -np.inf, 1.0, 5e-324, 5e-324]
    got = _values({"x": x}, col("x").sum().over(rows=(-1, 0)))
    np.testing.assert_allclose(got, [a + b for a, b in zip([0, *x], x, strict=False)], rtol=1e-15)


def test_only_a_frames_own_sum_must_fit():
    big = {"x": [2**63 - 1, -5, -(2**63) + 9, -4, 2**63 - 1, 0, 2**63 - 1]}
    sums = [a + b for a, b in zip([0, *big["x"]], big["x"], strict=False)]
    assert _values(big, col("x").sum().over(rows=(-1, 0))) == sums
    with pytest.raises(mf.MpcflowError, match="sum of column 'x' overflows int64"):
        _values(big, col("x").sum().over(rows=(-2, 0)))


def test_a_range_may_reach_beyond_its_type():
    t = pa.array([0, 1, 2**63, 2**64 - 2, 2**64 - 1], pa.uint64())
    assert _values({"t": t}, mf.count().over(order_by="t", range=(1, 2**70))) == [4, 3, 2, 1, 0]
    assert _values({"t": [1, 2, 4]}, mf.count().over(order_by="t", range=(-1.5, -0.5))) == [0, 1, 0]


@pytest.mark.parametrize(
    ("window", "message"),
    [
        (mf.count().over(order_by=["t", "x"], range=(-1, 0)), "needs one order_by column, not 2"),
        (mf.count().over(order_by="ts", range=(-1, 0)), "must be a datetime.timedelta"),
        (mf.count().over(order_by="s", range=(-1, 0)), "'s' is string"),
        (mf.count().over(rows=(-1.5, 0)), "must be a whole number"),
        (col("s").sum().over("k"), "'s' is string, not a number"),
        (col("s").quantile(0.1).over("k"), "no value lies between"),
        (col("x").filter(col("y")).sum().over("k"), "condition"),
    ],
    ids=range(7),
)
def test_mistakes_are_named(window, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mf.from_data(rows(0)).with_columns(z=window)


def _data_stages(figures):
    return [stage for stage in stages(figures) if not stage["control"]]


@pytest.mark.parametrize("heavy", [0.9, 1.0])
def test_a_heavy_key_is_spread_and_predicted(heavy):
    n, p, rng = 300_000, 8, np.random.default_rng(0)
    keys = np.where(rng.random(n) < heavy, 500, rng.integers(1000, size=n))
    flow = mf.from_data({"k": keys, "t": rng.integers(5, size=n), "u": rng.permutation(n)})
    over = {"order_by": "t"}
    windows = flow.with_columns(a=mf.rank().over("k", **over), b=col("u").lag().over("k", **over))
    sliding = flow.with_columns(a=col("t").sum().over("k", order_by="u", range=(-5000, 0)))
    for job in (windows, sliding, flow.group_by("k").agg(m=col("u").median())):
        report = run_checked(job, p, predict="sample").report
        for stage in _data_stages(report):
            measured = max(stage["measured"]["rows"])
            assert measured <= 1.2 * n / p
            slack = 0.1 * measured if stage["name"] != "window.pieces" else 0.25 * measured
            assert abs(max(stage["predicted"]["rows"]) - measured) <= slack
        for stage in stages(report):
            if stage["name"].endswith(("borders", "picks")) or (
                stage["control"] and "pieces" in stage["name"]
            ):
                assert max(stage["measured"]["rows"]) <= 2 * p


def test_sorted_rows_are_not_sorted_again():
    flow = mf.from_data(rows(0, 1000)).sort("k", "t", descending=[True, False])
    flow = flow.with_columns(a=mf.rank().over("k", order_by="t"))
    flow = flow.with_columns(b=col("a").sum().over("k", order_by="t"), n=mf.count().over("k"))
    run = run_checked(flow.select("id", "b", "n"), 4)
    assert [stage["name"] for stage in _data_stages(run.report)] == ["sort"]
    sql = """select id, (sum(a) over w)::bigint b, count(*) over (partition by k) n
        from (select *, rank() over (partition by k order by t) a from t)
        window w as (partition by k order by t)"""
    assert_same_rows(pa.concat_tables(run.partitions()), duck(sql, t=rows(0, 1000)))


def test_aggregates_of_a_few_groups_move_no_row():
    table = rows(0, 5000)
    flow = mf.from_data(table).select("id", z=col("y") - col("y").mean().over("k"))
    run = run_checked(flow, 4)
    assert max(max(stage["measured"]["rows"]) for stage in stages(run.report)) <= 20
    expected = duck("select id, y - avg(y) over (partition by k) z from t", t=table)
    assert_same_rows(pa.concat_tables(run.partitions()), expected)
