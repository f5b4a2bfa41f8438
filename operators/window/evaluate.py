"""The window functions of one server's rows, between the pieces that stand for the others'."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import pyarrow as pa

from mpcflow.compute.ordering.order import run_heads, sort_indices
from mpcflow.compute.permuting import inverse
from mpcflow.compute.tables import fresh_name, take
from mpcflow.operators.window.frames import END, START, Edge, Fixed, Range, Rows, Span, places
from mpcflow.operators.window.functions import ROWS
from mpcflow.operators.window.pieces import BEFORE, SIZE, Layout, columns_read, value_names
from mpcflow.operators.window.ranges import prefix_sums
from mpcflow.operators.window.states import Columns, PeerGroups, State, joined
from mpcflow.physical.behaviour import Behaviour
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.neighbours import AddsFromRuns
from mpcflow.physical.properties import Properties
from mpcflow.physical.server import Server


class Evaluate(Kernel):
    """Adds the functions to sorted rows. Without pieces as a second input, partitions are whole."""

    name = "window"

    def __init__(self, layout: Layout, names: dict[State, list[str]]) -> None:
        self._layout, self._names = layout, names

    @property
    def behaviour(self) -> Behaviour:
        return AddsFromRuns(self._alone)

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return pa.schema([*inputs[0], *(each.field for each in self._layout.functions)])

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        table, *pieces = (part.table() for part in parts)
        if table.num_rows:
            yield self._with_functions(table, *filter(len, pieces))

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        functions = tuple(each for each in self._layout.functions if each.field.name in wanted)
        layout = replace(self._layout, functions=functions)
        states = [state for state, _ in layout.parts]
        needs = set(wanted) & set(inputs[0].names)
        sent = {name for state in states for name in self._names[state]}
        if functions:
            needs |= {*layout.keys, *layout.order.columns, *columns_read(states)}
            needs |= {name for each in functions for name in each.own}
            sent |= {BEFORE, SIZE, *value_names(layout.compared)}
        return Evaluate(layout, self._names), [needs, sent][: len(inputs)]

    def properties(self, *inputs: Properties) -> Properties:
        return inputs[0]

    def _alone(self, table: pa.Table) -> pa.Table:
        if not table.num_rows:
            return self.schema(table.schema).empty_table()
        order = sort_indices(table, self._layout.order.within(self._layout.keys))
        return take(self._with_functions(take(table, order)), inverse(order))

    def _with_functions(self, table: pa.Table, pieces: pa.Table | None = None) -> pa.Table:
        frames = _Frames(self._layout, table, pieces)

        @cache
        def over(state: State, span: Span) -> Columns:
            if state == ROWS:
                return [frames.rows_in(span)]
            rows = frames.table
            if isinstance(state, PeerGroups):
                rows = rows.append_column(state.where, pa.array(frames.new_peers[frames.own]))
            states = state.lift(rows)
            if pieces is not None:
                sent = state.read(pieces.select(self._names[state]).columns)
                states = list(map(frames.between, sent, states))
            return state.over(states, *frames.bounds(span))

        for each in self._layout.functions:
            fields = [field for part in each.parts for field in over(*part)]
            result = each.finish(*fields, *(table[name] for name in each.own))
            result = pa.array(result) if isinstance(result, np.ndarray) else result
            table = table.append_column(each.field, result)
        return table


class _Frames:
    """Finds the edges of each row's frames among the items: earlier pieces, rows, later pieces."""

    def __init__(self, layout: Layout, table: pa.Table, pieces: pa.Table | None) -> None:
        self.table, self._layout, self._pieces = table, layout, pieces
        before = 0 if pieces is None else int(pieces[BEFORE].to_numpy().sum())
        self.own = slice(before, before + table.num_rows)
        self._items = table.num_rows + (0 if pieces is None else pieces.num_rows)
        self._edges: dict[Edge, np.ndarray] = {}

    def between(
        self, sent: np.ndarray | pa.ChunkedArray, own: np.ndarray | pa.ChunkedArray
    ) -> np.ndarray | pa.ChunkedArray:
        """A column of all items, from that of the pieces and that of the rows."""
        return joined(sent[: self.own.start], own, sent[self.own.start :])

    def bounds(self, span: Span) -> tuple[np.ndarray, np.ndarray]:
        """The first item of each row's frame, and the one after its last."""
        lo, hi = self._edge(span.start), self._edge(span.stop)
        return lo, hi if span.start == START or span.stop == END else np.maximum(lo, hi)

    def rows_in(self, span: Span) -> np.ndarray:
        """How many rows each row's frame has."""
        lo, hi = self.bounds(span)
        return hi - lo if self._pieces is None else self._starts.take(hi) - self._starts.take(lo)

    @cached_property
    def new_peers(self) -> np.ndarray:
        """Which items begin a group of peers."""
        if not self._layout.compared.columns:
            return self._new_partitions
        return self._new_partitions | run_heads(self._values, self._layout.order.columns)

    @cached_property
    def _new_partitions(self) -> np.ndarray:
        heads = np.zeros(self._items, bool)
        heads[self.own] = run_heads(self.table, self._layout.keys)
        heads[self.own.start] = False
        heads[0] = True
        return heads

    @cached_property
    def _starts(self) -> np.ndarray:
        """How many rows the items before each place stand for."""
        if self._pieces is None:
            return np.arange(self._items + 1)
        sizes = self.between(self._pieces[SIZE].to_numpy(), np.ones(len(self.table), np.int64))
        return prefix_sums(sizes)

    @cached_property
    def _values(self) -> pa.Table:
        """The order's columns, for all items."""
        order = self._layout.order
        own = self.table.select(order.columns)
        if self._pieces is None:
            return own
        sent = self._pieces.select(value_names(order))
        return pa.table(list(map(self.between, sent.columns, own.columns)), names=own.column_names)

    def _edge(self, edge: Edge) -> np.ndarray:
        if edge not in self._edges:
            self._edges[edge] = self._find(edge)
        return self._edges[edge]

    def _find(self, edge: Edge) -> np.ndarray:
        if edge in (START, END):
            return self._ends_of_runs(self._new_partitions, after=edge == END)
        if isinstance(edge, Range):
            return self._by_value(edge)
        if isinstance(edge, Fixed):
            found = self._starts.searchsorted(self._starts.take(self._edge(START)) + edge.offset)
            return np.minimum(found, self._edge(END))
        return self._by_count(edge)

    def _ends_of_runs(self, heads: np.ndarray, *, after: bool) -> np.ndarray:
        ends = np.flatnonzero(np.append(heads, True))
        return np.repeat(ends[1:] if after else ends[:-1], np.diff(ends))[self.own]

    def _by_count(self, edge: Rows) -> np.ndarray:
        start, stop = self.own.start, self.own.stop
        found = np.arange(start + edge.offset, stop + edge.offset)
        if edge.offset in (0, 1):
            return found
        outside = found[: -edge.offset] if edge.offset < 0 else found[-edge.offset :]
        outside[:] = self._starts.searchsorted(outside + (self._starts[start] - start))
        if edge.offset < 0:
            return np.maximum(found, self._edge(START), out=found)
        return np.minimum(found, self._edge(END), out=found)

    def _by_value(self, edge: Range) -> np.ndarray:
        if not (edge.offset or edge.months):
            return self._ends_of_runs(self.new_peers, after=edge.after)
        number = fresh_name("partition", self._values.schema)
        items = self._values.add_column(0, number, pa.array(np.cumsum(self._new_partitions)))
        return places(edge, self._layout.order.within([number]), items[self.own], items)
