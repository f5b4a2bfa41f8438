"""Planning and running one case: its stages by depth, and what each of the two cost."""

import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import dask
import psutil

from benchmarks.accuracy import Stage
from benchmarks.depth.tools import Inputs
from mpcflow.physical.nodes import Slot
from mpcflow.predict.graph import Memo, is_function

LATER = "later turns"
DEPTHS = ("0 or 1", "2", "3 or 4", "5 or more", LATER)
_WARM_ROWS = 20_000


@dataclass
class Cost:
    """Seconds on the clock and of CPU time, and the most memory beyond that of the inputs."""

    seconds: float = 0
    cpu: float = 0
    memory: int = 0


@dataclass(frozen=True)
class Result:
    """The stages of a run, each with its depth."""

    stages: list[tuple[str, Stage]]
    planning: Cost
    running: Cost


def measure(case, rows, p, seed, *, warm=False):
    """To `warm` is to load the compiled loops first, which planning would else pay for."""
    if warm:
        with dask.config.set({"mpcflow.compile": "always"}):
            case.build(Inputs(_WARM_ROWS, seed)).plan(p).run()
    flow, base = case.build(Inputs(rows, seed)), psutil.Process().memory_info().rss
    with _costing(base) as planning:
        plan = flow.plan(p, seed=seed)
    with _costing(base) as running:
        report = plan.run().report.to_dict()
    return Result(stages_of(plan, report["rounds"]), planning, running)


def stages_of(plan, rounds):
    """A stage's depth is the number of functions on the longest way to it from a source."""
    functions = Memo(_functions)
    first = {stage.name: functions(stage) for stage in plan._draft.program.outline.stages}
    found = []
    for each in rounds:
        for stage in each["stages"]:
            depth = first[stage["name"]] if (each["turn"] or 1) == 1 else None
            label = LATER if depth is None else DEPTHS[(depth > 1) + (depth > 2) + (depth > 4)]
            name = stage["name"] + (f", turn {each['turn']}" if each["turn"] else "")
            kind = "control" if stage["control"] else "data"
            found.append((label, Stage(name, kind, stage["predicted"], stage["measured"])))
    return found


def _functions(node, *inputs):
    """None behind a loop."""
    if isinstance(node, Slot) or None in inputs:
        return None
    return max(inputs, default=0) + is_function(node)


@contextmanager
def _costing(base):
    cost, over, process = Cost(), threading.Event(), psutil.Process()

    def watch():
        while not over.wait(0.01):
            cost.memory = max(cost.memory, process.memory_info().rss - base)

    watcher = threading.Thread(target=watch)
    started, cpu = time.perf_counter(), time.process_time()
    watcher.start()
    try:
        yield cost
    finally:
        over.set()
        watcher.join()
    cost.seconds, cost.cpu = time.perf_counter() - started, time.process_time() - cpu
