"""Loops that numba compiles for large jobs, and the choice between them and plain versions."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

# A job of up to this many rows is done sooner by NumPy and Arrow than a compiler would be.
LARGE_JOB_ROWS = 5_000_000

_lock = threading.RLock()
_compiling = ContextVar("compiling", default=False)
_announce: ContextVar[Callable[[], object]] = ContextVar("announce", default=lambda: None)
_called: set[compiled] = set()


@contextmanager
def compiled_loops(wanted: bool, *, announce: Callable[[], object] | None = None) -> Iterator[None]:
    """Within this, on this thread, loops are compiled if `wanted`, and else plain.

    `announce` is called before a loop is compiled, and not when one is loaded from the cache.
    """
    tokens = _compiling.set(wanted), _announce.set(announce or _announce.get())
    try:
        yield
    finally:
        _compiling.reset(tokens[0])
        _announce.reset(tokens[1])


def use_compiled() -> bool:
    """Whether this thread runs compiled loops: for code that replaces several by one plain call."""
    return _compiling.get()


def loops_run() -> int:
    """How many compiled loops this process has run, not counting those that only loops call."""
    return len(_called)


class compiled:
    """Decorate a loop over NumPy arrays. numba is not imported until one is called.

    Bare, it is for a loop that only other loops call, or only code under `use_compiled()`.
    A compiled function may call others of its own module only: numba's cache does not notice a
    change in another file.
    """

    def __init__(
        self, function: Callable[..., Any], plain: Callable[..., Any] | None = None
    ) -> None:
        self._function, self._plain = function, plain
        self._dispatcher: Any = None

    @classmethod
    def instead_of(cls, plain: Callable[..., Any]) -> Callable[[Callable[..., Any]], compiled]:
        """Decorate a loop that a large job runs in place of `plain`. They agree bit for bit."""
        return partial(cls, plain=plain)

    @classmethod
    def elementwise(cls, function: Callable[..., Any]) -> compiled:
        """Decorate arithmetic that plain versions apply to arrays, and loops to single values."""
        return cls(function, plain=function)

    @property
    def _numba_type_(self) -> Any:
        """How numba sees this where another loop calls it."""
        return self._load()._numba_type_

    def __call__(self, *args: Any) -> Any:
        if self._plain is not None and not _compiling.get():
            return self._plain(*args)
        _called.add(self)
        return (self._dispatcher or self._load())(*args)

    def _load(self) -> Any:
        from mpcflow.compute.jit.cache import cached_dispatcher

        with _lock:
            if self._dispatcher is None:
                self._dispatcher = cached_dispatcher(self._function, lambda: _announce.get()())
            return self._dispatcher
