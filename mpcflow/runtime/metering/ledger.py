"""Putting the tasks' receipts together: checking that they agree, and adding them up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mpcflow.base.errors import MpcflowError
from mpcflow.logical.schemas import traits_of
from mpcflow.physical.nodes import Shuffle
from mpcflow.physical.reader import LeftOut
from mpcflow.physical.routing import check_inboxes
from mpcflow.runtime.graph import Graph
from mpcflow.runtime.layout import Layout
from mpcflow.runtime.metering.meter import MASK, Counts, Receipt
from mpcflow.runtime.steps import Step

Receipts = Mapping[Step, Mapping[int, Receipt]]


@dataclass
class WorkerLoad:
    """What the servers on one worker received, and how much of it came from other workers."""

    servers: set[int] = field(default_factory=set)
    rows: int = 0
    bytes: int = 0
    crossed_bytes: int = 0


@dataclass(frozen=True)
class MeasuredRound:
    """What each server received in each stage of a round."""

    stages: Mapping[str, Counts]
    turn: int | None


@dataclass
class Ledger:
    """The measurements of a run. `step_rows` are from the first time that each node ran."""

    layout: Layout
    rounds: list[MeasuredRound] = field(default_factory=list)
    result: Counts | None = None
    seconds: float = 0.0
    step_rows: dict[int, int] = field(default_factory=dict)
    column_bytes: dict[int, dict[str, int]] = field(default_factory=dict)
    left_out: dict[int, LeftOut] = field(default_factory=dict)
    workers: dict[str, WorkerLoad] = field(default_factory=lambda: defaultdict(WorkerLoad))

    def enter(
        self, rounds: Sequence[Sequence[Shuffle]], receipts: Receipts, turn: int | None
    ) -> None:
        """Add the receipts of a segment whose stages are `rounds`."""
        received: dict[str, dict[int, Counts]] = defaultdict(dict)
        rows: dict[int, dict[int, int]] = defaultdict(dict)
        sizes: dict[tuple[int, str], dict[int, int]] = defaultdict(dict)
        crossed: dict[tuple[str, str, int | None], int] = {}
        results = {}
        p = self.layout.bounds[-1]
        broadcasts = {s.name for each in rounds for s in each if traits_of(s, p).to_all}
        for group, receipt in ((g, r) for each in receipts.values() for g, r in each.items()):
            worker = self.workers[receipt.worker]
            for name, counts in receipt.received.items():
                if group not in received[name]:
                    received[name][group] = counts
                    worker.servers.update(self.layout.servers(group))
                    worker.rows += int(counts.rows.sum())
                    worker.bytes += int(counts.bytes.sum())
                # A worker fetches a broadcast once, for all its tasks.
                place = None if name in broadcasts else group
                crossed[receipt.worker, name, place] = receipt.crossed[name]
            for step, count in receipt.rows.items():
                rows[step][group] = max(count, rows[step].get(group, 0))
            for step, columns in receipt.column_bytes.items():
                for column, size in columns.items():
                    sizes[step, column][group] = size
            for step, blocks in receipt.left_out.items():
                self.left_out.setdefault(step, {}).update(blocks)
            if receipt.result is not None:
                results[group] = receipt.result

        for (name, _, _), size in crossed.items():
            self.workers[name].crossed_bytes += size
        for step, by_group in rows.items():
            self.step_rows.setdefault(step, sum(by_group.values()))
        for (step, column), by_group in sizes.items():
            self.column_bytes.setdefault(step, {})[column] = sum(by_group.values())
        for stages in rounds:
            loads = {stage.name: self._joined(received[stage.name]) for stage in stages}
            for stage in stages:
                check_inboxes(stage, loads[stage.name].rows)
            self.rounds.append(MeasuredRound(loads, turn))
        if results:
            self.result = self._joined(results)

    def _joined(self, by_group: Mapping[int, Counts]) -> Counts:
        parts = [
            by_group.get(group) or Counts.zeros(len(self.layout.servers(group)))
            for group in self.layout.groups
        ]
        return Counts(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.bytes for part in parts]),
        )


def verify(graph: Graph, receipts: Receipts, earlier: Mapping[str, Sequence[int]]) -> None:
    """Refuse a run whose tasks disagree. `earlier` has the stamps of the slots that it read."""
    stamps: dict[str, Mapping[int, int]] = {
        name: dict(enumerate(each)) for name, each in earlier.items()
    }
    totals: dict[tuple[str, object], int] = {}
    digests: dict[tuple[int, int, object], int] = {}
    for step, by_group in receipts.items():
        stamps[graph.names[step]] = {group: each.stamp for group, each in by_group.items()}
        if len(set().union(*(each.side_digests for each in by_group.values()))) > 1:
            raise MpcflowError(
                f'stage "{step.toward}": the servers hold different splitters. '
                "Send them to every server first, with shuffle(Broadcast(), control=True)."
            )
        chosen = None if step.servers is None else step
        for group, receipt in by_group.items():
            for origin, groups in graph.reads[step, group].items():
                key = origin, groups if isinstance(groups, range) else tuple(groups)
                if key not in totals:
                    totals[key] = sum(stamps[origin][sender] for sender in groups) & MASK
                if receipt.saw[origin] != totals[key]:
                    raise not_deterministic(graph.steps)
            for number, digest in receipt.digests.items():
                if digests.setdefault((number, group, chosen), digest) != digest:
                    raise not_deterministic(graph.steps)


def not_deterministic(steps: Sequence[Step] = ()) -> MpcflowError:
    """The error for rows that came out differently when they were computed again."""
    names = {node.kernel.name for step in steps for node in step.kernels if not node.kernel.builtin}
    suspects = f" ({', '.join(map(repr, sorted(names)))})" if names else ""
    return MpcflowError(
        f"a function{suspects} or router is not deterministic: it gave other rows when it was "
        "called again, as after the loss of a worker, so rows could be lost or repeated. Draw "
        "random numbers from server.rng, and keep the order of the rows fixed."
    )
