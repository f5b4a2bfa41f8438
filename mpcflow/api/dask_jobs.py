"""Explaining a Dask DataFrame job. `mpcflow.dask_jobs` needs pandas, so it is imported late."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from mpcflow.api.sources import from_dask
from mpcflow.base.budget import Budget
from mpcflow.base.errors import MpcflowError, require_choice
from mpcflow.dask_jobs.version import reading_internals
from mpcflow.planning.figures import Json

if TYPE_CHECKING:
    from distributed import Client

    from mpcflow.dask_jobs.explanation import Explanation
    from mpcflow.dask_jobs.plan.porting import Port


def explain_dask(
    df: Any, *, predict: str = "scan", budget: int | str | None = None, client: Client | None = None
) -> Explanation:
    """What each partition will receive in each shuffle of the Dask DataFrame `df`, and advice.

    Dask reads the sources and runs the steps up to the first shuffles, but no shuffle and no
    merge. `predict`, `budget` and `client` are those of `Flow.plan`. The result prints like a
    plan and has its `to_dict()` and `to_html()`; its `measure()` has Dask run the job.
    """
    if not is_dask_frame(df):
        raise MpcflowError(
            f"explain_dask: expected a Dask DataFrame or Series, not {type(df).__name__}. "
            "Pass the job's result before compute() or a write. A flow has plan()."
        )
    require_choice(predict, ("scan", "sample", "metadata"), "predict")
    limit = None if budget is None else Budget.of(budget)
    with reading_internals():
        from mpcflow.dask_jobs.explanation import Explanation

        expr = df.expr
    return Explanation(expr, predict, limit, client, _plan_flow)


def is_dask_frame(value: object) -> bool:
    """Whether `value` is a Dask DataFrame, or a series or a scalar that was made from one."""
    is_dasks = "dask.dataframe" in sys.modules and hasattr(type(value), "__dask_graph__")
    return is_dasks and any(
        kind.__module__.startswith("dask.dataframe") for kind in type(value).__mro__
    )


def _plan_flow(frames: list[Any], port: Port, p: int, predict: str) -> Json:
    first, *others = map(from_dask, frames)
    flow = getattr(first, port.method)(*others, *port.arguments, **port.options)
    return flow.plan(p, predict=predict).to_dict()
