"""Readers: the data behind a Source node, and how it is dealt to the servers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.physical.properties import Properties

# (column, comparison, value) that every row meets which a filter keeps. A comparison is one of
# ==, <, <=, >, >= and "in". A reader may use them to skip parts of a file.
Conditions = tuple[tuple[str, str, object], ...]
# The lines that a scan left out, by kind, for each block that has any. A block has the same key
# in every task that reads it, so that none is counted twice.
LeftOut = dict[tuple[int, int], Mapping[str, int]]


@dataclass(frozen=True)
class Scan:
    """A task's share of a source. `read(*inputs)` yields one table for each server, in order.

    `read` is pickled to a worker, so it holds only what its own servers need. `inputs` are
    Dask futures, or plain values; it is called with their results.
    """

    read: Callable[..., Iterator[pa.Table]]
    inputs: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Tallied(Iterator[pa.Table]):
    """What `Scan.read` may give: tables, and what has been left out of them so far."""

    tables: Iterator[pa.Table]
    left_out: LeftOut

    def __next__(self) -> pa.Table:
        return next(self.tables)


@dataclass(frozen=True)
class Sample:
    """Rows from all over a source, in the source's order.

    `positions` says where each lies, from 0 up to 1; `rows_read` is what it took to get them.
    """

    table: pa.Table
    positions: np.ndarray
    rows_read: int

    def beside(self, other: Sample | None) -> Sample:
        """With the columns of `other`, a sample of the same rows, first."""
        if other is None:
            return self
        names = [*other.table.column_names, *self.table.column_names]
        return replace(other, table=pa.table([*other.table.columns, *self.table.columns], names))


def run_starts(rows: int, p: int, servers: range | None = None) -> np.ndarray:
    """Where each of `servers`' runs starts, and where the last ends. Longer runs come first."""
    servers = range(p) if servers is None else servers
    numbers = np.arange(servers.start, servers.stop + 1, dtype=np.int64)
    return numbers * (rows // p) + np.minimum(numbers, rows % p)


class Reader(ABC):
    """A source of rows. It stays on the client: only its scans go to the workers."""

    name: str
    schema: pa.Schema
    rows: int | None  # None if only a scan can count them
    notes: Sequence[str] = ()  # sentences for the plan, on what the reader leaves out
    left_out: Mapping[str, int] | None = None  # lines by kind, if known without a scan

    @property
    def estimated_rows(self) -> int:
        """`rows`, or a guess from the size of the files. A reader that cannot count overrides."""
        return self.rows or 0

    @abstractmethod
    def column_bytes(self, column: str) -> float:
        """About how many bytes a value of `column` takes, found without reading more rows."""

    @abstractmethod
    def head(self, rows: int) -> pa.Table:
        """The first `rows` rows."""

    @abstractmethod
    def sample(self, columns: Sequence[str], rows: int, seed: int) -> Sample:
        """About `rows` rows (all, if there are no more), at a cost bounded whatever the size.

        The same `rows` and `seed` pick the same rows, whichever the columns.
        """

    @abstractmethod
    def scan(self, columns: Sequence[str], p: int, servers: range, conditions: Conditions) -> Scan:
        """How to read the runs of `servers`. Rows that fail a condition may be left out."""

    def require_unchanged(self) -> None:  # noqa: B027
        """Raise if the data is no longer what the source was made from. A run asks first."""

    def skipped(self, conditions: Conditions) -> int:
        """How many rows a scan with these conditions is sure not to read."""
        return 0

    @property
    def identity(self) -> object:
        """A value whose `repr` two readers share only if they give the same rows."""
        return id(self)

    def counts(self, p: int) -> np.ndarray | None:
        """The rows that each server is dealt, if that is known without a scan."""
        return None if self.rows is None else np.diff(run_starts(self.rows, p))

    def properties(self, p: int, seed: int) -> Properties:
        """What is known about where the rows lie, and in which order."""
        return Properties()
