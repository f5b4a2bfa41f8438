"""The Dask clients that the command line opens. Each is the current one while it is open."""

from __future__ import annotations

import contextlib
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from multiprocessing import forkserver
from typing import TYPE_CHECKING

import dask

from mpcflow.base.errors import MpcflowError

if TYPE_CHECKING:
    from distributed import Client


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[Client | None]:
    """A client of the scheduler at `address`. With no address None, which means threads."""
    if address is None:
        yield None
        return
    from distributed import Client

    try:
        client = Client(address, timeout=dask.config.get("mpcflow.connect-timeout", "10s"))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise MpcflowError(
            f"cannot reach a Dask scheduler at {address}: {error}. Give the address that "
            "`dask scheduler` prints, or leave --scheduler out to run on threads."
        ) from None
    with client:
        yield client


@contextlib.contextmanager
def local_cluster(processes: int) -> Iterator[Client]:
    """A quiet cluster that only this machine can reach."""
    # A terminal sends Ctrl-C to the workers too, and each would print a traceback. They inherit
    # that it is ignored, and are closed from here.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        method = _start_fork_server() if sys.platform == "linux" else "spawn"
        from distributed import Client, LocalCluster

        with dask.config.set({"distributed.worker.multiprocessing-method": method}):
            cluster = LocalCluster(
                n_workers=processes,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                # Even without a dashboard, the scheduler would serve HTTP on port 8787.
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
            )
    finally:
        signal.signal(signal.SIGINT, handler)
    gc.freeze()  # or each collection, and the exit, would walk all that has been imported
    with cluster, Client(cluster) as client:
        yield client


def _start_fork_server() -> str:
    """Import once for all workers, which takes longer than a small job. Gives the start method."""
    # The server would look for modules in the current folder, and not where this process does.
    os.environ.update(PYTHONSAFEPATH="1", PYTHONPATH=os.pathsep.join(sys.path))
    forkserver.set_forkserver_preload(["distributed", "mpcflow.cli", "pandas"])  # Arrow uses pandas
    forkserver.ensure_running()
    return "forkserver"
