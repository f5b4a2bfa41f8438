"""mpcflow against Dask DataFrame, PySpark and DuckDB, from Parquet files to the answer.

    python -m benchmarks.speed [--jobs join sort] [--engines mpcflow Dask] [--scale 0.1]

Each engine does each job in a process of its own: once cold, then three times warm. The engines
take turns, run by run, so that a slow spell of the machine falls on all. It exits with an error if
the answers differ.
"""

import argparse
import contextlib
import math
import re
import shutil
import statistics
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.contender import Contender, Turn, serve
from benchmarks.speed.data import data_folder, prepare
from benchmarks.speed.engines import ENGINES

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
    "window": ("window", ("events",), ()),
    "window-skewed": ("window", ("skewed_events",), ()),
    "as-of": ("as_of", ("events", "prices"), ()),
    "as-of-skewed": ("as_of", ("skewed_events", "skewed_prices"), ()),
    "median": ("median", ("events",), ()),
    "median-skewed": ("median", ("skewed_events",), ()),
}


def _serve(engine_name: str, job: str, data: Path) -> None:
    method, tables, extra = JOBS[job]
    arguments = [*(str(data / table) for table in tables), *extra]
    arguments += [str(data / "sorted")] if method == "sort" else []
    with contextlib.closing(ENGINES[engine_name]()) as engine:
        serve(lambda _: getattr(engine, method)(*arguments))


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
    return [[table.num_rows, pc.sum(table["a"]).as_py(), misplaced]]


def _turn(contender: Contender, job: str, out: Path, *, first: bool) -> Turn:
    _remove(out)
    turn = contender.take_turn(job)
    if first and JOBS[job][0] == "sort":
        turn = replace(turn, answer=_sorted_answer(out))
    _remove(out)
    return turn


def measure(engines: list[str], job: str, data: Path, runs: int) -> dict[str, dict[str, Any]]:
    """Each engine's seconds, their median when warm, its peak memory and its answer."""
    contenders, turns = {}, {}
    with contextlib.ExitStack() as stack:
        for name in engines:
            contenders[name] = Contender(
                name, "benchmarks.speed", "--data", data, "--child", name, job
            )
            stack.callback(contenders[name].close)
            turns[name] = [_turn(contenders[name], job, data / "sorted", first=True)]
        for _ in range(runs):
            for name, contender in contenders.items():
                turns[name].append(_turn(contender, job, data / "sorted", first=False))
    return {
        name: {
            "seconds": [turn.seconds for turn in taken],
            "median": statistics.median(turn.seconds for turn in taken[1:]),
            "peak": max(turn.peak for turn in taken),
            "answer": taken[0].answer,
        }
        for name, taken in turns.items()
    }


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
    parser.add_argument("--runs", type=int, default=3, help="warm runs (default 3)")
    parser.add_argument("--data", type=Path, help="where to keep the inputs")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        _serve(*options.child, options.data)
        return

    data = options.data or data_folder(options.scale)
    results: dict[str, dict[str, dict[str, Any]]] = {}
    for job in options.jobs:
        prepare(data, options.scale, JOBS[job][1])
        row = results[job] = measure(options.engines, job, data, options.runs)
        for engine in options.engines:
            runs = " ".join(f"{seconds:.2f}" for seconds in row[engine]["seconds"])
            print(f"{job:14}{engine:8} {runs}", file=sys.stderr)
            answers = row[options.engines[0]]["answer"], row[engine]["answer"]
            if not _agree(*answers):
                sys.exit(f"{job}: {options.engines[0]} and {engine} disagree: {answers}")
    _print_tables(results, options.engines)


if __name__ == "__main__":
    main()
