"""Loops compiled by numba on first use, and cached on disk for every later process."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_lock = threading.RLock()


class compiled:
    """Decorate a loop over NumPy arrays. numba is not imported until one is called.

    A compiled function may call others of its own module only: numba's cache does not notice a
    change in another file.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._dispatcher: Any = None

    def __call__(self, *args: Any) -> Any:
        return (self._dispatcher or self._load())(*args)

    def _load(self) -> Any:
        import numba

        from mpcflow.core.code_cache import CodeCache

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
