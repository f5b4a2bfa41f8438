"""Stages of a large flow that samples leave vague are counted through the joins before them."""

import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow.predict import program, second_pass
from tests.helpers import run_checked, stages

ROWS = 600_000


@pytest.fixture(autouse=True)
def no_rehearsal(monkeypatch):
    monkeypatch.setattr(program._Methods, "_is_small", lambda self: False)


@pytest.fixture(scope="module")
def busy_customers():
    """A filter on the totals of small groups, behind a join: no sample of rows can tell."""
    rng = np.random.default_rng(0)
    sales = {"day": rng.integers(1000, size=ROWS), "customer": rng.integers(ROWS // 8, size=ROWS)}
    days = pa.table({"day": np.arange(1000), "month": np.arange(1000) // 30})
    joined = mf.from_data(pa.table(sales)).join(
        mf.from_data(days).filter(mf.col("month") < 9), "day"
    )
    totals = joined.group_by("customer").agg(visits=mf.count())
    return totals.filter(mf.col("visits") > 6).shuffle(mf.Hash("visits"), name="busy")


def last_stage(run):
    stage = stages(run.report)[-1]
    return stage["predicted"], stage["measured"]


@pytest.mark.parametrize("model", ["stateful", "stateless"])
@pytest.mark.parametrize("p", [3, 16])
def test_a_vague_stage_is_counted(busy_customers, p, model):
    predicted, measured = last_stage(run_checked(busy_customers, p, model=model))
    assert predicted["basis"] == "exact"
    assert measured["L"] > 100


def test_it_is_counted_on_a_cluster(busy_customers, cluster):
    assert last_stage(run_checked(busy_customers, 8, client=cluster))[0]["basis"] == "exact"


@pytest.mark.parametrize(
    "limits",
    [
        {(program, "SMALL_FLOW"): 10},
        {(second_pass, "_SURPRISE"): 0, (second_pass, "_SLACK"): 10},
    ],
    ids=["it would send too much", "a join gives far too much"],
)
def test_past_the_limits_a_wide_range_stands(busy_customers, limits, monkeypatch):
    for (module, name), value in limits.items():
        monkeypatch.setattr(module, name, value)
    predicted, measured = last_stage(run_checked(busy_customers, 16))
    assert predicted["basis"] == "estimate"
    assert predicted["low"] <= measured["L"] <= predicted["high"]
