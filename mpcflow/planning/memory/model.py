"""The memory of the fullest worker: its process, its running tasks, and the results that it holds.

A task takes its group's inboxes whole, works through its servers one at a time, and gathers what
they give. Dask can spill none of that. It can spill results that wait for a later task.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mpcflow.compiler.segments import Segment
from mpcflow.logical.schemas import traits_of
from mpcflow.physical.nodes import Map, Node, Shuffle, Slot, Source, upstream
from mpcflow.planning.draft import Draft
from mpcflow.planning.memory.kernels import Stream, working_copy
from mpcflow.planning.memory.volumes import Volume, is_known, volumes
from mpcflow.runtime.exchange.scatter import BUNDLE_ROWS
from mpcflow.runtime.exchange.stage import is_for_p2p
from mpcflow.runtime.layout import Layout, Resources
from mpcflow.runtime.steps import Job, Step, cut, held_on_disk, is_read_again
from mpcflow.runtime.task.collectors import Look
from mpcflow.runtime.tuning import is_large

# Python with Dask, Arrow and pandas; and numba, with what it takes to compile.
PROCESS_BYTES, _NUMBA_BYTES = 220e6, 150e6
_DECODED_BYTES = 64e6  # a reader's batch, and a writer's
_ROUTING_BYTES = 32  # for each row: its hash, its server and its place
_P2P_COPIES = 4  # an outbox, its records, the messages of those, and the messages that come in
# Times what is in use: freed memory is not given back at once, and less so with room to spare.
_ALLOCATOR, _ROOMY_ALLOCATOR = 1.35, 1.55
# Sources only stream through a task. Where little of them is sent, fewer and larger tasks do,
# but estimates are given a margin, and may make a task at most so many times as large.
_MARGIN, _MOST_SPARED = 2, 4


@dataclass(frozen=True)
class Need:
    """The bytes of the fullest worker while it runs `step`, if nothing is spilled."""

    step: Step
    unspillable: float
    total: float
    roomy: float  # the total, far below the limit


@dataclass(frozen=True)
class Peak:
    """The steps in which a worker has the most that it cannot spill, and the most in all."""

    hardest: Need
    fullest: Need

    def least(self, resources: Resources) -> float:
        """What a worker must have room for. Threads spill nothing."""
        return self.fullest.total if resources.in_process else self.hardest.unspillable

    def resident(self, resources: Resources) -> float:
        """The most that a worker has in memory. Dask spills before the limit, if it can."""
        return min(self.fullest.roomy, max(self.least(resources), resources.fatal_bytes))

    def spills(self, resources: Resources) -> bool:
        return self.resident(resources) < self.fullest.total


class Model:
    """What `draft` takes on workers of any number and size. Its servers have `bytes` at once."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.volumes = draft, volumes(draft)
        self.bytes = max(draft.bytes, self._surely_sent())
        if draft.estimated_rows and not self.may_grow:
            self.bytes = min(self.bytes, max(self.bytes / _MOST_SPARED, _MARGIN * self._sent()))
        self._process = PROCESS_BYTES + _NUMBA_BYTES * is_large(rows=draft.rows, size=self.bytes)

    @property
    def may_grow(self) -> bool:
        """Whether a user's function may feed a stage that has no prediction."""
        calls = any(isinstance(node, Map) and not node.kernel.builtin for node in self.volumes)
        return calls and not all(is_known(load) for each in self.draft.rounds() for load in each)

    def _sent(self) -> float:
        """The most bytes that a round is estimated to send. A task gets a broadcast only once."""

        def sent(stage: Shuffle) -> float:
            sizes = self.volumes[stage].bytes
            return sizes.max() if traits_of(stage, self.draft.p).to_all else sizes.sum()

        rounds = (each for segment in self.draft.program.segments for each in segment.rounds)
        return max((sum(map(sent, stages)) for stages in rounds), default=0)

    def _surely_sent(self) -> float:
        """The most bytes that a round sends of rows whose number is known, if not their servers."""
        rows = self.draft.forecast.step_rows
        rounds = (each for segment in self.draft.program.segments for each in segment.rounds)
        sent = (
            sum(rows.get(stage.step, 0) * self.volumes[stage].width for stage in stages)
            for stages in rounds
        )
        return max(sent, default=0)

    def peak(self, resources: Resources, *, written: bool = False) -> Peak:
        """The peak of a run that keeps its result, or has it `written` to files."""
        p, segments, needs = self.draft.p, self.draft.program.segments, []
        layout = Layout.of(p, self.bytes, resources)
        for segment in segments:
            steps = steps_of(segment, p, spills=layout.spills)
            on_disk = held_on_disk(steps, p) if layout.spills and not resources.in_process else ()
            site = _Site(resources, layout, self.volumes, on_disk)
            needs += site.needs(segment, steps, self._process, written and segment is segments[-1])
        return Peak(max(needs, key=lambda n: n.unspillable), max(needs, key=lambda n: n.total))


def steps_of(segment: Segment, p: int, *, spills: bool) -> list[Step]:
    """The steps that a run makes of `segment`. Rows that lie in a slot get one too."""
    jobs = [Job("keep", (node,), Look(list)) for node in segment.outputs.values()]
    return cut(jobs, lambda node: is_read_again(node, p, spills=spills))


@dataclass(frozen=True)
class _Site:
    """Groups of servers on workers."""

    resources: Resources
    layout: Layout
    volumes: Mapping[Node, Volume]
    held_on_disk: Collection[Node]

    def needs(
        self, segment: Segment, steps: Sequence[Step], process: float, written: bool
    ) -> list[Need]:
        stored, found = self._stored(segment, steps, written), []
        threads = self.resources.threads_each
        for step in steps:
            managed, private = self._task(step, written)
            shared = sum(self._broadcast(node) for node in step.inputs)
            running = _top(managed + private, threads) + shared
            total = max(running, _top(private, threads) + stored[step.after_round])
            sizes = _ALLOCATOR * running, _ALLOCATOR * total, _ROOMY_ALLOCATOR * total
            found.append(Need(step, *(process + size for size in sizes)))
        return found

    def _task(self, step: Step, written: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each group's bytes in results that Dask knows of, and in the task's own memory."""
        managed, private = np.zeros((2, len(self.layout.groups)))
        streams = {
            node: Stream(self.volumes[node], self.volumes[node].rows) for node in step.inputs
        }
        working = np.zeros(self.layout.bounds[-1])  # of each server, while it is its turn
        for node in step.inputs:
            size = self.volumes[node].bytes
            if isinstance(node, Source):  # the last server's rows go only when the next are read
                size = self.volumes[node].of_columns(step.reads(node)).bytes
                working += 2 * size
                private += 2 * np.minimum(self._by_group(size), _DECODED_BYTES)
            elif self._is_on_disk(node, step):
                private += self._by_group(size)
            elif not self._broadcast(node):
                managed += self._by_group(size)
        for node in step.kernels:
            given = [streams[parent] for parent in node.inputs]
            copy, streams[node] = working_copy(node, given, self.volumes[node])
            working += copy
        result, made = streams[step.results[0]], self._made(step)
        if isinstance(step.goal, Shuffle) and not step.holds:
            working += result.unread + result.volume.rows * _ROUTING_BYTES
            rows = np.minimum(self._by_group(result.volume.rows), BUNDLE_ROWS)
            private += rows * (result.volume.width + _ROUTING_BYTES)
        if self._writes_to_disk(step):
            private += _P2P_COPIES * made
        elif written and isinstance(step.goal, Job):
            private += 2 * np.minimum(made, _DECODED_BYTES)
        else:
            managed += made
        return managed, private + np.maximum.reduceat(working, self.layout.bounds[:-1])

    def _made(self, step: Step) -> np.ndarray:
        """The bytes that each group's task gives."""
        made = self.volumes[step.results[0]].bytes
        if isinstance(step.goal, Shuffle) and not step.holds:
            sent = self._broadcast(step.goal) or self.volumes[step.goal].bytes.sum()
            return self._by_group(made * (sent / max(1.0, made.sum())))
        given = step.inputs[0]
        is_new = step.kernels or isinstance(given, Source) or self._is_on_disk(given, step)
        return self._by_group(made) if is_new else np.zeros(len(self.layout.groups))

    def _stored(self, segment: Segment, steps: Sequence[Step], written: bool) -> np.ndarray:
        """The bytes of the results that a worker holds after each round, from round 0 on."""
        stored = np.zeros(1 + max(step.after_round for step in steps))
        last_read: dict[Node, int] = {}
        for step in sorted(steps, key=lambda step: step.after_round):
            last_read.update(dict.fromkeys(step.inputs, step.after_round))
        for node in upstream(segment.outputs.values()):
            if isinstance(node, Slot):
                stored += self._share(self._by_group(self.volumes[node].bytes))
        for step in steps:
            goal, start, made = step.goal, step.after_round, self._share(self._made(step), step)
            if isinstance(goal, Job):
                stored[start:] += 0 if written else made
                continue
            if self._writes_to_disk(step):
                continue
            end = last_read.get(goal, start) + 1
            stored[start:end] += made
            if isinstance(goal, Shuffle) and not step.holds:
                stored[start + 1 : end] += self._fetched(goal)
        return stored

    def _fetched(self, stage: Shuffle) -> float:
        """The copies that a worker gets of other workers' parcels."""
        if traits_of(stage, self.layout.bounds[-1]).stays:
            return 0.0
        received = self._broadcast(stage) or self._share(self._by_group(self.volumes[stage].bytes))
        return received * (1 - 1 / self.resources.workers)

    def _broadcast(self, node: Node) -> float:
        """The bytes of a broadcast, which a worker has once. Any other node has none."""
        to_all = isinstance(node, Shuffle) and traits_of(node, self.layout.bounds[-1]).to_all
        return float(self.volumes[node].bytes[0]) if to_all else 0.0

    def _is_on_disk(self, node: Node, reader: Step) -> bool:
        return (node in self.held_on_disk and node is not reader.goal) or self._is_p2p(node)

    def _writes_to_disk(self, step: Step) -> bool:
        return step.goal in self.held_on_disk if step.holds else self._is_p2p(step.goal)

    def _is_p2p(self, node: Node | Job) -> bool:
        on_cluster = not self.resources.in_process
        return on_cluster and isinstance(node, Shuffle) and is_for_p2p(node, self.layout)

    def _by_group(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.layout.bounds[:-1])

    def _share(self, by_group: np.ndarray, step: Step | None = None) -> float:
        """The most of it that one worker has.

        Unless tasks are pinned, or placed by a P2P shuffle, Dask may give a worker twice its share.
        """
        placed = (
            self.layout.pinned
            or step is None
            or any(self._is_on_disk(node, step) for node in step.inputs)
        )
        even = math.ceil(len(by_group) / self.resources.workers)
        return _top(by_group, even if placed else 2 * even)


def _top(values: np.ndarray, count: int) -> float:
    return float(np.sort(values)[-count:].sum())
