"""Loops compiled by numba on first use, and cached on disk for every later process."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

_lock = threading.RLock()


class compiled:
    """Decorate a loop over NumPy arrays. numba is not imported until one is called.

    A compiled function may call others of its own module only, and those of `unaligned`: numba's
    cache does not notice a change in another file.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._dispatcher: Any = None

    def __call__(self, *args: Any) -> Any:
        return (self._dispatcher or self._load())(*args)

    def _load(self) -> Any:
        import numba

        with _lock:
            if self._dispatcher is None:
                scope = self._function.__globals__
                for name in self._function.__code__.co_names:
                    callee = scope.get(name)
                    if isinstance(callee, compiled) and callee is not self:
                        scope[name] = callee._load()
                try:
                    self._dispatcher = numba.njit(cache=True, nogil=True)(self._function)
                except RuntimeError:  # no folder to keep the cache in
                    self._dispatcher = numba.njit(nogil=True)(self._function)
            return self._dispatcher
