"""The small interface behind which graphs run, on Dask's threads or on a cluster."""

from __future__ import annotations

import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dask.delayed import Delayed
from dask.task_spec import Task, TaskRef

from mpcflow.runtime.layout import Resources
from mpcflow.runtime.metering.meter import Output
from mpcflow.runtime.progress import Tick, ignore
from mpcflow.runtime.task.inputs import Assignment
from mpcflow.runtime.task.pipeline import Pipeline
from mpcflow.runtime.tuning import Tuning

Key = Any  # a Dask key
Sealed = Callable[[Assignment, Sequence[Any]], Output]


class Executor(ABC):
    """Runs graphs. A result that it keeps is a handle: a future, or the value itself."""

    resources: Resources
    has_p2p: bool

    @property
    def shares_memory(self) -> bool:
        return self.resources.in_process

    @property
    @abstractmethod
    def is_warm(self) -> bool:
        """Whether an earlier job has made the workers load compiled loops."""

    @abstractmethod
    def seal(self, pipeline: Pipeline, tuning: Tuning) -> Sealed:
        """The pipeline as it goes into a task."""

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


def is_future(value: object) -> bool:
    return "distributed" in sys.modules and isinstance(value, sys.modules["distributed"].Future)


def run_task(sealed: Sealed, task: Assignment, values: Sequence[Any], *waits: object) -> Output:
    """One task of a step."""
    return sealed(task, values)
