"""The first n rows, and the k largest."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import whole_number
from mpcflow.compute.key_types import require_keys
from mpcflow.compute.ordering.order import Order, search, sort_indices
from mpcflow.compute.tables import BATCH_ROWS, concat, take, windows
from mpcflow.logical.lowering import Algorithm, Bound, Setting, expand
from mpcflow.operators.sort import sample_sort
from mpcflow.operators.summaries import row_counts
from mpcflow.physical.behaviour import AtMost, Behaviour
from mpcflow.physical.kernel import Kernel, Needs, Part, Partitioning
from mpcflow.physical.routers import Gather, Router, Routes, Traits
from mpcflow.physical.server import Server, once

if TYPE_CHECKING:
    from mpcflow.api.flow import Flow

# Up to this many candidates go to one server in one round. More are spread, in more rounds.
_FEW = 1 << 16


def limit(flow: Flow, n: int) -> Flow:
    """The first `n` rows. A few take one round, L ≤ p·n; many are dealt evenly, L = n/p."""
    return expand("limit", partial(_build_limit, whole_number(n, "limit: n")), flow)


def top_k(flow: Flow, k: int, by: object) -> Flow:
    """The `k` largest rows, in order. A few take one round, L ≤ p·k; many are sorted, L ≈ k."""
    order = Order.of(by, True, "last", "top_k")
    return expand("top_k", partial(_build_top_k, whole_number(k, "top_k: k"), order), flow)


def _build_limit(n: int, setting: Setting, flow: Flow) -> Algorithm:
    if n * setting.p <= _FEW:
        return _gathered(flow, Head(n), "limit")
    bound = Bound("OUT/p", lambda p, inputs, output: output / p)
    return Algorithm("spread", _dealt(flow, n, "limit"), bound)


def _build_top_k(k: int, order: Order, setting: Setting, flow: Flow) -> Algorithm:
    require_keys(flow.schema, order.columns, "top_k")
    if k * setting.p <= _FEW:
        return _gathered(flow, Top(k, order), "top_k")
    ranked = sample_sort(flow.map_partitions(Top(k, order)), order, "top_k.sort")
    bound = Bound("min(OUT, IN/p)", lambda p, inputs, output: min(output, inputs[0] / p))
    return Algorithm("spread", _dealt(ranked, k, "top_k"), bound)


def _gathered(flow: Flow, best: Head, name: str) -> Algorithm:
    result = flow.map_partitions(best).shuffle(Gather(), name=name).map_partitions(best)
    bound = Bound("p·OUT", lambda p, inputs, output: min(p * output, inputs[0]))
    return Algorithm("gather", result, bound)


def _dealt(flow: Flow, n: int, name: str) -> Flow:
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

    def partitioning(self, *inputs: Partitioning) -> Partitioning:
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
