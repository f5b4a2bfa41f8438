"""A budget: the most that a server may receive in a round, or hold of the result."""

from __future__ import annotations

import re
from dataclasses import dataclass

from dask.utils import parse_bytes

from mpcflow.base.errors import MpcflowError, whole_number

_SIZE = re.compile(r"\s*\d+(\.\d+)?\s*([kmgtp]i?)?b\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Budget:
    """`limit` rows or bytes, as `unit` says."""

    unit: str
    limit: int

    @classmethod
    def of(cls, value: int | str) -> Budget:
        """An int is rows; a string is a size such as "256MB"."""
        if not isinstance(value, str):
            return cls("rows", whole_number(value, "a budget in rows", least=1))
        if _SIZE.fullmatch(value):
            return cls("bytes", whole_number(parse_bytes(value), "a budget in bytes", least=1))
        raise MpcflowError(
            f"budget is {value!r}. Give rows as an int, or a size with its unit, such as '256MB'."
        )


def bytes_of(value: int | str, option: str) -> int:
    """A number of bytes, given as such or as a size with its unit."""
    if isinstance(value, str) and not _SIZE.fullmatch(value):
        raise MpcflowError(f"{option} is {value!r}. Give a size with its unit, such as '4GB'.")
    return whole_number(parse_bytes(value) if isinstance(value, str) else value, option, least=1)
