"""Inputs: where a task gets its servers' rows from. They are metered as they come in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.compute.sizes import bytes_between, column_bytes, table_bytes
from mpcflow.compute.tables import compact, concat, conform, empty
from mpcflow.physical.reader import Tallied
from mpcflow.runtime.exchange.blocks import Parcel
from mpcflow.runtime.metering.meter import MASK, Counts, Output, Receipt

# Kernels pay for each piece of an inbox, so one copy is cheaper than many of so few rows.
_MANY_PIECES, _SHORT_PIECE = 16, 4096


@dataclass(frozen=True)
class Assignment:
    """A task's group, that group's servers, and those of them that it computes."""

    group: int
    servers: range
    chosen: Sequence[int]


@dataclass(frozen=True)
class FromSource:
    """Reads a source. Its values are a `[read, *inputs]` for each run of chosen servers."""

    step: int
    schema: pa.Schema

    def open(self, values: Sequence[Any], task: Assignment, receipt: Receipt) -> Iterator[pa.Table]:
        sizes = receipt.column_bytes[self.step] = dict.fromkeys(self.schema.names, 0)
        rows = 0
        for read, *inputs in values:
            tables = read(*inputs)
            for table in tables:
                if isinstance(tables, Tallied) and tables.left_out:
                    receipt.left_out.setdefault(self.step, {}).update(tables.left_out)
                receipt.rows[self.step] = rows = rows + table.num_rows
                for name in sizes if table.num_rows else ():
                    sizes[name] += column_bytes(table[name])
                yield conform(table, self.schema)


@dataclass(frozen=True)
class FromHeld:
    """Takes the parts that an earlier task of the same group kept. `origin` names its step."""

    origin: str
    step: int
    schema: pa.Schema
    through_p2p: bool = False

    def open(self, values: Sequence[Any], task: Assignment, receipt: Receipt) -> Iterator[pa.Table]:
        (held,) = values
        if self.through_p2p:
            from mpcflow.runtime.exchange import p2p

            (parcel,) = p2p.receive(self.origin, held, task.group)
            parts, receipt.saw[self.origin] = parcel.blocks, parcel.stamp
        else:
            parts, receipt.saw[self.origin] = held.payload, held.receipt.stamp
        tables = [parts.tables[index - task.servers.start] for index in task.chosen]
        receipt.rows[self.step] = sum(table.num_rows for table in tables)
        return (conform(table, self.schema) for table in tables)


@dataclass(frozen=True)
class FromStage:
    """Builds each server's inbox, in order of sender, and counts what really arrived."""

    origin: str
    step: int
    schema: pa.Schema
    name: str
    through_p2p: bool

    def open(self, values: Sequence[Any], task: Assignment, receipt: Receipt) -> Iterator[pa.Table]:
        if self.through_p2p:
            from mpcflow.runtime.exchange import p2p

            values = p2p.receive(self.origin, values[0], task.group)
        parcels = list(_parcels(values, task.group))
        receipt.saw[self.origin] = sum(parcel.stamp for parcel in parcels) & MASK
        counts = receipt.received[self.name] = Counts.zeros(len(task.servers))
        receipt.crossed[self.name] = 0
        for parcel in parcels:
            arrived = count_parcel(parcel, counts)
            if parcel.worker != receipt.worker:
                receipt.crossed[self.name] += arrived
        receipt.rows[self.step] = int(counts.rows.sum())
        return self._inboxes(parcels, task)

    def _inboxes(self, parcels: Sequence[Parcel], task: Assignment) -> Iterator[pa.Table]:
        for_all = [block for each in parcels if each.starts is None for block in each.blocks.tables]
        shared = concat(for_all, self.schema) if for_all else empty(self.schema)
        blocks = [
            (block, starts.tolist())
            for parcel in parcels
            if parcel.starts is not None
            for block, starts in zip(parcel.blocks.tables, parcel.starts, strict=True)
        ]
        for index in task.chosen:
            i = index - task.servers.start
            mine = [b.slice(at[i], at[i + 1] - at[i]) for b, at in blocks if at[i] < at[i + 1]]
            inbox = concat(mine, self.schema) if mine else shared
            crumbled = len(mine) > _MANY_PIECES and inbox.num_rows < _SHORT_PIECE * len(mine)
            yield compact(inbox) if crumbled else inbox


Input = FromSource | FromHeld | FromStage


def count_parcel(parcel: Parcel, counts: Counts) -> int:
    """Add the parcel's rows and bytes to `counts`. Gives its size, each row counted once."""
    total = 0
    for b, block in enumerate(parcel.blocks.tables):
        if parcel.starts is None:
            size = table_bytes(block)
            counts.rows += block.num_rows
            counts.bytes += size
        else:
            sizes = bytes_between(block, parcel.starts[b])
            counts.rows += np.diff(parcel.starts[b])
            counts.bytes += sizes
            size = int(sizes.sum())
        total += size
    return total


def parcel_for(sent: Output, group: int) -> Parcel:
    """The part of a sender's outbox that is for `group`, marked with where it comes from."""
    return replace(sent.payload.parcel(group), worker=sent.receipt.worker, stamp=sent.receipt.stamp)


def _parcels(values: Iterable[Any], group: int) -> Iterator[Parcel]:
    for value in values:
        if isinstance(value, list):
            yield from _parcels(value, group)
        else:
            yield value if isinstance(value, Parcel) else parcel_for(value, group)
