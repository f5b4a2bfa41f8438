"""Counting stages that samples left vague, by a pass that runs the joins before them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.logical.schemas import traits_of
from mpcflow.physical.behaviour import Behaviour, RowWise, never_grows
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.nodes import Map, Node, Shuffle, Source, derived_step, rewrite, upstream
from mpcflow.physical.server import Server
from mpcflow.predict.analyzer import Analyzer
from mpcflow.predict.forecast import Forecast
from mpcflow.predict.graph import Memo, inputs_of, stays
from mpcflow.predict.passes.footprint import TooLargeToRead
from mpcflow.predict.properties.ancestry import calls_user
from mpcflow.predict.rehearsal.work import MOST_ROWS
from mpcflow.predict.rules.rule import rule_of
from mpcflow.runtime.task.failures import step_of

# The pass gives up where a server has this many times its estimated share, and so many rows more.
_SURPRISE, _SLACK = 16, 1 << 16


class SecondPass:
    """Follows the `first` forecast. It may send `rows` rows and `size` bytes, by those figures."""

    def __init__(self, analyzer: Analyzer, first: Forecast, rows: float, size: float) -> None:
        self._analyzer, self._first = analyzer, first
        self._rows, self._size = rows, size

    def forecast(
        self, root: Node, stages: Sequence[Shuffle], vague: Sequence[Shuffle]
    ) -> Forecast | None:
        """New figures for the `vague` stages within reach, and for what follows from them."""
        affordable = self._affordable(upstream(vague, inputs_of))
        counted = {stage for stage in vague if affordable.issuperset(inputs_of(stage))}
        if not counted:
            return None
        follows = Memo[bool](lambda node, *inputs: node in counted or any(inputs))
        reach = upstream([parent for stage in counted for parent in inputs_of(stage)], inputs_of)
        totals = {node.step: self._first.step_rows.get(node.step, 0) for node in reach}
        limited = {node.step for node in reach if self._may_explode(node)}

        def with_limit(node: Node) -> Node:
            if node.step not in limited or not isinstance(node, Map):
                return node
            most = _SURPRISE * totals[node.step] / self._analyzer.scanner.p + _SLACK
            step = derived_step(node.step, "limit")
            totals[step] = totals[node.step]
            return Map(kernel=_Limit(most), inputs=(node,), step=step)

        root, *rest = rewrite([root, *filter(follows, stages)], with_limit)
        return self._predict(root, [node for node in rest if isinstance(node, Shuffle)], totals)

    def _predict(
        self, root: Node, stages: Sequence[Shuffle], reach: Mapping[int, float]
    ) -> Forecast | None:
        """The first figures stand if the pass meets too many rows, or an error of the flow's."""
        try:
            return self._analyzer.predict(root, stages, (), reach)
        except MpcflowError as error:
            if step_of(error) is None and not isinstance(error, TooLargeToRead):
                raise
            return None

    def _affordable(self, nodes: Sequence[Node]) -> set[Node]:
        """Those of `nodes`, which are in order, that the pass may compute."""
        found: set[Node] = set()
        is_users = Memo(calls_user)
        for node in nodes:
            if not found.issuperset(inputs_of(node)) or is_users(node):
                continue
            if isinstance(node, Shuffle):
                affordable = stays(node) or self._spend_on(node)
            else:
                modest = self._first.step_rows.get(node.step, 0) <= MOST_ROWS
                grows = isinstance(node, Map) and self._may_explode(node)
                affordable = isinstance(node, Source | Map) and (modest or not grows)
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

    def _may_explode(self, node: Node) -> bool:
        ancestry = self._analyzer.ancestry(node)
        if not isinstance(node, Map) or ancestry.scannable or ancestry.statistic:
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
