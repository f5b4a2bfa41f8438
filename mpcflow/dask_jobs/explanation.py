"""The explanation of a job, and the report of its run, in the JSON of any plan."""

from __future__ import annotations

import contextlib
import copy
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import dask
import numpy as np

from mpcflow.base.budget import Budget
from mpcflow.base.errors import BudgetExceeded
from mpcflow.dask_jobs.advice import PlanFlow, advise
from mpcflow.dask_jobs.limits import Limits
from mpcflow.dask_jobs.measuring import Measurement, measure
from mpcflow.dask_jobs.model.source import Reading
from mpcflow.dask_jobs.notes import job_notes
from mpcflow.dask_jobs.plan.expressions import Expr
from mpcflow.dask_jobs.plan.job import Job, Operator, Stage
from mpcflow.dask_jobs.plan.lowering import lowered
from mpcflow.dask_jobs.prediction import Prediction
from mpcflow.dask_jobs.version import reading_internals
from mpcflow.planning.figures import Json, load_figures, round_figures
from mpcflow.predict.forecast import Load
from mpcflow.predict.totals import totals, weakest
from mpcflow.report.saved import FORMAT
from mpcflow.report.sentences import implied_notes
from mpcflow.report.views import Report, View
from mpcflow.runtime.executors.choice import executor_for


class Explanation(View):
    """The shuffles of a Dask job, and their predicted loads. `explain_dask` makes one."""

    def __init__(
        self, frame: Expr, mode: str, budget: Budget | None, client: Any, plan_flow: PlanFlow
    ) -> None:
        started = time.perf_counter()
        self._frame, self._client = frame, client
        self._method = dask.config.get("dataframe.shuffle.method", None)
        reading = Reading(executor_for(client))
        self._limits = limits = Limits(reading.executor.resources, budget)
        with self._as_asked():
            self._prediction = prediction = Prediction(frame, reading, mode)
            advice = list(advise(prediction, limits, plan_flow))
        reading.sources.clear()
        self._notes = list(job_notes(prediction, mode))
        self._heading = {
            "format": FORMAT,
            "model": "stateful",
            "predict": mode,
            "seed": 0,
            "p_reason": None,
            "budget": budget and asdict(budget),
            "stateful": None,
            "advice": advice,
            "memory": limits.memory_figures(prediction),
            "planning": {"rows_read": reading.rows_read, "seconds": time.perf_counter() - started},
        }
        if refusal := limits.refusal(prediction):
            raise BudgetExceeded("\n  ".join([*dict.fromkeys(refusal), *advice]), self)

    def to_dict(self) -> Json:
        """The figures as JSON values, with an entry in `rows` for each of Dask's partitions."""
        return self._figures(None)

    def measure(self) -> Report:
        """Have Dask run the job, and put its partitions' real sizes beside the prediction.

        The result is counted and dropped. A merge that would not fit in memory is not built: its
        inputs are shuffled, and the run ends there.
        """
        most = self._limits.resources.fatal_bytes
        merges = (work for work in self._prediction.work if work.operator.kind == "merge")
        spared = [work.operator.name for work in merges if work.need.max() > most]
        with self._as_asked():
            # To plan a sort behind such a merge, Dask would build it.
            job = self._prediction.job if spared else Job(lowered(self._frame))
            measured = measure(job, executor_for(self._client), spared)
        figures = self._figures(measured)
        if spared:
            figures["notes"].append(f'The run stopped before "{spared[0]}", which would not fit.')
        return Report(lambda: copy.deepcopy(figures))

    @contextlib.contextmanager
    def _as_asked(self) -> Iterator[None]:
        """Dask picks its shuffle method, and computes a sort's divisions, by what is current."""
        settings = {"dataframe.shuffle.method": self._method}
        with contextlib.ExitStack() as stack:
            if self._client is not None:
                stack.enter_context(self._client.as_current())
                settings["scheduler"] = self._client
            stack.enter_context(dask.config.set(settings))
            stack.enter_context(reading_internals())
            yield

    def _figures(self, measured: Measurement | None) -> Json:
        prediction = self._prediction
        job = prediction.job if measured is None else measured.job
        by_name = {(s.name, s.router): load for s, load in prediction.stages.items()}
        replanned = Load(why="Dask planned it otherwise once it had seen the data")
        loads = {s: by_name.get((s.name, s.router), replanned) for s in job.stages.values()}
        got = {} if measured is None else measured.stages
        output = None if measured is None else measured.output
        places = [*(stage.receiver for stage in loads), job.root]
        p = max(expr.npartitions for expr in places)
        ran = [[(got[s.name], False) for s in each if s.name in got] for each in job.rounds]
        predicted = {
            "basis": weakest(load.basis for load in loads.values()),
            "bytes_basis": weakest(load.bytes_basis for load in loads.values()),
            **totals(
                [[(loads[s], False) for s in each] for each in job.rounds], prediction.output, p
            ),
        }
        figures = copy.deepcopy(self._heading) | {
            "p": p,
            "dask": {"version": dask.__version__, "shuffle_methods": job.methods},
            **_input(prediction.input if measured is None else measured.input),
            "rounds": [_round(job, i, each, loads, got) for i, each in enumerate(job.rounds, 1)],
            "output": load_figures(job.feeders(job.root), prediction.output, output),
            "predicted": predicted,
            "measured": measured and totals(list(filter(None, ran)), output or Load(), p),
            "operators": [_operator(each) for each in job.operators if each.kind == "merge"],
            "run": measured and {"seconds": measured.seconds, "crossed_bytes": 0, "workers": []},
        }
        return figures | {"notes": [*self._notes, *implied_notes(figures)]}


def _input(sizes: Mapping[str, np.ndarray | None]) -> Json:
    known = [size for size in sizes.values() if size is not None]
    rows, n_bytes = (
        map(int, np.sum(known, axis=0)) if 0 < len(known) == len(sizes) else (None, None)
    )
    sources = [{"name": n, "rows": None if x is None else int(x[0])} for n, x in sizes.items()]
    return {"input": {"rows": rows, "bytes": n_bytes}, "sources": sources}


def _round(
    job: Job, index: int, stages: list[Stage], loads: Mapping[Stage, Load], got: Mapping[str, Load]
) -> Json:
    shown = [
        {
            "name": stage.name,
            "router": stage.router,
            "control": False,
            "code": None,
            **load_figures(job.feeders(stage.sender), loads[stage], got.get(stage.name)),
        }
        for stage in stages
    ]
    measured = [got[stage.name] for stage in stages if stage.name in got]
    together = round_figures([loads[stage] for stage in stages], measured)
    return {"index": index, "turn": None, **together, "stages": shown}


def _operator(merge: Operator) -> Json:
    strategy = "broadcast" if merge.broadcasts else "hash" if merge.stages else "aligned"
    return {
        "name": merge.kind,
        "strategy": strategy,
        "reason": "",
        "details": {"how": merge.expr.how, "on": list(merge.keys)},
        "stages": [stage.name for stage in merge.stages],
        "bound": None,
    }
