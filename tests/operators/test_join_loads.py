"""Some of the runs of benchmarks/join_loads.py."""

import numpy as np
import pytest

import mpcflow as mf
from benchmarks import join_loads
from tests.helpers import run_checked, shared, stages


@pytest.fixture(scope="module")
def cases():
    return {case.name: case for case in join_loads.made_up()}


@pytest.mark.parametrize(
    ("name", "p", "predict"),
    [
        ("uniform", 64, "scan"),
        ("Zipf 1.2, left", 64, "scan"),
        ("Zipf 0.8, both, unrelated", 256, "metadata"),
        ("Zipf 1.2, both, sorted", 16, "sample"),
        ("Zipf 2.0, both", 256, "metadata"),
        ("one key", 64, "metadata"),
        ("one key 1,000 times", 256, "scan"),
        ("90% null", 16, "metadata"),
    ],
)
def test_the_default_join_keeps_to_its_bounds(cases, name, p, predict):
    outcome = join_loads.measure(cases[name], p, predict)
    assert outcome.holds, outcome


@pytest.mark.parametrize("predict", ["scan", "sample"])
def test_a_small_side_is_not_broadcast_if_the_result_would_pile_up(predict):
    keys = np.maximum(np.arange(10**6), 999)
    outcome = join_loads.measure(join_loads.Case("lopsided", keys, keys[:10_000]), 16, predict)
    assert outcome.holds, outcome


def test_two_leg_trips():
    outcome = join_loads.measure(join_loads.two_legs(shared("openflights/routes.dat")), 64, "scan")
    assert outcome.holds, outcome
    assert outcome.result == 11_084_449


def test_two_step_paths():
    case = join_loads.two_steps(shared("graphs/Wiki-Vote.txt"))
    outcome = join_loads.measure(case, 256, "metadata")
    assert outcome.holds, outcome
    assert outcome.result == 4_542_805


@pytest.mark.parametrize("how", ["semi", "anti"])
def test_a_key_that_is_heavy_on_both_sides_of_a_filtering_join_is_spread(how):
    side = mf.from_data({"k": np.zeros(50_000, np.int64)})
    run = run_checked(side.join(side, "k", how=how), 16, predict="metadata")
    assert run.report.to_dict()["measured"]["L_data"] <= 100_000 / 16
    assert run.to_arrow().num_rows == (50_000 if how == "semi" else 0)


def test_control_stages_stay_below_the_data():
    def control_load(rows):
        flow = mf.range(rows // 2).join(mf.range(rows // 2), "id", strategy="skew")
        report = flow.plan(64, predict="metadata").run().report
        return max(max(stage["measured"]["rows"]) for stage in stages(report) if stage["control"])

    for rows in (250_000, 8_000_000):  # the samples are spread, and then gathered
        assert control_load(rows) < rows / 64
