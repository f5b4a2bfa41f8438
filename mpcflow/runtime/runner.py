"""Running a program: segment by segment, and turn by turn."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import closing

from mpcflow.base.budget import Budget
from mpcflow.base.errors import MpcflowError
from mpcflow.compiler.program import Program
from mpcflow.compiler.segments import Repeat, Segment
from mpcflow.physical.nodes import Slot
from mpcflow.runtime.deployment import Deployment, Held
from mpcflow.runtime.metering.ledger import Ledger
from mpcflow.runtime.progress import Progress
from mpcflow.runtime.results import fetch_parts
from mpcflow.runtime.session import Session
from mpcflow.runtime.steps import Job
from mpcflow.runtime.task.pipeline import Collector


class Runner:
    """One run of a program. `ledger` holds what has been measured so far."""

    def __init__(self, deployment: Deployment, budget: Budget | None) -> None:
        self._session = Session(deployment)
        self._budget = budget
        self._progress = Progress()
        self.ledger = Ledger(deployment.layout)

    def run(self, program: Program, finish: Collector) -> Held:
        """Run `program`, hand its result to `finish`, and keep what that gives."""
        last, started = program.segments[-1], time.perf_counter()
        try:
            with closing(self._progress):
                self._pieces(program.pieces[:-1], ())
                job = Job("result", tuple(last.outputs.values()), finish)
                return self._submit(last, [job], ())[0]
        finally:
            self.ledger.seconds = time.perf_counter() - started
            self._session.slots.clear()  # a traceback must not keep rows on the cluster

    def _pieces(self, pieces: Sequence[Segment | Repeat], turns: tuple[int, ...]) -> None:
        """Run `pieces` in these `turns` of the loops around them, each counted from 0."""
        for piece in pieces:
            if isinstance(piece, Repeat):
                self._loop(piece, turns)
            else:
                self._segment(piece, turns)

    def _segment(self, segment: Segment, turns: tuple[int, ...]) -> None:
        """Afterwards only the slots refer to its outputs, so a later turn can let go of them."""
        slots, outputs = self._session.slots, segment.outputs
        moved = {slot: slots[node] for slot, node in outputs.items() if isinstance(node, Slot)}
        made = {slot: node for slot, node in outputs.items() if slot not in moved}
        held = self._submit(segment, list(map(self._session.keeping, made.values())), turns)
        slots.clear()
        slots.update(moved | dict(zip(made, held, strict=True)))

    def _submit(self, segment: Segment, jobs: Sequence[Job], turns: tuple[int, ...]) -> list[Held]:
        held, receipts = self._session.run(
            jobs,
            budget=self._budget,
            rounds_before=len(self.ledger.rounds),
            turns=turns,
            progress=self._progress,
        )
        self.ledger.enter(segment.rounds, receipts, turns[-1] + 1 if turns else None)
        return held

    def _loop(self, loop: Repeat, outer: tuple[int, ...]) -> None:
        slots = self._session.slots
        rows = [slots[each.first] for each in loop.variables]
        for turn in range(loop.max_turns):
            slots.update(zip((each.state for each in loop.variables), rows, strict=True))
            self._pieces(loop.body, (*outer, turn))
            rows = [slots[each.new] for each in loop.variables]
            if loop.done is not None and self._is_true(slots[loop.done]):
                break
        else:
            if loop.must_converge:
                raise MpcflowError(
                    f"iterate: until was still false after max_turns={loop.max_turns} turns. "
                    'Raise max_turns, or take the last state with on_max_turns="stop".'
                )
        slots.update(zip((each.result for each in loop.variables), rows, strict=True))

    def _is_true(self, done: Held) -> bool:
        parts = fetch_parts(self._session.deployment.executor, done)
        rows = sum(part.num_rows for part in parts)
        if rows != 1:
            raise MpcflowError(
                f"iterate: until gave {rows:,} rows, but must give one boolean. "
                "Reduce it with agg(...)."
            )
        return next(part for part in parts if part.num_rows)[0][0].as_py() is True
