"""Collectors: what a task does with its servers' rows. It sends, keeps or writes them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.base.budget import Budget
from mpcflow.compute.grouping.keys import factorize
from mpcflow.compute.sizes import table_bytes
from mpcflow.compute.tables import compact, concat, empty, take
from mpcflow.physical.kernel import Part
from mpcflow.physical.routers import Router, Traits
from mpcflow.physical.routing import route
from mpcflow.physical.server import Server, once
from mpcflow.runtime.exchange.blocks import EVERYONE, Outbox, Parcel, Tables, held_bytes
from mpcflow.runtime.exchange.scatter import Scatter
from mpcflow.runtime.metering.meter import Counts, Receipt, digest_of
from mpcflow.runtime.task.failures import Overloaded, located
from mpcflow.runtime.task.inputs import Assignment, count_parcel
from mpcflow.runtime.task.pipeline import Parts
from mpcflow.runtime.task.quota import Quota

_FREQUENT_KEYS = 8
_SAMPLED_KEYS, _LEAST_HITS = 512, 8


@dataclass(frozen=True)
class Send:
    """Routes each server's rows, and packs them into an outbox.

    It `counts` what it sends where the run may have to stop before an inbox is built. It then notes
    frequent keys too: from a sample, unless it `counts_keys`. With `p2p`, the name of a P2P
    shuffle, the outbox is handed over and not kept.
    """

    where: str
    step: int
    router: Router
    traits: Traits
    schema: pa.Schema
    bounds: Sequence[int]
    counts: bool
    counts_keys: bool
    quota: Quota
    p2p: str | None

    def __call__(self, parts: Parts, task: Assignment, receipt: Receipt) -> Any:
        outbox = self._broadcast(parts) if self.traits.to_all else self._scatter(parts, receipt)
        if self.counts:
            receipt.sent = self._count(outbox)
        if self.p2p is None:
            return outbox
        from mpcflow.runtime.exchange import p2p

        return p2p.send(self.p2p, outbox, task.group, len(self.bounds) - 1, receipt)

    def _broadcast(self, parts: Parts) -> Outbox:
        tables = []
        for _, (part, *_sides) in parts:
            for table in part:
                tables.append(table.select(self.schema.names))
                self.quota.take(table_bytes(tables[-1]))
        whole = compact(concat(tables, self.schema))
        return Outbox({EVERYONE: Parcel(Tables([whole] if whole.num_rows else []), None)})

    def _scatter(self, parts: Parts, receipt: Receipt) -> Outbox:
        scatter = Scatter(self.bounds)
        frequent: Counter[tuple[tuple[Any, ...], int]] = Counter()
        for server, (part, *others) in parts:
            table, sides = part.table(), [other.table() for other in others]
            if self.traits.same_sides:
                receipt.side_digests.update(_side_digest(server, side) for side in sides[:1])
            if self.traits.builtin and not table.num_rows:
                continue
            rows, servers = self._route(table, server, sides, receipt)
            scatter.add(table.select(self.schema.names), rows, servers)
            if self.counts and self.traits.keys and rows is None:
                find = _frequent_keys if self.counts_keys else _sampled_keys
                frequent.update(find(table.select(self.traits.keys), servers))
        receipt.frequent = [(*found, n) for found, n in frequent.most_common(_FREQUENT_KEYS)]
        return scatter.outbox()

    def _route(
        self, table: pa.Table, server: Server, sides: Sequence[pa.Table], receipt: Receipt
    ) -> tuple[np.ndarray | None, np.ndarray]:
        try:
            rows, servers = route(self.router, table, server, sides)
        except Exception as error:
            failure = located(error, self.where, server.index, self.step)
            raise failure from failure.__cause__
        if not self.traits.builtin:
            for answer in (servers,) if rows is None else (rows, servers):
                receipt.digest(self.step, server.index, answer)
        return rows, servers

    def _count(self, outbox: Outbox) -> Counts:
        sent = Counts.zeros(self.bounds[-1])
        for group, parcel in outbox.parcels.items():
            span = slice(None) if group == EVERYONE else slice(*self.bounds[group : group + 2])
            count_parcel(parcel, Counts(sent.rows[span], sent.bytes[span]))
        return sent


def _side_digest(server: Server, side: pa.Table) -> int:
    return once(server, side, lambda: digest_of(side), "side digest")


def _frequent_keys(keys: pa.Table, servers: np.ndarray) -> dict[tuple[tuple[Any, ...], int], int]:
    """The rows of the most frequent keys, by (key, the server that it goes to)."""
    if any(pa.types.is_nested(kind) for kind in keys.schema.types):
        return {}
    codes, first = factorize(keys)
    rows = np.bincount(codes)
    top = np.argsort(-rows, kind="stable")[:_FREQUENT_KEYS]
    values = zip(*(column.to_pylist() for column in take(keys, first[top]).columns), strict=True)
    return {(key, int(servers[first[g]])): int(rows[g]) for key, g in zip(values, top, strict=True)}


def _sampled_keys(keys: pa.Table, servers: np.ndarray) -> dict[tuple[tuple[Any, ...], int], int]:
    """As `_frequent_keys`, at next to no cost. A small part is not worth a look."""
    if keys.num_rows < 8 * _SAMPLED_KEYS:
        return {}
    drawn = np.sort(np.random.default_rng(0).integers(keys.num_rows, size=_SAMPLED_KEYS))
    hits = _frequent_keys(take(keys, drawn), servers[drawn])
    return {key: n * keys.num_rows // _SAMPLED_KEYS for key, n in hits.items() if n >= _LEAST_HITS}


@dataclass(frozen=True)
class Hold:
    """Keeps each server's rows, up to `quota`. With `p2p`, they are handed to that P2P shuffle."""

    schema: pa.Schema
    quota: Quota
    is_result: bool = False
    budget: Budget | None = None
    p2p: str | None = None

    def __call__(self, parts: Parts, task: Assignment, receipt: Receipt) -> Any:
        tables = [empty(self.schema)] * len(task.servers)
        last = None
        for server, (part,) in parts:
            kept = []
            for table in (
                _metered(part, server, task, receipt, self.budget) if self.is_result else part
            ):
                kept.append(table)
                if table is not last:  # a broadcast is held once
                    self.quota.take(held_bytes(last := table))
            if kept:
                tables[server.index - task.servers.start] = concat(kept, self.schema)
        if self.p2p is None:
            return Tables(tables)
        from mpcflow.runtime.exchange import p2p

        return p2p.keep(self.p2p, Tables(tables), task.group, receipt)


@dataclass(frozen=True)
class Write:
    """Streams each server's rows of the result to files, and says which it wrote."""

    writer: Callable[[int, Iterable[pa.Table]], list[Any]]
    budget: Budget | None

    def __call__(self, parts: Parts, task: Assignment, receipt: Receipt) -> list[Any]:
        files = []
        for server, (part,) in parts:
            files += self.writer(server.index, _metered(part, server, task, receipt, self.budget))
        return files


def _metered(
    part: Part, server: Server, task: Assignment, receipt: Receipt, budget: Budget | None
) -> Iterator[pa.Table]:
    """A server's part of the result, counted and held to the budget as it streams by."""
    counts = receipt.result = receipt.result or Counts.zeros(len(task.servers))
    place = server.index - task.servers.start
    for table in part:
        counts.rows[place] += table.num_rows
        counts.bytes[place] += table_bytes(table)
        if budget and (held := int(counts.of(budget.unit)[place])) > budget.limit:
            raise Overloaded(server.index, {None: held}, [])
        yield table


@dataclass(frozen=True)
class Look:
    """Hands the servers' parts to a function of the analyzer's."""

    collect: Callable[[Parts], Any]

    def __call__(self, parts: Parts, task: Assignment, receipt: Receipt) -> Any:
        return self.collect(parts)
