"""Running a program's segments and turns on rows that the client holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.compiler.program import Program
from mpcflow.compiler.segments import Repeat, Segment
from mpcflow.physical.nodes import Node, Shuffle, Slot, Source, upstream
from mpcflow.predict.passes.scan import Scanner
from mpcflow.predict.rehearsal.seen import Held, Place, Seen, Turns
from mpcflow.predict.rehearsal.step import StepRun
from mpcflow.predict.rehearsal.task import measured
from mpcflow.predict.rehearsal.work import MOST_TURNS, Failed, Stop, Work
from mpcflow.predict.rules.rule import rule_of
from mpcflow.runtime.steps import Job, Step, cut
from mpcflow.runtime.task.failures import step_of

# Each server's part of each source.
Inputs = dict[Source, Sequence[pa.Table]]


class Rehearsal:
    """Runs `program` with the run's own kernels, routers, seeds and turns, as far as it can.

    A node that it cannot compute is `stopped`, as is all that depends on it. The functions whose
    steps are `spared` are not called. `observe` is shown each stage's inboxes.
    """

    def __init__(
        self,
        program: Program,
        scanner: Scanner,
        work: Work,
        *,
        spared: Collection[int] = (),
        observe: Callable[[Held], None] = lambda held: None,
        most_turns: int = MOST_TURNS,
        checks: bool = False,
    ) -> None:
        self._program, self._scanner, self._work, self._spared = program, scanner, work, spared
        self._observe, self._checks = observe, checks
        self._most_turns, self._turns_taken = most_turns, 0
        self._held: dict[Node, Held | Stop] = {}
        self._steps: dict[int, list[Step]] = {}
        self.seen: dict[Place, Seen] = {}
        self.stopped: dict[Place, Stop] = {}
        self.rounds: list[tuple[Sequence[Shuffle], Turns]] = []
        self.reached: list[Held] = []  # the rows that nodes which were stopped would have read
        self.cuts: list[Stop] = []  # why loops were left before their last turn
        self.failures: list[str] = []  # errors that a run on the same rows would end with
        self.result: Seen | Stop = Stop()

    def run(self, inputs: Inputs) -> Rehearsal:
        """Rehearse on `inputs`, which it takes over."""
        while inputs:
            source, parts = inputs.popitem()
            seen = self.seen[source, ()] = Seen(source, (), (), *np.array(measured(parts)))
            self._held[source] = Held(seen, parts)
        self._pieces(self._program.pieces, ())
        (result,) = self._held.values()
        self.result = result if isinstance(result, Stop) else result.seen
        self._held = {}
        return self

    def _pieces(self, pieces: Sequence[Segment | Repeat], turns: Turns) -> None:
        for piece in pieces:
            if isinstance(piece, Repeat):
                self._loop(piece, turns)
            else:
                self._segment(piece, turns)

    def _segment(self, segment: Segment, turns: Turns) -> None:
        if id(segment) not in self._steps:
            self._steps[id(segment)] = _steps_of(segment)
        steps, outputs = self._steps[id(segment)], set(segment.outputs.values())
        readers = Counter(node for step in steps for node in step.inputs)
        for step in steps:
            self._step(step, turns, keep=step.holds or segment is not self._program.pieces[-1])
            readers.subtract(step.inputs)
            for node in step.inputs:
                if not readers[node] and node not in outputs:
                    del self._held[node]
        self._held = {slot: self._held[node] for slot, node in segment.outputs.items()}
        self.rounds += [(stages, turns) for stages in segment.rounds]

    def _step(self, step: Step, turns: Turns, *, keep: bool) -> None:
        node = step.goal if isinstance(step.goal, Node) else step.results[0]
        given = {parent: self._held[parent] for parent in step.inputs}
        inputs = {parent: each for parent, each in given.items() if isinstance(each, Held)}
        stop = next((each for each in given.values() if isinstance(each, Stop)), None)
        if any(kernel.step in self._spared for kernel in step.kernels):
            stop = Stop()
        made = stop or self._compute(step, inputs, turns, keep=keep)
        self._held[node] = made
        if isinstance(made, Stop):
            self.stopped |= {(each, turns): made for each in [*step.kernels, node]}
            self.reached += [] if any(turns) else inputs.values()
        elif isinstance(node, Shuffle):
            self._observe(made)

    def _compute(
        self, step: Step, inputs: Mapping[Node, Held], turns: Turns, *, keep: bool
    ) -> Held | Stop:
        held = {id(each): each.size for each in self._held.values() if isinstance(each, Held)}
        room = self._work.room - sum(held.values())
        run = StepRun(step, inputs, self._scanner, turns)
        try:
            seen, parts = run.run(
                self._work, room, keep=keep, check=self._checks and not any(turns)
            )
        except MpcflowError as error:
            if step_of(error) is None:  # the cluster's fault, not the flow's
                raise
            stop: Stop = Failed(str(error).partition("\n")[0])
            self.failures.append(str(stop))
        except Stop as error:
            stop = error
        else:
            self.seen |= {each.place: each for each in seen}
            return Held(seen[-1], parts)
        return stop.with_traceback(None)

    def _loop(self, loop: Repeat, outer: Turns) -> None:
        states = [self._held[each.first] for each in loop.variables]
        for turn in range(loop.max_turns):
            rounds, self._turns_taken = len(self.rounds), self._turns_taken + 1
            self._fill([each.state for each in loop.variables], states, (*outer, turn))
            del states  # so that each is let go after its last reader
            self._pieces(loop.body, (*outer, turn))
            states = [self._held[each.new] for each in loop.variables]
            done = None if loop.done is None else self._held[loop.done]
            stop = next((each for each in [*states, done] if isinstance(each, Stop)), None)
            if stop is not None and turn:  # a plan always shows the first turn
                del self.rounds[rounds:]
            elif stop is None and isinstance(done, Held):
                states = [_no_surer_than(done, each) for each in states]
                if _is_true(done):
                    break
            if stop is None and self._turns_taken >= self._most_turns and turn + 1 < loop.max_turns:
                stop = Stop(f"planning stops after {self._most_turns:,} turns")
            if stop is not None:
                self.cuts += [stop] if loop.max_turns > 1 else []
                states = [Stop("it follows turns that were not predicted")] * len(states)
                break
        else:
            if loop.must_converge:
                self.failures.append(f"until is still false after max_turns={loop.max_turns} turns")
        self._fill([each.result for each in loop.variables], states, outer)

    def _fill(self, slots: Sequence[Slot], states: Sequence[Held | Stop], turns: Turns) -> None:
        for slot, state in zip(slots, states, strict=True):
            self._held[slot] = state
            if isinstance(state, Held):
                self.seen[slot, turns] = replace(
                    state.seen, node=slot, turns=turns, inputs=[state.seen]
                )


def _steps_of(segment: Segment) -> list[Step]:
    """The run's steps, but that a join's inputs are held, so that its pairs can be counted."""
    outputs = list(dict.fromkeys(segment.outputs.values()))
    joined = [side for n in upstream(outputs) if rule_of(n).pairs_rows for side in n.inputs]
    jobs = [Job("", (node,), lambda *_: None) for node in [*outputs, *joined]]
    steps = cut(jobs, lambda node: False)
    return [s for s in steps if s.kernels or (isinstance(s.goal, Shuffle) and not s.holds)]


def _no_surer_than(done: Held, state: Held | Stop) -> Held | Stop:
    """If the number of turns is in doubt, so is the state."""
    if isinstance(state, Stop) or state.seen.trust <= done.seen.trust:
        return state
    return replace(state, seen=replace(state.seen, trust=done.seen.trust))


def _is_true(done: Held) -> bool:
    return any(value is True for part in done.parts for value in part[0][:1].to_pylist())
