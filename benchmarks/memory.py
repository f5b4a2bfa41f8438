"""Joins, a sort, windows and a median of four times the cluster's memory, and of a tenth of that.

    python -m benchmarks.memory [--gigabytes 8] [--worker-memory 1GB] [--jobs window median]

The cluster has two workers of one thread. It exits with an error if an answer is wrong or a worker
restarts. The tenth is timed before and after, as a machine's speed can drift.
"""

import argparse
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import mpcflow as mf
from benchmarks.speed.engines import start_cluster
from mpcflow import col

PAYLOAD = [f"v{i}" for i in range(7)]
ROW_BYTES = 8 * (1 + len(PAYLOAD))
FILE_ROWS = 500_000
NOTE_BYTES, WIDE_FILE_ROWS = 1000, 25_000
STRIDE = 2_654_435_761  # a prime: multiplying by it shuffles the keys


def write(folder: Path, rows: int, keys: int) -> None:
    """Row i has the key i·STRIDE mod `keys`, and i % 1000 in each payload column."""
    folder.mkdir()
    for start in range(0, rows, FILE_ROWS):
        ids = np.arange(start, min(rows, start + FILE_ROWS))
        table = pa.table({"k": ids * STRIDE % keys} | dict.fromkeys(PAYLOAD, ids % 1000))
        pq.write_table(table, folder / f"{start:012}.parquet", use_dictionary=PAYLOAD)


def narrow_rows(folder: Path, gigabytes: float) -> tuple[int, int]:
    """Write the facts and their keys, and give the number of each."""
    keys = int(gigabytes * 1e9 / ROW_BYTES / 5)
    write(folder / "facts", 4 * keys, keys)
    write(folder / "keys", keys, keys)
    return 4 * keys, keys


def wide_rows(folder: Path, gigabytes: float) -> tuple[int]:
    """Write the times 0 to n - 1, shuffled, the even apart from the odd, and give n.

    All rows have the same `key` and the same long `note`.
    """
    half = int(gigabytes * 1e9 / NOTE_BYTES / 2)
    notes = pa.repeat("x" * NOTE_BYTES, WIDE_FILE_ROWS)
    for parity, name in enumerate(["even", "odd"]):
        (folder / name).mkdir()
        for start in range(0, half, WIDE_FILE_ROWS):
            times = np.arange(start, min(half, start + WIDE_FILE_ROWS)) * STRIDE % half * 2 + parity
            table = pa.table({"key": 0 * times, "time": times, "note": notes[: len(times)]})
            pq.write_table(table, folder / name / f"{start:012}.parquet", use_dictionary=False)
    return (2 * half,)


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


def windowed(folder: Path) -> mf.Flow:
    """A rank, a running sum and a lag, over one partition."""
    functions = {"rank": mf.rank(), "total": col("time").sum(), "before": col("time").lag()}
    rows = mf.read_parquet([folder / "even", folder / "odd"])
    return rows.with_columns(**{n: f.over("key", order_by="time") for n, f in functions.items()})


def window(folder: Path, rows: int) -> bool:
    at = col("time")
    right = (col("rank") == at + 1) & (2 * col("total") == at * (at + 1))
    counts = windowed(folder).agg(
        right=right.sum(), lags=(col("before") == at - 1).sum(), notes=col("note").count()
    )
    return counts.collect().to_pylist() == [{"right": rows, "lags": rows - 1, "notes": rows}]


def window_written(folder: Path, rows: int) -> bool:
    windowed(folder).write_parquet(folder / "ranked")
    at = np.arange(rows)
    before = pa.array(at - 1, mask=at == 0)
    wanted = pa.table({"time": at, "rank": at + 1, "total": at.cumsum(), "before": before})
    found = pq.read_table(folder / "ranked", columns=wanted.column_names)
    shutil.rmtree(folder / "ranked")
    return found.cast(wanted.schema).sort_by("time") == wanted


def median(folder: Path, rows: int) -> bool:
    """The key is the note, or else only a sliver of the input would be read."""
    groups = mf.read_parquet([folder / "even", folder / "odd"]).group_by("note")
    return groups.agg(m=col("time").median()).collect()["m"].to_pylist() == [(rows - 1) / 2]


def as_of(folder: Path, rows: int) -> bool:
    even = mf.read_parquet(folder / "even").rename({"time": "earlier", "note": "other"})
    joined = mf.read_parquet(folder / "odd").join_asof(
        even, left_on="time", right_on="earlier", by="key"
    )
    right = (col("earlier") == col("time") - 1) & (col("note") == col("other"))
    return joined.agg(right=right.sum()).collect().to_pylist() == [{"right": rows // 2}]


INPUTS = {
    **dict.fromkeys([join, sort, explode], narrow_rows),
    **dict.fromkeys([window, window_written, median, as_of], wide_rows),
}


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
    seconds = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        sizes = {writer: writer(folder, gigabytes) for writer in set(map(INPUTS.get, jobs))}
        for job in jobs:
            workers = sorted(client.run(os.getpid).values())
            right, took, peaks = watched(
                partial(job, folder, *sizes[INPUTS[job]]), [os.getpid(), *workers]
            )
            if not right or sorted(client.run(os.getpid).values()) != workers:
                sys.exit(f"{job.__name__}: {'a worker restarted' if right else 'wrong answer'}")
            seconds[job.__name__] = took
            if show:
                memory = f"{max(peaks[1:]) / 1e6:.0f} | {peaks[0] / 1e6:.0f}"
                print(f"| {job.__name__} | {gigabytes:g} | {took:.1f} | {memory} |", flush=True)
    return seconds


def main() -> None:
    jobs = {job.__name__: job for job in INPUTS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--worker-memory", default="1GB")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    options = parser.parse_args()
    chosen = [jobs[name] for name in options.jobs]
    print("| job | GB | seconds | worker's peak MB | client's peak MB |\n|---|---:|---:|---:|---:|")
    with start_cluster(memory_limit=options.worker_memory) as client:
        measure(client, 0.02, chosen, show=False)  # loads the kernels
        before, large, after = (
            measure(client, options.gigabytes / n, chosen, show=True) for n in (10, 1, 10)
        )
    for name in options.jobs:
        ratio = 2 * large[name] / (before[name] + after[name])
        print(f"{name}: ten times the rows take {ratio:.1f} times as long")


if __name__ == "__main__":
    main()
