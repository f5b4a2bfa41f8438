"""One step of a rehearsal: a chain of kernels on every server, and what is then sent or kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.logical.schemas import schema_of, traits_of
from mpcflow.physical.behaviour import never_grows
from mpcflow.physical.nodes import Map, Node, Shuffle
from mpcflow.predict.graph import has_users_router, inputs_of, is_function
from mpcflow.predict.passes.scan import Scanner
from mpcflow.predict.rehearsal.pairs import count_pairs
from mpcflow.predict.rehearsal.seen import Held, Seen, Trust, Turns
from mpcflow.predict.rehearsal.task import Collect, Meter, Metered, Outcome, Sending
from mpcflow.predict.rehearsal.work import CALL_ROWS, MOST_ROWS, Exploded, Work
from mpcflow.predict.rules.rule import rule_of
from mpcflow.runtime.exchange.blocks import Tables
from mpcflow.runtime.metering.meter import Output, Receipt
from mpcflow.runtime.steps import Step
from mpcflow.runtime.task.inputs import Assignment, FromHeld
from mpcflow.runtime.task.pipeline import Apply, Pipeline
from mpcflow.runtime.tuning import Tuning


class StepRun:
    """Runs `step` on its `inputs`, in those `turns` of the loops around it."""

    def __init__(
        self, step: Step, inputs: Mapping[Node, Held], scanner: Scanner, turns: Turns
    ) -> None:
        self._step, self._inputs, self._scanner, self._turns = step, inputs, scanner, turns
        self._p = scanner.p
        self._stage = step.goal if isinstance(step.goal, Shuffle) and not step.holds else None
        self._node = self._stage or step.results[0]
        self._calls_user = any(map(is_function, step.kernels)) or has_users_router(self._node)
        self._given = np.sum([held.seen.rows for held in inputs.values()], axis=0)

    def run(
        self, work: Work, room: float, *, keep: bool, check: bool
    ) -> tuple[list[Seen], Sequence[pa.Table]]:
        """What was seen of each node, the step's own last, and its parts if it is to `keep` them.

        They may take `room` bytes. To `check` is to call users' code twice on one server.
        """
        kernels = self._step.kernels
        work.spend(self._given.sum() + CALL_ROWS * self._p * (1 + len(kernels)))
        self._count_joins()
        meter = Meter(np.zeros((len(kernels), self._p), np.int64), MOST_ROWS, room)
        outcome = self._outcome(self._pipeline(meter, keep=keep), check=check)
        made: dict[Node, np.ndarray] = dict(zip(kernels, outcome.meter.rows, strict=True))
        work.rows -= sum(made[n].sum() for n in kernels if not never_grows(n.kernel.behaviour))
        if outcome.meter.culprit is not None:
            raise self._exploded(outcome.meter, made)
        made[self._node] = np.array(outcome.rows)
        seen = {node: held.seen for node, held in self._inputs.items()}
        for node, rows in made.items():
            inputs = [seen[parent] for parent in inputs_of(node)]
            seen[node] = self._seen(node, inputs, rows, varies=outcome.meter.varies)
        seen[self._node].bytes = np.array(outcome.bytes)
        return [seen[node] for node in made], outcome.parts.tables

    def _count_joins(self) -> None:
        """A join that is too large is found out before any of it is built."""
        for node in self._step.kernels:
            rule = rule_of(node)
            if rule.pairs_rows:
                sides = [self._inputs[parent] for parent in node.inputs[:2]]
                pairing = count_pairs([side.parts for side in sides], rule.join_keys)
                if pairing.pairs > MOST_ROWS:
                    raise Exploded(node, node.kernel.name, pairing.pairs / self._given.sum())
                for side in sides:
                    side.seen.pairing = pairing

    def _pipeline(self, meter: Meter, *, keep: bool) -> Pipeline:
        step, stage = self._step, self._stage
        places = {node: n for n, node in enumerate([*step.inputs, *step.kernels])}
        inputs = [FromHeld("", node.step, schema_of(node)) for node in step.inputs]
        kernels = [
            Apply(
                Metered(node.kernel, index, meter),
                node.step,
                schema_of(node),
                tuple(places[parent] for parent in node.inputs),
            )
            for index, node in enumerate(step.kernels)
        ]
        sending = None
        if stage is not None:
            sending = Sending(stage.name, stage.step, stage.router, traits_of(stage, self._p))
        collect = Collect(meter, schema_of(self._node), sending, keep)
        results, seed = [places[node] for node in step.results], self._scanner.seed
        return Pipeline(
            self._p, seed, inputs, kernels, results, collect, self._node.step, self._turns
        )

    def _outcome(self, pipeline: Pipeline, *, check: bool) -> Outcome:
        """Users' code runs on a worker, as it may need one's modules, files or memory."""
        servers = list(range(self._p))
        if check and self._calls_user:
            own = (held.seen.rows for held in self._inputs.values() if not held.is_copied)
            busy = int(np.argmax(sum(own, np.zeros(self._p)) > 0))
            servers.insert(busy, busy)
        task = Assignment(0, range(self._p), servers)
        parts = (self._inputs[node].parts for node in self._step.inputs)
        values = [[Output(Tables(each), Receipt(""))] for each in parts]
        if not self._calls_user:
            return pipeline(task, values, "").payload
        executor = self._scanner.executor
        sealed = executor.seal(pipeline, Tuning.of(large=False, spills=False))
        return executor.call([(partial(sealed, task), values)])[0].payload

    def _exploded(self, meter: Meter, made: Mapping[Node, np.ndarray]) -> Exploded:
        """If the bytes are too many, the last function is to blame."""
        kernels, node = self._step.kernels, self._node
        if meter.culprit is not None and meter.culprit >= 0:
            node = kernels[meter.culprit]
        else:
            node = next(filter(is_function, reversed(kernels)), node)
        name = node.kernel.name if isinstance(node, Map) else self._step.toward or "the result"
        rows = made[node].sum() if node in made else 0
        return Exploded(node, name, rows / max(1, self._given[: meter.servers_begun].sum()))

    def _seen(self, node: Node, inputs: Sequence[Seen], rows: np.ndarray, *, varies: bool) -> Seen:
        trust, behind_data = min(e.trust for e in inputs), any(e.behind_data for e in inputs)
        if is_function(node) or has_users_router(node):
            # The estimators count what a function makes of a source, and call that exact too.
            is_late = any(self._turns) or (behind_data and is_function(node))
            trust = min(trust, Trust.VARIES if varies else Trust.REPEATS if is_late else trust)
        if isinstance(node, Shuffle) and not (node.control or traits_of(node, self._p).stays):
            behind_data = True
        return Seen(node, self._turns, inputs, rows, None, trust, behind_data)
