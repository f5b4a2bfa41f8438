"""How well plans predict published algorithms, written with the two primitives alone.

    python -m benchmarks.depth [--rows 200000 10000000] [-p 16] [--seed 0] [-v] [NAME ...]

Reports by depth, with the held-out algorithms apart, and exits with 1 if a target is missed.
"""

import argparse
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks.depth import developed, held_out
from benchmarks.depth.measure import DEPTHS, measure

GROUPS = {"developed": developed.CASES, "held out": held_out.CASES}
SMALL = 1_000_000


def factor(stage):
    return max(stage.ratio, 1 / stage.ratio)


def share(test, among):
    return statistics.mean(map(test, among)) if among else 1.0


class Score:
    """The figures of some data stages."""

    HEADING = "  functions deep  stages  figure  median   ≤1.1×     ≤3×   worst  in range"

    def __init__(self, stages):
        known = [stage for stage in stages if stage.basis in ("exact", "estimate")]
        factors = list(map(factor, known)) or [1.0]
        self.count, self.known = len(stages), len(known) / max(1, len(stages))
        self.median, self.worst = statistics.median(factors), max(factors)
        self.close, self.near = (share(lambda f, x=x: f <= x, factors) for x in (1.1, 3))
        self.held = share(lambda s: s.in_range, [s for s in known if s.basis == "estimate"])

    def __str__(self):
        return (
            f"{self.count:8}{self.known:8.0%}{self.median:7.2f}×{self.close:8.0%}{self.near:8.0%}"
            f"{self.worst:7.1f}×{self.held:10.0%}"
        )


def summary(results, rows):
    """Prints a table by depth, and gives each target as (its words, whether it is met)."""
    stages = [entry for result in results for entry in result.stages]
    data = [(depth, stage) for depth, stage in stages if stage.kind == "data"]
    scores = {depth: Score([s for d, s in data if d == depth]) for depth in DEPTHS}
    deep = Score([stage for depth, stage in data if depth != DEPTHS[0]])
    print(Score.HEADING)
    for depth, score in (scores | {"2 or more": deep}).items():
        if score.count:
            print(f"  {depth:14}{score}")
    yield "no exact figure or bound is contradicted", not any(s.contradicted for _, s in stages)
    yield "90% of ranges hold at every depth", all(s.held >= 0.9 for s in scores.values())
    if rows <= SMALL:
        yield (
            "95% have a figure at every depth",
            all(s.known >= 0.95 for s in scores.values() if s.count),
        )
        yield "90% are within 10% at every depth", all(s.close >= 0.9 for s in scores.values())
        return
    yield "75% of deep stages have a figure", deep.known >= 0.75
    yield "their median error is at most 1.3×", deep.median <= 1.3
    yield "90% of them are within 3×", deep.near >= 0.9
    costs = [(result.planning, result.running) for result in results]
    yield "planning takes half the run's time", all(2 * a.seconds <= b.seconds for a, b in costs)
    yield "and no more memory", all(a.memory <= b.memory for a, b in costs)


def run(case, rows, options):
    """A large case has a process of its own, so that its memory can be told from the others'."""
    arguments = rows, options.p, options.seed
    if rows <= SMALL:
        result = measure(case, *arguments)
    else:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            result = pool.submit(measure, case, *arguments, warm=True).result()
    costs = (
        f"{what} {cost.seconds:.1f} s ({cost.cpu:.1f} s of CPU), {cost.memory / 1e6:,.0f} MB"
        for what, cost in (("plan", result.planning), ("run", result.running))
    )
    print(f"{case.name}, {rows:,} rows: {'; '.join(costs)}", flush=True)
    for _, stage in result.stages if options.verbose else ():
        print(stage)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "names", nargs="*", help="only cases or groups with one of these in the name"
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 10_000_000])
    parser.add_argument("-p", type=int, default=16)
    parser.add_argument("--seed", type=int, default=0, help="of the inputs, and of the plans")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every stage")
    options = parser.parse_args()

    missed = False
    for rows in options.rows:
        for group, cases in GROUPS.items():
            names = options.names or [""]
            chosen = [c for c in cases if any(name in f"{group} {c.name}" for name in names)]
            if results := [run(case, rows, options) for case in chosen]:
                print(f"\n{group}, {rows:,} rows")
                for text, met in summary(results, rows):
                    print("met   " if met else "MISSED", text)
                    missed |= not met
                print()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
