"""Inputs and measures that the tests of sorting and grouping share."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

from tests.helpers import stages

_POOLS = {
    "k": pa.array([-3, 0, 1, 2, 2**40]),
    "s": pa.array(["", "a", "b", "é", "a long shared prefix, 1", "a long shared prefix, 2"]),
    "f": pa.array([0.0, -0.0, np.nan, np.inf, -1.5, 2.25]),
    "x": pa.array([0.5, -1.25, 3.0, 1024.0], pa.float32()),
    "n": pa.array([-128, 7, 127], pa.int8()),
    "m": pa.array([Decimal("-0.05"), Decimal("19.99"), Decimal("1234567890123.45")]),
    "d": pa.array([dt.date(1969, 12, 31), dt.date(2024, 2, 29), dt.date(2024, 3, 1)]),
    "b": pa.array([True, False]),
    "c": pa.array(["z", "y", "x"]).dictionary_encode(),
}


def mixed(rows, seed=0, nulls=0.2):
    """Columns of many types with few values each, and `i`, the row's number."""
    rng = np.random.default_rng(seed)
    columns = {
        name: pool.take(pa.array(rng.integers(len(pool), size=rows), mask=rng.random(rows) < nulls))
        for name, pool in _POOLS.items()
    }
    return pa.table({**columns, "i": np.arange(rows)})


tables = st.builds(
    mixed, st.sampled_from([300, 40, 3, 0]), st.integers(0, 99), st.sampled_from([0.2, 0, 0.9])
)
keys = st.lists(st.sampled_from("ksfmdbc"), min_size=1, max_size=3, unique=True)


def measured(run):
    """The run's r, L, C and the like."""
    return run.report.to_dict()["measured"]


def control_load(run):
    """The most rows that a server received in one control stage."""
    return max(max(stage["measured"]["rows"]) for stage in stages(run.report) if stage["control"])


def sizes(run):
    """Each server's rows of the result."""
    return run.report.to_dict()["output"]["measured"]["rows"]
