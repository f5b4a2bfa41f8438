"""The fixed costs: many servers, tiny flows, importing, compiling, and the size of graphs.

python -m benchmarks.overheads
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd

import mpcflow as mf
from benchmarks.speed.data import data_folder, prepare
from benchmarks.speed.engines import Mpcflow
from benchmarks.timing import medians


def compare(what: str, first: float, against: str, second: float) -> None:
    print(f"| {what} | {first:.3f} | {against} | {second:.3f} | {first / second:.2f} |", flush=True)


def python(code: str, **environment: str) -> Callable[[], object]:
    return lambda: subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, check=True
    )


def first_run(what: str, compiling: str) -> None:
    code = "import mpcflow as mf; mf.range(99).join(mf.range(99), 'id').sort('id').collect()"
    with tempfile.TemporaryDirectory() as cache:
        process = python(code, NUMBA_CACHE_DIR=cache, DASK_MPCFLOW__COMPILE=compiling)
        started = time.perf_counter()
        process()
        first = time.perf_counter() - started
        compare(what, *medians(process, runs=3), "the machine's first", first)


def three_rounds() -> tuple[Callable[[], object], Callable[[], object]]:
    rows = pd.DataFrame(np.random.default_rng(0).integers(100, size=(1000, 3)), columns=list("abc"))

    def ours() -> object:
        flow = mf.from_data(rows)
        for column in "abc":
            flow = flow.shuffle(column).map_partitions(lambda part: part, format="pandas")
        return flow.collect(p=4)

    def theirs() -> object:
        frame = dd.from_pandas(rows, npartitions=4)
        for column in "abc":
            frame = frame.shuffle(column).map_partitions(lambda part: part)
        return frame.compute()

    return ours, theirs


def graph_sizes(client: Any) -> None:
    """Tasks, and this process's CPU time, which is the scheduler's and the client's, by groups."""
    from mpcflow.runtime import layout

    def tasks_done() -> int:
        return client.cluster.scheduler.n_tasks

    print("\n| groups | tasks | scheduler's CPU seconds |\n|---:|---:|---:|")
    for groups in (32, 64, 128, 256, 512):
        # Tiny groups: the scheduler's work does not depend on how many rows a task has.
        layout._GROUP_BYTES = 8 * 64
        plan = mf.range(64 * groups).shuffle("id").plan(groups, predict="metadata")
        before, started = tasks_done(), time.process_time()
        plan.run()
        print(
            f"| {groups} | {tasks_done() - before} | {time.process_time() - started:.2f} |",
            flush=True,
        )


def main() -> None:
    data = data_folder()
    prepare(data, 1.0, ("facts", "keys"))
    print("| what | seconds | against | seconds | ratio |\n|---|---:|---|---:|---:|")
    ours, theirs = medians(python("import mpcflow"), python("import dask.dataframe"))
    compare("`import mpcflow`", ours, "`import dask.dataframe`", theirs)
    first_run("a new process's small join and sort", "auto")
    first_run("the same with compiled loops", "always")

    with closing(Mpcflow()) as engine:
        ours, theirs = medians(*three_rounds(), runs=9)
        compare("three rounds on 1,000 rows", ours, "Dask DataFrame", theirs)
        tables = str(data / "facts"), str(data / "keys")
        many, few = medians(*(lambda p=p: engine.join(*tables, False, p=p) for p in (256, 16)))
        compare("the join at p = 256", many, "p = 16", few)
        graph_sizes(engine.client)


if __name__ == "__main__":
    main()
