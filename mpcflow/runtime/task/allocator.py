"""Letting a worker reuse freed memory while it runs our tasks: `mpcflow.reuse-memory`.

Dask starts workers with MALLOC_TRIM_THRESHOLD_ set, so glibc hands every large array back to the
system at once, and the next batch pays a page fault for each 4 kB: a third of a join's time. The
thresholds are raised while tasks run, and put back shortly after the last. A worker that is
short of memory gives back what it has freed after each task.
"""

from __future__ import annotations

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import psutil
import pyarrow as pa

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_DEFAULT_MMAP = 128 << 10
_BUSY_TRIM, _BUSY_MMAP = 64 << 20, 32 << 20
_IDLE_SECONDS = 0.5
# Dask counts freed memory that the process keeps: at 70% of the limit it spills, at 80% it pauses.
_TIGHT = 0.6


class _Thresholds:
    def __init__(self) -> None:
        given = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
        ours_to_tune = given.isdigit() and "MALLOC_MMAP_THRESHOLD_" not in os.environ
        self._libc = (
            ctypes.CDLL(None) if ours_to_tune and platform.libc_ver()[0] == "glibc" else None
        )
        self._idle_trim = int(given) if ours_to_tune else 0
        self._lock = threading.Lock()
        self._running = 0
        self._timer: threading.Timer | None = None

    @contextmanager
    def raised(self, memory_limit: int | None) -> Iterator[None]:
        with self._lock:
            self._running += 1
            if self._timer is not None:
                self._timer.cancel()
            self._set(_BUSY_TRIM, _BUSY_MMAP)
        try:
            yield
        finally:
            if memory_limit and psutil.Process().memory_info().rss > _TIGHT * memory_limit:
                self._give_back()
            with self._lock:
                self._running -= 1
                if self._libc and not self._running:
                    self._timer = threading.Timer(_IDLE_SECONDS, self._restore)
                    self._timer.daemon = True
                    self._timer.start()

    def _restore(self) -> None:
        with self._lock:
            if self._libc and not self._running:
                self._set(self._idle_trim, _DEFAULT_MMAP)
                self._libc.malloc_trim(0)

    def _give_back(self) -> None:
        pa.default_memory_pool().release_unused()
        if self._libc:
            self._libc.malloc_trim(0)

    def _set(self, trim: int, mmap: int) -> None:
        if self._libc:
            self._libc.mallopt(_M_TRIM_THRESHOLD, trim)
            self._libc.mallopt(_M_MMAP_THRESHOLD, mmap)


reusing_memory = _Thresholds().raised


def expect_large_arrays() -> None:
    """Where nobody has set them, glibc raises its thresholds once it has freed a large block."""
    np.empty(_BUSY_MMAP // 2, np.uint8)
