"""Expressions in select, with_columns, sort, group_by, agg, top_k and distinct."""

import pytest

import mpcflow as mf
from mpcflow import col, when
from tests.helpers import assert_same_rows, duck, run_in_both_models
from tests.operators.order_inputs import mixed

TABLE = mixed(60).select(["k", "f", "s", "i"])
k, f, s, i = map(col, "kfsi")
CASES = {
    "select i % 3 as i, s as t, 1 as one from t": lambda t: t.select(i % 3, t="s", one=1),
    "select sum(i * 2) / count(*) as m, max(f) as f from t": lambda t: t.select(
        ((i * 2).sum() / mf.count()).alias("m"), f.max()
    ),
    "from t order by i % 4 desc, -f, i": lambda t: t.sort(i % 4, -f, descending=[True, False]),
    "from t order by i % 7 desc, i limit 9": lambda t: t.top_k(9, i % 7),
    "from t qualify row_number() over (partition by s order by i % 5, i) = 1": lambda t: t.distinct(
        "s", order_by=i % 5
    ),
    "select i % 3 as i, k is null as no, count(*) as count, sum(i) - min(i) as d from t "
    "group by 1, 2": lambda t: t.group_by(i % 3, no=k.is_null()).agg(
        mf.count(), d=i.sum() - i.min()
    ),
    "select s as k, k as s, max(i) + 1 as i from t group by all": lambda t: t.group_by(
        k="s", s="k"
    ).agg(i.max() + 1),
    "select 1 as one": lambda t: t.agg(one=mf.lit(1)),
    "select i, i - avg(i) over () as d from t": lambda t: t.select("i", d=i - i.mean()),
    "select big, count(*) as count from (select i > avg(i) over () as big from t) group by 1": (
        lambda t: t.group_by(big=i > i.mean()).agg(mf.count())
    ),
    "select s, count(*) filter (i > m) as n from (select *, avg(i) over (partition by s) m from t) "
    "group by s": lambda t: t.group_by("s").agg(n=mf.count().filter(i > i.mean())),
    "select i, max(d) over (partition by s) as d "
    "from (select *, i - min(i) over (partition by s) d from t)": lambda t: t.select(
        "i", d=(i - i.min()).max().over("s")
    ),
    "select s, sum(i) / sum(sum(i)) over () as share from t group by s": lambda t: t.group_by(
        "s"
    ).agg(share=i.sum() / i.sum().sum().over()),
    "select s, median(i) as i, count(distinct k) as k, min(f) as f from t group by s": (
        lambda t: t.shuffle("s").group_by("s").agg(i.median(), k.count_distinct(), f.min())
    ),
    "select median(i) as i, count(*) as count from t": lambda t: t.agg(i.median(), mf.count()),
}


@pytest.mark.parametrize(("rows", "p"), [(0, 2), (60, 5)])
@pytest.mark.parametrize("sql", CASES)
def test_they_equal_duckdb(sql, rows, p):
    table = TABLE[:rows]
    got = run_in_both_models(CASES[sql](mf.from_data(table)), p).to_arrow()
    assert_same_rows(got, duck(sql, t=table), ordered=sql.startswith("from t order"))


@pytest.mark.parametrize(
    ("expr", "name"),
    [
        (1 + i * k, "i"),
        (when(k > 0, i).otherwise(0), "i"),
        (i.filter(k > 0).sum(), "i"),
        (mf.count().filter(k > 0) * 2, "count"),
        (mf.lit(1), "literal"),
        (i.alias("x").sum() + 1, "x"),
    ],
    ids=str,
)
def test_a_result_is_named_as_in_polars(expr, name):
    assert mf.from_data(TABLE).select(expr).columns == [name]


@pytest.mark.parametrize("schema_is_known", [True, False])
def test_a_helper_column_clashes_with_no_other(schema_is_known):
    name = repr(-i)
    flow = mf.from_data({"i": [1, 2], name: ["a", "b"]})
    flow = flow if schema_is_known else flow.map_partitions(lambda part: part)
    assert flow.sort(-i).collect(p=2).to_pydict() == {"i": [2, 1], name: ["b", "a"]}
    summed = flow.group_by(name).agg((-i).sum()).sort(name).collect(p=2)
    assert summed.to_pydict() == {name: ["a", "b"], "i": [-1, -2]}


def test_deep_and_wide_expressions():
    deep = sum([i] * 3000, i)
    wide = {f"n{n}": (i + n).sum() for n in range(500)}
    row = mf.from_data({"i": [1, 2]}).agg(deep=deep.sum(), **wide).collect(p=2).to_pylist()[0]
    assert (row["deep"], row["n499"]) == (9003, 1001)


def test_a_plan_shows_expressions_as_they_were_written():
    flow = mf.from_data(TABLE).group_by("s").agg(mean=(i * 2).sum() / mf.count())
    assert "mean = (col('i') * 2).sum() / count()" in flow.plan(2).logical()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda t: t.select(i, i + 1), "select: column 'i' occurs twice"),
        (lambda t: t.select(x=col("nope") + 1), r"^select\('x'\): no column 'nope'"),
        (lambda t: t.sort(col("nope") + 1), "^sort: no column 'nope'"),
        (lambda t: t.sort(3), "sort: expected a column name"),
        (lambda t: t.with_columns(r=mf.rank()), "needs a window"),
        (lambda t: t.select(i.filter(k > 0)), "must be followed by an aggregate"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mistake(mf.from_data(TABLE))
