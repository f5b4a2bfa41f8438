from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings

import mpcflow as mf
from tests.helpers import PS, assert_same_rows, duck, run_checked, run_in_both_models
from tests.operators.order_inputs import measured, tables

MAX = 2**63 - 1


@pytest.mark.parametrize("p", PS)
@settings(max_examples=3)
@given(tables)
def test_equals_duckdb(p, table):
    flow = mf.from_data(table).filter(mf.col("i") % 50 < 30).with_row_index()
    for column in "kfmb":
        flow = flow.prefix_sum(column)
    totals = ", ".join(f"sum({column}) over (order by i) as {column}_sum" for column in "kfmb")
    index = "row_number() over (order by i) - 1 as index"
    expected = duck(f"select *, {index}, {totals} from t where i % 50 < 30 order by i", t=table)
    assert_same_rows(run_in_both_models(flow, p).to_arrow(), expected, ordered=True)


def test_no_row_moves(cluster):
    for flow in (mf.range(1000).with_row_index("n"), mf.range(1000).prefix_sum("id", name="n")):
        figures = measured(run_checked(flow.select("n"), 16, client=cluster))
        assert (figures["r"], figures["r_data"], figures["L"]) == (1, 0, 16)


def test_rows_are_numbered_in_sorted_order():
    result = mf.range(100).sort("id", descending=True).with_row_index().collect(p=7)
    assert result.to_pylist() == [{"id": 99 - i, "index": i} for i in range(100)]


def test_a_servers_total_may_overflow_where_no_running_total_does():
    flow = mf.from_data({"v": [-MAX, 0, MAX, MAX, -MAX, 1]}).prefix_sum("v")
    assert flow.collect(p=3)["v_sum"].to_pylist() == [-MAX, -MAX, 0, MAX, 0, 1]


@pytest.mark.parametrize("p", [1, 3])
@pytest.mark.parametrize(
    "values",
    [
        pa.array([MAX, 1, -5]),
        pa.array([2**63, 2**63, 0], pa.uint64()),
        pa.array([Decimal(10**38 - 1), 1, -1], pa.decimal128(38)),
    ],
)
def test_an_overflow_is_an_error(values, p):
    with pytest.raises(mf.MpcflowError, match="sum of column 'v' overflows"):
        mf.from_data({"v": values}).prefix_sum("v").collect(p=p)


def test_mistakes_are_refused():
    flow = mf.from_data({"s": ["a"]})
    with pytest.raises(mf.MpcflowError, match="'s' is string, not a number"):
        flow.prefix_sum("s")
    with pytest.raises(mf.MpcflowError, match="a column 's' already"):
        flow.with_row_index("s")
