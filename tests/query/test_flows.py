"""Queries among other steps, on a cluster, and in other dialects."""

import pyarrow.compute as pc
import pytest

import mpcflow as mf
from tests.helpers import assert_same_rows, duck, run_checked
from tests.query.tables import TABLES
from tests.query.test_answers import QUERIES


def test_functions_go_on_both_sides_of_a_query(cluster):
    def doubled(part):
        return part.append_column("twice", pc.multiply(part["b"], 2))

    query = "select a, sum(twice) as b from t where a in (select a from t where id < 9) group by a"
    flow = mf.sql(query, {"t": mf.from_data(TABLES["t"]).map_partitions(doubled)})
    got = run_checked(flow.map_partitions(doubled), 4, client=cluster).to_arrow()
    expected = f"with t as (select *, 2 * b twice from given) select *, 2 * b twice from ({query})"
    assert_same_rows(got, duck(expected, given=TABLES["t"]))


@pytest.mark.parametrize("name", ["a recursive query", "two levels of correlation"])
def test_a_query_runs_on_a_cluster(name, cluster):
    got = run_checked(mf.sql(QUERIES[name], TABLES), 5, client=cluster).to_arrow()
    assert_same_rows(got, duck(QUERIES[name], **TABLES))


@pytest.mark.parametrize(
    ("dialect", "query", "in_duckdb"),
    [
        (
            "postgres",
            "select id / 4 x, a from t order by a desc, id",
            "select id // 4 x, a from t order by a desc nulls first, id",
        ),
        (
            "postgres",
            "select * from unnest(array[1, 2], array['a']) w(x, y)",
            "from (values (1, 'a'), (2, null)) w(x, y)",
        ),
        (
            "mysql",
            "select a, count(distinct b, s) / 0 x, count(distinct b, s) n from t group by a "
            "order by a limit 0, 3",
            "select a, null x, count(distinct b || '|' || s) n from t group by a "
            "order by a nulls first limit 3",
        ),
        (
            "spark",
            "select id, pos, col from t lateral view outer posexplode(array(a, b)) w order by 1, 2",
            "select id, unnest([0, 1]) pos, unnest([a, b]) col from t order by 1, 2",
        ),
        (
            "bigquery",
            "select x, n from unnest([7, 8]) x with offset n where x in unnest([8])",
            "select 8 x, 1 n",
        ),
        (
            "snowflake",
            "select t.id, u.b from t asof join u match_condition (t.id > u.id) order by 1",
            "select t.id, u.b from t asof left join u on t.id > u.id order by 1",
        ),
    ],
)
def test_a_dialect_keeps_its_meaning(dialect, query, in_duckdb):
    got = mf.sql(query, TABLES, dialect=dialect).collect(p=2)
    assert_same_rows(got, duck(in_duckdb, **TABLES), ordered=True)


@pytest.mark.parametrize(
    "rest",
    [
        "r x, r y, unnest([x.id]) where x.id = y.id",
        "r x cross join r y where x.id + 1 = y.id",
        "r x join r y on x.id is not distinct from y.id",
        "r x join r y on y.id = (select max(id) from r where id = x.id)",
    ],
)
def test_a_join_finds_its_keys(rest):
    """Every pair of rows would be too many to finish."""
    flow = mf.sql(f"select count(*) from {rest}", {"r": mf.range(300_000)})
    assert flow.collect(p=2)[0][0].as_py() in (299_999, 300_000)
