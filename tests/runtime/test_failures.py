"""Users' code that raises what Python or Dask would act on, or what cannot travel."""

import asyncio
import sys
import threading

import numpy as np
import pytest

import mpcflow as mf


class Locked(Exception):
    def __init__(self):
        self.lock = threading.Lock()


class TwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


def throw(error, cause=None):
    raise error from cause


FAULTS = {
    "SystemExit: 3": lambda: sys.exit(3),
    "GeneratorExit": lambda: throw(GeneratorExit()),
    "StopIteration": lambda: next(iter(())),
    "CancelledError": lambda: throw(asyncio.CancelledError()),
    "Locked": lambda: throw(Locked()),
    "TwoArguments: 3": lambda: throw(TwoArguments(1, 2)),
    "Unprintable": lambda: throw(Unprintable()),
    "KeyError": lambda: throw(KeyError("k"), Locked()),
}


class Failing(mf.Router):
    def __init__(self, fault):
        self.fault = fault

    def route(self, part, server):
        self.fault()


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.parametrize("name", FAULTS)
def test_whatever_is_raised_is_located(name, on_cluster, cluster):
    def broken(part):
        FAULTS[name]()

    options = {"p": 2, "client": cluster if on_cluster else None}
    function = mf.range(9).map_partitions(broken, schema="same").shuffle("id")
    router = mf.range(9).shuffle(Failing(FAULTS[name]), name="lost")
    for flow, where in ((function, 'function "broken"'), (router, 'stage "lost"')):
        for act in (flow.plan, flow.collect):
            with pytest.raises(mf.MpcflowError, match=rf"{where}, server \d: {name}"):
                act(**options)


@pytest.mark.parametrize("name", FAULTS)
def test_a_trial_and_a_sample_survive_whatever_is_raised(name):
    with pytest.raises(mf.MpcflowError, match=f"to find its schema: {name}"):
        mf.range(9).map_partitions(lambda part: FAULTS[name]()).plan(2)
    plan = mf.range(9).shuffle("id").shuffle(Failing(FAULTS[name])).plan(2)
    assert name in plan.to_dict()["output"]["predicted"]["why"]


def test_a_keyboard_interrupt_is_ctrl_c_only_on_the_main_thread(cluster):
    def interrupted(part):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mf.range(9).map_partitions(interrupted).plan(2)
    with pytest.raises(mf.MpcflowError, match=r'"interrupted".*KeyboardInterrupt'):
        mf.range(9).map_partitions(interrupted, schema="same").collect(client=cluster)


def test_a_cause_that_can_travel_does(cluster):
    with pytest.raises(mf.MpcflowError) as caught:
        mf.range(9).map_partitions(lambda part: 1 / 0, schema="same").collect(client=cluster)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("schema", [None, "same"])
@pytest.mark.parametrize(
    "result", [lambda t: (t, t), len, lambda t: "no", lambda t: np.array(1), lambda t: t["id"]]
)
def test_a_function_that_returns_no_table_is_told_what_it_may(result, schema):
    for flow in (
        mf.range(9).map_partitions(result, schema=schema),
        mf.range(9).group_by("id").map_groups(result, schema=schema),
    ):
        with pytest.raises(mf.MpcflowError, match=r"not a table\. Return an Arrow table") as caught:
            flow.collect(p=2)
        assert "schema=" not in str(caught.value)


def test_a_traceback_starts_in_the_users_function():
    def divide(part):
        return 1 / 0

    with pytest.raises(mf.MpcflowError) as caught:
        mf.range(3).map_partitions(divide, schema="same").collect()
    (frame,) = [line for line in str(caught.value).splitlines() if line.startswith("  File ")]
    assert frame.endswith("in divide")
