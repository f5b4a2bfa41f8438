"""The executor for when there is no cluster."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask

from mpcflow.compute.jit.decorator import compiled_loops, loops_run
from mpcflow.runtime.executors.executor import Executor, Key, Sealed
from mpcflow.runtime.layout import Resources
from mpcflow.runtime.metering.meter import Output
from mpcflow.runtime.progress import Tick, say_compiling
from mpcflow.runtime.task.inputs import Assignment
from mpcflow.runtime.task.pipeline import Pipeline
from mpcflow.runtime.tuning import Tuning


class Threads(Executor):
    """Dask's threaded scheduler, in this process."""

    has_p2p = False

    def __init__(self) -> None:
        from dask.system import CPU_COUNT
        from distributed.system import MEMORY_LIMIT

        threads = dask.config.get("num_workers", None) or CPU_COUNT
        self.resources = Resources(1, threads, MEMORY_LIMIT, in_process=True)

    @property
    def is_warm(self) -> bool:
        return loops_run() > 0

    def seal(self, pipeline: Pipeline, tuning: Tuning) -> Sealed:
        def run_here(task: Assignment, values: Sequence[Any]) -> Output:
            with compiled_loops(tuning.compiles, announce=say_compiling):
                return pipeline(task, values, "threads")

        return run_here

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
