"""Wording an error from a kernel or a router: where it happened, and the original traceback."""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cloudpickle

from mpcflow.base.errors import MpcflowError
from mpcflow.base.user_code import original, summary
from mpcflow.physical.functions import TypeLearned

_ENGINE = tuple(str(Path(__file__).parents[2] / layer) for layer in ("base", "physical", "runtime"))


@dataclass(frozen=True)
class When:
    """A round of a run, and its turn of the innermost loop. Both count from 1."""

    index: int
    turn: int | None = None

    def __str__(self) -> str:
        return f"round {self.index}" + (f", turn {self.turn}" if self.turn else "")


class Overloaded(Exception):
    """The run's own counts are over the budget. The planner words it as a BudgetExceeded.

    `loads` holds, for each stage of the round (or None, for the result), what `server` would get.
    `keys` are (stage, key, rows) that go there.
    """

    def __init__(
        self,
        server: int,
        loads: dict[str | None, int],
        keys: list[tuple[str, tuple[object, ...], int]],
        when: When | None = None,
    ) -> None:
        super().__init__(server, loads, keys, when)
        self.server, self.loads, self.keys, self.when = server, loads, keys, when


class InboxTooLarge(Overloaded):
    """What the senders hold for one server would end its worker. `loads` are bytes."""


class WorkersDied(MpcflowError):
    """Dask gave up on `task`. A run adds the `stages` that it `receives` or sends, and `when`."""

    task: object = None
    stages: Sequence[str] = ()
    receives = False
    when: When | None = None

    @classmethod
    def on(cls, task: object) -> WorkersDied:
        error = cls(
            f"workers keep dying on task {task!r}, most often for want of memory. "
            "Raise p, or give the workers more memory."
        )
        error.task = task
        return error


def located(
    error: Exception, where: str, server: int, step: int, file: str | None = None
) -> Exception:
    """`error` as it should reach the user. One that says where it happened is left alone."""
    if isinstance(error, TypeLearned):
        error.step = error.step or step
        return error
    if isinstance(error, Overloaded) or step_of(error) is not None:
        return error
    if isinstance(error, MpcflowError):
        worded = MpcflowError(f"{where}, server {server}: {error}")
    else:
        cause = original(error)
        worded = MpcflowError(
            f"{where}, server {server}: {summary(cause)}\n\n{_traceback(cause, file)}"
        )
        worded.__cause__ = cause
    worded.__suppress_context__ = True
    worded.__dict__["_step"] = step
    return worded


def step_of(error: Exception) -> int | None:
    """The step in which a `located` error was raised."""
    return getattr(error, "_step", None) if isinstance(error, MpcflowError) else None


def _traceback(error: BaseException, file: str | None) -> str:
    """The original traceback, from the first frame that is not the engine's."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_ENGINE):
        frames = frames.tb_next
    report = traceback.TracebackException(type(error), error, frames)
    first = report.stack[0]
    if file and first.filename.startswith("<"):  # pickling a function drops its file's name
        report.stack[0] = traceback.FrameSummary(file, first.lineno, first.name)
    return "".join(report.format()).rstrip()


def pack_cause(error: MpcflowError) -> None:
    """Ready `error` to leave a worker. Dask loses it if any error chained to it cannot travel."""
    with suppress(Exception):
        error.__dict__["_cause"] = cloudpickle.dumps(error.__cause__)
    error.__cause__ = error.__context__ = None


def unpack_cause(error: MpcflowError) -> None:
    """Give an error from a worker its cause back, if this process can load it."""
    with suppress(Exception):
        error.__cause__ = pickle.loads(error.__dict__.pop("_cause"))
