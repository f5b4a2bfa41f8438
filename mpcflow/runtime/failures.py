"""Wording an error from a kernel or a router: where it happened, and the original traceback."""

from __future__ import annotations

import pickle
import traceback
from pathlib import Path

from mpcflow.core.errors import MpcflowError
from mpcflow.core.functions import TypeLearned

_ENGINE = tuple(str(Path(__file__).parents[1] / layer) for layer in ("core", "runtime"))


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
    ) -> None:
        super().__init__(server, loads, keys)
        self.server, self.loads, self.keys = server, loads, keys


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
        summary = f"{where}, server {server}: {type(error).__name__}: {error}"
        worded = MpcflowError(f"{summary}\n\n{_traceback(error, file)}")
        worded.__cause__ = error if _can_travel(error) else None
    worded.__suppress_context__ = True
    worded.__dict__["_step"] = step
    return worded


def step_of(error: Exception) -> int | None:
    """The step in which a `located` error was raised."""
    return getattr(error, "_step", None)


def _traceback(error: Exception, file: str | None) -> str:
    """The original traceback, from the first frame that is not the engine's."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_ENGINE):
        frames = frames.tb_next
    report = traceback.TracebackException(type(error), error, frames)
    first = report.stack[0]
    if file and first.filename.startswith("<"):  # pickling a function drops its file's name
        report.stack[0] = traceback.FrameSummary(file, first.lineno, first.name)
    return "".join(report.format()).rstrip()


def _can_travel(error: Exception) -> bool:
    """Whether the error survives the trip from a worker. If not, Dask would lose ours too."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return False
    return True
