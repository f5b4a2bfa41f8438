"""What tasks hand each other: Arrow tables, with a true size and a compact pickle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa


class Tables:
    """A list of tables that Dask can weigh, spill and send.

    Pickling an Arrow slice copies all of its parent, so these go through Arrow's own format.
    """

    def __init__(self, tables: Sequence[pa.Table]) -> None:
        self.tables = tables

    def _distinct(self) -> dict[int, pa.Table]:
        """A broadcast is one table many times over."""
        return {id(table): table for table in self.tables}

    @cached_property
    def _bytes(self) -> int:
        return sum(_held_bytes(table) for table in self._distinct().values())

    def __sizeof__(self) -> int:
        return self._bytes

    def __reduce__(self) -> tuple[Any, ...]:
        streams = {key: _write(table) for key, table in self._distinct().items()}
        return _read_tables, (streams, [id(table) for table in self.tables])


def _held_bytes(table: pa.Table) -> int:
    try:
        return table.nbytes
    except pa.ArrowException:  # Arrow cannot weigh a slice of every type
        return table.get_total_buffer_size()


def _write(table: pa.Table) -> pa.Buffer:
    def write_to(sink: pa.NativeFile) -> None:
        options = pa.ipc.IpcWriteOptions(use_threads=False, allow_64bit=True)
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)

    # Measured first, because a stream that grows copies itself again and again.
    measure = pa.MockOutputStream()
    write_to(measure)
    buffer = pa.allocate_buffer(measure.size())
    write_to(pa.FixedSizeBufferWriter(buffer))
    return buffer


def _read_tables(streams: dict[int, pa.Buffer], order: list[int]) -> Tables:
    tables = {key: _read(stream) for key, stream in streams.items()}
    return Tables([tables[key] for key in order])


def _read(buffer: pa.Buffer) -> pa.Table:
    if buffer.address % 8:  # compiled loops need aligned values
        buffer = pa.py_buffer(np.frombuffer(buffer, np.uint8).copy())
    return pa.ipc.open_stream(buffer, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


@dataclass(frozen=True)
class Parcel:
    """What one task sends to the servers of another, in blocks.

    In block b, the rows for the receiver's i-th server are `starts[b][i]` up to
    `starts[b][i + 1]`. With no `starts`, all rows are for every server.
    """

    blocks: Tables
    starts: Sequence[np.ndarray] | None
    worker: str = ""
    stamp: int = 0

    def __sizeof__(self) -> int:
        return self.blocks.__sizeof__()


@dataclass(frozen=True)
class Outbox:
    """A task's parcels by the group that they are for; under `EVERYONE`, for all groups."""

    parcels: dict[int, Parcel]

    def parcel(self, group: int) -> Parcel:
        return self.parcels.get(group) or self.parcels.get(EVERYONE) or Parcel(Tables([]), [])

    def __sizeof__(self) -> int:
        return sum(parcel.__sizeof__() for parcel in self.parcels.values())


EVERYONE = -1
