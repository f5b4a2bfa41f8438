"""Drafts: a flow compiled and predicted for one `p` and one choice of strategies."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.compiler.lowering import Lowering, Operator
from mpcflow.compiler.program import Outline, Program, compile_flow, without_state
from mpcflow.logical.lowering import Size
from mpcflow.logical.schemas import source_bytes
from mpcflow.physical.functions import TypeLearned
from mpcflow.physical.nodes import Node, Shuffle, upstream
from mpcflow.predict.analyzer import Analyzer
from mpcflow.predict.forecast import Forecast, Load
from mpcflow.predict.passes.footprint import TooLargeToRead
from mpcflow.predict.passes.scan import Scanner
from mpcflow.predict.totals import summed
from mpcflow.runtime.executors.executor import Executor
from mpcflow.runtime.task.failures import step_of

Picks = Mapping[int, tuple[str, str]]
_READS_LESS = {"scan": "sample", "sample": "metadata"}


@dataclass(frozen=True)
class Draft:
    """`program` is what would run. `stateful` is the same before any stateless rewrite."""

    p: int
    program: Program
    stateful: Program
    forecast: Forecast

    def rounds(self, stages: Iterable[Shuffle] | None = None) -> list[list[Load]]:
        """The predicted loads by round: of all stages, or only of those given."""
        return loads_by_round(self.program, self.forecast, stages)

    @property
    def bytes(self) -> float:
        """About the most that the servers have to deal with at once."""
        rounds = (summed(loads, "bytes") for loads in self.rounds() if _is_firm(loads))
        moved = (float(each.sum()) for each in rounds if each is not None)
        return max(source_bytes(self.program.sources), *moved, 0)


def _is_firm(loads: Sequence[Load]) -> bool:
    return all(load.basis != "bound" for load in loads)


def loads_by_round(
    program: Program, forecast: Forecast, stages: Iterable[Shuffle] | None = None
) -> list[list[Load]]:
    """The loads that `forecast` gives for `stages` of `program` (all, if None), by round."""
    names = forecast.stages.keys() if stages is None else {stage.name for stage in stages}
    return [
        [forecast.stages[stage.name] for stage in each.stages if stage.name in names]
        for each in program.outline.rounds
    ]


def _destination(outline: Outline, step: int | None) -> str:
    """The first stage that the rows of `step` go into."""
    for stage in outline.stages:
        if any(node.step == step for node in upstream([stage])):
            return f'stage "{stage.name}"'
    return (
        f'the result, after stage "{outline.stages[-1].name}"' if outline.stages else "the result"
    )


class Planner:
    """Makes drafts of one flow. It remembers the types that the flow's functions have shown."""

    def __init__(self, root: Node, stateless: bool, seed: int, executor: Executor) -> None:
        self.root, self.seed, self.executor = root, seed, executor
        self.spared: Collection[int] = ()  # steps of functions that predicting must not call
        self._stateless = stateless
        self._learned: dict[int, pa.Schema] = {}
        self._tried: Mapping[int, pa.Schema] = {}
        self._analyzers: dict[tuple[int, str], Analyzer] = {}
        self._too_large: set[tuple[int, str]] = set()
        self._rows_read = 0

    @property
    def rows_read(self) -> int:
        return self._rows_read + sum(each.rows_read for each in self._analyzers.values())

    def on(self, executor: Executor) -> Planner:
        """A new planner of the same flow, for another executor."""
        planner = Planner(self.root, self._stateless, self.seed, executor)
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
            self._analyzers[p, mode] = Analyzer(Scanner(self.executor, p, self.seed), mode)
        return self._analyzers[p, mode]

    def forget(self) -> None:
        """Let go of the samples that predicting has kept, here and on the cluster."""
        self._rows_read = self.rows_read
        self._analyzers.clear()

    def learn(self, lesson: TypeLearned) -> None:
        """Take note of a column's type. What was made without it no longer holds."""
        self._learned[lesson.step] = lesson.schema
        self._tried = {}
        self.forget()

    def compile(
        self,
        p: int,
        mode: str,
        picks: Picks,
        known: Mapping[int, pa.Schema] | None = None,
        sizes: Mapping[int, Size] | None = None,
    ) -> tuple[Program, Program]:
        """The program to run, and the stateful one that it comes from.

        Functions whose schemas are `known`, by step, are not tried again, nor are nodes
        measured again whose `sizes` are given.
        """
        schemas = {**self._tried, **(known or {}), **self._learned}
        stateful = compile_flow(
            self.root, Lowering(p, self.seed, self.analyzer(p, mode), picks, schemas, sizes)
        )
        return without_state(stateful) if self._stateless else stateful, stateful

    def draft(self, p: int, mode: str, picks: Picks | None = None) -> Draft:
        while True:
            try:
                return self._draft(p, mode, picks or {})
            except TypeLearned as lesson:
                self.learn(lesson)
            except TooLargeToRead:
                self._too_large.add((p, self.mode_for(p, mode)))
            except MpcflowError as error:
                if step_of(error) is not None and 'stage "' not in str(error).partition(":")[0]:
                    outline = self.compile(p, "metadata", picks or {})[0].outline
                    error.args = (f"{_destination(outline, step_of(error))}, {error}",)
                raise

    def _draft(self, p: int, mode: str, picks: Picks) -> Draft:
        """Strategies for large inputs are taken on trust, and then checked by their scan."""
        program, stateful = self.compile(p, mode, picks)
        forecast = self._predict(program.outline, p, mode)
        if self.analyzer(p, mode).is_contradicted():
            trusted = stateful.record
            program, stateful = self.compile(p, mode, picks, trusted.schemas)
            checked = stateful.record
            if checked.decisions != trusted.decisions:
                if checked.sizes != trusted.sizes:
                    self.analyzer(p, mode).forget_stages()
                forecast = self._predict(program.outline, p, mode)
            elif checked.sizes != trusted.sizes:  # the forecast is for the shapes that those gave
                program, stateful = self.compile(
                    p, mode, checked.picks, trusted.schemas, trusted.sizes
                )
        return Draft(p, program, stateful, forecast)

    def _predict(self, outline: Outline, p: int, mode: str) -> Forecast:
        behind: set[Node] = set()
        for node in upstream([*outline.stages, outline.root]) if self.spared else ():
            if node.step in self.spared or not behind.isdisjoint(node.inputs):
                behind.add(node)
        stages = [stage for stage in outline.stages if stage not in behind]
        if outline.root not in behind:
            return self.analyzer(p, mode).predict(outline.root, stages)
        forecast = self.analyzer(p, mode).predict(stages[-1], stages)
        unknown = {stage.name: Load() for stage in outline.stages}
        return replace(forecast, stages={**unknown, **forecast.stages}, output=Load())

    def repicked(self, draft: Draft, operator: Operator, strategy: str) -> Picks:
        """The draft's strategies, but `strategy` for `operator`. No function is tried again."""
        self._tried = draft.stateful.record.schemas
        return {**draft.stateful.record.picks, operator.step: (strategy, "")}
