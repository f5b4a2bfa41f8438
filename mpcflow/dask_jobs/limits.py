"""Holding a job's partitions to the workers' memory and to a budget."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mpcflow.base.budget import Budget
from mpcflow.base.overload import is_overload
from mpcflow.dask_jobs.prediction import Prediction, Work
from mpcflow.planning.budgeting import headline, predicted_overload
from mpcflow.planning.figures import Json
from mpcflow.planning.overloads import key_lines
from mpcflow.predict.forecast import Forecast, Load, PredictedRound
from mpcflow.predict.totals import peak
from mpcflow.report.wording import count, key_text, safe, size
from mpcflow.runtime.layout import Resources

_TRIFLE = 100  # rows


@dataclass(frozen=True)
class Limits:
    """What a partition may take."""

    resources: Resources
    budget: Budget | None

    def excess(self, work: Work) -> float:
        """How many times the heaviest partition is what there is room for."""
        ratios = [float(work.need.max()) / self.resources.fatal_bytes]
        if self.budget is not None:
            places = [work.receives, [work.gives] if work.gives else []]
            known = [[load for load in each if load.bytes is not None] for each in places]
            ratios.append((peak(known, self.budget.unit) or 0) / self.budget.limit)
        return max(ratios)

    def is_in_trouble(self, work: Work) -> bool:
        return self.excess(work) > 1 or is_skewed(work)

    def memory_figures(self, prediction: Prediction) -> Json | None:
        """The `memory` of the JSON: what the heaviest task holds, beside a worker's limit."""
        work = max(
            (w for w in prediction.work if w.loads), key=lambda w: w.need.max(), default=None
        )
        if work is None:
            return None
        resources, need = self.resources, int(work.need.max())
        beside = min(resources.threads_each, len(work.need)) - 1
        unknown = next((w.operator.name for w in prediction.work if not w.is_known), None)
        stage = work.operator.stages[0] if work.operator.stages else None
        rounds = enumerate(prediction.job.rounds, 1)
        return {
            "per_worker": round(need + beside * float(np.median(work.need))),
            "limit": round(resources.memory) if resources.limited else None,
            "basis": "unknown" if unknown else "estimate",
            "why": f'"{unknown}" is not predicted in full' if unknown else "",
            "stage": stage.name if stage else work.operator.name,
            "round": next((index for index, each in rounds if stage in each), None),
            "turn": None,
            "unspillable": None,
            "if_written": None,
            "in_process": resources.in_process,
            "would_do": [],
            "warning": self._warning(work) if need > resources.fatal_bytes else None,
        }

    def _warning(self, work: Work) -> str:
        who = "this process" if self.resources.in_process else "a worker"
        text = (
            f'This may not fit in memory: partition {work.need.argmax()} of "{work.operator.name}" '
            f"needs about {size(work.need.max())}, and {who} has {size(self.resources.memory)}."
        )
        if work.top is not None and is_skewed(work):
            columns, key = work.top
            text += f" {key_text(columns, key.key)} alone accounts for {count(key.rows)} rows."
        return safe(text)

    def refusal(self, prediction: Prediction) -> list[str]:
        """Where the job is over the budget, if it is, and by which keys."""
        if self.budget is None:
            return []
        p, stages = prediction.p, prediction.stages
        rounds = [
            PredictedRound({stage.name: _on_servers(stages[stage], p) for stage in each})
            for each in prediction.job.rounds
        ]
        forecast = Forecast({}, _on_servers(prediction.output, p), None, None, {}, rounds)
        over = predicted_overload(forecast, p, self.budget)
        if over is None:
            return []
        return [headline(prediction.output, self.budget, over, "partition"), *key_lines(over)]


def is_skewed(work: Work) -> bool:
    """Whether a partition stands out. Rows that all receive alike do not hide it."""
    loads = (load.rows for load in work.loads if load.rows is not None)
    floor = max(_TRIFLE, work.rows.max() / 4)
    return any(rows.max() >= floor and is_overload(rows.max(), rows.mean()) for rows in loads)


def _on_servers(load: Load, p: int) -> Load:
    """For `p` servers. Bytes are as firm as the rows: they are off by a few percent at most."""
    if load.rows is None or load.bytes is None:
        return Load()
    rows, sizes = (np.pad(each, (0, p - len(each))) for each in (load.rows, load.bytes))
    return replace(load, rows=rows, bytes=sizes, bytes_basis=load.basis)
