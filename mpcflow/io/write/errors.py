"""Errors of a store, in the library's terms."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from mpcflow.base.errors import MpcflowError


@contextmanager
def writing(where: str) -> Iterator[None]:
    """Name `where` in any error that writing there raises."""
    try:
        yield
    except (MpcflowError, MemoryError):
        raise
    except Exception as error:  # each store has errors of its own
        raise MpcflowError(f"cannot write {where}: {error}") from error
