"""Placing the sides of a join on inequalities: the points of one side are cut into strips.

A point goes to its own strip, and a row of the other side to every strip that its range reaches.
As in the band join, each strip has a grid of servers to fit its input and its output.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.compute.grouping.keys import null_keys
from mpcflow.compute.key_types import cast_keys
from mpcflow.compute.ordering.order import Order, sort_indices
from mpcflow.compute.tables import empty, take
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms
from mpcflow.logical.verbs.relation import Relation
from mpcflow.operators.band.strips import best_strips
from mpcflow.operators.join.conditional.condition import Condition, Inequality
from mpcflow.operators.join.ranking import count_before
from mpcflow.operators.join.routers import Grids
from mpcflow.operators.summaries import summary
from mpcflow.operators.vectorised import spread
from mpcflow.physical.kernel import Local
from mpcflow.physical.routers import Broadcast, Gather, Router, Routes, Traits
from mpcflow.physical.server import Server

# All samples together are at most this many shares of the input, so gathering them costs no more.
_SAMPLED_SHARES = 2.5
_LEAST_SAMPLED = 4
_EDGES_PER_SERVER = 8
_ABOUT = pa.schema({"is_point": pa.bool_(), "weight": pa.float32()})
_SHAPE = pa.schema({"height": pa.int64(), "width": pa.int64()})


@dataclass(frozen=True)
class Axis:
    """In a pair that passes `condition`, one side's `point` is from the other's `low` to `high`.

    These are columns of a pair, and None is no bound. Points are in order of (`keys`, value).
    """

    terms: Terms
    condition: Condition
    keys: pa.Schema
    point: str
    low: str | None
    high: str | None

    def has_points(self, side: int) -> bool:
        return self.point in self.condition.columns[side]

    def reads(self, side: int) -> tuple[str, ...]:
        """The side's columns that place its rows."""
        ends = (self.condition.columns[side][name] for name in self._ends(side) if name)
        return tuple(dict.fromkeys([*self.terms.on[side], *ends]))

    @property
    def schema(self) -> pa.Schema:
        """That of `spans`."""
        kind = self.condition.schema.field(self.point).type
        return pa.schema([*self.keys, ("low", kind), ("high", kind)])

    def spans(self, side: int, table: pa.Table) -> tuple[pa.Table, np.ndarray]:
        """Each row's keys, low end and high end, and whether it has them. A point is both ends."""
        keys = table.select(self.terms.on[side])
        columns = list(map(cast_keys, keys.columns, self.keys.types))
        usable = np.ones(table.num_rows, bool) if self.terms.nulls_equal else ~null_keys(keys)
        for name in self._ends(side):
            if name is None:
                columns.append(pa.nulls(table.num_rows, self.schema.types[-1]))
            else:
                columns.append(table[self.condition.columns[side][name]])
                usable &= columns[-1].is_valid().to_numpy()
        return pa.Table.from_arrays(columns, schema=self.schema), usable

    def place(self, points: pa.Table, edges: pa.Table) -> np.ndarray:
        """For each point, how many of the sorted points `edges` are at or before it."""
        return count_before(points, edges, self.order("low"), ties=True)

    def reach(self, spans: pa.Table, edges: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest `place` that a point within each range may have."""
        first = count_before(spans, edges, self.order(self.low and "low"), ties=bool(self.low))
        return first, count_before(spans, edges, self.order(self.high and "high"), ties=True)

    def order(self, end: str | None) -> Order:
        """By the keys, and then by that end if any."""
        return Order.by(*self.keys.names, *filter(None, [end]))

    def _ends(self, side: int) -> tuple[str | None, str | None]:
        return (self.point, self.point) if self.has_points(side) else (self.low, self.high)


def axes_of(terms: Terms, condition: Condition, keys: pa.Schema) -> list[Axis]:
    """One axis; or two that share the pairs of overlapping intervals, by which starts later."""
    axis = partial(Axis, terms, keys=keys)
    options = []
    for side in (LEFT, RIGHT):
        point, bounds = next(iter(condition.bounds(side).items()))
        low = next((each.lesser for each in bounds if each.greater == point), None)
        high = next((each.greater for each in bounds if each.lesser == point), None)
        options.append(axis(condition, point=point, low=low, high=high))
        if low and high:
            return options[-1:]

    def starts_on(side: int) -> list[Inequality]:
        return [each for each in condition.inequalities if each.lesser in condition.columns[side]]

    def starting_later(own: Inequality, other: Inequality, strict: bool) -> Axis:
        later = Inequality(other.lesser, own.lesser, strict)
        narrower = replace(condition, inequalities=(*condition.inequalities, later))
        return axis(narrower, point=own.lesser, low=other.lesser, high=own.greater)

    for a in starts_on(LEFT):
        for b in starts_on(RIGHT):
            if condition.schema.field(a.lesser).type == condition.schema.field(b.lesser).type:
                return [starting_later(a, b, False), starting_later(b, a, True)]
    return options[:1]


def strips_of(axis: Axis, left: Relation, right: Relation, suffix: str) -> Relation:
    """Two control rounds that tell every server where each strip starts, and its grid's shape."""
    sampled = pa.schema([*axis.schema, *_ABOUT])
    first, second = (
        flow.map_partitions(
            summary("sample", partial(_sample, axis, side, sampled), sampled, axis.reads(side))
        )
        for side, flow in enumerate((left, right))
    )
    samples = first.union(second).shuffle(Gather(), name=f"join.sample{suffix}", control=True)
    schema = pa.schema([*axis.schema, *_SHAPE])
    strips = samples.map_partitions(Local("layout", partial(_strips, axis, schema), schema))
    return strips.shuffle(Broadcast(), name=f"join.layout{suffix}", control=True)


def _sample(
    axis: Axis, side: int, schema: pa.Schema, server: Server, part: pa.Table, rows: int
) -> pa.Table:
    if not part.num_rows or not rows or server.count == 1:
        return empty(schema)
    wanted = max(_LEAST_SAMPLED, min(3 * math.sqrt(rows), _SAMPLED_SHARES * rows / server.count))
    size = min(int(wanted), part.num_rows)
    edges = np.arange(size + 1) * part.num_rows // size
    picked = take(part.select(axis.reads(side)), server.rng.integers(edges[:-1], edges[1:]))
    spans, usable = axis.spans(side, picked)
    about = [np.full(size, axis.has_points(side)), (usable * (rows / size)).astype(np.float32)]
    return pa.Table.from_arrays([*spans.columns, *about], schema=schema)


def _strips(axis: Axis, schema: pa.Schema, server: Server, samples: pa.Table) -> pa.Table:
    """The strips with the least load. The first has no lower edge, so its values are null."""
    is_point, weights = (samples[name].to_numpy() for name in _ABOUT.names)
    if not weights.any():
        return empty(schema)
    samples, weights, p = samples.select(axis.schema.names), weights.astype(float), server.count
    rows, others = (np.flatnonzero((weights > 0) & each) for each in (is_point, ~is_point))
    rows = rows[sort_indices(take(samples, rows), axis.order("low"))]
    points, ranges = take(samples, rows), take(samples, others)

    # Points are known by their rank, and an edge is the first of equal ones.
    ranks = count_before(points, points, axis.order("low"), ties=False)
    running = np.cumsum(weights[rows])
    marks = np.linspace(0, weights[rows].sum(), _EDGES_PER_SERVER * p, endpoint=False)
    cuts = np.unique(ranks[np.searchsorted(running, marks)]) if len(rows) else ranks
    edges = take(points, cuts)
    own = np.searchsorted(cuts, ranks, "right")
    first, last = axis.reach(ranges, edges)
    reaching = weights[others] * (first <= last)
    begins = count_before(ranges, points, axis.order(axis.low and "low"), ties=False)
    ends = np.maximum(begins, axis.reach(ranges, points)[1])
    opened, closed = (np.bincount(each, reaching, len(rows) + 1) for each in (begins, ends))
    # A semi or anti join finds a partner by a search, unless there is more to test.
    makes_pairs = not axis.terms.filters or bool(axis.condition.residual)
    pairs = weights[rows] * np.cumsum(opened - closed)[:-1] * makes_pairs
    counted = zip((own, first, last, own), (weights[rows], reaching, reaching, pairs), strict=True)
    each = [np.bincount(places + 1, amounts, len(cuts) + 2) for places, amounts in counted]
    best = best_strips(np.cumsum(each, axis=1, dtype=float), weights.sum(), p)
    starts = take(edges, best[:, 0] - 1, best[:, 0] == 0)
    return pa.Table.from_arrays([*starts.columns, *best[:, 1:].T.copy()], schema=schema)


class ToStrips(Router):
    """Sends one side's rows to the grids of the strips, which are its side input."""

    columns: tuple[str, ...]

    def __init__(self, axis: Axis, side: int) -> None:
        self.columns, self._axis, self._side = axis.reads(side), axis, side
        self._along = LEFT if axis.has_points(side) else RIGHT

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        if not part.num_rows:
            return np.zeros(0, np.int32)
        first, counts, shapes = self._reached(part, others[0])
        # A row that reaches no strip is unmatched on any server.
        lone = (counts == 0) & self._axis.terms.keeps_unmatched(self._side)
        rows, strips = spread(np.where(lone, -1, first), counts + lone)
        if not len(rows):
            return rows, rows
        anywhere = ((server.index + np.cumsum(lone)[rows]) % server.count).astype(np.int32)
        grids = Grids(shapes, np.arange(shapes.prod(axis=1).sum()), self._along)
        dealt = grids.deal(strips.astype(np.int32), server.rng.integers(grids.lines), anywhere)
        return (rows[dealt[0]], dealt[1]) if isinstance(dealt, tuple) else (rows, dealt)

    def is_copied(self, part: pa.Table, strips: pa.Table) -> np.ndarray:
        """Which rows go to several servers."""
        if strips.num_rows and self._along == LEFT and strips["width"].to_numpy().max() == 1:
            return np.zeros(part.num_rows, bool)
        first, counts, shapes = self._reached(part, strips)
        return counts * shapes[first, 1 - self._along] > 1

    def _reached(self, part: pa.Table, strips: pa.Table) -> tuple[np.ndarray, ...]:
        """Each row's first strip, how many it reaches, and the shapes of all."""
        spans, usable = self._axis.spans(self._side, part)
        edges = strips.slice(min(1, strips.num_rows))
        if self._along == LEFT:
            first = last = self._axis.place(spans, edges)
        else:
            first, last = self._axis.reach(spans, edges)
        shapes = np.stack([strips[name].to_numpy() for name in _SHAPE.names], axis=1)
        shapes = shapes if strips.num_rows else np.ones((1, 2), np.int64)
        return first, np.maximum(last - first + 1, 0) * usable, shapes

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, even=True)
