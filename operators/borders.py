"""How runs of equal keys cross the borders between servers whose rows are in one order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.compute.ordering.order import Order, run_heads, sorted_rows
from mpcflow.compute.tables import empty, fresh_name, project, take
from mpcflow.logical.verbs.relation import Relation
from mpcflow.physical.behaviour import Summarises
from mpcflow.physical.kernel import Local
from mpcflow.physical.routers import Broadcast
from mpcflow.physical.server import Server, once


def borders(
    flow: Relation, keys: Sequence[str], order: Order, name: str, *, counted: str | None = None
) -> Relation:
    """Tell all servers the first and the last row of each. One control round, L = 2p.

    `flow` is sorted by `order`, which starts with `keys`. The rows have the columns of `order`,
    then their server, then the size of their run of `keys` there: its rows or, with `counted`,
    the values of that column.
    """
    shown = project(flow.schema, order.columns)
    numbers = [pa.field(fresh_name(each, shown), pa.int64()) for each in ("server", "size")]
    ends = _Ends(tuple(keys), order, counted, pa.schema([*shown, *numbers]))
    needs = [{*order.columns, *([counted] if counted else [])}]
    kernel = Local(name, ends, ends.schema, behaviour=Summarises(ends.of_sample), needs=needs)
    return flow.map_partitions(kernel).shuffle(Broadcast(), name=name, control=True)


@dataclass(frozen=True)
class _Ends:
    keys: tuple[str, ...]
    order: Order
    counted: str | None
    schema: pa.Schema

    def __call__(self, server: Server, part: pa.Table, weight: float = 1) -> pa.Table:
        if not part.num_rows:
            return empty(self.schema)
        heads = np.flatnonzero(run_heads(part, self.keys))
        runs = part.slice(0, heads[1] if len(heads) > 1 else None), part.slice(heads[-1])
        sizes = [len(run) - (run[self.counted].null_count if self.counted else 0) for run in runs]
        ends = take(part.select(self.order.columns), np.array([0, part.num_rows - 1]))
        numbers = [server.index] * 2, [round(size * weight) for size in sizes]
        return pa.table([*ends.columns, *numbers], schema=self.schema)

    def of_sample(self, server: Server, sample: pa.Table, rows: int) -> pa.Table:
        return self(server, sorted_rows(sample, self.order), rows / max(1, sample.num_rows))


@dataclass(frozen=True)
class Run:
    """A server's first or last run of equal keys, and the `servers` that hold a part of it.

    `firsts` and `lasts` are the rows of the borders with each part's ends; -1 for an end that
    lies inside its server.
    """

    servers: np.ndarray
    sizes: np.ndarray
    firsts: np.ndarray
    lasts: np.ndarray
    own: int  # this server's place in the arrays

    @property
    def leads(self) -> bool:
        """Whether this server's rows start with the run."""
        return bool(self.firsts[self.own] >= 0)

    @property
    def is_shared(self) -> bool:
        """Whether it crosses a border."""
        return len(self.servers) > 1


def outer_runs(server: Server, table: pa.Table, keys: Sequence[str]) -> list[Run]:
    """This server's first run and, if that is not all, its last. `table` is from `borders`."""
    servers, sizes, numbers = once(server, table, partial(_read, table, keys), "runs")
    runs = []
    for number in np.unique(numbers[servers == server.index]):
        start, stop = np.searchsorted(numbers, [number, number + 1])
        firsts = np.arange(start - start % 2, stop, 2)
        runs.append(
            Run(
                servers[firsts],
                sizes[np.maximum(firsts, start)],
                np.where(firsts >= start, firsts, -1),
                np.where(firsts + 1 < stop, firsts + 1, -1),
                int(np.searchsorted(servers[firsts], server.index)),
            )
        )
    return runs


def _read(table: pa.Table, keys: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    servers, sizes = (column.to_numpy() for column in table.columns[-2:])
    return servers, sizes, np.cumsum(run_heads(table, keys))
