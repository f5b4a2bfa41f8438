"""Counting stages that samples left vague, by a pass that runs the joins before them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.compiler.program import Program
from mpcflow.logical.schemas import schema_of, traits_of
from mpcflow.physical.behaviour import Behaviour, RowWise, never_grows
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.nodes import Map, Node, Shuffle, derived_step, rewrite, upstream
from mpcflow.physical.server import Server
from mpcflow.predict.analyzer import Analyzer
from mpcflow.predict.forecast import VAGUE, Forecast, narrower
from mpcflow.predict.graph import Memo, Unpredictable, inputs_of, stays
from mpcflow.predict.passes.footprint import TooLargeToRead
from mpcflow.predict.program import small_flow
from mpcflow.predict.properties.ancestry import calls_user
from mpcflow.predict.rehearsal.work import MOST_ROWS
from mpcflow.predict.rules.rule import rule_of
from mpcflow.runtime.task.failures import step_of

# The pass gives up where a server has this many times its estimated share, and so many rows more.
_SURPRISE, _SLACK = 16, 1 << 16


def count_vague(program: Program, analyzer: Analyzer, first: Forecast) -> Forecast:
    """The `first` forecast of `program`, with what a second pass finds if it is worth one."""
    if analyzer.mode != "scan" or program.loops:
        return first
    found = _SecondPass(analyzer, first).forecast(program.outline.root, program.outline.stages)
    if found is None:
        return first
    loads = dict(first.stages)
    for name, load in found.stages.items():
        pairing = load.pairing or loads[name].pairing
        loads[name] = replace(narrower(load, loads[name]), pairing=pairing)
    return replace(
        first,
        stages=loads,
        rounds=[replace(r, stages={name: loads[name] for name in r.stages}) for r in first.rounds],
        output=narrower(found.output, first.output),
        step_rows={**first.step_rows, **found.step_rows},
    )


class _SecondPass:
    """By the `first` figures, it sends no more than the sources of a small flow hold."""

    def __init__(self, analyzer: Analyzer, first: Forecast) -> None:
        self._analyzer, self._first = analyzer, first
        self._calls_user = Memo(calls_user)
        self._rows, self._size = small_flow(analyzer.scanner.executor)

    def forecast(self, root: Node, stages: Sequence[Shuffle]) -> Forecast | None:
        """Figures for the vague stages in reach, the control stages on the way, and all later."""
        widths = {stage: self._first.stages[stage.name].width for stage in stages}
        vague = [stage for stage in stages if widths[stage] > VAGUE and not stage.control]
        affordable = self._affordable(upstream(vague, inputs_of))
        counted = {stage for stage in vague if affordable.issuperset(inputs_of(stage))}
        if not counted:
            return None
        reach = set(upstream([each for stage in counted for each in inputs_of(stage)], inputs_of))
        follows = Memo[bool](lambda node, *inputs: node in counted or any(inputs))
        again = [s for s in stages if widths[s] and (follows(s) or (s.control and s in reach))]
        if not follows(root) or self._calls_user(root):
            root = Unpredictable(schema=schema_of(root), step=-root.step, why="")
        return self._predict(root, [s for s in again if not self._calls_user(s)], reach)

    def _predict(self, root: Node, stages: Sequence[Shuffle], reach: set[Node]) -> Forecast | None:
        """None if the pass meets too many rows, or an error that the run will raise."""
        totals = {node.step: self._first.step_rows.get(node.step, 0) for node in reach}
        limited = {node.step for node in reach if self._may_explode(node)}

        def with_limit(node: Node) -> Node:
            if node.step not in limited:
                return node
            step = derived_step(node.step, "limit")
            totals[step] = totals[node.step]
            most = _SURPRISE * totals[step] / self._analyzer.scanner.p + _SLACK
            return Map(kernel=_Limit(most), inputs=(node,), step=step)

        new = {n.step for n in upstream([root, *stages]) if not self._is_counted(n)}
        root, *rest = rewrite([root, *stages], with_limit)
        stages = [node for node in rest if isinstance(node, Shuffle)]
        try:
            found = self._analyzer.predict(root, stages, (), totals)
        except MpcflowError as error:
            if step_of(error) is None and not isinstance(error, TooLargeToRead):
                raise
            return None
        return replace(found, step_rows={s: n for s, n in found.step_rows.items() if s in new})

    def _affordable(self, nodes: Sequence[Node]) -> set[Node]:
        """Those of `nodes`, which are in order, that the pass may compute."""
        found: set[Node] = set()
        for node in nodes:
            if not found.issuperset(inputs_of(node)) or self._calls_user(node):
                continue
            if isinstance(node, Shuffle):
                affordable = stays(node) or self._spend_on(node)
            else:
                modest = self._first.step_rows.get(node.step, 0) <= MOST_ROWS
                affordable = modest or not self._may_explode(node)
            if affordable:
                found.add(node)
        return found

    def _spend_on(self, stage: Shuffle) -> bool:
        """Whether `stage` may be sent too. The copies of a broadcast share their memory."""
        load = self._first.stages[stage.name]
        if load.rows is None or load.bytes is None:
            return False
        copies = len(load.rows) if traits_of(stage, len(load.rows)).to_all else 1
        rows, size = load.rows.sum() / copies, load.bytes.sum() / copies
        if rows > self._rows or size > self._size:
            return False
        self._rows, self._size = self._rows - rows, self._size - size
        return True

    def _is_counted(self, node: Node) -> bool:
        return self._analyzer.ancestry(node).scannable

    def _may_explode(self, node: Node) -> bool:
        is_statistic = self._analyzer.ancestry(node).statistic
        if not isinstance(node, Map) or self._is_counted(node) or is_statistic:
            return False
        return not (never_grows(node.kernel.behaviour) or rule_of(node).gives_statistics)


class _Limit(Kernel):
    """Passes its rows on, and fails if a server has more than `most`."""

    name = "limit"

    def __init__(self, most: float) -> None:
        self._most = most

    @property
    def behaviour(self) -> Behaviour:
        return RowWise()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return inputs[0]

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return self, [wanted]

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        rows = 0
        for table in parts[0]:
            rows += table.num_rows
            if rows > self._most:
                raise MpcflowError("far more rows than were estimated")
            yield table
