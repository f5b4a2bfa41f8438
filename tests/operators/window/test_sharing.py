import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow import col
from tests.helpers import assert_same_rows, duck, run_checked, stages
from tests.operators.window.inputs import rows


@pytest.mark.parametrize(
    ("first", "sql", "sorts"),
    [
        (col("x").max().over("k"), "max(x) over (partition by k)", 1),
        (mf.rank().over("k", order_by="t"), "rank() over (partition by k order by t)", 1),
        (mf.row_number().over("k"), "row_number() over (partition by k order by id)", 2),
    ],
    ids=range(3),
)
def test_an_earlier_window_sorts_for_a_later_one(first, sql, sorts):
    table = rows(3, 600)
    flow = mf.from_data(table).with_columns(a=first).rename({"y": "z"})
    run = run_checked(flow.select("id", "a", b=mf.rank().over("k", order_by=["t", "z"])), 4)
    assert sum(not stage["control"] for stage in stages(run.report)) == sorts
    sql = f"select id, {sql} a, rank() over (partition by k order by t, y) b from t"
    assert_same_rows(pa.concat_tables(run.partitions()), duck(sql, t=table))


def test_windows_of_one_call_all_read_the_input_order():
    table = rows(4)
    flow = mf.from_data(table).select(
        "id", a=col("x").lag().over("k"), b=col("x").list().over("s"), n=mf.row_number().over()
    )
    sql = """select id, lag(x) over (partition by k order by id) a,
        list(x order by id) over (partition by s) b, id + 1 n from t"""
    assert_same_rows(flow.collect(p=4), duck(sql, t=table))
