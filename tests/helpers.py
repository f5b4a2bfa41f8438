"""What the tests share: running a flow with its prediction checked, and the oracle."""

import math
import time
from collections import Counter
from itertools import takewhile
from pathlib import Path

import duckdb
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
PS = (1, 2, 7, 64)
CLUSTER = {
    "n_workers": 2,
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}


def wait_until(condition, seconds=60):
    """Wait for something that another process does. The limit only keeps a test from hanging."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def shared(name):
    """The path of a real data file that is kept outside the project."""
    if not (SHARED / name).exists():
        pytest.skip(f"the data file {name} is not in {SHARED}")
    return SHARED / name


def stages(figures):
    """The stages of a plan or a report, in order."""
    return [stage for each in figures.to_dict()["rounds"] for stage in each["stages"]]


def check_predictions(report):
    """What must be exact is, and equals the measurement on each server. No bound is exceeded."""
    if report.to_dict()["predict"] == "scan":
        assert_early_stages_exact(report)
    for entry in [*stages(report), {"name": "output", **report.to_dict()["output"]}]:
        predicted, measured = entry["predicted"], entry["measured"]
        for unit, basis in (("rows", predicted["basis"]), ("bytes", predicted["bytes_basis"])):
            where = f"{unit} of {entry['name']}"
            if basis == "exact":
                assert predicted[unit] == measured[unit], where
            elif basis == "bound":
                pairs = zip(measured[unit], predicted[unit], strict=True)
                assert all(got <= most for got, most in pairs), where


def assert_early_stages_exact(report):
    """Those that follow no data stage and no loop. A scan promises that, in docs/prediction.md.

    It does not behind a user's function on over a million rows, which a report cannot show.
    """
    figures = report.to_dict()
    known = {source["name"] for source in figures["sources"]}
    for each in takewhile(lambda each: each["turn"] is None, figures["rounds"]):
        for stage in each["stages"]:
            if known.issuperset(stage["inputs"]):
                basis = stage["predicted"]["basis"]
                assert basis == "exact", f"rows of {stage['name']} should be exact, not {basis}"
                if stage["control"]:
                    known.add(stage["name"])


def run_checked(flow, p, *, client=None, **options):
    """Plan and run `flow`, check its predictions, and return the run."""
    run = flow.plan(p, client=client, **options).run(client)
    check_predictions(run.report)
    return run


def run_in_both_models(flow, p, **options):
    """`run_checked`, and the stateless model must leave the same rows on every server."""
    run = run_checked(flow, p, **options)
    stateless = run_checked(flow, p, model="stateless", **options)
    for kept, carried in zip(run.partitions(), stateless.partitions(), strict=True):
        assert_same_rows(carried, kept, ordered=True)
    return run


def duck(sql, **tables):
    """What DuckDB answers, with each of `tables` under its name."""
    with duckdb.connect(config={"threads": 1}) as connection:
        for name, table in tables.items():
            connection.register(name, table)
        return connection.sql(sql).to_arrow_table()


def assert_same_rows(got, expected, *, ordered=False):
    """The same columns and rows. NaN equals NaN, and floats agree to nine digits."""
    assert got.column_names == expected.column_names
    collect = list if ordered else Counter
    assert collect(map(_plain, got.to_pylist())) == collect(map(_plain, expected.to_pylist()))


def _plain(value):
    if isinstance(value, float):
        return (
            "NaN" if math.isnan(value) else value if value.is_integer() else float(f"{value:.9g}")
        )
    if isinstance(value, dict):
        return tuple(_plain(item) for item in value.values())
    if isinstance(value, list | tuple):
        return tuple(_plain(item) for item in value)
    return value
