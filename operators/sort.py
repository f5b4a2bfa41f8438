"""Sample sort."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import pyarrow as pa

from mpcflow.compute.ordering.order import Order, sort_indices, sorted_rows
from mpcflow.compute.tables import take
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Algorithm, Bound, Context, Size
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators.control.splitters import SplitRange, splitters
from mpcflow.operators.control.spreading import total_size
from mpcflow.physical.behaviour import Behaviour, KeepsRows, Shares
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.properties import Properties
from mpcflow.physical.reader import run_starts
from mpcflow.physical.routers import Broadcast
from mpcflow.physical.server import Server, once

_BOUND = Bound("IN/p", lambda p, inputs, output: inputs[0] / p)
_ALL_ROWS = Bound("IN", lambda p, inputs, output: inputs[0])
_FEW_ROWS, _MOST_COPIED = 256, 1 << 14
_ALL_SAMPLED = 16  # a server with up to so many rows sends them all as samples


@lowers(nodes.Sort)
def _sort(node: nodes.Sort, context: Context, flow: Relation) -> Algorithm:
    """A stable sort. Control rounds find splitters, then one data round has L = (1 + ε)·IN/p.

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
    return into_shared_ranges({name: flow}, order, name, p, *sizes)[0]


def into_shared_ranges(
    flows: Mapping[str, Relation], order: Order, name: str, p: int, *sizes: Size
) -> list[Relation]:
    """`into_ranges` for several flows, by the names of their stages, with one set of ranges.

    They have the columns of `order` in the same types. Ties between flows are in no order.
    """
    cuts = splitters(list(flows.values()), order, name, p, total_size(sizes))
    return [
        flow.shuffle(SplitRange(order, flow.schema), cuts, name=stage)
        for stage, flow in flows.items()
    ]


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
