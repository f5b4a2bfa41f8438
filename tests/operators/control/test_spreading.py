"""Control stages stay near the data load, and take more rounds only for that."""

import numpy as np
import pytest

import mpcflow as mf
from benchmarks import control_loads
from tests.helpers import run_checked, stages
from tests.operators.order_inputs import measured

P = 24


def control_stages(flow, p, **options):
    return [stage["name"] for stage in stages(flow.plan(p, **options)) if stage["control"]]


@pytest.mark.parametrize("kind", control_loads.INPUTS)
@pytest.mark.parametrize("operator", ["sort", "skew join", "band_join"])
def test_the_load_is_near_the_data_load(operator, kind):
    run = control_loads.make_flow(operator, kind, P).plan(P, predict="metadata").run()
    control, data = control_loads.ratios(run.report, P)
    assert control_loads.holds(operator, control, data), (control, data)
    assert data <= 2.5


@pytest.mark.parametrize("operator", ["sort", "skew join", "band_join", "hypercube"])
def test_a_scan_counts_every_stage_and_the_stateless_model_agrees(operator):
    p = 52 if operator == "hypercube" else 12
    flow = control_loads.make_flow(operator, "Zipf", p)
    run = run_checked(flow, p)
    assert measured(run)["r"] > 3
    stateless = flow.plan(p, model="stateless", predict="metadata").run()
    assert stateless.partitions() == run.partitions()
    assert measured(stateless)["L"] <= 3 * measured(stateless)["L_data"]


@pytest.mark.parametrize(("rows", "p"), [(1_000_000, 64), (10_000, 8), (1000, 256)])
def test_samples_are_gathered_if_more_rounds_would_gain_little(rows, p):
    side = mf.range(rows // 2)
    joined = side.join(side.rename({"id": "k"}), left_on="id", right_on="k", strategy="skew")
    assert control_stages(joined, p, predict="metadata") == ["join.sample", "join.layout"]
    ranked = mf.range(rows).sort("id", descending=True)
    assert len(control_stages(ranked, p, predict="metadata")) <= 2


@pytest.mark.parametrize(("p", "count"), [(8, 2), (64, 5)])
def test_an_unknown_size_is_taken_for_small_on_many_servers(p, count):
    flow = mf.range(1000).map_partitions(lambda part: part).sort("id")
    assert len(control_stages(flow, p, predict="metadata")) == count


def test_the_best_rows_are_not_gathered_if_they_are_most_of_the_input():
    values = np.random.default_rng(0).integers(1000, size=16_384)
    flow = mf.from_data({"v": values})
    cases = (flow.top_k(200, "v"), np.sort(values)[::-1]), (flow.limit(200), values)
    for first, expected in cases:
        run = first.plan(32, predict="metadata").run()
        assert np.array_equal(run.to_arrow()["v"], expected[:200])
        assert measured(run)["L"] <= 16_384 / 32
