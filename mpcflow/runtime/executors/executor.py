"""Executors: Dask's threaded scheduler, or a cluster, behind one small interface."""

from __future__ import annotations

import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask
from dask.delayed import Delayed
from dask.task_spec import Task, TaskRef

from mpcflow.base.errors import MpcflowError
from mpcflow.runtime.layout import Resources
from mpcflow.runtime.metering.meter import Output
from mpcflow.runtime.task.inputs import Assignment
from mpcflow.runtime.task.pipeline import Pipeline

Key = Any  # a Dask key
Tick = Callable[[Hashable], None]


def ignore(key: Hashable) -> None:
    """The tick for work that nobody watches."""


class Executor(ABC):
    """Runs graphs. A result that it keeps is a handle: a future, or the value itself."""

    resources: Resources
    shares_memory: bool
    has_p2p: bool

    def seal(self, pipeline: Pipeline) -> Any:
        """The pipeline as it goes into a task."""
        return pipeline

    def refer(self, value: Any, tasks: dict[Key, Any]) -> Any:
        """A task's argument for a handle, a Delayed or a plain value."""
        if isinstance(value, Delayed):
            if value.key not in tasks:
                tasks.update(value.__dask_graph__())
            return TaskRef(value.key)
        return value.result() if is_future(value) else value

    def call(self, calls: Sequence[tuple[Callable[[Any], Any], Any]]) -> list[Any]:
        """Each `function(value)` for (function, handle), computed where the value lies."""
        tasks: dict[Key, Any] = {}
        name = f"fetch-{uuid.uuid4().hex}"
        keys = [(name, number) for number in range(len(calls))]
        for key, (function, handle) in zip(keys, calls, strict=True):
            tasks[key] = Task(key, function, self.refer(handle, tasks))
        found = self.run(tasks, keys, [], ignore)[0] if keys else {}
        return [found[key] for key in keys]

    @abstractmethod
    def run(
        self,
        tasks: Mapping[Key, Any],
        fetch: Sequence[Key],
        keep: Sequence[Key],
        tick: Tick,
        *,
        pinned: bool = False,
    ) -> tuple[dict[Key, Any], dict[Key, Any]]:
        """The values of `fetch` and handles of `keep`. `tick(key)` as each of `fetch` is done.

        With `pinned`, each group's tasks are wished onto one thread of the cluster.
        """

    @abstractmethod
    def gather(self, handles: Sequence[Any]) -> list[Any]:
        """The values behind handles."""


class Threads(Executor):
    """Dask's threaded scheduler, in this process."""

    shares_memory = True
    has_p2p = False

    def __init__(self) -> None:
        from dask.system import CPU_COUNT
        from distributed.system import MEMORY_LIMIT

        threads = dask.config.get("num_workers", None) or CPU_COUNT
        self.resources = Resources(1, threads, MEMORY_LIMIT)

    def run(
        self,
        tasks: Mapping[Key, Any],
        fetch: Sequence[Key],
        keep: Sequence[Key],
        tick: Tick,
        *,
        pinned: bool = False,
    ) -> tuple[dict[Key, Any], dict[Key, Any]]:
        from dask.threaded import get

        def finished(key: Key, *state: object) -> None:
            tick(key)

        callbacks = [(None, None, None, finished, None)]
        pool, interrupted = ThreadPoolExecutor(self.resources.threads), False
        try:
            values, kept = get(tasks, [list(fetch), list(keep)], callbacks=callbacks, pool=pool)
        except KeyboardInterrupt:
            interrupted = True
            raise
        finally:  # after an error, no task may go on writing behind the caller's back
            pool.shutdown(wait=not interrupted, cancel_futures=True)
        return dict(zip(fetch, values, strict=True)), dict(zip(keep, kept, strict=True))

    def gather(self, handles: Sequence[Any]) -> list[Any]:
        return list(handles)


def is_future(value: object) -> bool:
    return "distributed" in sys.modules and isinstance(value, sys.modules["distributed"].Future)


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


def run_task(pipeline: Any, task: Assignment, values: Sequence[Any], *waits: object) -> Output:
    """One task of a step."""
    if isinstance(pipeline, Pipeline):
        return pipeline(task, values, "threads")
    return pipeline.run_on_worker(task, values)
