"""Loops compiled by numba on first use, and cached on disk for every later process."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

# A job of up to this many rows is done sooner by NumPy and Arrow than a compiler would be.
LARGE_JOB_ROWS = 5_000_000

_lock = threading.RLock()
_compiling = ContextVar("compiling", default=False)


@contextmanager
def compiled_loops(wanted: bool) -> Iterator[None]:
    """Within this, on this thread, loops are compiled if `wanted`, and else plain."""
    token = _compiling.set(wanted)
    try:
        yield
    finally:
        _compiling.reset(token)


class compiled:
    """Decorate a loop over NumPy arrays. numba is not imported until one is called.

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

    def __call__(self, *args: Any) -> Any:
        if self._plain is not None and not _compiling.get():
            return self._plain(*args)
        return (self._dispatcher or self._load())(*args)

    def _load(self) -> Any:
        import numba

        from mpcflow.compute.jit.cache import CodeCache

        with _lock:
            if self._dispatcher is None:
                scope = self._function.__globals__
                for name in self._function.__code__.co_names:
                    callee = scope.get(name)
                    if isinstance(callee, compiled) and callee is not self:
                        scope[name] = callee._load()
                dispatcher: Any = numba.njit(nogil=True)(self._function)
                with suppress(RuntimeError, OSError):  # no folder to keep the cache in
                    dispatcher._cache = CodeCache(self._function)
                self._dispatcher = dispatcher
            return self._dispatcher
