"""The planner: bind, optimize, lower and predict. It alone goes back, when the data says so."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.compiler.lowering import Lowering
from mpcflow.compiler.program import Outline, Program, compile_flow, without_state
from mpcflow.compiler.record import Picks
from mpcflow.logical.binding import bind, sources_of
from mpcflow.logical.lowering import Size
from mpcflow.logical.schemas import schema_of, source_bytes
from mpcflow.optimizer.estimates.estimator import Estimator
from mpcflow.optimizer.optimize import Optimized, optimize
from mpcflow.physical.functions import TypeLearned
from mpcflow.physical.nodes import Node, upstream
from mpcflow.planning.draft import Draft
from mpcflow.predict.analyzer import Analyzer
from mpcflow.predict.forecast import Forecast
from mpcflow.predict.passes.footprint import TooLargeToRead
from mpcflow.predict.passes.samples import SampleCache
from mpcflow.predict.passes.scan import Scanner
from mpcflow.predict.program import forecast_program
from mpcflow.predict.second_pass import count_vague
from mpcflow.runtime.executors.executor import Executor
from mpcflow.runtime.layout import Resources
from mpcflow.runtime.task.failures import step_of

_READS_LESS = {"scan": "sample", "sample": "metadata", "choose": "metadata"}


@dataclass(frozen=True)
class Options:
    """What the user asked of every draft."""

    stateless: bool
    optimize: bool
    seed: int


class Planner:
    """Makes drafts of one flow. It remembers the types that the flow's functions have shown."""

    def __init__(self, root: Node, options: Options, executor: Executor) -> None:
        self.root, self.options, self.executor = root, options, executor
        self.spared: Collection[int] = ()  # steps of functions that predicting must not call
        self._learned: dict[int, pa.Schema] = {}
        self._logical: dict[int, Optimized] = {}
        self._analyzers: dict[tuple[int, str], Analyzer] = {}
        self._samples: SampleCache = {}
        self._too_large: set[tuple[int, str]] = set()
        self._misestimated: set[int] = set()
        self._rows_read = 0

    def draft(self, p: int, mode: str, picks: Picks | None = None) -> Draft:
        """It starts again if a column shows its type, or the workers cannot read so much."""
        while True:
            try:
                draft = self._draft(p, mode, picks or {})
                forecast = count_vague(draft.program, self.analyzer(p, mode), draft.forecast)
                return replace(draft, forecast=forecast)
            except TypeLearned as lesson:
                self.learn(lesson)
            except TooLargeToRead:
                self._too_large.add((p, self.mode_for(p, mode)))
            except MpcflowError as error:
                if step_of(error) is not None and 'stage "' not in str(error).partition(":")[0]:
                    outline = self.lower(p, "metadata", picks or {}).outline
                    error.args = (f"{_destination(outline, step_of(error))}, {error}",)
                raise

    def _draft(self, p: int, mode: str, picks: Picks) -> Draft:
        """Samples choose the strategies. If predicting tells more, they choose once again."""
        stateful = self.lower(p, mode, picks)
        draft = self._predicted(p, mode, stateful)
        if mode != "choose" and self._trusts(p, mode) and draft.belies_estimates():
            self._misestimated.add(p)
            self.analyzer(p, mode).forget_stages()
            return self._draft(p, mode, picks)
        sizes = draft.sizes_shown()
        if not (self.analyzer(p, mode).is_contradicted() or sizes):
            return draft
        again = self.lower(p, mode, picks, sizes)
        if again.record.decisions == stateful.record.decisions:
            record = stateful.record.with_reasons_of(again.record)
            program, stateful = (replace(each, record=record) for each in (draft.program, stateful))
            return replace(draft, program=program, stateful=stateful)
        if again.record.sizes != stateful.record.sizes:
            self.analyzer(p, mode).forget_stages()
        return self._predicted(p, mode, again)

    def bytes_read(self, resources: Resources) -> float:
        """About how large the input is. Of one that may call for more servers, the columns used."""
        p = resources.threads
        whole = source_bytes(sources_of(self.root, p))
        if resources.servers_for(whole) == p:
            return whole
        lowering = Lowering(p, self.options.seed, self.analyzer(p, "metadata"), {})
        sources = compile_flow(bind(self.root, p, self._learned), lowering).sources
        columns = {(each.reader, name) for each in sources for name in schema_of(each).names}
        return math.fsum(each.estimated_rows * each.column_bytes(name) for each, name in columns)

    def logical(self, p: int, mode: str) -> Optimized:
        """The logical plan as written, and as it is lowered."""
        if p not in self._logical:
            written = bind(self.root, p, self._learned, partial(self._rows, p, mode))
            estimator = Estimator(p, self.analyzer(p, mode).sample)
            improve = partial(optimize, stateless=self.options.stateless)
            rewrite = improve if self.options.optimize else Optimized
            self._logical[p] = rewrite(written, estimator)
        return self._logical[p]

    def _rows(self, p: int, mode: str, node: Node) -> float | None:
        """The size of an input of `defer`, which is needed before the rest is bound."""
        analyzer = self.analyzer(p, mode)
        return analyzer.size(Lowering(p, self.options.seed, analyzer, {}).lower(node)[0]).rows

    def lower(
        self, p: int, mode: str, picks: Picks, sizes: Mapping[bytes, Size] | None = None
    ) -> Program:
        """The stateful program. Nodes whose `sizes` are given are not measured again."""
        logical, analyzer = self.logical(p, mode), self.analyzer(p, mode)
        estimates = logical.estimates if self._trusts(p, mode) else None
        lowering = Lowering(p, self.options.seed, analyzer, picks, sizes, estimates)
        return compile_flow(logical.planned, lowering)

    def _trusts(self, p: int, mode: str) -> bool:
        """Whether the optimizer's estimates may choose strategies."""
        return self.mode_for(p, mode) != "metadata" and p not in self._misestimated

    def in_model(self, stateful: Program) -> Program:
        """The program to run."""
        return without_state(stateful) if self.options.stateless else stateful

    def _predicted(self, p: int, mode: str, stateful: Program) -> Draft:
        program = self.in_model(stateful)
        return Draft(p, self.logical(p, mode), program, stateful, self.forecast(program, p, mode))

    def forecast(self, program: Program, p: int, mode: str) -> Forecast:
        """The predicted loads of `program`."""
        return forecast_program(program, self.analyzer(p, mode), self.spared)

    @property
    def rows_read(self) -> int:
        return self._rows_read + sum(each.rows_read for each in self._analyzers.values())

    def on(self, executor: Executor) -> Planner:
        """A new planner of the same flow, for another executor."""
        planner = Planner(self.root, self.options, executor)
        planner._learned = dict(self._learned)
        return planner

    def mode_for(self, p: int, mode: str) -> str:
        """`mode`, or one that reads less if the workers had no room for it at this `p`."""
        while (p, mode) in self._too_large:
            mode = _READS_LESS[mode]
        return mode

    def analyzer(self, p: int, mode: str) -> Analyzer:
        """The analyzer for `p`, which keeps what it has read until `forget` is called."""
        mode = self.mode_for(p, mode)
        if (p, mode) not in self._analyzers:
            scanner = Scanner(self.executor, p, self.options.seed)
            self._analyzers[p, mode] = Analyzer(scanner, mode, self._samples)
        return self._analyzers[p, mode]

    def forget(self, *, samples: bool = False) -> None:
        """Let go of what predicting has kept. The sources' `samples` serve any `p`."""
        self._rows_read = self.rows_read
        self._analyzers.clear()
        if samples:
            self._samples.clear()

    def learn(self, lesson: TypeLearned) -> None:
        """Take note of a column's type. What was made without it no longer holds."""
        self._learned[lesson.step] = lesson.schema
        self._logical.clear()
        self.forget()


def _destination(outline: Outline, step: int | None) -> str:
    """The first stage that the rows of `step` go into."""
    for stage in outline.stages:
        if any(node.step == step for node in upstream([stage])):
            return f'stage "{stage.name}"'
    return (
        f'the result, after stage "{outline.stages[-1].name}"' if outline.stages else "the result"
    )
