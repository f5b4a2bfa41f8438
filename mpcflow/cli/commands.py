"""The commands that work on a user's file. Each one's docstring is its line in --help."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from mpcflow.api.dask_jobs import explain_dask
from mpcflow.api.flow import Flow
from mpcflow.api.scaling import scaleup, speedup
from mpcflow.base.errors import BudgetExceeded, MpcflowError
from mpcflow.cli.clients import connected
from mpcflow.cli.output import Output
from mpcflow.cli.queries import is_query, load_query
from mpcflow.cli.script import load_job, load_maker
from mpcflow.report.preview import preview
from mpcflow.report.saved import load_report
from mpcflow.report.wording import counted, safe

if TYPE_CHECKING:
    from distributed import Client

    from mpcflow.api.plan import Plan
    from mpcflow.api.run import Run

_PREVIEW_ROWS = 20
_MOST_SERVERS = 64


def explain(options: Namespace, output: Output) -> None:
    """show the plan and the predicted load of a flow or a Dask job, without running it"""
    with connected(options.scheduler) as client:
        job, plan = _job(options), None
        if not isinstance(job, Flow):
            _explain_dask(job, options, client, output)
            return
        try:
            plan = _planned(job, options, client)
        except BudgetExceeded as error:  # `main` shows a refused plan's figures
            plan = error.plan
            raise
        finally:
            if options.logical and plan is not None:
                output.say(f"{plan.logical()}\n")
        output.show(plan.to_dict())


def run(options: Namespace, output: Output) -> None:
    """run a flow, and show the measured load beside the prediction"""
    _check_writing(options)
    with connected(options.scheduler) as client:
        plan = _planned(_flow(options), options, client)
        if options.output is None:
            _show_run(plan.run(client), output)
        else:
            write = getattr(plan, f"write_{options.format or 'parquet'}")
            finished = write(options.output, mode=_mode(options), partition_by=options.partition_by)
            figures = finished.report.to_dict()
            output.show(figures)
            written = counted(figures["measured"]["OUT"], "row")
            output.say(f"\nWrote {written} to {safe(options.output)}")


def scale(options: Namespace, output: Output) -> None:
    """show how a flow's load falls as servers are added"""
    ps = [p for listed in options.p or [] for p in listed]
    if options.t and len(ps) != 1:
        raise MpcflowError("-t needs one -p: the number of servers at t = 1.")
    with connected(options.scheduler) as client:
        settings = {"measure": options.measure, **plan_options(options, client)}
        if options.t:
            result = scaleup(
                load_maker(options.script, options.param), ps[0], options.t, **settings
            )
        else:
            ps = ps if len(ps) > 1 else _doubling_to(max(ps, default=_MOST_SERVERS))
            result = speedup(_flow(options), ps, **settings)
        output.show(result.to_dict())


def show(options: Namespace, output: Output) -> None:
    """draw a saved plan, report or scaling curve again"""
    output.show(load_report(options.report))


def _explain_dask(frame: Any, options: Namespace, client: Client | None, output: Output) -> None:
    given = {
        "-p": options.p,
        "--model": options.model != "stateful",
        "--seed": options.seed,
        "--no-optimize": not options.optimize,
        "--logical": options.logical,
    }
    if flag := next(filter(given.get, given), None):
        raise MpcflowError(f"{flag} is for flows. Dask plans {options.script} itself.")
    found = explain_dask(frame, predict=options.predict, budget=options.budget, client=client)
    output.show(found.to_dict())


def _flow(options: Namespace) -> Flow:
    if not isinstance(job := _job(options), Flow):
        raise MpcflowError(
            f"{options.script} is a Dask DataFrame, which only `mpcflow explain` takes. "
            "mf.from_dask makes a flow of it."
        )
    return job


def _job(options: Namespace) -> Any:
    if is_query(options.script):
        return load_query(options.script, options.table, options.param, options.dialect)
    if options.table:
        raise MpcflowError(f"--table is for a .sql file, and {options.script} is none.")
    return load_job(options.script, options.param)


def _planned(flow: Flow, options: Namespace, client: Client | None) -> Plan:
    """The flow's plan under the command line's options."""
    return flow.plan(options.p, budget=options.budget, **plan_options(options, client))


def _show_run(finished: Run, output: Output) -> None:
    """The report, then the result's first rows."""
    figures = finished.report.to_dict()
    output.show(figures)
    if not output.as_json:
        first = finished.flow.limit(_PREVIEW_ROWS).collect(p=figures["p"])
        output.say(f"\n{preview(first, figures['measured']['OUT'])}")


def _check_writing(options: Namespace) -> None:
    for name in ("overwrite", "mode", "partition_by", "format"):
        if getattr(options, name) and options.output is None:
            raise MpcflowError(f"--{name.replace('_', '-')} needs --output FOLDER.")
    if options.overwrite and _mode(options) != "overwrite":
        raise MpcflowError(f"--overwrite contradicts --mode {options.mode}. Give only --mode.")


def _mode(options: Namespace) -> str:
    return options.mode or ("overwrite" if options.overwrite else "error")


def plan_options(options: Namespace, client: Client | None) -> dict[str, Any]:
    """What the command line gives every plan, whatever its `p` and its budget."""
    names = ("model", "predict", "seed", "optimize")
    return {name: getattr(options, name) for name in names} | {"client": client}


def _doubling_to(most: int) -> list[int]:
    return sorted({2**power for power in range(most.bit_length())} | {most})
