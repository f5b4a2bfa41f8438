"""L with all control stages, beside the data load, at the smallest input of the promise: IN = 4p².

    python -m benchmarks.control_loads [-p P ...] [--operators NAME ...] [--predict MODE]

L must be at most 3·L_data, and an operator that sorts must have L_data ≤ 1.2·IN/p. Each cell is
L / L_data, then L_data / (IN/p). The exit status is 1 if a run misses.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import mpcflow as mf
from mpcflow import col
from mpcflow.operators import band_join

# Keys below `rows`, for so many rows.
KEYS: dict[str, Callable[[int, np.random.Generator], np.ndarray]] = {
    "uniform": lambda rows, rng: rng.integers(rows, size=rows),
    "Zipf": lambda rows, rng: rng.zipf(1.2, rows) % rows,
    "one key": lambda rows, rng: np.zeros(rows, np.int64),
    "sorted": lambda rows, rng: np.arange(rows),
}
INPUTS = (*KEYS, "lopsided")
HOLDERS = 3  # the servers that have the rows of a lopsided input


def make_input(kind: str, rows: int, p: int) -> mf.Flow:
    """Keys `k` of this kind, and uniform values `v`."""
    rng = np.random.default_rng(0)
    if kind != "lopsided":
        return mf.from_data({"k": KEYS[kind](rows, rng), "v": rng.integers(rows, size=rows)})

    def generate(part: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        own = [number for number in part["id"].tolist() if number < HOLDERS]
        size = len(own) * -(-rows // HOLDERS)
        k, v = np.random.default_rng([1, *own]).integers(rows, size=(2, size))
        return {"k": k, "v": v}

    return mf.range(p).map_partitions(generate, format="numpy")


def unique(rows: int, name: str = "k") -> mf.Flow:
    return mf.range(rows).rename({"id": name})


@dataclass(frozen=True)
class Operator:
    """`build(flow, rows)` reads `inputs` flows of so many rows each, of which it is given one."""

    build: Callable[[mf.Flow, int], mf.Flow]
    inputs: int = 1
    sorts: bool = True


OPERATORS = {
    "sort": Operator(lambda flow, rows: flow.sort("k")),
    "window": Operator(
        lambda flow, rows: flow.with_columns(s=col("v").sum().over("k", order_by="v"))
    ),
    "median": Operator(lambda flow, rows: flow.group_by("k").agg(m=col("v").median())),
    "join_asof": Operator(
        lambda flow, rows: flow.join_asof(
            flow.rename({"v": "t"}), left_on="v", right_on="t", by="k"
        ),
        2,
    ),
    "skew join": Operator(
        lambda flow, rows: flow.join(unique(rows), "k", strategy="skew"), 2, sorts=False
    ),
    "band_join": Operator(
        lambda flow, rows: band_join(flow, unique(rows, "t"), left_on="k", right_on="t", within=1),
        2,
        sorts=False,
    ),
    "hypercube": Operator(
        lambda flow, rows: mf.multiway_join([flow, unique(rows)], strategy="hypercube"),
        2,
        sorts=False,
    ),
}


def make_flow(operator: str, kind: str, p: int) -> mf.Flow:
    """The operator on 4p² rows in all."""
    rows = 4 * p * p // OPERATORS[operator].inputs
    return OPERATORS[operator].build(make_input(kind, rows, p), rows)


def ratios(report: mf.Report, p: int) -> tuple[float, float]:
    """L / L_data, and L_data / (IN/p)."""
    measured = report.to_dict()["measured"]
    return measured["L"] / measured["L_data"], measured["L_data"] / (4 * p)


def holds(operator: str, control: float, data: float) -> bool:
    return control <= 3 and (data <= 1.2 or not OPERATORS[operator].sorts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-p", nargs="+", type=int, default=[64, 1024])
    parser.add_argument("--operators", nargs="+", choices=OPERATORS, default=list(OPERATORS))
    parser.add_argument("--predict", default="metadata", help="the plans' mode (default: metadata)")
    options = parser.parse_args()
    print("| operator | p |", " | ".join(INPUTS), "|")
    print("| --- | --: |" + " --: |" * len(INPUTS))
    misses = 0
    for operator in options.operators:
        for p in options.p:
            cells = []
            for kind in INPUTS:
                run = make_flow(operator, kind, p).plan(p, predict=options.predict).run()
                control, data = ratios(run.report, p)
                missed = not holds(operator, control, data)
                misses += missed
                cells.append(f"{control:.2f}, {data:.2f}" + " MISS" * missed)
            print(f"| {operator} | {p:,} |", " | ".join(cells), "|", flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
