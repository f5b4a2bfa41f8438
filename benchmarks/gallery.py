"""Every built-in operator on made-up input: its rounds, its bound and its measured load.

    python -m benchmarks.gallery [table] [triangles] [matmul] [components]

"table" prints the gallery. The other parts hold operators to their promised loads, on inputs too
large for the tests. With no part named, all run. The exit status is 1 if a figure misses.
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

import mpcflow as mf
from mpcflow.operators import band_join, connected_components, matmul

ROWS, P = 1_000_000, 64
PS = (16, 64, 256)


def uniform(rows: int, values: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(values, size=rows)


def zipf(rows: int, values: int, exponent: float = 1.2) -> np.ndarray:
    weights = np.arange(1, values + 1) ** -exponent
    return np.random.default_rng(1).choice(values, rows, p=weights / weights.sum())


def keyed(keys: np.ndarray) -> mf.Flow:
    return mf.from_data({"k": keys, "v": uniform(len(keys), len(keys), seed=2)})


def skewed(rows: int) -> mf.Flow:
    return keyed(zipf(rows, rows // 4))


def graph(ends: np.ndarray) -> mf.Flow:
    return mf.from_data({"src": ends[0], "dst": ends[1]})


def random_edges(edges: int, vertices: int) -> np.ndarray:
    return uniform(2 * edges, vertices).reshape(2, -1)


def hub_edges(edges: int) -> np.ndarray:
    """Edges from the smaller id to the larger, half of which touch the median vertex."""
    rng, ends = np.random.default_rng(3), random_edges(edges, edges)
    ends[0, : edges // 2], ends[1, : edges // 2] = edges // 2, rng.permutation(edges)[: edges // 2]
    return np.sort(rng.permutation(ends, axis=1), axis=0)


def pattern(ends: np.ndarray, atoms: str, strategy: str) -> mf.Flow:
    edges = graph(ends)
    sides = [edges.rename({"src": x, "dst": y}) for x, y in atoms.split()]
    return mf.multiway_join(sides, strategy=strategy)


def triangles(ends: np.ndarray) -> mf.Flow:
    return pattern(ends, "ab bc ac", "hypercube")


def chain(rows: int) -> mf.Flow:
    return pattern(random_edges(rows // 3, rows // 3), "ab bc cd", "binary")


def components(edges: int) -> mf.Flow:
    return connected_components(graph(random_edges(edges, edges // 2)))


def dense(matrix: np.ndarray) -> mf.Flow:
    i, j = np.indices(matrix.shape).reshape(2, -1)
    return mf.from_data({"i": i, "j": j, "value": matrix.ravel()})


def squared(matrix: mf.Flow) -> mf.Flow:
    return matmul(matrix, matrix)


def scattered(entries: int) -> mf.Flow:
    i, j = random_edges(entries, entries)
    return mf.from_data({"i": i, "j": j, "value": np.ones(entries)})


def lookup(keys: Callable[[int, int], np.ndarray], rows: int, strategy: str, part: int) -> mf.Flow:
    """A join with unique keys on the right, which are one in `part` of all rows."""
    unique = rows // part
    left, right = keyed(keys(rows - unique, unique)), keyed(np.arange(unique))
    return left.join(right, "k", strategy=strategy)


def crossed(rows: int) -> mf.Flow:
    side = 2 * math.isqrt(rows)
    return mf.range(side).join(mf.range(side), how="cross")


def banded(rows: int) -> mf.Flow:
    left, right = (keyed(uniform(rows // 2, 4 * rows, seed)) for seed in (0, 1))
    return band_join(left, right, left_on="k", right_on="k", within=10)


# The operator, its input, and its flow on about that many rows.
GALLERY: list[tuple[str, str, Callable[[int], mf.Flow]]] = [
    ("join", "uniform", lambda n: lookup(uniform, n, "hash", 5)),
    ("join", "Zipf", lambda n: lookup(zipf, n, "hash", 5)),
    ("join", "Zipf", lambda n: lookup(zipf, n, "skew", 5)),
    ("join", "Zipf, small right", lambda n: lookup(zipf, n, "broadcast", 1000)),
    ("cross join", "equal sides", crossed),
    ("band_join", "uniform", banded),
    ("sort", "Zipf", lambda n: skewed(n).sort("k")),
    ("group_by sum", "Zipf", lambda n: skewed(n).group_by("k").agg(v=("v", "sum"))),
    ("count_distinct", "Zipf", lambda n: skewed(n).group_by("k").agg(v=("v", "count_distinct"))),
    ("distinct", "Zipf", lambda n: skewed(n).distinct("k")),
    ("top_k", "k = 100", lambda n: skewed(n).top_k(100, "v")),
    ("top_k", "k = IN/10", lambda n: skewed(n).top_k(n // 10, "v")),
    ("limit", "n = 100", lambda n: mf.range(n).filter(mf.col("id") >= 0).limit(100)),
    ("limit", "n = IN/10", lambda n: mf.range(n).filter(mf.col("id") >= 0).limit(n // 10)),
    ("with_row_index", "any", lambda n: mf.range(n).with_row_index()),
    ("prefix_sum", "any", lambda n: mf.range(n).prefix_sum("id")),
    ("multiway_join", "triangles", lambda n: triangles(random_edges(n // 3, n // 50))),
    ("multiway_join", "triangles, a hub", lambda n: triangles(hub_edges(n // 3))),
    ("multiway_join", "chain of 3", chain),
    ("matmul", "dense", lambda n: squared(dense(np.ones((math.isqrt(n // 2),) * 2)))),
    ("matmul", "sparse", lambda n: squared(scattered(n // 2))),
    ("connected_components", "random graph", components),
]


@dataclass(frozen=True)
class Figure:
    """A measured number, and the range that it must lie in."""

    what: str
    value: float
    most: float
    least: float = 0

    @property
    def holds(self) -> bool:
        return self.least <= self.value <= self.most


def report_of(flow: mf.Flow, p: int = P) -> dict[str, Any]:
    return flow.plan(p).run().report.to_dict()


def control_load(report: dict[str, Any]) -> int:
    """The load of the heaviest control stage."""
    stages = (stage for each in report["rounds"] for stage in each["stages"] if stage["control"])
    return max((stage["measured"]["L"] for stage in stages), default=0)


def print_row(*cells: object) -> None:
    texts = (
        f"{cell:,}" if isinstance(cell, int) else str(cell).replace("|", r"\|") for cell in cells
    )
    print("|", " | ".join(texts), "|", flush=True)


def print_gallery() -> None:
    print_row(
        "operator", "input", "strategy", "r", "r_data", "bound", "its value", "L_data", "control"
    )
    print_row(*["---"] * 3, "--:", "--:", "---", *["--:"] * 3)
    for name, given, make in GALLERY:
        report = report_of(make(ROWS))
        operator, measured = report["operators"][0], report["measured"]
        bound = operator["bound"]
        formula = bound["formula"] + " †" * bound["worst_case"] if bound else ""
        value = round(bound["measured"]["load"]) if bound and bound["measured"] else ""
        rounds = measured["r"], measured["r_data"]
        loads = measured["L_data"], control_load(report)
        print_row(name, given, operator["strategy"], *rounds, formula, value, *loads)


def triangle_figures() -> Iterator[Figure]:
    flow = triangles(random_edges(ROWS, 20_000))
    measured = report_of(flow)["measured"]
    yield Figure("uniform triangles: data rounds", measured["r_data"], 1)
    yield Figure("uniform triangles: L_data", measured["L_data"], 1.15 * 3 / 16 * ROWS)
    delta = mf.speedup(flow, [2**n for n in range(9)], measure=True).to_dict()["delta"]
    yield Figure("uniform triangles: δ over p = 1 to 256", delta, 2 / 3 + 0.05, 2 / 3 - 0.05)
    flow = triangles(hub_edges(ROWS))
    for p in PS:
        load = report_of(flow, p)["measured"]["L_data"]
        yield Figure(f"triangles with a hub, p = {p}: L_data", load, 3 * ROWS / math.sqrt(p))


def matmul_figures() -> Iterator[Figure]:
    n = math.isqrt(ROWS)
    a, b = np.random.default_rng(0).normal(size=(2, n, n))
    for p in PS:
        run = matmul(dense(a), dense(b)).plan(p).run()
        measured, (i, j, value) = run.report.to_dict()["measured"], run.to_arrow().columns
        wrong = ~np.isclose(sparse.coo_array((value, (i, j)), (n, n)).toarray(), a @ b)
        name = f"dense matmul, p = {p}"
        yield Figure(f"{name}: entries unlike NumPy's", int(wrong.sum()), 0)
        yield Figure(f"{name}: data rounds", measured["r_data"], 1)
        yield Figure(f"{name}: L_data", measured["L_data"], 1.1 * 2 * n * n / math.sqrt(p))


def component_figures() -> Iterator[Figure]:
    rng, ids = np.random.default_rng(0), np.arange(ROWS)
    mixed = rng.permutation(ROWS)
    shapes = {
        "sorted path": np.array([ids[:-1], ids[1:]]),
        "sorted path, rows shuffled": rng.permutation([ids[:-1], ids[1:]], axis=1),
        "random path, rows shuffled": rng.permutation([mixed[:-1], mixed[1:]], axis=1),
        "star": np.array([np.full(ROWS - 1, mixed[0]), mixed[1:]]),
    }
    for name, ends in shapes.items():
        run = connected_components(graph(ends)).plan(P).run()
        report, result = run.report.to_dict(), run.to_arrow()
        right = np.unique(result["vertex"].to_numpy()[result["component"].to_numpy() == 0])
        yield Figure(f"{name}: wrong vertices", max(ROWS, result.num_rows) - len(right), 0)
        yield Figure(f"{name}: turns", report["rounds"][-1]["turn"], 30)
        yield Figure(f"{name}: L_data", report["measured"]["L_data"], 3 * (2 * ROWS - 1) / P)


CHECKS = {
    "triangles": triangle_figures,
    "matmul": matmul_figures,
    "components": component_figures,
}


def print_checks(figures: Iterator[Figure]) -> int:
    """Print the figures, and give the number that miss."""
    print()
    print_row("figure", "measured", "allowed", "")
    print_row("---", "--:", "--:", "---")
    misses = 0
    for figure in figures:
        allowed = f"{number(figure.least)} to " * bool(figure.least) + number(figure.most)
        print_row(figure.what, number(figure.value), allowed, "ok" if figure.holds else "MISS")
        misses += not figure.holds
    return misses


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main() -> int:
    known = ["table", *CHECKS]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=", ".join(known))
    parts = parser.parse_args().parts or known
    if unknown := [part for part in parts if part not in known]:
        parser.error(f"no part {unknown[0]!r}. Use {', '.join(known)}.")
    if "table" in parts:
        print_gallery()
    misses = sum(print_checks(CHECKS[part]()) for part in parts if part in CHECKS)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
