"""The mode that chooses strategies from samples, and predicts no more than metadata does."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpcflow as mf
from mpcflow.logical.lowering import node_of
from mpcflow.planning.planner import Options, Planner
from mpcflow.predict.analyzer import Analyzer
from mpcflow.predict.passes.scan import Scanner
from mpcflow.predict.sketch.clusters import Clusters

DAYS, A_DAY = 100, 10_000


def draft(flow, p, mode="choose"):
    """With no executor, any pass over the data would fail."""
    planner = Planner(node_of(flow), Options(stateless=False, seed=0, optimize=True), None)
    return planner.draft(p, mode), planner.rows_read


def operators(flow, p, mode="choose"):
    return [each.algorithm for each in draft(flow, p, mode)[0].stateful.record.operators]


def strategies(flow, p):
    return [algorithm.strategy for algorithm in operators(flow, p)]


def three_joins(table):
    flow = table("a").join(table("b"), "id")
    for key, other in ("bc", "cd"):
        flow = flow.join(table(other), left_on=key, right_on="id", suffix=other)
    return flow


@pytest.mark.parametrize("p", [8, 64])
@pytest.mark.parametrize("rows", [1000, 1_000_000, 16_000_000])
def test_even_joins_are_hashed(rows, p):
    flow = three_joins(lambda name: mf.range(rows).with_columns(**{name: mf.col("id")}))
    assert strategies(flow, p) == ["hash"] * 3


def test_even_joins_of_files_are_hashed(tmp_path):
    rng = np.random.default_rng(0)

    def table(name):
        columns = {"id": rng.permutation(300_000), name: rng.permutation(300_000)}
        pq.write_table(pa.table(columns), tmp_path / name, use_dictionary=False)
        return mf.read_parquet(tmp_path / name)

    assert strategies(three_joins(table), 16) == ["hash"] * 3


@pytest.mark.parametrize(("heavy", "kept"), [(0, 20_000), (8000, 20_000), (0, 50)])
def test_the_choice_is_that_of_a_plan(heavy, kept):
    left = mf.from_data({"id": np.append(np.arange(20_000), np.zeros(heavy, int))})
    flow = left.join(mf.range(20_000).filter(mf.col("id") < kept), "id")
    assert strategies(flow, 16) == [flow.plan(16).to_dict()["operators"][0]["strategy"]]


def test_no_code_of_the_user_is_called():
    class Refuses(mf.Router):
        def route(self, part, server):
            pytest.fail("the router was called")

    rows = mf.range(5000)
    called = rows.map_partitions(lambda part: pytest.fail("it was called"), schema="same")
    for left in (called, rows.shuffle(Refuses())):
        assert strategies(left.join(rows, "id"), 8) == ["skew"]
        assert draft(left.join(rows, "id"), 8)[1] == 0


def test_nothing_is_read_if_no_operator_asks():
    flow = mf.range(5000).filter(mf.col("id") > 7).shuffle("id", name="only")
    made, rows_read = draft(flow, 8)
    assert rows_read == 0
    assert made.forecast.stages["only"].basis == "bound"


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    path, rows = tmp_path_factory.mktemp("days") / "days.parquet", np.arange(DAYS * A_DAY)
    table = pa.table({"day": rows // A_DAY, "id": rows})
    pq.write_table(table, path, row_group_size=A_DAY, write_statistics=False)
    return mf.read_parquet(path)


def test_a_day_that_the_sample_missed_is_not_broadcast(days):
    for day in range(6):
        flow = days.filter(mf.col("day") == day).join(mf.range(20_000), "id")
        assert operators(flow, 16)[0].details != {"broadcast": "left"}


@pytest.mark.parametrize("mode", ["choose", "metadata"])
def test_a_day_that_statistics_show_to_be_small_is_broadcast(tmp_path, mode):
    rows = np.arange(300_000)
    pq.write_table(pa.table({"day": rows // 3000, "id": rows}), tmp_path / "t", row_group_size=3000)
    day = mf.read_parquet(tmp_path / "t").filter(mf.col("day") == 41)
    made = draft(mf.range(100_000).join(day, "id"), 16, mode)[0]
    assert made.stateful.record.operators[0].algorithm.details == {"broadcast": "right"}
    assert [load.rows.max() for load in made.forecast.stages.values()] == [3000]


def test_a_filter_that_leaves_a_few_rows_of_every_visit_is_broadcast(days):
    flow = days.filter(mf.col("id") % 997 == 0).join(mf.range(100_000), "id")
    assert operators(flow, 16)[0].details == {"broadcast": "left"}


def test_totals_that_no_sampled_group_reaches_are_not_broadcast():
    rows = mf.range(2_000_000).with_columns(k=mf.col("id") // 8)
    full = rows.group_by("k").agg(least=("id", "min"), most=("id", "max"))
    flow = mf.range(300_000).join(
        full.filter(mf.col("most") - mf.col("least") == 7), left_on="id", right_on="k"
    )
    assert "broadcast" not in strategies(flow, 16)


def test_visits_are_found_from_the_gaps_between_rows():
    assert Clusters.of((np.arange(100) + 0.5) / 100) is None
    found = Clusters.of(np.add.outer([0.2, 0.5, 0.8], np.arange(10) / 1000).ravel())
    assert found.visits.tolist() == [0] * 10 + [1] * 10 + [2] * 10
    assert found.unread == pytest.approx(0.97, abs=0.01)


def test_one_sample_serves_every_p_and_mode():
    program = draft(mf.range(10**6).filter(mf.col("id") % 2 == 0), 4)[0].program
    samples, rows_read = {}, []
    for p, mode in [(4, "choose"), (64, "choose"), (16, "sample"), (8, "scan")]:
        analyzer = Analyzer(Scanner(None, p, 0), mode, samples)
        assert analyzer.size(program.outline.root).rows == pytest.approx(500_000, rel=0.03)
        rows_read.append(analyzer.rows_read)
    assert rows_read == [50_000, 0, 0, 0]
