"""Exact quantiles, by group or over all rows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from toolz import groupby

from mpcflow.compute.ordering.order import Order, run_heads, sorted_rows
from mpcflow.compute.tables import fresh_name, project, take
from mpcflow.logical.lowering import Context
from mpcflow.logical.nodes import Measure
from mpcflow.logical.verbs.relation import Relation
from mpcflow.operators.aggregate.kernels import SideBySide
from mpcflow.operators.borders import Run, borders, outer_runs
from mpcflow.operators.combining import ByGroup, HashGroups
from mpcflow.operators.sort import into_ranges
from mpcflow.operators.window.interpolation import Quantile
from mpcflow.operators.window.ranges import integer_sums
from mpcflow.operators.window.runs import lies_in_runs
from mpcflow.operators.window.sorting import SortValues
from mpcflow.operators.window.states import is_true, joined, picked
from mpcflow.physical.behaviour import Behaviour, RowWise
from mpcflow.physical.kernel import Kernel, Local, Needs, Part
from mpcflow.physical.neighbours import GroupsFromRuns, Informs
from mpcflow.physical.properties import Properties
from mpcflow.physical.routers import To
from mpcflow.physical.server import Server

_TO = "to"


def quantiles(
    flow: Relation, context: Context, keys: tuple[str, ...], measures: Sequence[Measure], stage: str
) -> Relation:
    """The keys and the `measures`, one row for each group. `flow` is the operator's own input.

    Each column takes a sort, L = (1 + ε)·IN/p, and two control rounds that find its places.
    """
    alike = groupby(lambda each: (each.columns, each.where, each.distinct), measures)
    results = [_of_column(flow, context, keys, each, stage) for each in alike.values()]
    if len(results) == 1:
        return results[0]
    first, *others = (
        each.shuffle(HashGroups(*keys), name=f"{stage}.quantiles") if keys else each
        for each in results
    )
    return first.map_partitions(SideBySide(keys, [each.name for each in measures]), *others)


def _of_column(
    flow: Relation, context: Context, keys: tuple[str, ...], measures: Sequence[Measure], stage: str
) -> Relation:
    wanted = {each.name: Quantile.of(each, flow.schema) for each in measures}
    rows, (column,), where = flow, measures[0].columns, measures[0].where
    if where is not None:
        schema = project(flow.schema, keys)
        values = flow.schema.field(column).with_name(fresh_name("values", schema))
        schema, needs = schema.append(values.with_nullable(True)), [{*keys, column, where}]
        kept = partial(_kept, schema, column, where)
        rows = rows.map_partitions(
            Local("quantile.filter", kept, schema, behaviour=RowWise(), needs=needs)
        )
        column = values.name
    order = Order.by(column).within(keys)
    if measures[0].distinct:
        rows = rows.select(order.columns).distinct()
    if rows is not flow or not lies_in_runs(context.properties(flow), keys, Order.by(column)):
        rows = rows.select(order.columns)
        rows = into_ranges(rows, order, f"{stage}.sort", context.p, context.size(flow))
        rows = rows.map_partitions(SortValues(keys, column))
    selection = _Selection(keys, column, wanted)
    ends = borders(rows, keys, Order.by(*keys), f"{stage}.borders", counted=column)
    picks = rows.map_partitions(Offer(selection), ends)
    picks = picks.shuffle(To(_TO), name=f"{stage}.picks", control=True)
    return rows.map_partitions(Select(selection), ends, picks)


def _kept(schema: pa.Schema, column: str, where: str, server: Server, part: pa.Table) -> pa.Table:
    """The keys, and the values with a null for each that the filter refuses: its group stays."""
    values = picked(part[column], np.arange(part.num_rows), is_true(part[where]))
    return pa.table([*part.select(schema.names[:-1]).columns, values], schema=schema)


@dataclass(frozen=True)
class _Selection:
    """Quantiles of `column`, in rows that are sorted by `keys` and then by it, nulls last."""

    keys: tuple[str, ...]
    column: str
    quantiles: Mapping[str, Quantile]

    @property
    def picks(self) -> dict[str, list[str]]:
        """For each quantile, names for the values that it is made from."""
        return {
            name: [f"{name} {i}" for i in range(len(each.places(np.zeros(0))))]
            for name, each in self.quantiles.items()
        }

    def with_quantiles(self, names: Collection[str]) -> _Selection:
        return replace(self, quantiles={n: q for n, q in self.quantiles.items() if n in names})

    def shared(self, server: Server, borders: pa.Table) -> list[Run]:
        """This server's groups that it cannot finish alone. Without keys, server 0 has to."""
        runs = outer_runs(server, borders, self.keys)
        return [run for run in runs if run.is_shared or not self.keys]

    def home(self, run: Run) -> int:
        """The server that makes a group's row."""
        return int(run.servers[0]) if self.keys else 0


class Offer(Kernel):
    """For each group that spans servers, sends its home the wanted values that lie here."""

    name = "quantile.picks"

    def __init__(self, selection: _Selection) -> None:
        self._selection = selection

    @property
    def behaviour(self) -> Behaviour:
        return Informs(_TO, self._estimate)

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        kind = inputs[0].field(self._selection.column).type
        picks = [name for names in self._selection.picks.values() for name in names]
        return pa.schema({_TO: pa.int64(), "count": pa.int64(), **dict.fromkeys(picks, kind)})

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        selection, table = self._selection, parts[0].table()
        for run in selection.shared(server, parts[1].table()):
            start = 0 if run.leads else np.flatnonzero(run_heads(table, selection.keys))[-1]
            count, before = run.sizes.sum(keepdims=True), run.sizes[: run.own].sum()
            columns = [[selection.home(run)], count]
            for quantile in selection.quantiles.values():
                for place in quantile.places(count):
                    here = (before <= place) & (place < before + run.sizes[run.own])
                    columns.append(picked(table[selection.column], start + place - before, here))
            yield pa.table(columns, schema=self.schema(table.schema))

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        kept = [name for name, picks in self._selection.picks.items() if set(picks) & set(wanted)]
        needs = {*self._selection.keys, self._selection.column}
        return Offer(self._selection.with_quantiles(kept)), [needs, inputs[1].names]

    def _estimate(
        self, server: Server, sample: pa.Table, rows: int, borders: pa.Table
    ) -> tuple[np.ndarray, np.ndarray]:
        homes = list(map(self._selection.home, self._selection.shared(server, borders)))
        return np.array(homes, np.int64), np.ones(len(homes))


class Select(ByGroup):
    """Makes the row of each group that begins here. Its other inputs: the borders, the picks."""

    name = "quantile"

    def __init__(self, selection: _Selection) -> None:
        super().__init__(selection.keys)
        self._selection = selection

    @property
    def behaviour(self) -> Behaviour:
        return GroupsFromRuns(self.keys)

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        results = [pa.field(name, each.kind) for name, each in self._selection.quantiles.items()]
        return pa.schema([*project(inputs[0], self.keys), *results])

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        selection = self._selection
        table, *others = (part.table() for part in parts)
        if not others:
            table = sorted_rows(table, Order.by(selection.column).within(self.keys))
        ends = np.flatnonzero(np.append(run_heads(table, self.keys), True))
        lo, hi = ends[:-1], ends[1:]
        for run in selection.shared(server, others[0]) if others else ():
            if selection.home(run) != server.index:
                lo, hi = lo[1:], hi[1:]
        if not self.keys and server.index == 0:
            lo, hi = np.zeros(1, np.int64), np.full(1, table.num_rows)
        if len(lo):
            yield self._groups(table, lo, hi, *filter(len, others[1:]))

    def _groups(
        self, table: pa.Table, lo: np.ndarray, hi: np.ndarray, picks: pa.Table | None = None
    ) -> pa.Table:
        """Any `picks` are those of the last group."""
        values, keys = table[self._selection.column], take(table.select(self.keys), lo)
        counts = (
            integer_sums(values.is_valid().to_numpy(), lo, hi) if values.null_count else hi - lo
        )
        found = counts > 0
        if picks is not None:
            counts[-1], found[-1] = picks["count"][0].as_py(), False
        columns = {key: keys[key] for key in self.keys}
        for name, quantile in self._selection.quantiles.items():
            ends = [picked(values, lo + place, found) for place in quantile.places(counts)]
            if picks is not None:
                sent = map(_only_value, picks.select(self._selection.picks[name]).columns)
                ends = [joined(end[:-1], last) for end, last in zip(ends, sent, strict=True)]
            columns[name] = quantile.between(ends, counts)
        return pa.table(columns)

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        selection = self._selection.with_quantiles(wanted)
        picks = {"count", *(name for names in selection.picks.values() for name in names)}
        return Select(selection), [{*self.keys, selection.column}, inputs[1].names, picks]

    def properties(self, *inputs: Properties) -> Properties:
        known = inputs[0].carried({key: key for key in self.keys})
        return replace(known, unique=known.unique | {self.keys}, gathered=not self.keys)


def _only_value(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The one row that is not null, or else a null one."""
    return column.slice(int(column.is_valid().to_numpy().argmax()), 1)
