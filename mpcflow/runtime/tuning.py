"""What only a large job gains by: compiled loops, and an allocator that keeps freed memory."""

from __future__ import annotations

from dataclasses import dataclass

import dask

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.jit.decorator import LARGE_JOB_ROWS

_LARGE_JOB_BYTES = 64 * LARGE_JOB_ROWS
_WARM_SHARE = 0.1


def is_large(*, rows: float, size: float = 0, warm: bool = False) -> bool:
    """Whether a job that deals with so many rows, or `size` bytes, is a large one.

    Workers are `warm` once they have run one: they have the compiler loaded, so fewer rows do.
    """
    share = _WARM_SHARE if warm else 1
    return rows > share * LARGE_JOB_ROWS or size > _LARGE_JOB_BYTES


@dataclass(frozen=True)
class Tuning:
    """How tasks run. The client decides, and sends it with them."""

    compiles: bool
    reuses_memory: bool

    @classmethod
    def of(cls, *, large: bool, spills: bool) -> Tuning:
        """What Dask's configuration asks for, given the job."""
        return cls(
            _setting("mpcflow.compile", {"auto": large, "always": True, "never": False}),
            _setting("mpcflow.reuse-memory", {"auto": large or spills, True: True, False: False}),
        )


def _setting(key: str, meanings: dict[object, bool]) -> bool:
    value = dask.config.get(key, "auto")
    if not isinstance(value, str | int) or value not in meanings:
        raise MpcflowError(
            f"{key} is {value!r} in Dask's configuration. "
            f"Set it to one of {', '.join(map(repr, meanings))}."
        )
    return meanings[value]
