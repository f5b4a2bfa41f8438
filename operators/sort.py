"""Sample sort."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.compute.ordering.order import Order, search, sort_indices, sorted_rows
from mpcflow.compute.tables import empty, fresh_name, project, take
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Algorithm, Bound, Context, Size
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators.summaries import summary
from mpcflow.physical.behaviour import Behaviour, KeepsRows, Shares
from mpcflow.physical.kernel import Kernel, Local, Needs, Part
from mpcflow.physical.properties import Properties
from mpcflow.physical.reader import run_starts
from mpcflow.physical.routers import Broadcast, Gather, Router, Routes, Traits
from mpcflow.physical.server import Server, once

_BOUND = Bound("IN/p", lambda p, inputs, output: inputs[0] / p)
_ALL_ROWS = Bound("IN", lambda p, inputs, output: inputs[0])
_FEW_ROWS, _MOST_COPIED = 256, 1 << 14
_ALL_SAMPLED = 16  # a server with up to so many rows sends them all as samples
_ROW_BITS = 40  # a position is a server's number, then this many bits for the row's


@lowers(nodes.Sort)
def _sort(node: nodes.Sort, context: Context, flow: Relation) -> Algorithm:
    """A stable sort. Two control rounds, then one data round with L = (1 + ε)·IN/p.

    A row's position breaks ties between keys, so even equal keys are split evenly. A few rows
    take one round, L = IN: every server sorts them all, and keeps its share.
    """
    if context.properties(flow).is_sorted(node.order):
        return Algorithm("already sorted", flow)
    p, size = context.p, context.size(flow)
    if _are_few(size, p):
        copies = flow.shuffle(Broadcast(), name="sort")
        return Algorithm("broadcast", copies.map_partitions(SortedShare(node.order)), _ALL_ROWS)
    return Algorithm("sample sort", sample_sort(flow, node.order, "sort", p, size), _BOUND)


def _are_few(size: Size, p: int) -> bool:
    """Whether the samples would be about all the rows. An estimate of none is no evidence."""
    few = min(max(_FEW_ROWS, _ALL_SAMPLED * p), _MOST_COPIED)
    return (size.most is not None and size.most <= few) or 1 <= (size.rows or 0) <= few


def sample_sort(flow: Relation, order: Order, name: str, p: int, *sizes: Size) -> Relation:
    """The rounds of `sort`, for use inside an operator's lowering. See `into_ranges`."""
    return into_ranges(flow, order, name, p, *sizes).map_partitions(LocalSort(order))


def into_ranges(flow: Relation, order: Order, name: str, p: int, *sizes: Size) -> Relation:
    """Deal the rows into `p` even ranges of `order`, in stages called `name`.

    A server gets its rows in input order, and ties are split in that order. `sizes` are those of
    the operator's inputs that `flow` is made of: they shape the control stages.
    """
    keys = project(flow.schema, order.columns)
    position = pa.field(fresh_name("position", keys), pa.int64())
    weight = pa.field(fresh_name("weight", keys), pa.float64())
    splitter = keys.append(position)
    sample = splitter.append(weight)

    summarise = partial(_quantiles, order, sample)
    take_samples = summary(f"{name}.sample", summarise, sample, order.columns)
    pick = Local(f"{name}.pick", partial(_splitters, order.then(position.name)), splitter)

    samples = flow.map_partitions(take_samples)
    samples = samples.shuffle(Gather(), name=f"{name}.samples", control=True)
    splitters = samples.map_partitions(pick)
    splitters = splitters.shuffle(Broadcast(), name=f"{name}.splitters", control=True)
    return flow.shuffle(SplitRange(order, position.name), splitters, name=name)


def _quantiles(
    order: Order, schema: pa.Schema, server: Server, part: pa.Table, rows: int
) -> pa.Table:
    """Evenly spaced keys of a part, with their positions and the rows that each stands for."""
    if not part.num_rows or server.count == 1:
        return empty(schema)
    to_sort, to_send = _sample_sizes(rows, server.count)
    keys = part.select(order.columns)
    drawn = _spaced(part.num_rows, to_sort, server.rng.random(min(to_sort, part.num_rows)))
    ranked = drawn[sort_indices(take(keys, drawn), order)]
    # The random offset makes the servers' rounding errors cancel instead of add up.
    chosen = ranked[_spaced(len(ranked), to_send, server.rng.random())]
    weights = np.full(len(chosen), rows / len(chosen))
    columns = [*take(keys, chosen).columns, _positions(server, chosen), weights]
    return pa.Table.from_arrays(columns, schema=schema)


def _sample_sizes(rows: int, p: int) -> tuple[int, int]:
    """How many keys a server sorts, and how many of them it sends, for an error near 3% of IN/p.

    Even parts need 16·√p quantiles each, and a part that holds most of the input needs 12·p. A
    server cannot tell which it has, so a large part sends more; never over 4·√rows, which keeps
    all the samples within 4·√(IN·p).
    """
    root = math.sqrt(rows)
    to_sort = min(2048 * p, max(1 << 14, rows * p // 400))
    return to_sort, math.ceil(min(max(16 * math.sqrt(p), p * root / 64), 12 * p, 4 * root))


def _spaced(size: int, count: int, offsets: float | np.ndarray) -> np.ndarray:
    """One index from each of `count` equal stretches of `size`, at `offsets` in [0, 1)."""
    if count >= size:
        return np.arange(size)
    return np.minimum(((np.arange(count) + offsets) * (size / count)).astype(np.int64), size - 1)


def _positions(server: Server, rows: np.ndarray) -> np.ndarray:
    return rows + (server.index << _ROW_BITS)


def _splitters(order: Order, server: Server, samples: pa.Table) -> pa.Table:
    """The p - 1 samples that cut the total weight into equal parts, in order."""
    keys = samples.select(order.columns)
    if not samples.num_rows:
        return keys
    ranked = sort_indices(keys, order)
    weights = samples.columns[-1].to_numpy()[ranked]
    running = np.cumsum(weights)
    cuts = np.arange(1, server.count) * (running[-1] / server.count)
    nearest = np.searchsorted(running - weights / 2, cuts)
    return take(keys, ranked.take(nearest, mode="clip"))


class SplitRange(Router):
    """Sends a row to the interval of its (key, position) among the side input's splitters."""

    def __init__(self, order: Order, position: str) -> None:
        self.columns = order.columns
        self._order = order.then(position)

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        positions = _positions(server, np.arange(part.num_rows))
        keys = part.append_column(self._order.columns[-1], pa.array(positions))
        return search(keys, others[0], self._order)

    def __repr__(self) -> str:
        return f"Range({', '.join(self._order.columns[:-1])})"

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, even=True, copies=1, ranged=self._order)


class LocalSort(Kernel):
    """Sorts each server's rows. The inbox is in input order, so a stable sort keeps ties so."""

    name = "sort"

    def __init__(self, order: Order) -> None:
        self._order = order

    @property
    def behaviour(self) -> Behaviour:
        return KeepsRows()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return inputs[0]

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        yield sorted_rows(parts[0].table(), self._order)

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return self, [{*wanted, *self._order.columns}]

    def properties(self, *inputs: Properties) -> Properties:
        return replace(inputs[0], ordered=self._order)


class SortedShare(LocalSort):
    """Sorts a broadcast, once for all servers of a task, and keeps this server's run of it."""

    @property
    def behaviour(self) -> Behaviour:
        return Shares(self._order)

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        rows = parts[0].table()
        ranked = once(server, rows, lambda: sort_indices(rows, self._order))
        start, stop = run_starts(rows.num_rows, server.count, range(server.index, server.index + 1))
        yield take(rows, ranked[start:stop])

    def properties(self, *inputs: Properties) -> Properties:
        return Properties(ranged=self._order, ordered=self._order)
