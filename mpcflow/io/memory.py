"""Sources that need no files: a table on the client, and a range of numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.compute.sizes import fixed_width, table_bytes
from mpcflow.compute.tables import take
from mpcflow.io.dealing import bounds, checked, deal, spread
from mpcflow.physical.reader import Conditions, Reader, Sample, Scan

_MEASURED_ROWS = 1 << 16


def mean_bytes(table: pa.Table, column: str) -> float:
    """The bytes of a value of `column`, on average."""
    width = fixed_width(table.schema.field(column).type)
    return table_bytes(table.select([column])) / max(1, table.num_rows) if width is None else width


def detached(table: pa.Table) -> pa.Table:
    """`table` with its own copy of the values that it may share with NumPy arrays, which change."""
    for i, field in enumerate(table.schema):
        if fixed_width(field.type):
            chunks = [pa.concat_arrays([chunk]) for chunk in table[i].chunks]
            table = table.set_column(i, field, pa.chunked_array(chunks, field.type))
    return table


class MemoryReader(Reader):
    """A table that the client holds. Each task is sent its own rows."""

    name = "from_data"
    rows: int

    def __init__(self, table: pa.Table) -> None:
        self.schema = checked(table.schema, "from_data: the data")
        self.rows = table.num_rows
        self._table = pa.Table.from_arrays(table.columns, schema=self.schema)
        self._given = table  # held, so that no other table gets its id

    @property
    def identity(self) -> object:
        return id(self._given)

    def column_bytes(self, column: str) -> float:
        return mean_bytes(self.sample([column], _MEASURED_ROWS, 0).table, column)

    def head(self, rows: int) -> pa.Table:
        return self._table.slice(0, rows)

    def sample(self, columns: Sequence[str], rows: int, seed: int) -> Sample:
        chosen = spread(self.rows, rows, seed)
        table = take(self._table.select(list(columns)), chosen)
        return Sample(table, chosen / max(1, self.rows), len(chosen))

    def scan(self, columns: Sequence[str], p: int, servers: range, conditions: Conditions) -> Scan:
        cuts = self._bounds(p, servers)
        return Scan(_Rows(self._table.select(list(columns))[cuts[0] : cuts[-1]], cuts))

    def _bounds(self, p: int, servers: range) -> list[int]:
        return bounds(self.rows, p, servers)


@dataclass(frozen=True, repr=False, eq=False)
class _Rows:
    """A task's rows. They pickle alone, where an Arrow slice would bring its whole parent."""

    table: pa.Table
    cuts: list[int]

    def __call__(self) -> Iterator[pa.Table]:
        return deal([(self.cuts[0], self.table)], self.cuts, self.table.schema)

    def __reduce__(self) -> tuple[Any, ...]:
        table, sink = self.table, pa.BufferOutputStream()
        if any("_view" in str(kind) for kind in table.schema.types):  # which Arrow writes whole
            table = take(table, np.arange(table.num_rows))
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        return _unpack, (sink.getvalue(), self.cuts)


def _unpack(packed: pa.Buffer, cuts: list[int]) -> _Rows:
    return _Rows(pa.ipc.open_stream(packed).read_all(), cuts)


class RangeReader(Reader):
    """The numbers from 0 up to `rows`, made where they are needed."""

    name = "range"
    schema = pa.schema({"id": pa.int64()})
    rows: int

    def __init__(self, rows: int) -> None:
        self.rows = rows

    @property
    def identity(self) -> object:
        return self.name, self.rows

    def column_bytes(self, column: str) -> float:
        return 8

    def head(self, rows: int) -> pa.Table:
        return next(_count([0, min(rows, self.rows)]))

    def sample(self, columns: Sequence[str], rows: int, seed: int) -> Sample:
        chosen = spread(self.rows, rows, seed)
        return Sample(pa.table({"id": chosen}), chosen / max(1, self.rows), len(chosen))

    def scan(self, columns: Sequence[str], p: int, servers: range, conditions: Conditions) -> Scan:
        return Scan(partial(_count, bounds(self.rows, p, servers)))


def _count(cuts: list[int]) -> Iterator[pa.Table]:
    for start, stop in pairwise(cuts):
        yield pa.table([np.arange(start, stop, dtype=np.int64)], schema=RangeReader.schema)
