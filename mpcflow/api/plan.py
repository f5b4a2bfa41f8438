"""Plan: a flow compiled for `p` servers, with each stage's load predicted."""

from __future__ import annotations

import copy
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, Never

import pyarrow as pa

from mpcflow.api.run import F, KeptRun, Run, WrittenRun
from mpcflow.base.budget import Budget, bytes_of
from mpcflow.base.errors import BudgetExceeded, MpcflowError, require_choice, whole_number
from mpcflow.base.limits import MAX_SERVERS
from mpcflow.base.options import require_options
from mpcflow.compiler.program import Program
from mpcflow.io.delta.destination import DeltaDestination
from mpcflow.io.write.destination import Destination
from mpcflow.io.write.formats import Csv, Parquet
from mpcflow.logical.explain import explain
from mpcflow.logical.lowering import node_of
from mpcflow.logical.schemas import source_bytes, traits_of
from mpcflow.physical.functions import TypeLearned
from mpcflow.planning.advice import advise, second_look
from mpcflow.planning.budgeting import (
    exceeds,
    predicted_overload,
    refusal,
    run_refusal,
    small_p_that_fits,
)
from mpcflow.planning.draft import Draft
from mpcflow.planning.figures import Json, figures
from mpcflow.planning.memory.model import Model
from mpcflow.planning.memory.remedies import death_notice, inbox_refusal, refusal_ahead, remedies
from mpcflow.planning.memory.sizing import doubt, memory_figures, warning, workers_needed
from mpcflow.planning.notes import figure_notes, plan_notes
from mpcflow.planning.overloads import measured_overload
from mpcflow.planning.planner import Options, Planner
from mpcflow.predict.totals import peak
from mpcflow.report.sentences import implied_notes
from mpcflow.report.views import Report, View
from mpcflow.report.wording import counted, size
from mpcflow.runtime.deployment import Deployment, Held
from mpcflow.runtime.executors.choice import executor_for
from mpcflow.runtime.layout import Resources
from mpcflow.runtime.metering.ledger import Ledger
from mpcflow.runtime.results import Result, payloads
from mpcflow.runtime.runner import Runner
from mpcflow.runtime.task.collectors import Hold, Write
from mpcflow.runtime.task.failures import InboxTooLarge, Overloaded, WorkersDied
from mpcflow.runtime.task.quota import quota_to_broadcast, quota_to_keep

if TYPE_CHECKING:
    from distributed import Client

FORMAT = 1


class Plan(View, Generic[F]):
    """The rounds and stages of a flow, and their predicted loads. `Flow.plan` makes one."""

    def __init__(
        self,
        planner: Planner,
        draft: Draft,
        budget: Budget | None,
        client: Client | None,
        heading: Json,
        flow: type[F],
    ) -> None:
        self._planner, self._draft, self._flow = planner, draft, flow
        self._budget, self._client, self._heading = budget, client, heading

    @property
    def p(self) -> int:
        """The number of servers."""
        return self._draft.p

    def to_dict(self) -> Json:
        """The plan as JSON values. Every `measured` is None."""
        return self._figures(None, self._planner.executor.resources, written=False)

    def workers_needed(self, memory: int | str, *, threads: int = 1) -> int | None:
        """How many workers of `memory`, such as "4GB", and `threads` each would do at this `p`.

        That is so many that Dask need spill nothing, with the result kept. None if no number does.
        """
        limit, threads = bytes_of(memory, "memory"), whole_number(threads, "threads", least=1)
        return workers_needed(self._model, limit, threads)

    def logical(self) -> str:
        """The flow's operators as they were written, and as the optimizer left them."""
        draft = self._draft
        known, outputs = draft.forecast.step_rows, draft.program.record.outputs
        rows = {step: known[output] for step, output in outputs.items() if output in known}
        written, optimized = (
            explain(draft.logical.written, {}),
            explain(draft.logical.planned, rows),
        )
        return f"As written\n{written}\n\nAs planned\n{optimized}"

    def run(self, client: Client | None = None) -> Run[F]:
        """Run on `client`, else on the plan's or the current one, else on threads."""
        deployment = self._deployment(client, written=False)
        quota = partial(quota_to_keep, "the result", deployment.executor.resources.most_bytes)
        predicted = self._draft.forecast.output
        if predicted.basis == "exact" and (sizes := predicted.bytes) is not None:
            quota().take(sizes.sum() if deployment.executor.shares_memory else sizes.max())

        def keep(program: Program) -> tuple[Held, Ledger]:
            return self._submit(
                deployment, program, Hold(program.schema, quota(), True, self._budget)
            )

        program, (held, ledger) = self._learning_types(keep)
        assert ledger.result is not None
        result = Result(deployment, held, program.schema, ledger.result, program.properties)
        return KeptRun(self._report(ledger, deployment, written=False), self._flow, result)

    def write_parquet(
        self,
        folder: Any,
        *,
        mode: str | None = None,
        partition_by: str | Sequence[str] | None = None,
        overwrite: bool = False,
        compression: str = "snappy",
        encoding: str = "auto",
        storage_options: Mapping[str, Any] | None = None,
        client: Client | None = None,
        **unknown: Never,
    ) -> Run[F]:
        """Run, and stream the result into `folder`: a file for each server that has rows.

        The files appear when all are complete. `partition_by` writes hive-style sub-folders.
        `mode` says what becomes of files that are there: "error" (the default) refuses them,
        "overwrite" (or `overwrite=True`) replaces them all, "append" keeps them, and
        "overwrite_partitions" replaces those of the partitions that the result has.

        `compression` is snappy, zstd, gzip, brotli, lz4 or uncompressed. `encoding="plain"` uses
        only the encodings that old readers know.
        """
        require_options(unknown, "write_parquet", self.write_parquet)
        destination = partial(
            Destination,
            folder,
            format=Parquet(compression, encoding),
            mode=mode,
            overwrite=overwrite,
            partition_by=partition_by,
            storage_options=storage_options,
        )
        return self._write(destination, client)

    def write_csv(
        self,
        folder: Any,
        *,
        mode: str | None = None,
        partition_by: str | Sequence[str] | None = None,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        client: Client | None = None,
        **unknown: Never,
    ) -> Run[F]:
        """As `write_parquet`, but into CSV files, each with a header."""
        require_options(unknown, "write_csv", self.write_csv)
        destination = partial(
            Destination,
            folder,
            format=Csv(),
            mode=mode,
            overwrite=overwrite,
            partition_by=partition_by,
            storage_options=storage_options,
        )
        return self._write(destination, client)

    def write_delta(
        self,
        path: Any,
        *,
        mode: str | None = None,
        partition_by: str | Sequence[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        client: Client | None = None,
        **unknown: Never,
    ) -> Run[F]:
        """Run, and commit the result to a Delta Lake table as one new version.

        The modes are those of `write_parquet`. The commit is atomic, in an object store too, and
        safe beside other writers.
        """
        require_options(unknown, "write_delta", self.write_delta)
        destination = partial(
            DeltaDestination,
            path,
            mode=mode,
            partition_by=partition_by,
            storage_options=storage_options,
        )
        return self._write(destination, client)

    def _write(
        self,
        destination_for: Callable[[pa.Schema, int], Destination | DeltaDestination],
        client: Client | None,
    ) -> Run[F]:
        deployment = self._deployment(client, written=True)

        def write(program: Program) -> Run[F]:
            destination = destination_for(program.schema, self.p)
            try:
                held, ledger = self._submit(
                    deployment, program, Write(destination.writer, self._budget)
                )
                parts = [part for each in payloads(deployment.executor, held) for part in each]
            except BaseException:
                destination.abort()
                raise
            written = destination.commit(parts)
            assert ledger.result is not None
            report = self._report(ledger, deployment, written=True)
            return WrittenRun(report, self._flow, program.schema, written, ledger.result.rows)

        return self._learning_types(write)[1]

    @cached_property
    def _model(self) -> Model:
        return Model(self._draft)

    def _deployment(self, client: Client | None, *, written: bool) -> Deployment:
        executor = executor_for(self._client if client is None else client)
        most = executor.resources.most_bytes
        for reader in {source.reader for source in self._draft.program.sources}:
            reader.require_unchanged()
        for source in self._draft.program.sources:
            if (share := source_bytes([source]) / self.p) > 2 * most:
                raise MpcflowError(
                    f"at p={self.p}, each server's part of {source.reader.name} is about "
                    f"{size(share)}, more than a worker's memory. Raise p, or leave it out."
                )
        for stage in self._draft.program.outline.stages:
            load = self._draft.forecast.stages[stage.name]
            if traits_of(stage, self.p).to_all and load.basis == "exact" and load.bytes is not None:
                quota_to_broadcast(stage.name, most).take(load.bytes[0])
        seed, draft = self._planner.options.seed, self._draft
        if refused := refusal_ahead(self._planner.on(executor), self._model, written=written):
            raise BudgetExceeded(refused, self)
        deployment = Deployment.of(executor, self.p, seed, self._model.bytes, rows=draft.rows)
        is_firm = deployment.large and not doubt(self._model)
        if is_firm and (text := warning(self._model, executor.resources, written=written)):
            warnings.warn(text, RuntimeWarning, stacklevel=3)
        return replace(deployment, may_grow=self._model.may_grow)

    def _learning_types(self, attempt: Callable[[Program], Any]) -> tuple[Program, Any]:
        """Run, and start again whenever a column that was all null shows its type."""
        program = self._draft.program
        while True:
            try:
                return program, attempt(program)
            except TypeLearned as lesson:
                self._planner.learn(lesson)
                picks, sizes = program.record.picks, program.record.sizes
                program = self._planner.in_model(
                    self._planner.lower(self.p, "metadata", picks, sizes)
                )

    def _submit(self, deployment: Deployment, program: Program, finish: Any) -> tuple[Held, Ledger]:
        runner = Runner(deployment, self._budget)
        try:
            return runner.run(program, finish), runner.ledger
        except (Overloaded, WorkersDied) as error:
            failure = error.with_traceback(None)
        planner, draft = self._planner.on(deployment.executor), self._draft
        written = isinstance(finish, Write)
        if isinstance(failure, WorkersDied):
            notice = death_notice(planner, draft, failure, self._heading["advice"], written=written)
            raise MpcflowError(notice) from failure.__cause__
        if isinstance(failure, InboxTooLarge):
            inbox = measured_overload(draft, failure, "bytes")
            raise BudgetExceeded(inbox_refusal(planner, draft, inbox, written=written), self)
        assert self._budget is not None
        raise BudgetExceeded(run_refusal(planner, draft, self._budget, failure), self)

    def _report(self, ledger: Ledger, deployment: Deployment, *, written: bool) -> Report:
        resources = deployment.executor.resources
        return Report(lambda: self._figures(ledger, resources, written=written))

    def _figures(self, ledger: Ledger | None, resources: Resources, *, written: bool) -> Json:
        found = figures(self._draft.program, self._draft.forecast, self.p, ledger)
        found["memory"] = memory_figures(self._model, resources, written=written)
        notes = [*plan_notes(self._draft), *figure_notes(found)]
        whole = copy.deepcopy(self._heading) | found
        return whole | {"notes": [*notes, *implied_notes(whole)]}


def make_plan(
    flow: F,
    p: int | None = None,
    *,
    model: str = "stateful",
    predict: str = "metadata",
    budget: int | str | None = None,
    seed: int = 0,
    client: Client | None = None,
    optimize: bool = True,
    may_sample: bool = False,
) -> Plan[F]:
    """What `Flow.plan` does. If it `may_sample`, samples pick the strategies whatever `predict`."""
    started = time.perf_counter()
    require_choice(model, ("stateful", "stateless"), "model")
    require_choice(predict, ("scan", "sample", "metadata"), "predict")
    mode = "choose" if may_sample and predict == "metadata" else predict
    if not isinstance(optimize, bool):
        raise MpcflowError(f"optimize must be True or False, not {optimize!r}.")
    if p is not None and (p := whole_number(p, "p", least=1)) > MAX_SERVERS:
        raise MpcflowError(f"p is {p:,}, but at most {MAX_SERVERS:,} servers are supported.")
    limit = None if budget is None else Budget.of(budget)
    options = Options(model == "stateless", optimize, whole_number(seed, "seed"))
    planner = Planner(node_of(flow), options, executor_for(client))
    try:
        draft, p_reason = _first_draft(planner, p, mode, limit)
        heading = {
            "format": FORMAT,
            "p": draft.p,
            "model": model,
            "predict": predict,
            "seed": options.seed,
            "p_reason": p_reason,
            "budget": limit and asdict(limit),
            "stateful": _stateful(planner, draft, mode) if model == "stateless" else None,
            "advice": list(_advice(planner, draft, mode)),
        }
        seconds = time.perf_counter() - started
        heading["planning"] = {"rows_read": int(planner.rows_read), "seconds": seconds}
        plan = Plan(planner, draft, limit, client, heading, type(flow))
        if limit and (over := predicted_overload(draft.forecast, draft.p, limit)):
            raise BudgetExceeded(
                refusal(planner, draft, limit, second_look(draft, mode), over), plan
            )
        return plan
    finally:
        planner.forget(samples=True)


def _advice(planner: Planner, draft: Draft, mode: str) -> Iterator[str]:
    yield from advise(planner, draft, mode)
    if mode in ("scan", "sample") and warning(Model(draft), planner.executor.resources):
        yield from remedies(planner, draft)


def _first_draft(
    planner: Planner, p: int | None, mode: str, budget: Budget | None
) -> tuple[Draft, str | None]:
    """The draft for `p`; or for a `p` that suits the data, the cluster and the budget, and why."""
    if p is not None:
        return planner.draft(p, mode), None
    resources = planner.executor.resources
    data = planner.bytes_read(resources)
    draft = planner.draft(resources.servers_for(data), mode)
    fitting = budget and exceeds(draft, budget) and small_p_that_fits(planner, draft, budget, mode)
    if fitting:
        return fitting, "a small p that is predicted to fit the budget"
    return draft, f"chosen for {size(data)} on {counted(resources.threads, 'thread')}"


def _stateful(planner: Planner, draft: Draft, mode: str) -> Json:
    """The stateful plan's figures, and the most that the stateless one may then need."""
    forecast = planner.forecast(draft.stateful, draft.p, mode)
    rounds, load = len(forecast.rounds), peak(each.stages.values() for each in forecast.rounds)
    if load is None or forecast.input_rows is None or forecast.at_least:
        return {"r": rounds, "L": load, "limit": None}
    return {
        "r": rounds,
        "L": load,
        "limit": -(-int(forecast.input_rows) // draft.p) + rounds * load,
    }
