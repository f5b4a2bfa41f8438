"""A scheduler and workers started from the command line, as on a real cluster."""

import contextlib
import os
import shutil
import subprocess
import sys
import uuid

import dask
import pytest
from distributed import Client

import mpcflow as mf
from tests.helpers import run_checked, wait_until

DASK = [sys.executable, "-m", "dask"]


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


@contextlib.contextmanager
def process(*command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as started:
        try:
            yield started
        finally:
            started.kill()


@contextlib.contextmanager
def scheduler(folder, host="127.0.0.1", prefix=()):
    """A client of a new scheduler, and the scheduler's process."""
    file = folder / "scheduler.json"
    options = ["--host", host, "--port", "0", "--no-dashboard", "--dashboard-address", f"{host}:0"]
    with process(*prefix, *DASK, "scheduler", *options, "--scheduler-file", file) as started:
        wait_until(file.exists)
        with Client(scheduler_file=file, set_as_default=False, timeout=5) as client:
            yield client, started


def worker(client, host="127.0.0.1", prefix=(), **options):
    flags = ["--host", host, "--nthreads", "1", "--no-nanny", "--no-dashboard"]
    return process(*prefix, *DASK, "worker", client.scheduler.address, *flags, **options)


@pytest.fixture
def hosts():
    """Three hosts as (address, command prefix): network namespaces if allowed, else loopback."""
    tag = f"mf{uuid.uuid4().hex[:6]}"
    with contextlib.ExitStack() as stack:
        try:
            found = _namespaces(tag, stack)
        except (OSError, subprocess.CalledProcessError):
            found = [("127.0.0.1", ())] * 3
        yield found


def _namespaces(tag, stack):
    subnet = f"198.18.{int(tag[2:4], 16)}"  # set aside for tests of networks by RFC 2544
    ip("link", "add", tag, "type", "bridge")
    stack.callback(ip, "link", "del", tag)
    ip("addr", "add", f"{subnet}.1/24", "dev", tag)
    ip("link", "set", tag, "up")
    found = []
    for number in (2, 3, 4):
        name, address = f"{tag}{number}", f"{subnet}.{number}"
        ip("netns", "add", name)
        stack.callback(ip, "netns", "del", name)
        ip("link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
        ip("link", "set", name, "master", tag, "up")
        ip("-n", name, "addr", "add", f"{address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            ip("-n", name, "link", "set", device, "up")
        found.append((address, (shutil.which("ip"), "netns", "exec", name)))
    return found


def test_a_flow_runs_on_separate_hosts(hosts, tmp_path):
    mf.range(50_000).with_columns(k=mf.col("id") % 999).write_parquet(tmp_path / "rows", p=4)
    flow = mf.read_parquet(tmp_path / "rows").group_by("k").agg(total=("id", "sum")).sort("total")
    with (
        scheduler(tmp_path, *hosts[0]) as (client, _),
        worker(client, *hosts[1]),
        worker(client, *hosts[2]),
    ):
        client.wait_for_workers(2, timeout=60)
        run = run_checked(flow, 8, client=client)
        assert run.partitions() == flow.plan(8).run().partitions()
        assert run.report.to_dict()["run"]["crossed_bytes"] > 0


def impostor(folder, source):
    """Options for a worker that finds `source` in the place of mpcflow."""
    package = folder / uuid.uuid4().hex / "mpcflow"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(source)
    return {"cwd": package.parent, "env": os.environ | {"PYTHONPATH": str(package.parent)}}


def test_a_cluster_that_cannot_work_says_why(tmp_path):
    flow = mf.range(9).shuffle("id")
    with scheduler(tmp_path) as (client, started):
        with (
            dask.config.set({"mpcflow.worker-timeout": "0.2s"}),
            pytest.raises(mf.MpcflowError, match=r"no workers.*dask worker tcp://"),
        ):
            flow.collect(client=client)
        for source, message in [
            ("raise ImportError", "cannot import mpcflow"),
            ("__version__ = '0.0.1'", "has mpcflow 0.0.1, but the client has"),
        ]:
            with worker(client, **impostor(tmp_path, source)):
                client.wait_for_workers(1, timeout=60)
                with pytest.raises(mf.MpcflowError, match=f"worker tcp://.*{message}"):
                    flow.collect(client=client)
            wait_until(lambda: not client.nthreads())
        started.kill()
        with pytest.raises(mf.MpcflowError, match="scheduler"):
            flow.collect(client=client)
