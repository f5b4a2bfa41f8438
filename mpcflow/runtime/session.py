"""A session: graphs run one after another on one executor, with rows held between them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from mpcflow.base.budget import Budget
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Node, Slot, Source, upstream
from mpcflow.runtime.deployment import Deployment, Held
from mpcflow.runtime.graph import Graph
from mpcflow.runtime.metering.ledger import Receipts, verify
from mpcflow.runtime.progress import Progress, ignore
from mpcflow.runtime.steps import Job, Step
from mpcflow.runtime.task.allocator import expect_large_arrays
from mpcflow.runtime.task.collectors import Hold, Look
from mpcflow.runtime.task.failures import WorkersDied
from mpcflow.runtime.task.pipeline import Parts
from mpcflow.runtime.task.quota import quota_to_keep
from mpcflow.runtime.tuning import Tuning, is_large


@dataclass(frozen=True)
class Visit:
    """A look at `nodes` on `servers` (None for all): `collect` runs in each task that has some."""

    nodes: Sequence[Node]
    collect: Callable[[Parts], Any]
    servers: Collection[int] | None = None
    step: int = 0


class Session:
    """Runs jobs on a deployment. `slots` are the rows that later jobs may read."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.p, self.seed = deployment.p, deployment.seed
        self.slots: dict[Slot, Held] = {}
        self._large = deployment.large

    def visit(self, visits: Sequence[Visit]) -> list[list[Any]]:
        """For each visit, what its `collect` gave in each task, in the order of the servers."""
        jobs = [
            Job(
                "predict",
                tuple(visit.nodes),
                Look(visit.collect),
                None if visit.servers is None else frozenset(map(int, visit.servers)),
                visit.step,
            )
            for visit in visits
        ]
        if not jobs:
            return []
        graph = Graph(self.deployment, jobs, self.slots, self._tuning(jobs))
        keys = [graph.outputs(step) for step in graph.steps[-len(jobs) :]]
        found, _ = self.deployment.executor.run(
            graph.tasks,
            [k for each in keys for k in each],
            [],
            ignore,
            pinned=self.deployment.layout.pinned,
        )
        return [[found[key].payload for key in each] for each in keys]

    def keeping(self, node: Node) -> Job:
        """The job that keeps the rows of `node`."""
        quota = quota_to_keep(
            "a flow that is used again", self.deployment.executor.resources.most_bytes
        )
        return Job("keep", (node,), Hold(schema_of(node), quota))

    def run(
        self,
        jobs: Sequence[Job],
        *,
        budget: Budget | None = None,
        rounds_before: int = 0,
        turns: tuple[int, ...] = (),
        progress: Progress | None = None,
    ) -> tuple[list[Held], Receipts]:
        """Do `jobs`, and keep their results. Every task's receipt is fetched and checked."""
        if not jobs:
            return [], {}
        tuning, resources = self._tuning(jobs), self.deployment.executor.resources
        # Weighing the inboxes takes one more task for each step, which small jobs are spared.
        weighs = self._large or self.deployment.layout.spills or self.deployment.may_grow
        graph = Graph(
            self.deployment,
            jobs,
            self.slots,
            tuning,
            budget=budget,
            fatal_bytes=resources.fatal_bytes if weighs else math.inf,
            rounds_before=rounds_before,
            turns=turns,
        )
        steps = sorted(graph.steps, key=lambda step: step.after_round)
        keys = {step: graph.fields(step, "receipt") for step in steps}
        labels = {key: _label(step, rounds_before) for step in steps for key in keys[step]}
        last = graph.steps[-len(jobs) :]
        try:
            found, kept = self.deployment.executor.run(
                graph.tasks,
                list(labels),
                [key for step in last for key in graph.outputs(step)],
                progress.follow(labels) if progress else ignore,
                pinned=self.deployment.layout.pinned,
            )
        except WorkersDied as died:
            graph.locate(died)
            raise
        receipts = {step: {key[1]: found[key] for key in keys[step]} for step in graph.steps}
        verify(graph, receipts, {held.name: held.stamps for held in self.slots.values()})
        self._large |= is_large(rows=_most_rows(receipts))
        held = [
            Held(
                graph.names[step],
                [kept[key] for key in graph.outputs(step)],
                [receipt.stamp for receipt in receipts[step].values()],
            )
            for step in last
        ]
        return held, receipts

    def _tuning(self, jobs: Sequence[Job]) -> Tuning:
        """Once a session has met many rows, all its later jobs count as large."""
        nodes = upstream([node for job in jobs for node in job.nodes])
        readers = {node.reader for node in nodes if isinstance(node, Source)}
        rows = sum(reader.estimated_rows for reader in readers)
        self._large |= is_large(rows=rows, warm=self.deployment.executor.is_warm)
        tuning = Tuning.of(large=self._large, spills=self.deployment.layout.spills)
        if tuning.reuses_memory:
            expect_large_arrays()
        return tuning


def _most_rows(receipts: Receipts) -> int:
    """The most rows that any node gave, on all servers together."""
    rows: Counter[tuple[Step, int]] = Counter()
    for step, by_group in receipts.items():
        for receipt in by_group.values():
            rows.update({(step, node): count for node, count in receipt.rows.items()})
    return max(rows.values(), default=0)


def _label(step: Step, rounds_before: int) -> str:
    if isinstance(step.goal, Job) or step.toward is None:
        return f"after round {rounds_before + step.after_round}"
    return f"round {rounds_before + step.after_round + 1}"
