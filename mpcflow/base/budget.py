"""A budget: the most that a server may receive in a round, or hold of the result."""

from __future__ import annotations

import re
from dataclasses import dataclass

from dask.utils import parse_bytes

from mpcflow.base.errors import MpcflowError, whole_number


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
        if re.fullmatch(r"\s*\d+(\.\d+)?\s*([kmgtp]i?)?b\s*", value, re.IGNORECASE):
            return cls("bytes", whole_number(parse_bytes(value), "a budget in bytes", least=1))
        raise MpcflowError(
            f"budget is {value!r}. Give rows as an int, or a size with its unit, such as '256MB'."
        )
