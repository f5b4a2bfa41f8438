"""Whether the installed Dask is one whose plans can be read. This imports none of them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import dask

from mpcflow.base.errors import MpcflowError
from mpcflow.base.user_code import summary

OLDEST, NEWEST_TESTED = "2026.1", "2026.11"


@contextmanager
def reading_internals() -> Iterator[None]:
    """Around code that takes Dask's expressions apart: a name that is missing is a misfit."""
    if _numbers(dask.__version__) < _numbers(OLDEST):
        raise _misfit("it is too old")
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise _misfit(summary(error)) from error


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _misfit(reason: str) -> MpcflowError:
    return MpcflowError(
        f"explain_dask cannot read the plans of Dask {dask.__version__} ({reason}). It works with "
        f"Dask {OLDEST} to {NEWEST_TESTED}: install one of those, or upgrade mpcflow. "
        "The rest of mpcflow is not affected."
    )
