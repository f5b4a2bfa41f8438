"""The accuracy benchmarks run, and can fail."""

import pytest

from benchmarks.accuracy import Stage, summary
from benchmarks.accuracy_pipelines import Data, function_filters
from benchmarks.depth import developed, held_out
from benchmarks.depth.measure import measure
from tests.helpers import run_checked, stages


def misses(predicted, measured):
    predicted = {"bytes_basis": "unknown", "bytes": None, **predicted}
    stage = Stage("s", "data", predicted, {"rows": measured, "bytes": measured})
    return [text.split()[0] for text, met in summary([stage]) if not met]


def test_each_kind_of_miss_is_reported():
    estimate = {"basis": "estimate", "rows": [100, 90], "low": 80, "high": 120}
    assert misses(estimate, [105, 90]) == []
    assert misses(estimate, [200, 90]) == ["median", "within", "ranges", "ranges"]
    assert misses({"basis": "unknown", "rows": None}, [1, 1]) == ["1"]
    assert misses({"basis": "exact", "rows": [2, 1]}, [1, 2]) == ["1"]
    assert misses({"basis": "bound", "rows": [2, 1]}, [1, 2])[-1] == "1"


def test_a_pipeline_runs(tmp_path):
    report = run_checked(function_filters(Data(tmp_path, 0.01, 0)), 16).report
    assert [stage["predicted"]["basis"] for stage in stages(report)] == ["exact", "estimate"]


@pytest.mark.parametrize("case", [*developed.CASES, *held_out.CASES], ids=lambda case: case.name)
def test_every_stage_of_a_small_algorithm_is_predicted_server_by_server(case):
    found = [stage for _, stage in measure(case, rows=2000, p=3, seed=1).stages]
    assert len(found) > 1
    for stage in found:
        assert stage.predicted["rows"] == stage.measured["rows"], stage.name
        assert stage.predicted["bytes"] == stage.measured["bytes"], stage.name
