"""The accuracy benchmark runs, and can fail."""

from collections import Counter

from benchmarks.accuracy import Stage, summary
from benchmarks.accuracy_pipelines import Data, function_filters
from tests.helpers import run_checked, stages


def misses(predicted, measured, calls=0):
    predicted = {"bytes_basis": "unknown", "bytes": None, **predicted}
    stage = Stage("s", "data", False, predicted, {"rows": measured, "bytes": measured})
    return [text.split()[0] for text, met in summary([stage], calls) if not met]


def test_each_kind_of_miss_is_reported():
    estimate = {"basis": "estimate", "rows": [100, 90], "low": 80, "high": 120}
    assert misses(estimate, [105, 90]) == []
    assert misses(estimate, [200, 90]) == ["median", "within", "ranges", "ranges"]
    assert misses(estimate, [105, 90], calls=2) == ["2"]
    assert misses({"basis": "unknown", "rows": None}, [1, 1]) == ["1"]
    assert misses({"basis": "exact", "rows": [2, 1]}, [1, 2]) == ["1"]
    assert misses({"basis": "bound", "rows": [2, 1]}, [1, 2])[-1] == "1"


def test_a_pipeline_counts_the_calls_of_its_function(tmp_path):
    calls = Counter()
    report = run_checked(function_filters(Data(tmp_path, 0.01, 0), calls), 16).report
    assert [stage["predicted"]["basis"] for stage in stages(report)] == ["exact", "estimate"]
    assert calls["keep_cheap"] == 1 + 4 + 16  # for its schema, for the plan, in the run
