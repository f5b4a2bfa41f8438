"""Large flows are predicted from samples by key."""

import numpy as np
import pytest

import mpcflow as mf
from benchmarks.depth import developed
from benchmarks.depth.tools import Inputs
from mpcflow.predict.by_key.growth import extrapolate
from tests.helpers import run_checked, stages
from tests.predict.test_prediction import named
from tests.predict.test_rehearsal import ByPlace, only_at_seven, pointer_jumps, same

RATES = np.array([1 / 32, 1 / 16, 1 / 8])


@pytest.fixture(autouse=True)
def no_flow_is_small(monkeypatch):
    monkeypatch.setattr("mpcflow.predict.program.SMALL_FLOW", 0)


@pytest.mark.parametrize(
    "law",
    [lambda q: q, lambda q: q**3, lambda q: q + 10 * q**2, lambda q: q / (1 + 9 * q), np.sqrt],
    ids=["linear", "cubic", "mixed", "saturating", "sublinear"],
)
def test_a_count_is_extrapolated_by_its_law(law):
    count = extrapolate((1e9 * law(RATES)).tolist(), RATES)
    assert count.rows == pytest.approx(1e9 * law(1), rel=0.1)
    assert count.low <= 1e9 * law(1) <= count.high


@pytest.mark.parametrize("counts", [[0, 0, 0], [0, 0, 40], [1, 2, 5]])
def test_a_few_rows_are_no_basis(counts):
    assert extrapolate(counts, RATES) is None


def assert_near(report, factor):
    for stage in stages(report):
        predicted, load = stage["predicted"], stage["measured"]["L"]
        assert 1 / factor <= predicted["L"] / load <= factor, stage["name"]
        assert predicted["basis"] == "exact" or predicted["low"] <= load <= predicted["high"]


def test_keys_are_traced_through_renaming_functions(cluster):
    report = run_checked(pointer_jumps(300_000, 1), 4, client=cluster).report
    assert_near(report, 1.3)
    assert stages(report)[-1]["predicted"]["why"] == "from samples by id, next"
    assert not any(stage["heavy_keys"] for stage in stages(report))


def test_wedges_grow_as_the_cube_of_the_rate():
    assert_near(run_checked(developed.triangles(Inputs(400_000, 0)), 4).report, 1.5)


def test_every_turn_is_predicted_from_a_small_share_of_the_rows():
    sizes = []

    def drop_half(part, server):
        sizes.append(len(part))
        return part.filter(server.rng.random(len(part)) < 0.5)

    def step(state):
        return state.map_partitions(drop_half, schema="same").shuffle("id")

    plan = mf.range(400_000).shuffle(mf.RoundRobin()).iterate(step, max_turns=3).plan(4)
    planned = sum(sizes)
    assert "at_least" not in plan.to_dict()["predicted"]
    assert_near(plan.run().report, 1.2)
    assert planned < (sum(sizes) - planned) / 8


@pytest.mark.parametrize("depth", [1, 2])
def test_an_empty_sample_gives_no_figure(depth):
    flow = mf.range(300_000).shuffle("id")
    flow = flow.map_partitions(same).shuffle("id") if depth == 2 else flow
    plan = flow.map_partitions(only_at_seven).shuffle("id", name="next").plan(32)
    predicted = named(plan, "next")["predicted"]
    assert predicted["basis"] == "unknown"
    assert 'rows= and keeps= for "only_at_seven"' in predicted["why"]


@pytest.mark.parametrize("depth", [0, 2])
def test_a_router_that_goes_by_place_is_not_refused_on_a_sample(depth):
    flow = mf.range(480_000).shuffle("id")
    for _ in range(depth):
        flow = flow.map_partitions(same).shuffle("id")
    predicted = stages(flow.shuffle(ByPlace()).plan(16, budget=200_000))[-1]["predicted"]
    assert predicted["low"] <= 160_000 <= predicted["high"]


def test_an_error_on_a_sample_leaves_the_stage_unknown():
    def needs_all(part):
        assert len(part) > 50_000
        return part

    flow = mf.range(300_000).shuffle("id").map_partitions(same).shuffle("id")
    flow = flow.map_partitions(needs_all, schema="same").shuffle("id", name="next")
    predicted = named(run_checked(flow, 4).report, "next")["predicted"]
    assert predicted["basis"] == "unknown"
    assert "AssertionError" in predicted["why"]


def test_keys_that_are_all_rather_frequent_are_still_sampled():
    rng, sizes = np.random.default_rng(0), []

    def semi_join(left, right):
        sizes.append(len(left) + len(right))
        return left.filter(np.isin(left["k"], right["k"]))

    left, right = (mf.from_data({"k": rng.integers(n, size=800_000)}) for n in (1500, 8000))
    left, right = (side.map_partitions(same).shuffle("k") for side in (left, right))
    flow = left.map_partitions(semi_join, right, schema="same").shuffle(mf.RoundRobin())
    predicted = stages(flow.plan(4))[-1]["predicted"]
    assert predicted["low"] <= 200_000 <= predicted["high"]
    assert sum(sizes) < 200_000
