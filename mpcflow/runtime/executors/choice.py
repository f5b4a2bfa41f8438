"""Which executor a plan uses."""

from __future__ import annotations

import sys
from typing import Any

from mpcflow.base.errors import MpcflowError
from mpcflow.runtime.executors.executor import Executor
from mpcflow.runtime.executors.threads import Threads


def executor_for(client: Any) -> Executor:
    """The given client, else the current one, else threads."""
    if client is None and "distributed" in sys.modules:
        try:
            client = sys.modules["distributed"].get_client()
        except ValueError:
            client = None
    if client is None:
        return Threads()

    from distributed import Client

    from mpcflow.runtime.executors.cluster import Cluster

    if not isinstance(client, Client):
        raise MpcflowError(
            f"client is {client!r}, but must be a dask.distributed.Client. "
            "Client(cluster) or Client(address) makes one."
        )
    return Cluster(client)
