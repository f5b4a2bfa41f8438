"""Having Dask compute partitions, and look at each where it lies."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from dask.task_spec import Task, TaskRef

from mpcflow.base.errors import MpcflowError
from mpcflow.base.user_code import summary
from mpcflow.dask_jobs.plan.expressions import Expr
from mpcflow.runtime.executors.executor import Executor, Key
from mpcflow.runtime.progress import ignore
from mpcflow.runtime.task.failures import WorkersDied


class Graph:
    """The tasks of a lowered expression, and more that read their results."""

    def __init__(self, root: Expr) -> None:
        self.tasks: dict[Key, Any] = dict(root.__dask_graph__())

    def apply(self, function: Callable[..., Any], keys: Iterable[Key]) -> list[Key]:
        """Add a task that calls `function` on each of `keys`."""
        name = f"explain-{uuid.uuid4().hex}"
        added = [Task((name, i), function, TaskRef(key)) for i, key in enumerate(keys)]
        self.tasks.update((task.key, task) for task in added)
        return [task.key for task in added]

    def run(
        self, executor: Executor, fetch: Sequence[Key], keep: Sequence[Key] = ()
    ) -> tuple[dict[Key, Any], dict[Key, Any]]:
        """The values of `fetch`, and handles of `keep`. Only the tasks that they need are run."""
        try:
            return executor.run(self.tasks, fetch, keep, ignore)
        except WorkersDied as error:
            raise MpcflowError(
                f"workers keep dying on the job's task {error.task!r}, most often for want of "
                "memory. Use more partitions, or give the workers more memory."
            ) from error
        except MpcflowError:
            raise
        except Exception as error:  # the job's own code chooses what to raise
            raise MpcflowError(f"the job fails in Dask: {summary(error)}") from error


def partitions_of(expr: Expr) -> list[Key]:
    return [(expr._name, i) for i in range(expr.npartitions)]
