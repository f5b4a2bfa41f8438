"""The first n rows, and the k largest."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.compute.ordering.order import Order, search, sort_indices
from mpcflow.compute.tables import BATCH_ROWS, concat, take, windows
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Algorithm, Bound, Context, Size
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators.control.spreading import is_worth_spreading
from mpcflow.operators.sort import sample_sort
from mpcflow.operators.summaries import row_counts
from mpcflow.physical.behaviour import AtMost, Behaviour
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.properties import Properties
from mpcflow.physical.routers import Gather, Router, Routes, Traits
from mpcflow.physical.server import Server, once

# Candidates that always go to one server, in one round, and the most that ever do.
_FEW, _MANY = 1 << 12, 1 << 16


@lowers(nodes.Limit)
def _limit(node: nodes.Limit, context: Context, flow: Relation) -> Algorithm:
    """A few rows take one round, L ≤ p·n; many are dealt evenly, L = n/p."""
    n = node.rows
    if _are_gathered(n, context, flow):
        return _gathered(flow, Head(n), "limit")
    bound = Bound("OUT/p", lambda p, inputs, output: output / p)
    return Algorithm("spread", _dealt(flow, n, "limit"), bound)


@lowers(nodes.TopK)
def _top_k(node: nodes.TopK, context: Context, flow: Relation) -> Algorithm:
    """A few rows take one round, L ≤ p·k; many are sorted, L ≈ k."""
    k, order = node.rows, node.order
    if _are_gathered(k, context, flow):
        return _gathered(flow, Top(k, order), "top_k")
    best = flow.map_partitions(Top(k, order))
    size = Size(min(k * context.p, context.size(flow).rows or math.inf))
    ranked = sample_sort(best, order, "top_k.sort", context.p, size)
    bound = Bound("min(OUT, IN/p)", lambda p, inputs, output: min(output, inputs[0] / p))
    return Algorithm("spread", _dealt(ranked, k, "top_k"), bound)


def _are_gathered(n: int, context: Context, flow: Relation) -> bool:
    """Whether `n` rows of each server are few, or at least not far above a server's share."""
    p = context.p
    if not _FEW < n * p <= _MANY:
        return n * p <= _FEW
    size = context.size(flow)
    return size.rows is None or not is_worth_spreading(p, [size], lambda rows: min(n, rows))


def _gathered(flow: Relation, best: Head, name: str) -> Algorithm:
    result = flow.map_partitions(best).shuffle(Gather(), name=name).map_partitions(best)
    bound = Bound("p·OUT", lambda p, inputs, output: min(p * output, inputs[0]))
    return Algorithm("gather", result, bound)


def _dealt(flow: Relation, n: int, name: str) -> Relation:
    heads = flow.map_partitions(Head(n))
    return heads.shuffle(Deal(n), row_counts(heads, f"{name}.counts"), name=name)


class Head(Kernel):
    """A server's first `n` rows. It reads no further."""

    name = "limit"

    def __init__(self, n: int) -> None:
        self._n = n

    @property
    def behaviour(self) -> Behaviour:
        return AtMost(self._n)

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return inputs[0]

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        wanted = self._n
        for table in parts[0]:
            # A slice would keep the whole batch in memory.
            yield table if table.num_rows <= wanted else take(table, np.arange(wanted))
            wanted -= table.num_rows
            if wanted <= 0:
                return

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return self, [wanted]

    def properties(self, *inputs: Properties) -> Properties:
        return inputs[0]


class Top(Head):
    """A server's first `n` rows in an order. It holds only those and one window."""

    name = "top_k"

    def __init__(self, n: int, order: Order) -> None:
        super().__init__(n)
        self._order = order

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        if not self._n:
            return
        best: list[pa.Table] = []
        for window in windows(parts[0], max(BATCH_ROWS, 4 * self._n)):
            if best:
                ahead = search(window, best[0].slice(self._n - 1), self._order) == 0
                window = take(window, np.flatnonzero(ahead))
            rivals = concat([*best, window], window.schema)
            best = [take(rivals, sort_indices(rivals, self._order)[: self._n])]
        yield from best

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return self, [{*wanted, *self._order.columns}]

    def properties(self, *inputs: Properties) -> Properties:
        return replace(inputs[0], ordered=self._order)


class Deal(Router):
    """Deals the first `n` rows to the servers in even runs, and drops the rest.

    Its side input is every server's count of rows.
    """

    columns = ()

    def __init__(self, n: int) -> None:
        self._n = n

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        ends = once(server, others[0], lambda: np.cumsum(others[0]["rows"].to_numpy()))
        start = int(ends[server.index - 1]) if server.index else 0
        total = min(self._n, int(ends[-1]))
        # Each row of the analyzer's sample stands for several; in a run, the step is 1.
        step = (int(ends[server.index]) - start) / max(1, part.num_rows)
        ranks = start + (np.arange(part.num_rows) * step).astype(np.int64)
        kept = ranks[ranks < total]
        return np.arange(len(kept)), kept * server.count // max(1, total)

    def __repr__(self) -> str:
        return f"Deal({self._n})"

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, even=True)
