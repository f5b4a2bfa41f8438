import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mpcflow as mf
from tests.helpers import PS, assert_same_rows, duck, run_checked, run_in_both_models
from tests.operators.order_inputs import keys, measured, mixed, tables


def members(group):
    return {"rows": pa.array([group["i"].to_pylist()], pa.list_(pa.int64()))}


@pytest.mark.parametrize("p", PS)
@settings(max_examples=3)
@given(tables, keys, st.none() | keys)
def test_each_call_gets_a_whole_group_in_order(p, table, by, order_by):
    flow = mf.from_data(table).group_by(*by).map_groups(members, order_by=order_by)
    order = ", ".join([*(order_by or []), "i"])
    sql = f"select list(i order by {order}) as rows from t group by {', '.join(by)}"
    assert_same_rows(run_in_both_models(flow, p).to_arrow(), duck(sql, t=table))


def test_pandas_groups_on_a_cluster(cluster):
    table = mixed(300).select(["s", "i"])
    flow = mf.from_data(table).group_by("s").map_groups(lambda g: g.tail(2), format="pandas")
    sql = "select * from t qualify row_number() over (partition by s order by i desc) <= 2"
    assert_same_rows(run_checked(flow, 7, client=cluster).to_arrow(), duck(sql, t=table))


def test_the_schema_is_found_although_the_first_rows_are_filtered_out():
    late = mf.range(5000).filter(mf.col("id") >= 4998).group_by("id")
    flow = late.map_groups(lambda rows: [{"id": rows[0]["id"], "n": len(rows)}], format="rows")
    assert_same_rows(flow.collect(p=3), pa.table({"id": [4998, 4999], "n": [1, 1]}))


def test_a_function_that_needs_real_rows_is_asked_for_a_schema():
    def double(rows):
        return [{"twice": rows[0]["id"] * 2}]

    late = mf.range(5000).filter(mf.col("id") >= 4999).group_by("id")
    with pytest.raises(mf.MpcflowError, match="schema="):
        late.map_groups(double, format="rows").plan(3)
    flow = late.map_groups(double, format="rows", schema={"twice": pa.int64()})
    assert flow.collect(p=3).to_pylist() == [{"twice": 9998}]


def test_many_groups_some_of_which_give_nothing():
    def odd(group):
        return group if group["id"][0].as_py() % 2 else None

    run = run_checked(mf.range(3000).shuffle("id").group_by("id").map_groups(odd), 1)
    assert run.to_arrow()["id"].to_pylist() == list(range(1, 3000, 2))
    assert measured(run)["r"] == 1


@pytest.mark.parametrize("format", ["arrow", "pandas", "polars", "numpy", "rows"])
def test_many_small_groups_come_back_as_they_went_in(format):
    table = mixed(5000).select(["i", "k", "s"])
    groups = mf.from_data(table).group_by(g=mf.col("i") % 150)
    flow = groups.map_groups(lambda group: group, format=format).drop("g").sort("i")
    assert_same_rows(flow.collect(p=1), table, ordered=True)


def test_each_group_is_converted_as_if_it_were_alone():
    groups = mf.from_data({"k": [0, 0, 1, 1], "v": [1, None, 2, 3]}).group_by("k")
    masked = groups.map_groups(lambda g: {"is": [hasattr(g["v"], "mask")]}, format="numpy")
    assert masked.collect(p=1)["is"].to_pylist() == [True, False]
    labels = groups.map_groups(lambda g: {"label": list(g.index)}, format="pandas")
    assert labels.collect(p=1)["label"].to_pylist() == [0, 1, 0, 1]


def test_results_of_different_types_are_not_rounded_to_one():
    def value(group):
        return pd.DataFrame({"v": [1.0 if group["id"][0] else 2**53 + 1]})

    flow = mf.range(3).group_by("id").map_groups(value, format="pandas", schema={"v": "int64"})
    assert flow.collect(p=1)["v"].to_pylist() == [2**53 + 1, 1, 1]


def test_columns_of_unequal_length_are_refused_although_the_totals_agree():
    def ragged(rows):
        return {"a": [1] * (1 + rows[0]["id"]), "b": [1] * (2 - rows[0]["id"])}

    schema = {"a": "int64", "b": "int64"}
    flow = mf.range(2).group_by("id").map_groups(ragged, format="rows", schema=schema)
    with pytest.raises(mf.MpcflowError, match="differ in length"):
        flow.collect(p=1)
