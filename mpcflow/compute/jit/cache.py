"""numba's cache on disk, made safe to share and to lose. Importing this imports numba."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import locket
import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import is_jitted

# Far longer than any loop takes to compile. A process that dies lets go of its locks at once.
_PATIENCE_SECONDS = 120


def cached_dispatcher(function: Callable[..., Any], on_miss: Callable[[], object]) -> Any:
    """`function`, compiled once for each machine. `on_miss` is called before any compiling."""
    dispatcher: Any = numba.njit(nogil=True)(function)
    if is_jitted(dispatcher):  # NUMBA_DISABLE_JIT leaves it as it is
        cache = dispatcher._cache = _SharedCache(function, on_miss)
        dispatcher.compile = cache.locked()(dispatcher.compile)
    return dispatcher


class _SharedCache(NullCache):
    """Whatever goes wrong with the files, the only cost is that the function is compiled again."""

    def __init__(self, function: Callable[..., Any], on_miss: Callable[[], object]) -> None:
        self._function, self._on_miss = function, on_miss
        self._name = f"{function.__module__}.{function.__name__}"
        self._files: FunctionCache | None = None  # only while this process has their lock

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held from the look-up to the save, so that other processes wait, and then load.

        A loop's lock is taken before those of the loops that it calls, and numba's own before all,
        so none waits in a circle.
        """
        with global_compiler_lock, ExitStack() as stack:
            with suppress(RuntimeError, OSError, locket.LockError):  # the first: no folder for it
                files = FunctionCache(self._function)
                lock = Path(files.cache_path, f"{self._name}.lock")
                stack.enter_context(locket.lock_file(str(lock), timeout=_PATIENCE_SECONDS))
                stack.callback(setattr, self, "_files", None)
                self._files = files
            yield

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        found = self._load(self._files, sig, target_context) if self._files else None
        if found is None:
            self._on_miss()
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        if self._files:
            with suppress(Exception):
                self._files.save_overload(sig, data)

    @staticmethod
    def _load(files: FunctionCache, sig: Any, target_context: Any) -> Any:
        with suppress(Exception):  # unpickling a damaged file can raise anything
            found = files.load_overload(sig, target_context)
            if found is None or found.signature.args == sig:
                return found
        with suppress(OSError):
            files.flush()
        return None
