"""Workers that die, come and go. These tests have a cluster of their own to break."""

import gc
import os
import random
import signal
import threading
import time
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

import mpcflow as mf
from mpcflow.runtime import layout
from tests.helpers import CLUSTER, stages, wait_until

P = 12


@pytest.fixture(scope="module")
def fragile():
    options = CLUSTER | {"scheduler_kwargs": {"dashboard": False, "allowed_failures": 100}}
    with (
        # Or the cluster gives up on a worker that happens to be down again 15 s after a kill.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(**options) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(fragile):
    fragile.wait_for_workers(2, timeout=60)
    return fragile


def through_p2p(monkeypatch):
    bounds = tuple(range(0, P + 1, 3))
    monkeypatch.setattr(layout.Layout, "of", lambda *_: layout.Layout(bounds, spills=True))


class Tripwire:
    """Lets a test act at an exact point of a run: when `server` first comes by `place`."""

    def __init__(self, folder, place=None, server=None):
        self.folder, self.place, self.server = Path(folder), place, server

    def at(self, flow, place):
        def passing(part, server):
            if (place, server.index) == (self.place, self.server) and not self.tripped:
                (self.folder / "tripped").touch()
                self.spring()
            return part

        return flow.map_partitions(passing, schema="same")

    @property
    def tripped(self):
        return (self.folder / "tripped").exists()

    def spring(self):
        os.kill(os.getpid(), signal.SIGKILL)


class Pause(Tripwire):
    def spring(self):
        wait_until((self.folder / "go").exists)


class Salted(mf.Router):
    columns = ()

    def route(self, part, server):
        return server.rng.integers(server.count, size=part.num_rows)


PLACES = ("source", "dealt", "salted", "joined", "grouped", "sorted")


def many_rounds(wire):
    keys = np.random.default_rng(0).zipf(1.3, 20_000) % 500
    rows = wire.at(mf.from_data({"id": keys, "v": np.arange(20_000)}), "source")
    rows = wire.at(rows.shuffle(mf.RoundRobin()), "dealt")
    rows = wire.at(rows.shuffle(Salted()), "salted")
    rows = wire.at(rows.join(mf.range(400), "id", strategy="skew"), "joined")
    rows = wire.at(rows.group_by("id").agg(first=("v", "first"), n=("*", "count")), "grouped")
    return wire.at(rows.sort("n"), "sorted").plan(P, predict="metadata")


def outcome(run):
    return run.partitions(), [stage["measured"] for stage in stages(run.report)]


@pytest.fixture(scope="module")
def undisturbed():
    return outcome(many_rounds(Tripwire("")).run())


@pytest.mark.parametrize("seed", range(9))
def test_killing_a_worker_changes_neither_rows_nor_loads(
    seed, client, undisturbed, tmp_path, monkeypatch
):
    if seed >= len(PLACES):
        through_p2p(monkeypatch)
    wire = Tripwire(tmp_path, PLACES[seed % len(PLACES)], random.Random(seed).randrange(P))
    assert outcome(many_rounds(wire).run(client)) == undisturbed
    assert wire.tripped


@pytest.mark.parametrize("p2p", [False, True])
def test_replacing_a_worker_in_the_middle_of_a_run(p2p, client, undisturbed, tmp_path, monkeypatch):
    if p2p:
        through_p2p(monkeypatch)
    wire = Pause(tmp_path, "salted", 0)

    def replace():
        wait_until(lambda: wire.tripped)
        old = next(iter(client.cluster.workers))
        client.cluster.scale(3)
        client.wait_for_workers(3, timeout=60)
        (tmp_path / "go").touch()
        client.cluster.sync(client.cluster.scale_down, [old])

    helper = threading.Thread(target=replace)
    helper.start()
    run = many_rounds(wire).run(client)
    helper.join()
    assert outcome(run) == undisturbed


def unseeded(part):
    return {"id": np.random.default_rng().integers(1 << 40, size=part.num_rows)}


@pytest.mark.parametrize("p2p", [False, True])
def test_a_function_that_is_not_deterministic_gives_an_error_on_a_retry(
    p2p, client, tmp_path, monkeypatch
):
    if p2p:
        through_p2p(monkeypatch)
    run = (
        mf.range(1000)
        .map_partitions(unseeded)
        .shuffle("id")
        .plan(P, predict="metadata")
        .run(client)
    )
    holder = next(address for address, keys in client.has_what().items() if keys)
    os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
    wait_until(lambda: holder not in client.nthreads())
    for use in (run.to_arrow, lambda: run.flow.collect(p=P, client=client)):
        with pytest.raises(mf.MpcflowError, match="not deterministic"):
            use()


def test_a_retry_inside_a_run_is_caught_too(client, tmp_path):
    first = mf.range(1000).map_partitions(unseeded).shuffle("id")
    # By now the first stage has been received and let go, so its senders must run again.
    flow = Tripwire(tmp_path, "late", 0).at(first.shuffle(mf.Gather()), "late")
    with pytest.raises(mf.MpcflowError, match=r"'unseeded'.*not deterministic"):
        flow.iterate(lambda state: state, max_turns=1).collect(p=P, client=client)


def holds_nothing(client):
    gc.collect()
    return not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


def test_a_dropped_run_leaves_nothing_on_the_cluster(client):
    plan = mf.range(1000).iterate(lambda state: state.sort("id"), max_turns=2).plan(P)
    wait_until(lambda: holds_nothing(client))
    run = plan.run(client)
    report = run.report
    assert not holds_nothing(client)
    del run
    wait_until(lambda: holds_nothing(client))
    assert not any(client.run(lambda dask_worker: len(dask_worker.data)).values())
    assert report.to_dict()["measured"]["OUT"] == 1000


@pytest.fixture
def interruptible():
    """A shell starts a background job with SIGINT ignored, and Python leaves it so."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_cancels_the_tasks_and_keeps_the_old_files(client, tmp_path):
    folder = tmp_path / "out"
    mf.range(3).write_parquet(folder)
    wire = Pause(tmp_path, "last", P - 1)

    def interrupt():
        wait_until(lambda: wire.tripped)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        wire.at(mf.range(999), "last").write_parquet(folder, overwrite=True, p=P, client=client)
    wait_until(lambda: holds_nothing(client))
    (tmp_path / "go").touch()
    mf.range(99).shuffle("id").collect(client=client)  # the paused task has ended by now
    assert mf.read_parquet(folder).collect()["id"].to_pylist() == [0, 1, 2]


def test_a_failed_write_leaves_no_result(client, tmp_path):
    def failing(part, server):
        time.sleep(0.2 * (server.index == P - 1))
        return part if server.index < P - 1 else 1 / 0

    with pytest.raises(mf.MpcflowError, match="ZeroDivisionError"):
        mf.range(99).map_partitions(failing).write_parquet(tmp_path / "out", p=P, client=client)
    with pytest.raises(mf.MpcflowError):
        mf.read_parquet(tmp_path / "out")


def test_a_run_goes_on_when_the_only_worker_is_restarted(tmp_path, monkeypatch):
    monkeypatch.setattr("mpcflow.runtime.executors.cluster._POLL_SECONDS", 0.2)
    flow = Tripwire(tmp_path, "start", 0).at(mf.range(10), "start").shuffle("id")
    with (
        dask.config.set({"mpcflow.worker-timeout": "2m"}),
        LocalCluster(**CLUSTER | {"n_workers": 1}) as workers,
        Client(workers, set_as_default=False) as alone,
    ):
        assert sorted(flow.collect(p=2, client=alone)["id"].to_pylist()) == list(range(10))
    assert (tmp_path / "tripped").exists()
