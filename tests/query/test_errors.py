import datetime

import pytest

import mpcflow as mf
from tests.query.tables import TABLES


def refusal(query, **options):
    with pytest.raises(mf.MpcflowError) as caught:
        mf.sql(query, TABLES, **options)
    return str(caught.value)


def test_an_error_shows_its_place():
    assert refusal("select id,\n       t.a + idd\nfrom t") == (
        "sql, line 2, column 14: no column 'idd'. Did you mean 'id'?\n  t.a + idd\n        ^"
    )


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("select * from tt", "column 15: no table 'tt'. Did you mean 't'?"),
        ("select uper(s) from t", "no function 'uper'. Did you mean 'upper'?"),
        ("select a from t, u", "'a' is ambiguous. Write t.a or u.a"),
        ("select b, count(*) from t group by a", "column 8: column t.b must be in GROUP BY"),
        ("select * from t where sum(a) > 1", "sum(a) is not allowed here"),
        ("select * from t, t", "two tables are called 't'"),
        ("select a from t where s", "expected a condition"),
        ("select a from t union select a, b from t", "has 1 columns, and another has 2"),
        ("select (select a, b from u) from t", "gives 2 columns"),
        ("select a from t where", "syntax error"),
        ("select 'a", "sql"),
        ("select 1; select 2", "expected one query"),
        ("drop table t", "expected a query"),
        ("pivot t on b using sum(a)", "This form of PIVOT or UNPIVOT is not supported"),
        ("select (select 1 from t where a + s > 1) from t", "column 31: in t.a + t.s: "),
        ("select sum(s) from t", "column 't.s' is string"),
        ("select unnest(a) from t", "UNNEST needs a list, not int64"),
        ("select list(a) over (rows 1 preceding exclude current row) from t", "only with count"),
        ("with recursive r as (select * from r union select * from r) from r", "to start from"),
        ("with x as (select 1), x as (select 2) from x", "two queries are called 'x'"),
        ("select * from read_csv('t.csv')", "reads only the tables that it is given"),
        ("select * from 't.parquet'", "no table 't.parquet'"),
        ("select arg_min_null(a, b) from t", "is not supported. Use first"),
        ("select * from t join by (type mark) u on true", "the kind MARK is not supported"),
        ("select $day", "no value for the parameter 'day'"),
        ('select "\x1b[2J" from t', r"\x1b[2J"),
    ],
)
def test_a_mistake_is_named(query, said):
    message = refusal(query)
    assert said in message
    assert "\x1b" not in message


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("select " + "(" * 5000 + "1" + ")" * 5000, "nested more than 64 deep"),
        ("select " + "a + " * 5000 + "1 from t", "nested more than 500 deep"),
        ("select " + "not " * 5000 + "true", "nested more than 500 deep"),
        ("select 1" + " " * 500_000, "the limit is 500,000"),
        (f"select 1 from t group by cube ({'a, ' * 40} b)", "grouping sets, and the limit is 256"),
    ],
    ids=["brackets", "sums", "negations", "length", "cube"],
)
def test_a_query_past_a_limit_is_refused(query, said):
    assert said in refusal(query)


def test_a_query_within_the_limits_runs():
    nested = "select id from t"
    for _ in range(60):
        nested = f"select id from ({nested})"
    either = " or ".join(f"id = {number}" for number in range(20, 560))
    assert mf.sql(f"{nested} where {either}", TABLES).collect(p=2).num_rows == 4


@pytest.mark.parametrize(
    "step",
    [
        "select x.id from {0} x join {0} y using (id)",
        "select id from {0} where id < 9 union all select id from {0} where id >= 9",
    ],
)
def test_named_queries_that_each_read_the_one_before_twice_do_not_double(step):
    named = (f"q{i + 1} as ({step.format(f'q{i}')})" for i in range(20))
    flow = mf.sql(f"with q0 as (from t), {', '.join(named)} from q20", TABLES)
    assert flow.collect(p=2).num_rows == 24


def test_a_recursive_query_with_no_end_is_stopped(monkeypatch):
    monkeypatch.setattr("mpcflow.query.named.MAX_RECURSIVE_TURNS", 5)
    query = "with recursive n(i) as (select 1 union all select i + 1 from n where i < {}) from n"
    assert mf.sql(query.format(5)).collect(p=2).num_rows == 5
    with pytest.raises(mf.MpcflowError, match="n still gave new rows after 5 turns"):
        mf.sql(f"select count(*) from ({query.format(6)})").collect(p=2)


def test_a_scalar_subquery_of_several_rows_fails_only_where_it_is_read():
    query = "select (select id from u where u.a = t.a) from t where a {}"
    assert mf.sql(query.format("is null"), TABLES).collect(p=2)[0].null_count > 0
    with pytest.raises(mf.MpcflowError, match="more than one row"):
        mf.sql(query.format("is not null"), TABLES).collect(p=2)


def test_params_are_values():
    text, day = "'; drop table t; --", datetime.date(2024, 5, 1)
    named = mf.sql("select $text s, $day = date '2024-05-01' d", params={"text": text, "day": day})
    assert named.collect().to_pylist() == [{"s": text, "d": True}]
    placed = mf.sql("with x as (select ? a) select a, ? b from x limit ?", params=[1, 2, 3])
    assert placed.collect().to_pylist() == [{"a": 1, "b": 2}]


def test_results_are_named_as_duckdb_names_them():
    flow = mf.sql("select t.A, u.a, u.a, count(*), sum(t.b) from t, u group by all", TABLES)
    assert flow.columns == ["a", "a_1", "a_2", "count_star()", "sum(t.b)"]


def test_another_dialect():
    flow = mf.sql("select top 2 [id] from t order by id desc", TABLES, dialect="tsql")
    assert flow.collect()["id"].to_pylist() == [23, 22]
    assert "Unknown dialect" in refusal("select 1", dialect="ducks")
