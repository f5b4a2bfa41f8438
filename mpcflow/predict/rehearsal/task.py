"""The task that rehearses one step: it takes the servers in turn, and stops at the limits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from mpcflow.compute.hashing import hash_rows
from mpcflow.compute.sizes import table_bytes
from mpcflow.compute.tables import compact, concat, empty
from mpcflow.physical.behaviour import never_grows
from mpcflow.physical.kernel import Kernel, Part
from mpcflow.physical.routers import Router, Traits
from mpcflow.physical.routing import route
from mpcflow.physical.server import Server
from mpcflow.runtime.exchange.blocks import Tables
from mpcflow.runtime.exchange.scatter import Scatter
from mpcflow.runtime.metering.meter import Receipt
from mpcflow.runtime.task.failures import located
from mpcflow.runtime.task.inputs import Assignment
from mpcflow.runtime.task.pipeline import Parts

# A server's rows, those of them that it sends (None for all), and where to (None if it keeps them).
_Given = tuple[pa.Table, np.ndarray | None, np.ndarray | None]


class _OverLimit(Exception):
    """Ends the kernels at once. The meter knows why."""


@dataclass
class Meter:
    """What a step has given so far, and how much it may: `most` rows a kernel, and `room` bytes.

    `rows[i, server]` are from kernel i. `culprit` is the kernel that gave too many, or -1 if the
    bytes were too many.
    """

    rows: np.ndarray
    most: int
    room: float
    servers_begun: int = 0
    varies: bool = False  # a server that was computed twice gave other rows
    culprit: int | None = None

    def stop(self, culprit: int) -> None:
        self.culprit = culprit
        raise _OverLimit

    def hold(self, size: float) -> None:
        self.room -= size
        if self.room < 0:
            self.stop(-1)


class Metered(Kernel):
    """Counts what `kernel`, number `index` of its step, gives."""

    def __init__(self, kernel: Kernel, index: int, meter: Meter) -> None:
        self._kernel, self._index, self._meter = kernel, index, meter
        self.name, self.builtin, self.file = kernel.name, kernel.builtin, kernel.file

    def schema(self, *inputs: pa.Schema) -> pa.Schema | None:
        return self._kernel.schema(*inputs)

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        rows, grows = self._meter.rows[self._index], not never_grows(self._kernel.behaviour)
        rows[server.index] = 0
        allowed = self._meter.most - rows.sum()
        for table in self._kernel.run(server, *parts):
            rows[server.index] += table.num_rows
            if grows and rows[server.index] > allowed:
                self._meter.stop(self._index)
            yield table


@dataclass(frozen=True)
class Outcome:
    """Each server's `rows` and `bytes`, and its part if that is kept. All void if it stopped."""

    meter: Meter
    rows: Sequence[int] = ()
    bytes: Sequence[int] = ()
    parts: Tables = field(default_factory=lambda: Tables([]))


@dataclass(frozen=True)
class Sending:
    """How a stage routes its rows."""

    name: str
    step: int
    router: Router
    traits: Traits


@dataclass(frozen=True)
class Collect:
    """Sends a step's rows, or else counts and maybe keeps them. A server may come twice running."""

    meter: Meter
    schema: pa.Schema
    sending: Sending | None
    keep: bool

    def __call__(self, parts: Parts, task: Assignment, receipt: Receipt) -> Outcome:
        given = self._each_once(parts)
        try:
            if self.sending is None:
                return self._kept(given)
            p = len(task.servers)
            inboxes = self._copied(given, p) if self.sending.traits.to_all else self._sent(given, p)
        except Exception:  # the kernels in between word the limit as an error of their own
            if self.meter.culprit is None:
                raise
            return Outcome(self.meter)
        return Outcome(self.meter, *measured(inboxes), Tables(inboxes))

    def _each_once(self, parts: Parts) -> Iterator[_Given]:
        last = None
        for server, (part, *sides) in parts:
            again = server.index < self.meter.servers_begun
            self.meter.servers_begun = server.index + 1
            given = self._routed(server, part.table(), [side.table() for side in sides])
            if again and last is not None:
                self.meter.varies = _digest(given) != _digest(last)
            else:
                yield (last := given)

    def _routed(self, server: Server, table: pa.Table, sides: Sequence[pa.Table]) -> _Given:
        stage = self.sending
        if stage is None or stage.traits.to_all or (stage.traits.builtin and not len(table)):
            return table, None, None
        try:
            return table, *route(stage.router, table, server, sides)
        except Exception as error:
            failure = located(error, f'stage "{stage.name}"', server.index, stage.step)
            raise failure from failure.__cause__

    def _kept(self, given: Iterable[_Given]) -> Outcome:
        rows, sizes, parts = [], [], list[pa.Table]()
        for table, _, _ in given:
            rows.append(table.num_rows)
            sizes.append(table_bytes(table))
            if self.keep:
                self.meter.hold(0 if parts and table is parts[-1] else sizes[-1])
                parts.append(table)
        return Outcome(self.meter, rows, sizes, Tables(parts))

    def _copied(self, given: Iterable[_Given], p: int) -> list[pa.Table]:
        tables = []
        for table, _, _ in given:
            tables.append(table.select(self.schema.names))
            self.meter.hold(table_bytes(tables[-1]))
        return [compact(concat(tables, self.schema))] * p

    def _sent(self, given: Iterable[_Given], p: int) -> list[pa.Table]:
        scatter = Scatter([0, p])
        for table, rows, servers in given:
            if servers is not None and len(servers):
                sent = table.select(self.schema.names)
                self.meter.hold(table_bytes(sent) * len(servers) / sent.num_rows)
                scatter.add(sent, rows, servers)
        pieces: list[list[pa.Table]] = [[] for _ in range(p)]
        for parcel in scatter.outbox().parcels.values():
            for block, starts in zip(parcel.blocks.tables, parcel.starts or (), strict=True):
                for index in np.flatnonzero(np.diff(starts)):
                    pieces[index].append(block[starts[index] : starts[index + 1]])
        nothing = empty(self.schema)
        return [concat(each, self.schema) if each else nothing for each in pieces]


def measured(parts: Sequence[pa.Table]) -> tuple[list[int], list[int]]:
    """The rows and the bytes of each part."""
    sizes = {key: table_bytes(part) for key, part in {id(part): part for part in parts}.items()}
    return [len(part) for part in parts], [sizes[id(part)] for part in parts]


def _digest(given: _Given) -> int:
    """A number that changes with the rows and their servers, but not with their order."""
    table, rows, servers = given
    hashes = hash_rows(table, 0)
    if servers is not None:
        hashes = (hashes if rows is None else hashes[rows]) * (2 * servers.astype(np.uint64) + 1)
    return int(hashes.sum())
