"""Calling a user's function or router, which may raise anything."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class _Contained(Exception):
    """Carries, as its cause, an exception that would end a worker, a thread or a generator."""


def contained(call: Callable[[], T]) -> T:
    """`call()`. Whatever it raises, `sys.exit` too, comes out as an ordinary exception."""
    try:
        return call()
    except BaseException as error:
        on_main_thread = threading.current_thread() is threading.main_thread()
        is_ctrl_c = isinstance(error, KeyboardInterrupt) and on_main_thread
        if is_ctrl_c or (isinstance(error, Exception) and not isinstance(error, StopIteration)):
            raise
        raise _Contained from error


def original(error: BaseException) -> BaseException:
    """What the user's code raised, if `error` came out of `contained`."""
    return error.__cause__ if isinstance(error, _Contained) and error.__cause__ else error


def summary(error: BaseException) -> str:
    """The error's type and text, even if its `__str__` fails."""
    error = original(error)
    text = str(traceback.TracebackException(type(error), error, None))
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def calling_line() -> str | None:
    """The line of the user's code that called the library, as `job.py:12`."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith("mpcflow.") or module.startswith("mpcflow.cli."):  # as the demo
            return f"{os.path.basename(frame.f_code.co_filename)}:{line}"
    return None
