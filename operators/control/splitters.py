"""Splitters: the keys that cut a flow into p even ranges.

Each server sends evenly spaced keys of its part, weighted by the rows that they stand for. Few
samples are gathered on one server. Many are themselves sorted over all servers, by pivots that
are a sample of them, and each server finds the splitters that lie among its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.compute.ordering.order import Order, search, sort_indices
from mpcflow.compute.tables import compact, empty, fresh_name, project, take
from mpcflow.logical.lowering import Size
from mpcflow.logical.verbs.relation import Relation
from mpcflow.operators.control.spreading import is_worth_spreading
from mpcflow.operators.summaries import row_counts, summary
from mpcflow.physical.kernel import Local
from mpcflow.physical.routers import Broadcast, Gather, Router, Routes, Traits
from mpcflow.physical.server import Server, once

_ROW_BITS = 40  # a position is a server's number, then this many bits for the row's place
# Samples for each range of the samples. The fullest range then has about 3 times the mean.
_PIVOTS = 4
_WEIGHTS = pa.schema({"weight": pa.float64()})

# How many keys a server sorts, and how many of them it sends: `sizes(server, rows, *counts)`.
_Sizes = Callable[..., tuple[int, int]]


class SplitRange(Router):
    """Sends a row to the interval of its (key, position) among the side input's splitters."""

    def __init__(self, order: Order, schema: pa.Schema) -> None:
        self.columns = order.columns
        self._order = _with_position(order, schema)

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        positions = _positions(server, np.arange(part.num_rows), part.num_rows)
        keys = part.append_column(self._order.columns[-1], pa.array(positions))
        cuts = once(server, others[0], lambda: compact(others[0]), "splitters")
        return search(keys, cuts, self._order)

    def __repr__(self) -> str:
        return f"Range({', '.join(self._order.columns[:-1])})"

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, even=True, copies=1, ranged=self._order)


def splitters(flows: Sequence[Relation], order: Order, name: str, p: int, size: Size) -> Relation:
    """The side input of `SplitRange`, on every server, for `flows` that have this `size` together.

    Two control rounds with L ≤ 4·√(IN·p), or five with L = O(p) where that is much less.
    """

    def sampled(sizes: _Sizes, *counts: Relation) -> Relation:
        return _union([_samples(flow, order, f"{name}.sample", sizes, *counts) for flow in flows])

    def gathered(rows: float) -> float:
        return min(rows, len(flows) * _sizes_alone(p, rows / len(flows))[1])

    if is_worth_spreading(p, [size], gathered):
        keys = _union([flow.select(order.columns) for flow in flows])
        counts = row_counts(keys, f"{name}.counts")
        samples = sampled(_sizes_by_share, counts)
        samples = sort_samples(samples, _with_position(order, keys.schema), counts, name)
        weights = samples.map_partitions(Local(f"{name}.weigh", _total_weight, _WEIGHTS))
        sides = [weights.shuffle(Broadcast(), name=f"{name}.weights", control=True)]
    else:
        samples = sampled(_own_sizes).shuffle(Gather(), name=f"{name}.samples", control=True)
        sides = []
    picked = _picked(samples, order, name, *sides)
    return picked.shuffle(Broadcast(), name=f"{name}.splitters", control=True)


def sort_samples(samples: Relation, order: Order, counts: Relation, name: str) -> Relation:
    """Deal samples into roughly even ranges. Two control rounds, L = O(p + samples/p).

    `counts` is a broadcast with `rows` for each server, in proportion to its samples.
    """
    pivots = _samples(samples, order, f"{name}.pivot", _pivot_sizes, counts)
    pivots = pivots.shuffle(Broadcast(), name=f"{name}.pivots", control=True)
    router = SplitRange(order, samples.schema)
    return samples.shuffle(
        router, _picked(pivots, order, name), name=f"{name}.samples", control=True
    )


def _union(flows: Sequence[Relation]) -> Relation:
    return flows[0].union(*flows[1:]) if flows[1:] else flows[0]


def _with_position(order: Order, schema: pa.Schema) -> Order:
    return order.then(fresh_name("position", project(schema, order.columns)))


def _positions(server: Server, rows: np.ndarray, held: int) -> np.ndarray:
    """As parts of the rows that are `held`, so that they mean the same in a sample of those."""
    return rows * ((1 << _ROW_BITS) // max(1, held)) + (server.index << _ROW_BITS)


def _samples(flow: Relation, order: Order, name: str, sizes: _Sizes, *counts: Relation) -> Relation:
    """Each server's quantiles, as keys, position and weight."""
    keys = project(flow.schema, order.columns)
    position = pa.field(_with_position(order, keys).columns[-1], pa.int64())
    schema = keys.append(position).append(pa.field(fresh_name("weight", keys), pa.float64()))
    summarise = partial(_quantiles, order, schema, sizes)
    return flow.map_partitions(summary(name, summarise, schema, order.columns, *counts), *counts)


def _quantiles(
    order: Order,
    schema: pa.Schema,
    sizes: _Sizes,
    server: Server,
    part: pa.Table,
    rows: int,
    *counts: pa.Table,
) -> pa.Table:
    """Evenly spaced keys of a part, with their positions and the rows that each stands for."""
    if not part.num_rows or server.count == 1:
        return empty(schema)
    to_sort, to_send = sizes(server, rows, *counts)
    keys = part.select(order.columns)
    drawn = _spaced(part.num_rows, to_sort, server.rng.random(min(to_sort, part.num_rows)))
    ranked = drawn[sort_indices(take(keys, drawn), order)]
    # The random offset makes the servers' rounding errors cancel instead of add up.
    chosen = ranked[_spaced(len(ranked), to_send, server.rng.random())]
    weights = np.full(len(chosen), rows / len(chosen))
    columns = [*take(keys, chosen).columns, _positions(server, chosen, part.num_rows), weights]
    return pa.Table.from_arrays(columns, schema=schema)


def _own_sizes(server: Server, rows: int) -> tuple[int, int]:
    return _sizes_alone(server.count, rows)


def _sizes_alone(p: int, rows: float) -> tuple[int, int]:
    """For an error near 3% of IN/p, by a server that knows only its own rows.

    Even parts need 16·√p quantiles each, and a part that holds most of the input needs 12·p. A
    server cannot tell which it has, so a large part sends more; never over 4·√rows, which keeps
    all the samples within 4·√(IN·p).
    """
    root = math.sqrt(rows)
    to_sort = min(2048 * p, max(1 << 14, int(rows) * p // 400))
    return to_sort, math.ceil(min(max(16 * math.sqrt(p), p * root / 64), 12 * p, 4 * root))


def _sizes_by_share(server: Server, rows: int, counts: pa.Table) -> tuple[int, int]:
    """For the same error, by a server that knows its share of the input.

    It sends at most about half its rows, so that the fullest range stays near the data load.
    """
    shares = rows / _mean_rows(server, counts)
    to_send = min(16 * math.sqrt(server.count) * shares, max(rows / 2, 4 * math.sqrt(rows)))
    return math.ceil(8192 * shares), math.ceil(to_send)


def _pivot_sizes(server: Server, rows: int, counts: pa.Table) -> tuple[int, int]:
    shares = counts["rows"][server.index].as_py() / _mean_rows(server, counts)
    to_send = max(1, round(_PIVOTS * shares))
    return 8 * to_send, to_send


def _mean_rows(server: Server, counts: pa.Table) -> float:
    return once(server, counts, lambda: max(1, counts["rows"].to_numpy().sum())) / server.count


def _spaced(size: int, count: int, offsets: float | np.ndarray) -> np.ndarray:
    """One index from each of `count` equal stretches of `size`, at `offsets` in [0, 1)."""
    if count >= size:
        return np.arange(size)
    return np.minimum(((np.arange(count) + offsets) * (size / count)).astype(np.int64), size - 1)


def _total_weight(server: Server, samples: pa.Table) -> pa.Table:
    return pa.table([[samples.columns[-1].to_numpy().sum()]], schema=_WEIGHTS)


def _picked(samples: Relation, order: Order, name: str, *weights: Relation) -> Relation:
    """The splitters among a server's samples: all samples, or a range if `weights` are given."""
    schema = samples.schema.remove(len(samples.schema) - 1)
    pick = partial(_pick_in_range if weights else _pick_all, _with_position(order, schema))
    return samples.map_partitions(Local(f"{name}.pick", pick, schema), *weights)


def _pick_all(order: Order, server: Server, samples: pa.Table) -> pa.Table:
    """The p - 1 samples that cut the total weight into equal parts."""

    def pick() -> pa.Table:
        total = samples.columns[-1].to_numpy().sum()
        return _at_weights(samples, order, _cuts(total, server.count))

    return once(server, samples, pick)


def _pick_in_range(order: Order, server: Server, samples: pa.Table, weights: pa.Table) -> pa.Table:
    """Those of the p - 1 that lie in this server's range, given the weight of each range."""
    starts = once(server, weights, lambda: np.cumsum(np.append(0, weights["weight"].to_numpy())))
    cuts = _cuts(starts[-1], server.count)
    start, stop = starts[server.index : server.index + 2]
    return _at_weights(samples, order, cuts[(start <= cuts) & (cuts < stop)] - start)


def _cuts(total: float, p: int) -> np.ndarray:
    return np.arange(1, p) * (total / p)


def _at_weights(samples: pa.Table, order: Order, cuts: np.ndarray) -> pa.Table:
    """For each cut, the sample that has about so much weight before it."""
    keys = samples.select(order.columns)
    if not samples.num_rows or not len(cuts):
        return keys.slice(0, 0)
    ranked = sort_indices(keys, order)
    weights = samples.columns[-1].to_numpy()[ranked]
    nearest = np.searchsorted(np.cumsum(weights) - weights / 2, cuts)
    return take(keys, ranked.take(nearest, mode="clip"))
