from datetime import datetime, timedelta

import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow import col
from mpcflow.base.errors import MpcflowError

HOUR, d = timedelta(hours=1), col("d")
SPANS = [timedelta(minutes=150), timedelta(seconds=-5401), timedelta(seconds=1)]


def evaluate(expr, p=1, spans=SPANS, unit="s"):
    flow = mf.from_data({"d": pa.array([*spans, None], pa.duration(unit))})
    *values, null = flow.with_columns(x=expr).collect(p=p)["x"].to_pylist()
    assert null is None
    return values


@pytest.mark.parametrize("p", [1, 3])
def test_a_duration_divided_by_another_is_a_number(p):
    flow = mf.from_data({"t0": [datetime(2024, 1, 1)], "t1": [datetime(2024, 1, 2, 1, 30)]})
    hours = flow.with_columns(h=(col("t1") - col("t0")) / HOUR)
    assert hours.collect(p=p)["h"].to_pylist() == [25.5]
    assert evaluate(HOUR / d, p) == [HOUR / span for span in SPANS]
    assert evaluate(d // HOUR, p) == [2, -1, 0]
    assert evaluate(d % HOUR, p) == [timedelta(seconds=n) for n in (1800, -1801, 1)]


@pytest.mark.parametrize("n", [2, -7, 0.25, 2.5])
def test_a_duration_is_scaled_as_python_does_it(n):
    for spans, unit in ((SPANS, "s"), ([timedelta(microseconds=i) for i in range(-7, 8)], "us")):
        assert evaluate(d / n, spans=spans, unit=unit) == [span / n for span in spans]
        assert evaluate(n * d, spans=spans, unit=unit) == [span * n for span in spans]


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (d / 0, "divide by zero"),
        (d * 1e30, "too long for a duration"),
        (d + 1, "divide it by a unit"),
        (d > 1.5, "divide it by a unit"),
        (d.cast("float64"), "divide it by a unit"),
    ],
)
def test_what_cannot_be_done_with_a_duration(expr, message):
    with pytest.raises(MpcflowError, match=message):
        evaluate(expr)
