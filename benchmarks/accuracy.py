"""How well plans predict the loads of stages that cannot be counted.

    python -m benchmarks.accuracy [-p 16 64] [--predict scan] [--scale 1] [--seed 0] [NAME ...]

Plans and runs each pipeline, prints every stage, and exits with 1 if a target is missed.
"""

import argparse
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.accuracy_pipelines import PIPELINES, Data, Missing

MEDIAN_ERROR = 0.10
FACTOR = 1.5
# The share of loads within that factor. A sample of a large input misses what a scan counts.
WITHIN_FACTOR = {"scan": 0.95, "sample": 0.85}
RANGES_HELD = 0.90


@dataclass(frozen=True)
class Stage:
    """A stage of one run, or its output."""

    name: str
    kind: str
    predicted: dict
    measured: dict

    @property
    def basis(self):
        return self.predicted["basis"]

    @property
    def load(self):
        return max(self.measured["rows"])

    @property
    def ratio(self):
        return max(1, *self.predicted["rows"]) / max(1, self.load)

    @property
    def in_range(self):
        return self.predicted["low"] <= self.load <= self.predicted["high"]

    @property
    def contradicted(self):
        for unit, basis in (("rows", self.basis), ("bytes", self.predicted["bytes_basis"])):
            pairs = list(zip(self.predicted[unit] or (), self.measured[unit], strict=False))
            if basis == "exact" and any(said != got for said, got in pairs):
                return True
            if basis == "bound" and any(said < got for said, got in pairs):
                return True
        return False

    def __str__(self):
        line = f"  {self.name:26.26} {self.kind:8}{self.basis:9}{self.load:>11,}"
        if self.basis != "unknown":
            line += f"{max(self.predicted['rows']):>11,} {self.ratio:5.2f}"
        if self.basis == "estimate":
            line += f"  {self.predicted['low']:,} to {self.predicted['high']:,}"
            line += "" if self.in_range else "  OUT OF RANGE"
        return line + "  CONTRADICTED" * self.contradicted


def measure(pipeline, data, p, options):
    """The stages of one run."""
    plan = pipeline.build(data).plan(p, predict=options.predict, seed=options.seed)
    report = plan.run().report.to_dict()
    found = []
    for each in report["rounds"]:
        # benchmarks.depth has later turns.
        for stage in each["stages"] if (each.get("turn") or 1) == 1 else ():
            kind = "control" if stage["control"] else "data"
            found.append(Stage(stage["name"], kind, stage["predicted"], stage["measured"]))
    output = report["output"]
    return [*found, Stage("output", "output", output["predicted"], output["measured"])]


def summary(stages, mode="scan"):
    """Each target as (what was measured, whether it is met)."""
    judged = [s for s in stages if s.kind == "data" and s.basis != "exact"]
    if mode == "sample":  # it does not look behind a second function of a large input
        judged = [stage for stage in judged if not stage.name.startswith("deep")]
    known = [stage for stage in judged if stage.basis != "unknown"]
    ranged = [stage for stage in stages if stage.basis == "estimate"]
    unknown, wrong = len(judged) - len(known), sum(stage.contradicted for stage in stages)
    yield f"{unknown} of {len(judged)} inexact data stages are unknown (target 0)", not unknown
    if known:
        error = statistics.median(abs(stage.ratio - 1) for stage in known)
        near = statistics.mean(1 / FACTOR <= stage.ratio <= FACTOR for stage in known)
        yield f"median error of L: {error:.1%} (target {MEDIAN_ERROR:.0%})", error <= MEDIAN_ERROR
        wanted = WITHIN_FACTOR[mode]
        yield f"within {FACTOR}×: {near:.1%} (target {wanted:.0%})", near >= wanted
    for label, among in (("data stages", [s for s in ranged if s.kind == "data"]), ("all", ranged)):
        if among:
            held = statistics.mean(stage.in_range for stage in among)
            width = statistics.median(
                s.predicted["high"] / max(1, s.predicted["low"]) for s in among
            )
            text = f"ranges held, {label}: {held:.1%} of {len(among)} (target {RANGES_HELD:.0%})"
            yield f"{text}; median high/low {width:.2f}", held >= RANGES_HELD
    exact = sum(stage.basis in ("exact", "bound") for stage in stages)
    yield f"{wrong} of {exact} exact figures and bounds contradicted (target 0)", not wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="only the pipelines with one of these in the name")
    parser.add_argument("-p", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--predict", default="scan", choices=["scan", "sample"])
    parser.add_argument("--scale", type=float, default=1.0, help="of the inputs that are made up")
    parser.add_argument("--seed", type=int, default=0, help="of those inputs, and of the plans")
    options = parser.parse_args()

    stages = []
    print(f"  {'stage':27}{'kind':8}{'basis':9}{'L measured':>11}{'predicted':>11} ratio  range")
    with tempfile.TemporaryDirectory() as folder:
        data = Data(Path(folder), options.scale, options.seed)
        for pipeline in PIPELINES:
            if options.names and not any(name in pipeline.name for name in options.names):
                continue
            try:
                for p in options.p:
                    found = measure(pipeline, data, p, options)
                    print(f"{pipeline.name}, p = {p}", *found, sep="\n", flush=True)
                    stages += found
            except Missing as reason:
                print(f"{pipeline.name}: skipped, {reason}")
    targets = list(summary(stages, options.predict))
    print()
    for text, met in targets:
        print("met   " if met else "MISSED", text)
    return 0 if all(met for _, met in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
