import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mpcflow as mf
from tests.helpers import PS, assert_same_rows, duck, run_checked, run_in_both_models
from tests.operators.order_inputs import keys, measured, mixed, tables


@pytest.mark.parametrize("p", PS)
@settings(max_examples=4)
@given(tables, keys, st.sampled_from(["first", "last"]), st.none() | keys)
def test_equals_duckdb(p, table, by, keep, order_by):
    run = run_in_both_models(mf.from_data(table).distinct(*by, keep=keep, order_by=order_by), p)
    way = "asc nulls last" if keep == "first" else "desc nulls first"
    order = ", ".join(f"{name} {way}" for name in [*(order_by or []), "i"])
    place = f"row_number() over (partition by {', '.join(by)} order by {order})"
    assert_same_rows(run.to_arrow(), duck(f"select * from t qualify {place} = 1", t=table))


def test_with_no_columns_all_count_even_if_few_are_used_later(cluster):
    table = mixed(500).select(["k", "s", "b"])
    run = run_checked(mf.from_data(table).distinct().select("k"), 7, client=cluster)
    assert_same_rows(run.to_arrow(), duck("select k from (select distinct * from t)", t=table))


def test_a_heavy_key_is_sent_once_by_each_server():
    run = run_checked(mf.from_data({"k": np.zeros(10_000)}).distinct("k"), 16)
    assert measured(run)["L"] == 16


def test_mistakes_are_refused():
    with pytest.raises(mf.MpcflowError, match="keep is 'any'"):
        mf.range(3).distinct(keep="any")
    with pytest.raises(mf.MpcflowError, match="distinct: no column 'when'"):
        mf.range(3).distinct("id", order_by="when")
