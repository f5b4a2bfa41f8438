"""The default join's measured loads beside its bounds, on uniform, skewed and real keys.

    python -m benchmarks.join_loads [--data FOLDER] [--predict MODE ...] [-p P ...]

It must take one data round, with L_data ≤ 2·(IN/p + √(OUT/p)), and leave no server more than
2·(IN + OUT)/p rows. The exit status is 1 if a run misses. FOLDER holds openflights/routes.dat
and SNAP's edge lists in graphs/.
"""

import argparse
import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import mpcflow as mf
from mpcflow.logical.lowering import Context, lower, node_of

ROWS = 500_000
# A larger result is counted from the keys in each inbox, and not built.
MOST_BUILT = 10**8


@dataclass(frozen=True)
class Case:
    """The keys of a join's two sides."""

    name: str
    left: pa.Array | np.ndarray
    right: pa.Array | np.ndarray
    how: str = "inner"


@dataclass(frozen=True)
class Outcome:
    """A run's figures. `load` and `output` are the heaviest server's, as parts of their limits."""

    strategy: str
    size: int
    result: int
    data_rounds: int
    load: float
    output: float

    @property
    def holds(self) -> bool:
        return self.data_rounds == 1 and self.load <= 1 and self.output <= 1


def made_up(rows: int = ROWS, seed: int = 0) -> Iterator[Case]:
    """Joins of `rows` rows a side."""
    rng = np.random.default_rng(seed)

    def zipf(exponent: float) -> np.ndarray:
        weights = np.arange(1, rows + 1) ** -exponent
        counts = rng.multinomial(rows, weights / weights.sum())
        return rng.permutation(np.repeat(np.arange(rows), counts))

    unique = rng.permutation(rows)
    yield Case("uniform", rng.integers(rows, size=rows), rng.integers(rows, size=rows))
    yield Case("uniform, 2,000 keys", *rng.integers(2000, size=(2, rows)))
    for exponent in (0.8, 1.2, 2.0):
        yield Case(f"Zipf {exponent}, left", zipf(exponent), unique)
        yield Case(f"Zipf {exponent}, right", rng.integers(rows, size=rows), zipf(exponent))
        yield Case(f"Zipf {exponent}, both", zipf(exponent), zipf(exponent))
        yield Case(f"Zipf {exponent}, both, sorted", *np.sort([zipf(exponent), zipf(exponent)]))
        yield Case(f"Zipf {exponent}, both, unrelated", zipf(exponent), unique[zipf(exponent)])
    yield Case("one key", *np.zeros((2, rows), np.int64))
    among_unique = np.maximum(np.arange(rows), 999)
    yield Case("one key 1,000 times", among_unique, rng.permutation(among_unique))
    yield Case("90% null", pa.array(unique, mask=rng.random(rows) < 0.9), unique, "left")


def two_legs(routes: Path) -> Case:
    """OpenFlights routes, joined where one ends and the next starts."""
    table = pa.csv.read_csv(routes, pa.csv.ReadOptions(autogenerate_column_names=True))
    return Case("two-leg trips", table["f4"], table["f2"])


def two_steps(edges: Path) -> Case:
    """A graph's paths of two edges."""
    sources, targets = np.loadtxt(edges, np.int64, unpack=True)
    return Case(f"two steps, {edges.stem}", targets.copy(), sources.copy())


def count_result(left: pa.Table, right: pa.Table, how: str = "inner") -> int:
    """The rows of a join on k, from how often each key occurs."""
    left, right = (side.group_by("k").aggregate([([], "count_all")]) for side in (left, right))
    both = left.join(right, "k", join_type="left outer", right_suffix="_right")
    partners = both["count_all_right"].fill_null(int(how == "left")).to_numpy()
    return int(both["count_all"].to_numpy() @ partners)


def measure(case: Case, p: int, predict: str) -> Outcome:
    """Run the case's join with the default strategy."""
    left, right = pa.table({"k": case.left}), pa.table({"k": case.right})
    size, result = left.num_rows + right.num_rows, count_result(left, right, case.how)
    flow = mf.from_data(left).join(mf.from_data(right), "k", how=case.how)
    plan = flow.plan(p, predict=predict)
    routers = {s["name"]: s["router"] for each in plan.to_dict()["rounds"] for s in each["stages"]}
    strategy = "skew" if "join.layout" in routers else "hash" if len(routers) > 1 else "broadcast"
    if result <= MOST_BUILT:
        report = plan.run().report.to_dict()
        outputs = report["output"]["measured"]["rows"]
    else:
        joined = node_of(lower(node_of(flow), Context(p)).named(strategy).flow)
        counts = mf.Flow(joined.inputs[0]).map_partitions(
            lambda left, right: {"rows": [count_result(left, right, case.how)]},
            mf.Flow(joined.inputs[1]),
            schema={"rows": pa.int64()},
        )
        run = counts.plan(p, predict="metadata").run()
        report, outputs = run.report.to_dict(), run.to_arrow()["rows"].to_pylist()
    if sum(outputs) != result:
        raise AssertionError(f"{case.name}: {sum(outputs):,} rows, but {result:,} are right")
    measured = report["measured"]
    load = measured["L_data"] / (2 * (size / p + math.sqrt(result / p)))
    output = max(outputs) / (2 * (size + result) / p)
    return Outcome(strategy, size, result, measured["r_data"], load, output)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the folder of real data")
    parser.add_argument("--predict", nargs="+", default=["scan", "sample", "metadata"])
    parser.add_argument("-p", nargs="+", type=int, default=[16, 64, 256])
    options = parser.parse_args()
    cases = list(made_up())
    if options.data:
        cases.append(two_legs(options.data / "openflights" / "routes.dat"))
        cases += map(two_steps, sorted(options.data.glob("graphs/*.txt")))

    line = "{:29} {:>9} {:>15} {:>4} {:8} {:8} {:>6} {:>6} {}".format
    print("The last two columns are the heaviest server's load and output, over their limits.")
    print(line("keys", "IN", "OUT", "p", "predict", "strategy", "load", "output", ""))
    misses = 0
    for case, p, predict in itertools.product(cases, options.p, options.predict):
        got = measure(case, p, predict)
        misses += not got.holds
        sizes, ratios = (
            (f"{got.size:,}", f"{got.result:,}"),
            (f"{got.load:.2f}", f"{got.output:.2f}"),
        )
        print(
            line(case.name, *sizes, p, predict, got.strategy, *ratios, "" if got.holds else "MISS"),
            flush=True,
        )
    print(f"{misses} runs missed." if misses else "Every run kept to its bounds.")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
