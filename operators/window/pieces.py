"""What servers that share a partition tell each other.

For each receiver, a sender cuts its rows wherever one of the receiver's frames may begin or end,
and sends one state for each piece. So every frame is a run of whole pieces and rows.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from mpcflow.compute.ordering.order import Order, run_heads, sorted_rows
from mpcflow.compute.tables import compact, take
from mpcflow.operators.borders import Run, outer_runs
from mpcflow.operators.vectorised import spread
from mpcflow.operators.window.frames import Edge, Fixed, Range, Rows, Span, places
from mpcflow.operators.window.functions import Function
from mpcflow.operators.window.holistic import Holistic
from mpcflow.operators.window.ranges import prefix_sums
from mpcflow.operators.window.states import Nth, PeerGroups, State
from mpcflow.physical.behaviour import Behaviour
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.neighbours import Informs
from mpcflow.physical.server import Server, once

# The columns of a piece: its receiver, whether it comes before that one's rows, and its rows.
TO, BEFORE, SIZE = "to", "before", "size"
_FEW_ROWS = 16

# For each receiver, the first and the last place of a stretch in which its frames have an edge.
Zone = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Layout:
    """A window's functions, on rows that are sorted by `keys` and then by `order`."""

    keys: tuple[str, ...]
    order: Order
    functions: tuple[Function, ...]

    @cached_property
    def parts(self) -> list[tuple[State, Span]]:
        """Each state with each frame that it is taken over."""
        return list(dict.fromkeys(part for each in self.functions for part in each.parts))

    @cached_property
    def edges(self) -> list[Edge]:
        """The edges of all frames."""
        return list(dict.fromkeys(edge for _, span in self.parts for edge in span))

    @cached_property
    def compared(self) -> Order:
        """The order, if its values decide a frame."""
        by_value = any(isinstance(edge, Range) for edge in self.edges)
        return self.order if by_value else Order((), ())

    @property
    def sorted_by(self) -> Order:
        """The columns that tell partitions and peers apart."""
        return self.compared.within(self.keys)

    def stays_near(self, p: int) -> bool:
        """Whether a server gets O(p) pieces, whatever the rows are."""
        for state, _ in self.parts:
            if isinstance(state, Nth) and state.n > 2:
                return False
        by_value = [edge for edge in self.edges if isinstance(edge, Range)]
        wide = [span for state, span in self.parts if isinstance(state, Holistic)]
        if any(edge.offset or any(edge in span for span in wide) for edge in by_value):
            return False
        reach = max((abs(e.offset) for e in self.edges if isinstance(e, Rows)), default=0)
        return reach <= max(p, _FEW_ROWS)


def columns_read(states: Iterable[State]) -> set[str]:
    """The columns of the input that `states` are made from."""
    return {name for state in states for name in state.reads}


def value_names(order: Order) -> list[str]:
    """The columns that hold the order's values in a piece's first row."""
    return [f"value {i}" for i in range(len(order.columns))]


def state_names(layout: Layout, schema: pa.Schema) -> dict[State, list[str]]:
    """The columns that hold each state of a piece."""
    states = dict.fromkeys(state for state, _ in layout.parts)
    return {
        state: [f"state {i}.{j}" for j in range(len(state.types(schema)))]
        for i, state in enumerate(states)
    }


class Pieces(Kernel):
    """Cuts a server's first and last run into pieces for the others, given the borders."""

    name = "window.pieces"

    def __init__(self, layout: Layout, names: dict[State, list[str]]) -> None:
        self._layout, self._names = layout, names

    @property
    def behaviour(self) -> Behaviour:
        return Informs(TO, self._estimate)

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        order = self._layout.compared
        fields = {TO: pa.int64(), BEFORE: pa.bool_(), SIZE: pa.int64()}
        kinds = [inputs[0].field(name).type for name in order.columns]
        fields |= zip(value_names(order), kinds, strict=True)
        for state, names in self._names.items():
            fields |= zip(names, state.types(inputs[0]), strict=True)
        return pa.schema(fields)

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        table, borders = parts[0].table(), parts[1].table()
        for shared in self._shared(server, table, table.num_rows, borders):
            receivers, lo, hi = shared.pieces()
            rows, order = shared.rows, self._layout.compared
            columns = [receivers, receivers > server.index, hi - lo]
            columns += take(rows.select(order.columns), lo).columns
            for state in self._names:
                if isinstance(state, PeerGroups):
                    rows = rows.append_column(state.where, pa.array(shared.new_peers(server)))
                columns += state.merge(state.lift(rows), lo, hi)
            yield pa.table(columns, schema=self.schema(table.schema))

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        kept = {state: names for state, names in self._names.items() if set(names) & set(wanted)}
        cutting = [s.where for s, _ in self._layout.parts if isinstance(s, Nth) and s.n > 1]
        needs = {*self._layout.sorted_by.columns, *columns_read(kept), *filter(None, cutting)}
        return Pieces(self._layout, kept), [needs, inputs[1].names]

    def _shared(
        self, server: Server, table: pa.Table, rows: int, borders: pa.Table
    ) -> Iterator[_Shared]:
        """The runs that other servers have a part of. `table` stands for so many `rows`."""
        borders = once(server, borders, partial(compact, borders), "borders")
        for run in outer_runs(server, borders, self._layout.keys) if table.num_rows else ():
            if run.is_shared:
                held = min(len(table), max(1, round(int(run.sizes[run.own]) * len(table) / rows)))
                own = table.slice(0 if run.leads else len(table) - held, held)
                yield _Shared(self._layout, run, own, borders)

    def _estimate(
        self, server: Server, sample: pa.Table, rows: int, borders: pa.Table
    ) -> tuple[np.ndarray, np.ndarray]:
        runs = list(
            self._shared(server, sorted_rows(sample, self._layout.sorted_by), rows, borders)
        )
        none = np.zeros(0, np.int64)
        receivers = np.concatenate([none, *(each.receivers for each in runs)])
        return receivers, np.concatenate([none, *(each.count_pieces() for each in runs)])


class _Shared:
    """A server's part of a partition that others have too. `rows` may be a sample of it."""

    def __init__(self, layout: Layout, run: Run, rows: pa.Table, borders: pa.Table) -> None:
        self.rows, self._layout, self._run, self._borders = rows, layout, run, borders
        self._others = np.delete(np.arange(len(run.servers)), run.own)
        self.receivers = run.servers[self._others]
        starts = prefix_sums(run.sizes)
        self._offset, self._size = int(starts[run.own]), int(run.sizes[run.own])
        # Places are counted from this server's first row of the run.
        self._firsts = starts[self._others] - self._offset
        self._lasts = starts[self._others + 1] - 1 - self._offset

    def pieces(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each piece's receiver, first row and end, by receiver and then in order."""
        stride, everyone = self._size + 1, np.arange(len(self.receivers))
        cuts = [everyone * stride, everyone * stride + self._size]
        dense, by_value = self._zones()
        for first, last in dense:
            owners, at = spread(first, np.maximum(last - first + 1, 0))
            cuts.append(owners * stride + at)
        for first, last in by_value:
            start, stop = self._peers.searchsorted(first), self._peers.searchsorted(last, "right")
            owners, at = spread(start, np.maximum(stop - start, 0))
            cuts.append(owners * stride + self._peers[at])
        owners, at = np.divmod(np.unique(np.concatenate(cuts)), stride)
        for state, _ in self._layout.parts:
            if isinstance(state, Nth) and state.n > 1:
                which, further = state.further_cuts(self.rows, at)
                cuts.append(owners[which] * stride + further)
        owners, at = np.divmod(np.unique(np.concatenate(cuts)), stride)
        begins = np.flatnonzero(at < self._size)
        return self.receivers[owners[begins]], at[begins], at[begins + 1]

    def count_pieces(self) -> np.ndarray:
        """About how many pieces each receiver gets."""
        dense, by_value = self._zones()
        cuts = _covered([(first, last + 1) for first, last in dense])
        if by_value:
            # A value that the sample has once stands for as many as its row stands for rows.
            lone = np.diff(self._peers) == 1
            values = np.append(0, np.cumsum(np.where(lone, self._weight, 1)))
            at = np.round(self._peers * self._weight)
            before = [[np.interp(place, at, values) for place in zone] for zone in by_value]
            inside = [(first < self._size) & (last > 0) for first, last in by_value]
            cuts = cuts + np.maximum(_covered(before), np.any(inside, axis=0))
        each = max(state.n if isinstance(state, Nth) else 1 for state, _ in self._layout.parts)
        return np.minimum(np.broadcast_to(1.0 + cuts, self.receivers.shape) * each, self._size)

    def new_peers(self, server: Server) -> np.ndarray:
        """Which rows begin a group of peers, the earlier servers' rows considered."""
        heads, columns = (
            run_heads(self.rows, self._layout.compared.columns),
            self._layout.sorted_by.columns,
        )
        if self._run.leads:
            differ = once(server, self._borders, lambda: run_heads(self._borders, columns), "peers")
            heads[0] = differ[self._run.firsts[self._run.own]]
        return heads

    @property
    def _weight(self) -> float:
        return self._size / self.rows.num_rows

    @cached_property
    def _peers(self) -> np.ndarray:
        """The places between groups of peers, and both ends."""
        return np.flatnonzero(np.append(run_heads(self.rows, self._layout.order.columns), True))

    def _zones(self) -> tuple[list[Zone], list[Zone]]:
        """The zones to cut at every row, and those to cut between peers."""
        zones = {edge: self._zone(edge) for edge in self._layout.edges}
        dense = [zone for edge, zone in zones.items() if not isinstance(edge, Range)]
        for state, span in self._layout.parts:
            if isinstance(state, Holistic):
                dense.append((zones[span.start][0], zones[span.stop][1]))
        inner = [(np.maximum(first, 1), np.minimum(last, self._size - 1)) for first, last in dense]
        return inner, [zone for edge, zone in zones.items() if isinstance(edge, Range)]

    def _zone(self, edge: Edge) -> Zone:
        if isinstance(edge, Rows):
            return self._firsts + edge.offset, self._lasts + edge.offset
        if isinstance(edge, Fixed):
            place = self._size if edge.offset is None else edge.offset - self._offset
            return (np.full(len(self.receivers), place),) * 2
        order = self._layout.order
        ends = np.concatenate([self._run.firsts[self._others], self._run.lasts[self._others]])
        probes = take(self._borders.select(order.columns), np.maximum(ends, 0))
        own = self.rows.select(order.columns)
        found = places(edge, order, probes, own)
        if edge.months:  # a month's last days may all move to one day, and so out of their order
            early, late = (places(edge.by_days(days), order, probes, own) for days in (-2, 2))
            found = np.concatenate([early[: len(self._others)], late[len(self._others) :]])
        first, last = np.split(np.round(found * self._weight).astype(np.int64), 2)
        known_first, known_last = np.split(ends >= 0, 2)
        return np.where(known_first, first, 0), np.where(known_last, last, self._size)


def _covered(stretches: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """For each receiver, the length of the union of these stretches, each a start and a stop."""
    if not stretches:
        return np.zeros(1)
    starts, stops = (np.array(ends, np.float64) for ends in zip(*stretches, strict=True))
    starts, stops = np.sort(starts, axis=0), np.sort(np.maximum(starts, stops), axis=0)
    starts[1:] = np.maximum(starts[1:], stops[:-1])
    return (stops - starts).sum(axis=0)
