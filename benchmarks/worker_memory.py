"""The memory that a plan predicts for a worker, beside the peak that its run reaches.

    python -m benchmarks.worker_memory [--flows NAME ...]

Every flow reads or makes 1 GB or more, on fresh worker processes. The peak is the most resident
memory that any of them had, planning included, as Linux counts it. It exits with an error unless
the prediction is at least the peak for 90% of the flows, and at the median at most twice it.
"""

import argparse
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from distributed import Client

import mpcflow as mf
from mpcflow import col

ROWS, FILES = 8_000_000, 16
VALUES = [f"v{i}" for i in range(14)]
SUMS = {name: (name, "sum") for name in ["id", "k", *VALUES]}


def write_inputs(folder: Path) -> None:
    """Tables of 1 GB each in memory, and `keys`, which has 160 MB and a row for each `k`."""
    rng, rows = np.random.default_rng(0), ROWS // FILES
    noise = {name: rng.random(rows) for name in VALUES}
    small = dict.fromkeys(VALUES, np.arange(rows) % 1000)
    text = pa.array([f"{n:0112}" for n in range(1000)]).take(np.arange(rows) % 1000)
    tables = {"ints": small, "floats": noise, "text": {"text": text}}
    for name in [*tables, "keys", "csv"]:
        (folder / name).mkdir()
    for file in range(FILES):
        ids = np.arange(file * rows, (file + 1) * rows)
        keys = {"id": ids, "k": ids * 2_654_435_761 % (ROWS // 4)}
        for name, columns in tables.items():
            repeating = [] if name == "floats" else list(columns)
            path = folder / name / f"{file:02}.parquet"
            pq.write_table(pa.table(keys | columns), path, use_dictionary=repeating)
        pyarrow.csv.write_csv(pa.table(keys | {"text": text}), folder / "csv" / f"{file:02}.csv")
    ids = np.arange(ROWS // 4)
    labels = {f"w{i}": ids % 100 for i in range(9)}
    pq.write_table(pa.table({"k": ids} | labels), folder / "keys" / "0.parquet")


class Inputs:
    def __init__(self, folder: Path) -> None:
        self.ints, self.floats, self.text, self.keys = (
            mf.read_parquet(folder / name) for name in ("ints", "floats", "text", "keys")
        )
        self.csv = mf.read_csv(folder / "csv", types={"text": "string"})


@dataclass(frozen=True)
class Case:
    """A flow on `workers` of `threads` and `gigabytes` each. Its result is kept, or written."""

    flow: Callable[[Inputs], mf.Flow]
    workers: int
    threads: int
    gigabytes: int
    p: int | None = None
    written: bool = False
    held_out: bool = False  # from the first fit of the model's constants


def centred(frame: Any) -> Any:
    frame[VALUES] = frame[VALUES] - frame.groupby("k")[VALUES].transform("mean")
    return frame


def longest(frame: Any) -> Any:
    return frame.assign(n=frame["text"].str.len()).nlargest(5, "n")


def ranked(table: pa.Table) -> pa.Table:
    return table.take(pc.sort_indices(table["v0"])).slice(0, 10)


def doubled(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: np.repeat(values, 2) for name, values in columns.items()}


def skewed(flow: mf.Flow) -> mf.Flow:
    """Two rows in five have one key."""
    return flow.with_columns(k=mf.when(col("id") % 5 < 2, 0).otherwise(col("k")))


def pairs(data: Inputs) -> mf.Flow:
    left, right = (
        mf.range(260_000).with_columns(k=col("id") % 1000).rename({"id": name}) for name in "ab"
    )
    return left.join(right, "k").select("a", "b")


def used_twice(data: Inputs) -> mf.Flow:
    rows = data.ints.shuffle("k")
    return rows.join(rows.group_by("k").agg(n=("*", "count")), "k").agg(**SUMS, n=("n", "sum"))


def turn(state: mf.Flow) -> mf.Flow:
    return state.with_columns(k=col("k") + 1).shuffle("k")


def hash_join(flow: mf.Flow, keys: mf.Flow) -> mf.Flow:
    return flow.join(keys, "k", strategy="hash")


CASES = {
    "join, sum": Case(lambda d: hash_join(d.ints, d.keys).agg(**SUMS), 2, 1, 2),
    "join": Case(lambda d: hash_join(d.ints, d.keys), 2, 1, 8),
    "broadcast join": Case(
        lambda d: d.ints.join(d.keys, "k", strategy="broadcast"), 2, 1, 4, held_out=True
    ),
    "sort, small workers": Case(lambda d: d.ints.sort("k"), 2, 1, 1, written=True),
    "sort, two threads": Case(lambda d: d.floats.sort("v0"), 2, 2, 4),
    "sort, p = 4": Case(lambda d: d.ints.sort("k"), 2, 1, 8, p=4, written=True, held_out=True),
    "few groups": Case(lambda d: d.ints.group_by("v0").agg(**_without("v0")), 2, 1, 2),
    "many groups": Case(lambda d: d.floats.group_by("k").agg(**_without("k")), 2, 1, 4),
    "distinct text": Case(lambda d: d.text.distinct(), 2, 1, 2, held_out=True),
    "pandas, p = 8": Case(
        lambda d: d.floats.shuffle("k").map_partitions(centred, format="pandas"), 2, 1, 4, p=8
    ),
    "heavy key, function": Case(
        lambda d: skewed(d.floats).shuffle("k").map_partitions(ranked), 2, 1, 4
    ),
    "pandas on text": Case(
        lambda d: d.text.map_partitions(longest, format="pandas"), 1, 2, 4, p=8, held_out=True
    ),
    "text, spilled": Case(lambda d: d.text.shuffle("k"), 2, 1, 1),
    "filter, four threads": Case(lambda d: d.floats.filter(col("v0") < 0.5), 1, 4, 4, written=True),
    "heavy key, join": Case(
        lambda d: hash_join(skewed(d.ints), d.keys).agg(**SUMS), 3, 1, 2, held_out=True
    ),
    "loop": Case(lambda d: d.ints.iterate(turn, max_turns=3), 2, 1, 8),
    "narrow rows": Case(
        lambda d: mf.range(125_000_000).shuffle("id").agg(n=("id", "max")), 2, 1, 8
    ),
    "CSV": Case(lambda d: d.csv.shuffle("k").agg(n=("text", "max")), 2, 1, 2, held_out=True),
    "many pairs": Case(pairs, 2, 1, 4),
    "used twice": Case(used_twice, 2, 1, 6),
    "window": Case(
        lambda d: d.ints.with_columns(total=col("v0").sum().over("v1", order_by="k")),
        2,
        1,
        4,
        p=16,
        written=True,
        held_out=True,
    ),
    "growing function": Case(
        lambda d: d.ints.map_partitions(doubled, format="numpy").shuffle("id").agg(**SUMS),
        2,
        2,
        3,
        held_out=True,
    ),
}


def _without(key: str) -> dict[str, tuple[str, str]]:
    return {name: (name, "max") for name in SUMS if name != key}


def peak() -> int:
    """The most resident memory that this process has had."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(case: Case, folder: Path) -> tuple[Any, int]:
    """The case's plan, and the highest peak of its workers."""
    with Client(
        n_workers=case.workers,
        threads_per_worker=case.threads,
        memory_limit=f"{case.gigabytes}GB",
        dashboard_address=None,
        silence_logs=40,
    ) as client:
        workers = client.nthreads().keys()
        plan = case.flow(Inputs(folder)).plan(case.p)
        if case.written:
            plan.write_parquet(folder / "result")
            shutil.rmtree(folder / "result")
        else:
            plan.run()
        peaks = client.run(peak)
        if peaks.keys() != workers:
            sys.exit("a worker restarted")
        return plan, max(peaks.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--flows", nargs="+", choices=CASES, default=list(CASES))
    ratios = []
    names = parser.parse_args().flows
    print("| flow | workers × threads, memory | predicted MB | peak MB | ratio |")
    print("|---|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        for name in names:
            case = CASES[name]
            plan, measured = measure(case, Path(scratch))
            predicted = plan.to_dict()["memory"]["if_written" if case.written else "per_worker"]
            ratios.append(predicted / measured)
            print(
                f"| {name}{' (held out)' * case.held_out} "
                f"| {case.workers} × {case.threads}, {case.gigabytes} GB "
                f"| {predicted / 1e6:,.0f} | {measured / 1e6:,.0f} | {ratios[-1]:.2f} |",
                flush=True,
            )
    enough, median = sum(ratio >= 1 for ratio in ratios), statistics.median(ratios)
    print(f"\nAt least the peak in {enough} of {len(ratios)}; the median ratio is {median:.2f}.")
    sys.exit(enough < 0.9 * len(ratios) or median > 2)


if __name__ == "__main__":
    main()
