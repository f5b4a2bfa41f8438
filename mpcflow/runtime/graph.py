"""Steps as a Dask graph: a task for each step and group, and the exchanges between them."""

from __future__ import annotations

import bisect
import itertools
import math
import re
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from dask.task_spec import List, Task, TaskRef

from mpcflow.base.budget import Budget
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Node, Shuffle, Slot, Source
from mpcflow.runtime.deployment import Deployment, Held
from mpcflow.runtime.exchange.stage import Exchange
from mpcflow.runtime.executors.executor import Key, run_task
from mpcflow.runtime.metering.checks import check_budget, check_quota
from mpcflow.runtime.steps import Job, Step, cut, held_on_disk, is_read_again
from mpcflow.runtime.task.collectors import Hold, Look, Send
from mpcflow.runtime.task.failures import InboxTooLarge, Overloaded, When, WorkersDied
from mpcflow.runtime.task.inputs import Assignment, FromHeld, FromSource, FromStage, Input
from mpcflow.runtime.task.pipeline import Apply, Collector, Pipeline
from mpcflow.runtime.task.quota import quota_to_broadcast, quota_to_keep
from mpcflow.runtime.tuning import Tuning


class Graph:
    """The tasks that do `jobs`. Rounds are numbered from `rounds_before` + 1 in their names.

    No inbox is built that is over the `budget`, or has more than `fatal_bytes`.
    """

    def __init__(
        self,
        deployment: Deployment,
        jobs: Sequence[Job],
        slots: Mapping[Slot, Held],
        tuning: Tuning,
        *,
        budget: Budget | None = None,
        fatal_bytes: float = math.inf,
        rounds_before: int = 0,
        turns: tuple[int, ...] = (),
    ) -> None:
        self._deployment, self._slots, self._budget = deployment, slots, budget
        self._rounds_before, self._turns, self._tuning = rounds_before, turns, tuning
        self._fatal_bytes = fatal_bytes
        self._predicts = any(isinstance(job.collect, Look) for job in jobs)
        self._token = uuid.uuid4().hex
        self.tasks: dict[Key, Any] = {}
        self.steps = cut(
            jobs, partial(is_read_again, p=deployment.p, spills=deployment.layout.spills)
        )
        self.names = {step: self._name(step, n) for n, step in enumerate(self.steps)}
        self.groups = {step: self._groups(step) for step in self.steps}
        self._holders = {step.goal: step for step in self.steps if step.holds}
        self._on_disk = held_on_disk(self.steps, deployment.p) if deployment.layout.spills else ()
        self._senders = {
            s.goal: s for s in self.steps if isinstance(s.goal, Shuffle) and not s.holds
        }
        self._exchanges = {
            stage: Exchange(deployment, stage, self.names[step])
            for stage, step in self._senders.items()
        }
        self._rounds: dict[int, list[Step]] = defaultdict(list)
        for step in self._senders.values():
            self._rounds[step.after_round].append(step)
        # For each task, the groups of each earlier step that it reads.
        self.reads: dict[tuple[Step, int], dict[str, Sequence[int]]] = defaultdict(dict)
        for step in self.steps:
            self._add(step)

    def outputs(self, step: Step) -> list[Key]:
        return [(self.names[step], group) for group in self.groups[step]]

    def fields(self, step: Step, field: str) -> list[Key]:
        """Small tasks that each take the `receipt` or the `payload` out of a task's result."""
        keys: list[Key] = []
        for name, group in self.outputs(step):
            # Dask knows that a "split-shuffle" task is quick, and runs it where its input is.
            key = (f"split-shuffle-{field}-{name}", group)
            self.tasks[key] = Task(key, attrgetter(field), TaskRef((name, group)))
            keys.append(key)
        return keys

    def locate(self, died: WorkersDied) -> None:
        """Note on the error which stages its task receives, or else which it sends."""
        for step, name in self.names.items():
            if name in str(died.task):
                received = [n for n in step.inputs if isinstance(n, Shuffle) and not n.control]
                died.receives = bool(received)
                if received:
                    died.stages = [stage.name for stage in received]
                    died.when = self._when(self._senders[received[0]].after_round)
                elif step.toward is not None:
                    died.stages, died.when = [step.toward], self._when(step.after_round)

    def _when(self, after_round: int) -> When:
        turn = self._turns[-1] + 1 if self._turns else None
        return When(self._rounds_before + after_round + 1, turn)

    def _name(self, step: Step, number: int) -> str:
        """A name that the dashboard shows whole: `round2_join_left-<token>`."""
        if isinstance(step.goal, Job):
            label = step.goal.name
        elif step.holds:
            label = f"round{self._rounds_before + step.after_round}_keep"
        else:
            label = f"round{self._rounds_before + step.after_round + 1}_{step.toward}"
        return f"{re.sub(r'[^A-Za-z0-9]+', '_', label)[:60]}-{self._token[:24]}{number:08x}"

    def _groups(self, step: Step) -> Sequence[int]:
        layout = self._deployment.layout
        if step.servers is None:
            return layout.groups
        return sorted({bisect.bisect_right(layout.bounds, u) - 1 for u in step.servers})

    def _add(self, step: Step) -> None:
        pipeline = self._deployment.executor.seal(self._pipeline(step), self._tuning)
        waits = self._waits(step)
        for group in self.groups[step]:
            servers = self._deployment.layout.servers(group)
            chosen = servers if step.servers is None else [u for u in servers if u in step.servers]
            task = Assignment(group, servers, chosen)
            values = [List(*self._values(step, given, task)) for given in step.inputs]
            key = (self.names[step], group)
            self.tasks[key] = Task(key, run_task, pipeline, task, List(*values), *waits)

    def _pipeline(self, step: Step) -> Pipeline:
        places = {node: n for n, node in enumerate([*step.inputs, *step.kernels])}
        where = self._where(step)
        kernels = [
            Apply(
                node.kernel,
                node.step,
                schema_of(node),
                tuple(map(places.__getitem__, node.inputs)),
                where,
            )
            for node in step.kernels
        ]
        inputs = [self._input(step, node) for node in step.inputs]
        results = [places[node] for node in step.results]
        p, seed, collect = self._deployment.p, self._deployment.seed, self._collector(step)
        return Pipeline(p, seed, inputs, kernels, results, collect, step.goal.step, self._turns)

    def _where(self, step: Step) -> str:
        if step.toward is not None:
            return f'{self._when(step.after_round)}, stage "{step.toward}", '
        if self._predicts:  # the planner knows which stage these rows are for, and adds it
            return ""
        received = [given.name for given in step.inputs if isinstance(given, Shuffle)]
        return f'the result, after stage "{received[0]}", ' if received else "the result, "

    def _collector(self, step: Step) -> Collector:
        goal, most_bytes = step.goal, self._deployment.executor.resources.most_bytes
        if isinstance(goal, Job):
            return goal.collect
        if step.holds or not isinstance(goal, Shuffle):
            quota = quota_to_keep("a flow that is used twice", most_bytes)
            return Hold(
                schema_of(goal), quota, p2p=self.names[step] if self._in_p2p(goal) else None
            )
        exchange = self._exchanges[goal]
        return Send(
            where=self._where(step).removesuffix(", "),
            step=goal.step,
            router=goal.router,
            traits=exchange.traits,
            schema=schema_of(goal),
            bounds=self._deployment.layout.bounds,
            counts=self._budget is not None or exchange.is_weighed or self._is_watched(goal),
            counts_keys=self._budget is not None,
            quota=quota_to_broadcast(goal.name, most_bytes),
            p2p=exchange.name if exchange.through_p2p else None,
        )

    def _holder(self, step: Step, node: Node) -> Step | None:
        """The step that keeps `node` for `step`, if one does."""
        holder = self._holders.get(node)
        return None if holder is step else holder

    def _in_p2p(self, held: Node) -> bool:
        return held in self._on_disk and self._deployment.executor.has_p2p

    def _input(self, step: Step, node: Node) -> Input:
        schema = schema_of(node)
        if holder := self._holder(step, node):
            return FromHeld(self.names[holder], node.step, schema, self._in_p2p(node))
        if isinstance(node, Slot):
            return FromHeld(self._slots[node].name, node.step, schema)
        if isinstance(node, Shuffle):
            exchange = self._exchanges[node]
            return FromStage(exchange.name, node.step, schema, node.name, exchange.through_p2p)
        assert isinstance(node, Source)
        return FromSource(node.step, step.reads(node))

    def _values(self, step: Step, node: Node, task: Assignment) -> list[Any]:
        """What the task is handed for one of its inputs."""
        executor, reads = self._deployment.executor, self.reads[step, task.group]
        if holder := self._holder(step, node):
            reads[self.names[holder]] = [task.group]
            if self._in_p2p(node):
                from mpcflow.runtime.exchange import p2p

                return [p2p.barrier(self.names[holder], self.groups[holder], self.tasks)]
            return [TaskRef((self.names[holder], task.group))]
        if isinstance(node, Slot):
            reads[self._slots[node].name] = [task.group]
            return [executor.refer(self._slots[node].outputs[task.group], self.tasks)]
        if isinstance(node, Shuffle):
            exchange = self._exchanges[node]
            reads[exchange.name] = exchange.senders(task.group)
            return exchange.parcels(task.group, self.tasks)
        assert isinstance(node, Source)
        columns, reader = step.reads(node).names, node.reader
        p, runs = self._deployment.p, _runs(task.chosen)
        scans = [reader.scan(columns, p, run, node.conditions) for run in runs]
        return [
            List(scan.read, *(executor.refer(value, self.tasks) for value in scan.inputs))
            for scan in scans
        ]

    def _waits(self, step: Step) -> list[TaskRef]:
        """What must be over before the step starts, though it does not read it."""
        waits = []
        if isinstance(step.goal, Shuffle) and not step.holds:
            for holder in filter(None, map(self._holders.get, step.goal.after)):
                receipts = self.fields(holder, "receipt")
                waits.append(self._once(f"after_{self.names[holder]}", len, receipts))
        received = [n for n in step.inputs if isinstance(n, Shuffle) and not self._holder(step, n)]
        for stage in received:
            if self._budget is not None:
                after = self._senders[stage].after_round
                key = f"round{self._when(after).index}_budget-{self._token}"
                waits.append(self._check(key, self._rounds[after], self._budget, Overloaded))
            if self._exchanges[stage].is_weighed:
                waits.append(self._weighing(stage))
        if watched := [self._senders[stage] for stage in received if self._is_watched(stage)]:
            level = Budget("bytes", int(self._fatal_bytes))
            waits.append(self._check(f"room_{self.names[step]}", watched, level, InboxTooLarge))
        return waits

    def _is_watched(self, stage: Shuffle) -> bool:
        """Whether its inboxes might end a worker. A broadcast has a quota of its own."""
        to_all = self._exchanges[stage].traits.to_all
        return self._fatal_bytes < math.inf and not (stage.control or to_all)

    def _weighing(self, broadcast: Shuffle) -> TaskRef:
        """A task that fails if a broadcast is too large for a worker."""
        sender = self._senders[broadcast]
        quota = quota_to_broadcast(broadcast.name, self._deployment.executor.resources.most_bytes)
        receipts = self.fields(sender, "receipt")
        return self._once(f"fits_{self.names[sender]}", check_quota, receipts, quota)

    def _check(
        self, key: str, senders: Sequence[Step], budget: Budget, refusal: type[Overloaded]
    ) -> TaskRef:
        """A task that fails if what `senders` hold for a server is over the budget."""
        if key in self.tasks:
            return TaskRef(key)
        when = self._when(max(step.after_round for step in senders))
        receipts = [key for step in senders for key in self.fields(step, "receipt")]
        stages = [step.toward for step in senders for _ in self.groups[step]]
        return self._once(key, check_budget, receipts, stages, budget, when, refusal)

    def _once(self, key: str, function: Any, inputs: Sequence[Key], *args: Any) -> TaskRef:
        self.tasks[key] = Task(key, function, List(*map(TaskRef, inputs)), *args)
        return TaskRef(key)


def _runs(servers: Sequence[int]) -> list[range]:
    """Ascending `servers` as runs of neighbours."""
    if isinstance(servers, range):
        return [servers]
    runs = [list(run) for _, run in itertools.groupby(enumerate(servers), lambda at: at[1] - at[0])]
    return [range(run[0][1], run[-1][1] + 1) for run in runs]
