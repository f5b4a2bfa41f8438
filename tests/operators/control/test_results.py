"""With their control stages spread, operators give what DuckDB gives."""

import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow.operators import band_join
from tests.helpers import assert_same_rows, duck, run_checked, stages
from tests.operators.order_inputs import mixed, sizes

P = 10


def spread(flow, stage, **options):
    run = flow.plan(P, predict="metadata").run() if not options else run_checked(flow, P, **options)
    assert stage in [each["name"] for each in stages(run.report)]
    return run


def skewed(rows, seed, name):
    """Some heavy keys, many light ones, and nulls."""
    rng = np.random.default_rng(seed)
    keys = (rng.zipf(1.4, rows) + seed) % 200
    return pa.table({"k": pa.array(keys, mask=rng.random(rows) < 0.1), name: np.arange(rows)})


def test_sort_on_a_cluster(cluster):
    table = mixed(600)
    run = spread(mf.from_data(table).sort(["c", "s", "f"]), "sort.pivots", client=cluster)
    assert_same_rows(run.to_arrow(), duck("from t order by c, s, f, i", t=table), ordered=True)
    assert max(sizes(run)) <= 1.2 * 600 / P


@pytest.mark.parametrize("how", ["inner", "outer", "semi", "anti"])
def test_skew_join(how):
    a, b = skewed(500, 0, "i"), skewed(300, 1, "j")
    a, b = (table.set_column(0, "k", table["k"].cast(pa.string())) for table in (a, b))
    flow = mf.from_data(a).join(mf.from_data(b), "k", how=how, strategy="skew")
    expected = duck(f"from a {how.replace('outer', 'full')} join b using (k)", a=a, b=b)
    assert_same_rows(spread(flow, "join.candidates").to_arrow(), expected)


@pytest.mark.parametrize("within", [0, 3])
def test_band_join(within):
    a, b = skewed(400, 0, "i"), skewed(200, 5, "j")
    flow = band_join(mf.from_data(a), mf.from_data(b), left_on="k", right_on="k", within=within)
    expected = duck(f"select i, j from a, b where abs(a.k - b.k) <= {within}", a=a, b=b)
    assert_same_rows(spread(flow, "band_join.cells").to_arrow().select(["i", "j"]), expected)


def test_a_band_that_reaches_beyond_the_floats():
    side = mf.from_data({"k": np.tile([-1.7e308, 1.7e308, np.nan, np.nan], 60)})
    flow = band_join(side, side, left_on="k", right_on="k", within=1e308)
    assert spread(flow, "band_join.cells").to_arrow().num_rows == 2 * 60 * 60


def test_hypercube():
    tables = {"a": skewed(1500, 0, "i"), "b": skewed(40, 9, "j"), "c": skewed(40, 7, "m")}
    # Of unknown size, so that so few rows are spread.
    flows = [mf.from_data(table).map_partitions(lambda part: part) for table in tables.values()]
    run = mf.multiway_join(flows, strategy="hypercube").plan(20, predict="metadata").run()
    assert "hypercube.candidates" in [each["name"] for each in stages(run.report)]
    assert_same_rows(run.to_arrow(), duck("from a natural join b natural join c", **tables))


@pytest.mark.parametrize("rows", [0, 2])
def test_an_unknown_size_that_turns_out_tiny(rows):
    flow = mf.range(rows).map_partitions(lambda part: part)
    for result in (
        flow.sort("id"),
        flow.join(flow, "id", strategy="skew"),
        band_join(flow, flow, left_on="id", right_on="id", within=0),
        mf.multiway_join([flow, flow], strategy="hypercube"),
    ):
        got = result.plan(17, predict="metadata").run().to_arrow()
        assert sorted(got["id"].to_pylist()) == list(range(rows))
