"""Having Dask run a job, and noting the size of each partition that a shuffle delivers."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from dask.dataframe.multi import merge_chunk
from dask.task_spec import Task, TaskRef

from mpcflow.dask_jobs.frames import size_of
from mpcflow.dask_jobs.graphs import Graph, partitions_of
from mpcflow.dask_jobs.plan.expressions import DESTINATION, Expr, inputs_first, readers_of
from mpcflow.dask_jobs.plan.job import SIDES, Job, Stage
from mpcflow.dask_jobs.plan.lowering import Quantiles, Unplanned
from mpcflow.predict.forecast import Load
from mpcflow.runtime.executors.executor import Executor, Key


@dataclass(frozen=True)
class Measurement:
    """The loads of a job's stages, by name, and of its `output`, but for what was not run."""

    job: Job
    stages: Mapping[str, Load]
    output: Load | None
    input: Mapping[str, np.ndarray | None]
    seconds: float


def measure(job: Job, executor: Executor, spared: Collection[str]) -> Measurement:
    """Run `job`, but not the merges that are named `spared` nor what follows. No row is kept."""
    started, graph = time.perf_counter(), Graph(job.root)
    merges = {each.expr._name for each in job.operators if each.name in spared}

    def runs(expr: Expr) -> bool:
        stand_ins = Quantiles | Unplanned
        return not any(x._name in merges or isinstance(x, stand_ins) for x in inputs_first(expr))

    inboxes: dict[str, list[Key]] = {}
    asked = {s: _sizes(graph, s, inboxes) for s in job.stages.values() if runs(s.sender)}
    result = graph.apply(size_of, partitions_of(job.root)) if runs(job.root) else []
    readers = {
        each._name: graph.apply(size_of, partitions_of(each)) for each in readers_of(job.root)
    }
    keys = [key for each in [*asked.values(), result, *readers.values()] for key in each]
    found, _ = graph.run(executor, keys)
    stages = {}
    for stage, each in asked.items():
        sizes = [found[key] for key in each]
        everywhere = [np.sum(sizes, axis=0)] * stage.receiver.npartitions
        stages[stage.name] = _load(sizes if stage.routed else everywhere)
    output = _load([found[key] for key in result]) if result else None
    read = {
        job.sources[name]: np.sum([found[k] for k in each], axis=0)
        for name, each in readers.items()
    }
    return Measurement(job, stages, output, read, time.perf_counter() - started)


def _sizes(graph: Graph, stage: Stage, inboxes: dict[str, list[Key]]) -> list[Key]:
    """Tasks that size each partition that the stage delivers; for a broadcast, those it sends."""
    if stage.routed is None:
        return graph.apply(size_of, partitions_of(stage.sender))
    if stage.side is None:
        return graph.apply(_size_as_delivered, partitions_of(stage.receiver))
    merge = stage.receiver
    if merge._name not in inboxes:
        inboxes[merge._name] = _cut_in_two(graph, merge)
    return graph.apply(
        size_of, graph.apply(itemgetter(SIDES.index(stage.side)), inboxes[merge._name])
    )


def _cut_in_two(graph: Graph, merge: Expr) -> list[Key]:
    """A P2P merge fetches both sides and joins them in one task. This makes it two."""
    fetched = []
    join = partial(_join, merge.kwargs | {"result_meta": merge._meta})
    for i, part in enumerate(merge._partitions):
        whole = graph.tasks[merge._name, part]
        fetch = Task((f"fetch-{merge._name}", i), _fetch, *whole.args[:5])
        graph.tasks[fetch.key] = fetch
        graph.tasks[merge._name, i] = Task((merge._name, i), join, TaskRef(fetch.key))
        fetched.append(fetch.key)
    return fetched


def _fetch(left: str, right: str, part: int, left_run: int, right_run: int) -> tuple[Any, Any]:
    from distributed.shuffle._core import get_worker_plugin

    fetch = get_worker_plugin().get_output_partition
    return fetch(left, left_run, part), fetch(right, right_run, part)


def _join(options: Mapping[str, Any], sides: tuple[Any, Any]) -> Any:
    return merge_chunk(*sides, **options)


def _size_as_delivered(partition: pd.DataFrame) -> tuple[int, int]:
    return size_of(partition.drop(columns=DESTINATION, errors="ignore"))


def _load(sizes: Sequence[Any]) -> Load:
    rows, n_bytes = np.array(sizes, np.int64).T
    return Load(rows=rows, bytes=n_bytes)
