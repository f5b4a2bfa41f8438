"""Advice on a job's overloaded operators. Each piece is checked by predicting the changed job."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from mpcflow.base.errors import MpcflowError
from mpcflow.base.limits import MAX_SERVERS
from mpcflow.dask_jobs.limits import Limits, is_skewed
from mpcflow.dask_jobs.notes import null_pairs
from mpcflow.dask_jobs.plan import changes
from mpcflow.dask_jobs.plan.changes import Change
from mpcflow.dask_jobs.plan.expressions import Expr
from mpcflow.dask_jobs.plan.job import SIDES
from mpcflow.dask_jobs.plan.porting import Port, port_of
from mpcflow.dask_jobs.prediction import Prediction, Work
from mpcflow.planning.advice import SCAN_AGAIN_ROWS, WORTH_SAYING
from mpcflow.planning.figures import Json
from mpcflow.predict.totals import peak, weakest
from mpcflow.report.sentences import marked
from mpcflow.report.wording import size

# `plan_flow(frames, port, p, predict)` gives the figures of a port's plan.
PlanFlow = Callable[[list[Any], Port, int, str], Json]

_MOST_OPERATORS = 3
_MORE_PARTITIONS = 4


def advise(prediction: Prediction, limits: Limits, plan_flow: PlanFlow) -> Iterator[str]:
    """For the heaviest operators that are in trouble, what would help."""
    troubled = [work for work in prediction.work if work.loads and limits.is_in_trouble(work)]
    troubled.sort(key=lambda work: -work.need.max())
    # Skew in an operator that is small beside another decides nothing.
    most = max((work.need.max() for work in prediction.work), default=0)
    for work in troubled[:_MOST_OPERATORS]:
        call = changes.call_of(work.operator, prediction.job, prediction.written)
        matters = work.receives and work.need.max() >= most / 4
        if call is not None and (matters or limits.excess(work) > 1):
            yield from _Adviser(prediction, limits, work, call).advice(plan_flow)


class _Adviser:
    def __init__(self, prediction: Prediction, limits: Limits, work: Work, call: Expr) -> None:
        self._prediction, self._limits, self._work, self._call = prediction, limits, work, call
        rows = sum(each[0] for each in prediction.input.values() if each is not None)
        self._mode = "sample" if rows > SCAN_AGAIN_ROWS else prediction.mode
        self._is_solved = self._has_helped = False

    def advice(self, plan_flow: PlanFlow) -> Iterator[str]:
        work, call = self._work, self._call
        has_null_key = work.top is not None and None in work.top[1].key
        if has_null_key or null_pairs(work):
            for change in changes.without_nulls(call, work.operator.keys):
                yield from self._tried(change, " Rows with a null key are then left out.")
        if work.operator.kind == "merge":
            yield from self._for_merge()
        elif not self._is_one_key():
            for change in changes.with_partitions(call, self._more_partitions(work)):
                yield from self._tried(change)
        if not self._is_solved:
            verdict = "is enough for" if self._has_helped else "helps"
            text = f'No option of Dask\'s that was tried {verdict} "{work.operator.name}".'
            yield text + self._in_mpcflow(plan_flow)

    def _for_merge(self) -> Iterator[str]:
        work, call = self._work, self._call
        sizes = [side.bytes or 0 for side in work.sides] or [0, 0]
        large, small = SIDES if sizes[0] >= sizes[1] else SIDES[::-1]
        more = self._more_partitions(work)
        if work.operator.broadcasts:
            yield from self._tried(changes.repartitioned(call, large, more))
            return
        if call.how != "outer":  # which Dask cannot broadcast
            yield from self._broadcasting(small)
        if not (self._is_solved or self._is_one_key()):
            for change in changes.with_partitions(call, more):
                yield from self._tried(change)

    def _broadcasting(self, small: str) -> Iterator[str]:
        call = self._call
        if call.broadcast_side != small:
            yield from self._tried(changes.repartitioned(call, small, 1))
            return
        found = self._predicted(change := changes.broadcast(call))
        if found is not None and self._limits.excess(found) > 1:
            found = self._predicted(change := changes.broadcast(call, self._more_partitions(found)))
        yield from self._told(change, found)

    def _is_one_key(self) -> bool:
        """Whether the heaviest partition is all but one key, which no hash would split."""
        work = self._work
        heaviest = max(load.rows.max() for load in work.loads if load.rows is not None)
        return work.top is not None and work.top[1].rows * WORTH_SAYING > heaviest

    def _more_partitions(self, work: Work) -> int:
        excess = self._limits.excess(work)
        factor = math.ceil(2 * excess) if excess > 1 else _MORE_PARTITIONS
        return min(MAX_SERVERS, len(work.need) * factor)

    def _tried(self, change: Change, caveat: str = "") -> Iterator[str]:
        return self._told(change, self._predicted(change), caveat)

    def _predicted(self, change: Change) -> Work | None:
        """The operator's work in the changed job, if it has figures."""
        prediction, operator = self._prediction, self._work.operator
        job = prediction.written.substitute(self._call, change.expr)
        try:
            changed = Prediction(job, prediction.reading, self._mode)
        except MpcflowError:  # Dask refuses it, so there is nothing to vouch for
            return None
        same = (w for w in changed.work if w.operator.name == operator.name and w.loads)
        return next((w for w in same if w.is_known or not self._work.is_known), None)

    def _told(self, change: Change, found: Work | None, caveat: str = "") -> Iterator[str]:
        work = self._work
        if found is None or work.need.max() < WORTH_SAYING * found.need.max():
            return
        fits = self._limits.excess(found) <= 1
        self._has_helped = True
        self._is_solved |= fits and (self._limits.excess(work) > 1 or not is_skewed(found))
        yield (
            f'With {change.text}, the heaviest partition of "{work.operator.name}" would '
            f"{_figures(found, work)}.{'' if fits else ' That is still too much.'}{caveat}"
        )

    def _in_mpcflow(self, plan_flow: PlanFlow) -> str:
        """A sentence on the flow that would do better, if there is one."""
        work = self._work
        port = port_of(work.operator, self._call, has_null_pairs=bool(null_pairs(work)))
        if port is None:
            return ""
        if (frames := port.frames) is None or self._prediction.mode != "scan":
            return f" {port.code} splits a heavy key; its plan() would tell the load."
        p = len(work.need) if self._limits.excess(work) <= 1 else self._more_partitions(work)
        try:
            figures = plan_flow(frames, port, p, self._mode)
        except MpcflowError:  # such as for a column that Arrow cannot hold
            return ""
        load, output = figures["predicted"], figures["output"]["predicted"]
        if None in (load["L"], output["L"]):
            return ""
        if work.rows.max() < WORTH_SAYING * (load["L"] + (output["L"] if work.gives else 0)):
            return ""
        return (
            f" mpcflow splits a heavy key: with {port.code}.plan(p={p}), the heaviest server "
            f"would receive {marked(load['L'], load['basis'])} rows and give "
            f"{marked(output['L'], output['basis'])}."
        )


def _figures(work: Work, now: Work) -> str:
    """What the heaviest partition receives, gives and needs, beside what it does `now`."""

    def rows(loads: Any) -> str:
        return marked(peak([loads]), weakest(load.basis for load in loads))

    parts = (
        [f"receive {rows(work.receives)} rows (now {rows(now.receives)})"] if work.receives else []
    )
    if work.gives and now.gives:
        parts.append(f"give {rows([work.gives])} rows (now {rows([now.gives])})")
    return f"{', '.join(parts)} and need ~{size(work.need.max())} (now ~{size(now.need.max())})"
