"""The meter: what one task counts while it runs. The counts are part of the task's result.

A counter kept on the side would count a retried task twice.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.compute.hashing import hash_rows
from mpcflow.physical.reader import LeftOut

MASK = (1 << 64) - 1


@dataclass
class Counts:
    """Rows and bytes for each of a run of servers."""

    rows: np.ndarray
    bytes: np.ndarray

    @classmethod
    def zeros(cls, servers: int) -> Counts:
        return cls(np.zeros(servers, np.int64), np.zeros(servers, np.int64))

    def of(self, unit: str) -> np.ndarray:
        return self.rows if unit == "rows" else self.bytes


@dataclass
class Receipt:
    """What a task did.

    Users' code may give other rows when a lost task is run again, and then some receivers hold
    the old rows and some the new. So each task keeps `digests` of what that code gave, by step,
    and notes in `saw` the stamps of the tasks that it read from, to be compared afterwards.
    """

    worker: str
    received: dict[str, Counts] = field(default_factory=dict)
    crossed: dict[str, int] = field(default_factory=dict)
    rows: dict[int, int] = field(default_factory=dict)
    column_bytes: dict[int, dict[str, int]] = field(default_factory=dict)
    left_out: dict[int, LeftOut] = field(default_factory=dict)
    digests: dict[int, int] = field(default_factory=dict)
    saw: dict[str, int] = field(default_factory=dict)
    side_digests: set[int] = field(default_factory=set)
    result: Counts | None = None
    sent: Counts | None = None
    frequent: list[tuple[tuple[Any, ...], int, int]] = field(default_factory=list)

    @property
    def stamp(self) -> int:
        """Changes if any user's code, here or before, gave other rows."""
        return sum(self.digests.values(), sum(self.saw.values())) & MASK

    def digest(self, step: int, server: int, values: np.ndarray | pa.Table) -> None:
        """Note that user's code gave `values` on `server`."""
        before = self.digests.get(step, 0)
        self.digests[step] = hash((before, server, digest_of(values))) & MASK


def digest_of(values: np.ndarray | pa.Table) -> int:
    """A number that changes with the values and with their order."""
    if isinstance(values, pa.Table):
        values = hash_rows(values, 0)
    weights = np.arange(1, 2 * len(values), 2, dtype=np.uint64)
    return (
        int(np.dot(values.astype(np.uint64, copy=False), weights * weights)) + len(values)
    ) & MASK


@dataclass(frozen=True)
class Output:
    """A task's result: its rows, or whatever it made of them, and its receipt."""

    payload: Any
    receipt: Receipt

    def __sizeof__(self) -> int:
        return self.payload.__sizeof__()
