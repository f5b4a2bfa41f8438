"""mpcflow against Dask DataFrame, PySpark and DuckDB, from Parquet files to the answer.

    python -m benchmarks.speed [--jobs join sort] [--engines mpcflow Dask] [--scale 0.1]

Each engine does each job in a process of its own: once cold, then three times warm. It exits with
an error if the answers differ.
"""

import argparse
import contextlib
import json
import math
import re
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.speed_data import TPCH_TABLES, data_folder, prepare
from benchmarks.speed_engines import ENGINES

WARM_RUNS = 3
# For each job: the engines' method, its tables, and its other arguments.
JOBS: dict[str, tuple[str, tuple[str, ...], tuple[Any, ...]]] = {
    "join": ("join", ("facts", "keys"), (False,)),
    "join-zipf": ("join", ("zipf_facts", "keys"), (False,)),
    "sort": ("sort", ("facts",), ()),
    "group-by": ("group", ("facts",), (False,)),
    "join-wide": ("join", ("wide_facts", "wide_keys"), (True,)),
    "sort-wide": ("sort", ("wide_facts",), ()),
    "group-by-wide": ("group", ("wide_facts",), (True,)),
    "triangles": ("triangles", ("edges",), ()),
    "tpch-3": ("q3", ("customer", "orders", "lineitem"), ()),
    "tpch-5": ("q5", TPCH_TABLES, ()),
}


def time_job(engine_name: str, job: str, data: Path) -> dict[str, Any]:
    """The seconds of each run, and the answer. A sort's answer is its files."""
    method, tables, extra = JOBS[job]
    out = data / "sorted"
    arguments = [*(str(data / table) for table in tables), *extra]
    arguments += [str(out)] if method == "sort" else []
    seconds, answer = [], None
    with contextlib.closing(ENGINES[engine_name]()) as engine:
        for _ in range(1 + WARM_RUNS):
            _remove(out)
            started = time.perf_counter()
            answer = getattr(engine, method)(*arguments)
            seconds.append(time.perf_counter() - started)
    plain = [[v if isinstance(v, str) else float(v) for v in row] for row in answer or ()]
    return {"seconds": seconds, "answer": plain}


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _sorted_answer(out: Path) -> list[list[float]]:
    """The rows of the files, the sum of a column, and how many keys are out of order."""

    def numbers(file: Path) -> list[int]:
        return [int(digits) for digits in re.findall(r"\d+", file.name)]

    files = sorted(out.glob("*.parquet"), key=numbers) if out.is_dir() else [out]
    table = pa.concat_tables(pq.read_table(file, columns=["k", "a"]) for file in files)
    misplaced = pc.sum(pc.less(table["k"][1:], table["k"][:-1])).as_py()
    _remove(out)
    return [[table.num_rows, pc.sum(table["a"]).as_py(), misplaced]]


def measure(engine: str, job: str, data: Path) -> dict[str, Any]:
    """`time_job` in a new process, with the peak resident memory of it and of its children."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, "-m", "benchmarks.speed", "--data", data, "--child", engine, job]
        child, peak = psutil.Popen(command, stdout=output, stderr=errors), 0
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [child, *child.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in family))
            time.sleep(0.2)
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            sys.exit(f"{engine} failed on {job}:\n{errors.read()[-3000:]}")
        result = json.loads(output.read().splitlines()[-1])
    if JOBS[job][0] == "sort":
        result["answer"] = _sorted_answer(data / "sorted")
    return result | {"median": statistics.median(result["seconds"][1:]), "peak": peak}


def _agree(first: list[list[Any]], second: list[list[Any]]) -> bool:
    values = [[value for row in answer for value in row] for answer in (first, second)]
    return len(values[0]) == len(values[1]) and all(
        a == b if isinstance(a, str) else math.isclose(a, b, rel_tol=1e-12)
        for a, b in zip(*values, strict=True)
    )


def _print_tables(results: dict[str, dict[str, dict[str, Any]]], engines: list[str]) -> None:
    def table(title: str, cell: Any) -> None:
        print(f"\n{title}\n\n| job | {' | '.join(engines)} |\n|---|{'---:|' * len(engines)}")
        for job, row in results.items():
            print(f"| {job} | {' | '.join(cell(row[name], row[engines[0]]) for name in engines)} |")

    def warm(result: dict[str, Any], first: dict[str, Any]) -> str:
        ratio = "" if result is first else f" ({result['median'] / first['median']:.1f}×)"
        return f"{result['median']:.2f}{ratio}"

    table(f"Median warm seconds (and as a multiple of {engines[0]}'s)", warm)
    table(
        "First run's seconds / peak memory in GB",
        lambda result, _: f"{result['seconds'][0]:.1f} / {result['peak'] / 1e9:.1f}",
    )
    core = [row for job, row in results.items() if JOBS[job][0] in ("join", "sort", "group")]
    for name in engines[1:] if core else ():
        mean = statistics.geometric_mean(r[name]["median"] / r[engines[0]]["median"] for r in core)
        print(f"\nJoins, sorts and group-bys: {name} takes {mean:.2f}× as long (geometric mean).")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--scale", type=float, default=1.0, help="of the inputs (default 1)")
    parser.add_argument("--data", type=Path, help="where to keep the inputs")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(time_job(*options.child, options.data)))
        return

    data = options.data or data_folder(options.scale)
    results: dict[str, dict[str, dict[str, Any]]] = {}
    for job in options.jobs:
        prepare(data, options.scale, JOBS[job][1])
        row = results[job] = {}
        for engine in options.engines:
            row[engine] = measure(engine, job, data)
            runs = " ".join(f"{seconds:.2f}" for seconds in row[engine]["seconds"])
            print(f"{job:14}{engine:8} {runs}", file=sys.stderr)
            answers = row[options.engines[0]]["answer"], row[engine]["answer"]
            if not _agree(*answers):
                sys.exit(f"{job}: {options.engines[0]} and {engine} disagree: {answers}")
    _print_tables(results, options.engines)


if __name__ == "__main__":
    main()
