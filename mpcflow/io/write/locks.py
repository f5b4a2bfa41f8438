"""Locks on folders of a disk. They leave no file behind, and end with their process."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

if sys.platform != "win32":
    import fcntl


@contextmanager
def locked(folder: str, *, wait: bool = True) -> Iterator[bool]:
    """Hold the folder's lock. False if it is not there, is taken, or the disk has no locks."""
    with ExitStack() as stack:
        held = False
        if sys.platform != "win32":
            with suppress(OSError):
                handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                held = True
        yield held
