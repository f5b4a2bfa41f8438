"""What tasks hand each other: Arrow tables, with a true size and a compact pickle."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

_PLAIN = (pa.string(), pa.binary())
_SMALL_BYTES = 1 << 20
_WRITING = pa.ipc.IpcWriteOptions(use_threads=False, allow_64bit=True)
_READING = pa.ipc.IpcReadOptions(use_threads=False)


class Tables:
    """A list of tables that Dask can weigh, spill and send.

    Pickling an Arrow slice copies all of its parent, so slices go through Arrow's own format.
    """

    def __init__(self, tables: Sequence[pa.Table]) -> None:
        self.tables = tables

    def distinct(self) -> dict[int, pa.Table]:
        """A broadcast is one table many times over."""
        return {id(table): table for table in self.tables}

    @cached_property
    def _bytes(self) -> int:
        return sum(held_bytes(table) for table in self.distinct().values())

    def __sizeof__(self) -> int:
        return self._bytes

    def __reduce__(self) -> tuple[Any, ...]:
        packed = {key: _pack(table) for key, table in self.distinct().items()}
        return _unpack_all, (packed, [id(table) for table in self.tables])


def held_bytes(table: pa.Table) -> int:
    """The memory that the table's own rows take."""
    try:
        return table.nbytes
    except pa.ArrowException:  # Arrow cannot weigh a slice of every type
        return table.get_total_buffer_size()


def _pack(table: pa.Table) -> pa.Table | pa.Buffer:
    """The table itself, which pickles with no copy, if its buffers hold little but its rows."""
    if table.get_total_buffer_size() < _SMALL_BYTES:  # each buffer costs Dask more than the copy
        return _write(table)
    plain = all(
        pa.types.is_primitive(kind) or kind in _PLAIN or pa.types.is_decimal(kind)
        for kind in table.schema.types
    )
    spare = sum(c.get_total_buffer_size() for column in table.columns for c in column.chunks) / 1.1
    return table if plain and spare <= held_bytes(table) else _write(table)


def _write(table: pa.Table) -> pa.Buffer:
    def write_to(sink: pa.NativeFile) -> None:
        with pa.ipc.new_stream(sink, table.schema, options=_WRITING) as writer:
            writer.write_table(table)

    # Measured first, because a stream that grows copies itself again and again.
    measure = pa.MockOutputStream()
    write_to(measure)
    buffer = pa.allocate_buffer(measure.size())
    write_to(pa.FixedSizeBufferWriter(buffer))
    return buffer


def _unpack_all(packed: dict[int, pa.Table | pa.Buffer], order: list[int]) -> Tables:
    tables = {key: _unpack(each) for key, each in packed.items()}
    return Tables([tables[key] for key in order])


def _unpack(packed: pa.Table | pa.Buffer) -> pa.Table:
    """The table, copied if the network left it unaligned: compiled loops need aligned values."""
    if isinstance(packed, pa.Table):
        buffers = (b for column in packed.columns for c in column.chunks for b in c.buffers())
        if not any(buffer.address % 8 for buffer in buffers if buffer):
            return packed
        packed = _write(packed)
    elif packed.address % 8:
        packed = pa.py_buffer(np.frombuffer(packed, np.uint8).copy())
    return pa.ipc.open_stream(packed, options=_READING).read_all()


def _codec(size: int) -> str:
    """LZ4 is faster than a disk. Without its frames it is faster still, but stops at 2 GB."""
    return "lz4_raw" if size < 1 << 30 else "lz4"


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

    def to_record(self, sender: int) -> list[bytes | pa.Buffer]:
        """The pieces of a compressed record to append to a file."""
        packed, sizes = [], {}
        for key, block in self.blocks.distinct().items():
            stream = _write(block)
            packed.append(pa.compress(stream, _codec(len(stream))))
            sizes[key] = len(packed[-1]), len(stream)
        order = list(map(id, self.blocks.tables))
        label = pickle.dumps((sender, sizes, order, self.starts, self.worker, self.stamp))
        return [len(label).to_bytes(8, "little"), label, *packed]

    @classmethod
    def from_records(cls, file: pa.NativeFile) -> Iterator[tuple[int, Parcel]]:
        """Each record's sender and parcel."""
        while length := file.read(8):
            sender, sizes, order, *rest = pickle.loads(file.read(int.from_bytes(length, "little")))
            streams = {
                key: pa.decompress(file.read_buffer(packed), size, _codec(size))
                for key, (packed, size) in sizes.items()
            }
            yield sender, cls(_unpack_all(streams, order), *rest)


@dataclass(frozen=True)
class Outbox:
    """A task's parcels by the group that they are for; under `EVERYONE`, for all groups."""

    parcels: dict[int, Parcel]

    def parcel(self, group: int) -> Parcel:
        return self.parcels.get(group) or self.parcels.get(EVERYONE) or Parcel(Tables([]), [])

    def __sizeof__(self) -> int:
        return sum(parcel.__sizeof__() for parcel in self.parcels.values())


EVERYONE = -1
