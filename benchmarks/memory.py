"""A join and a sort of four times the cluster's memory, and of a tenth of that.

    python -m benchmarks.memory [--gigabytes 8]

The cluster has two workers of one thread and 1 GB. It exits with an error if an answer is wrong or
a worker restarts. The tenth is timed before and after, as a machine's speed can drift.
"""

import argparse
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import mpcflow as mf
from benchmarks.speed_engines import start_cluster

PAYLOAD = [f"v{i}" for i in range(7)]
ROW_BYTES = 8 * (1 + len(PAYLOAD))
FILE_ROWS = 500_000
STRIDE = 2_654_435_761  # a prime: multiplying by it shuffles the keys


def write(folder: Path, rows: int, keys: int) -> None:
    """Row i has the key i·STRIDE mod `keys`, and i % 1000 in each payload column."""
    folder.mkdir()
    for start in range(0, rows, FILE_ROWS):
        ids = np.arange(start, min(rows, start + FILE_ROWS))
        table = pa.table({"k": ids * STRIDE % keys} | dict.fromkeys(PAYLOAD, ids % 1000))
        pq.write_table(table, folder / f"{start:012}.parquet", use_dictionary=PAYLOAD)


def payload_sum(rows: int) -> int:
    return rows // 1000 * 499_500 + sum(range(rows % 1000))


def join(folder: Path, facts: int, keys: int) -> bool:
    joined = mf.read_parquet(folder / "facts").join(mf.read_parquet(folder / "keys"), "k")
    sums = {name: (name, "sum") for name in joined.schema.names[1:]}
    (row,) = joined.agg(n=("*", "count"), **sums).collect().to_pylist()
    return [row["n"], row["v0"], row["v0_right"]] == [
        facts,
        payload_sum(facts),
        4 * payload_sum(keys),
    ]


def sort(folder: Path, facts: int, keys: int) -> bool:
    mf.read_parquet([folder / "facts", folder / "keys"]).sort("k").write_parquet(folder / "sorted")
    groups = [
        footer.row_group(i)
        for footer in map(pq.read_metadata, sorted((folder / "sorted").glob("*.parquet")))
        for i in range(footer.num_row_groups)
    ]
    ends = [end for g in groups for end in (g.column(0).statistics.min, g.column(0).statistics.max)]
    shutil.rmtree(folder / "sorted")
    return ends == sorted(ends) and sum(group.num_rows for group in groups) == facts + keys


def explode(folder: Path, facts: int, keys: int) -> bool:
    """A join with as much output as the others have input, into an aggregate and into files."""
    side = round(((facts + keys) * ROW_BYTES / 16) ** 0.5)
    left, right = (mf.range(side).with_columns(k=0).rename({"id": name}) for name in "ab")
    joined = left.join(right, "k").select("a", "b")
    (row,) = joined.agg(a=("a", "sum"), b=("b", "sum")).collect().to_pylist()
    written = joined.write_parquet(folder / "pairs").report.to_dict()["measured"]["OUT"]
    shutil.rmtree(folder / "pairs")
    return row["a"] == row["b"] == side * sum(range(side)) and written == side**2


def watched(job: Callable[[], bool], pids: list[int]) -> tuple[bool, float, list[int]]:
    """Whether the job's answer was right, its seconds, and each process's peak resident memory."""
    processes, peaks, done = (
        [psutil.Process(pid) for pid in pids],
        [0] * len(pids),
        threading.Event(),
    )

    def watch() -> None:
        while not done.wait(0.1) and all(process.is_running() for process in processes):
            peaks[:] = [
                max(most, p.memory_info().rss) for most, p in zip(peaks, processes, strict=True)
            ]

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    try:
        return job(), time.perf_counter() - started, peaks
    finally:
        done.set()


def measure(client: Any, gigabytes: float, jobs: list[Any], show: bool) -> dict[str, float]:
    keys = int(gigabytes * 1e9 / ROW_BYTES / 5)
    seconds = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write(folder / "facts", 4 * keys, keys)
        write(folder / "keys", keys, keys)
        for job in jobs:
            workers = sorted(client.run(os.getpid).values())
            right, took, peaks = watched(
                lambda job=job: job(folder, 4 * keys, keys), [os.getpid(), *workers]
            )
            if not right or sorted(client.run(os.getpid).values()) != workers:
                sys.exit(f"{job.__name__}: {'a worker restarted' if right else 'wrong answer'}")
            seconds[job.__name__] = took
            if show:
                memory = f"{max(peaks[1:]) / 1e6:.0f} | {peaks[0] / 1e6:.0f}"
                print(f"| {job.__name__} | {gigabytes:g} | {took:.1f} | {memory} |", flush=True)
    return seconds


def main() -> None:
    jobs = {job.__name__: job for job in (join, sort, explode)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    options = parser.parse_args()
    chosen = [jobs[name] for name in options.jobs]
    print("| job | GB | seconds | worker's peak MB | client's peak MB |\n|---|---:|---:|---:|---:|")
    with start_cluster(memory_limit="1GB") as client:
        measure(client, 0.02, chosen, show=False)  # loads the kernels
        before, large, after = (
            measure(client, options.gigabytes / n, chosen, show=True) for n in (10, 1, 10)
        )
    for name in options.jobs:
        ratio = 2 * large[name] / (before[name] + after[name])
        print(f"{name}: ten times the rows take {ratio:.1f} times as long")


if __name__ == "__main__":
    main()
