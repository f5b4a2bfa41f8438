"""The as-of join on one server: sort the right rows, and stream the left ones past them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from mpcflow.base.coercion import common_type
from mpcflow.base.errors import MpcflowError
from mpcflow.compute.categories import is_ordered
from mpcflow.compute.tables import BATCH_ROWS, compact, windows
from mpcflow.expr.casts import cast
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms, names_from
from mpcflow.logical.nodes.joins import AsOfJoin
from mpcflow.operators.band.keys import Band, check_distance
from mpcflow.operators.join.index import JoinIndex
from mpcflow.operators.join.ranking import Ranking
from mpcflow.operators.join.results import result_rows
from mpcflow.physical.behaviour import Behaviour
from mpcflow.physical.conditions import Closest
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.properties import Properties
from mpcflow.physical.server import Server, once


@dataclass(frozen=True)
class Search:
    """Which right row a left row wants. The times `on` are compared in type `kind`."""

    on: tuple[str, str]
    kind: pa.DataType
    direction: str
    strict: bool
    band: Band | None  # if distances matter
    has_tolerance: bool

    @classmethod
    def of(cls, node: AsOfJoin, left: pa.Schema, right: pa.Schema) -> Search:
        """The search for these schemas, or an error if they do not fit."""
        kinds = left.field(node.times[LEFT]).type, right.field(node.times[RIGHT]).type
        kind, band, within = common_type(*kinds), None, node.tolerance
        assert kind is not None
        if pa.types.is_nested(kind) or any(map(is_ordered, kinds)):
            raise MpcflowError(
                f"join_asof: column {node.times[LEFT]!r} is {kinds[LEFT]}. "
                "Join on a number, a point in time, or text."
            )
        if within is None and node.direction == "nearest":
            within = timedelta(0) if pa.types.is_temporal(kind) else 0
        if within is not None:
            check_distance(within, node.name, "tolerance")
            band = Band.of(node.times, within, left, right, node.name, "tolerance")
        return cls(node.times, kind, node.direction, node.strict, band, node.tolerance is not None)

    def times(self, side: int, table: pa.Table) -> pa.ChunkedArray:
        """The side's times, in the type in which they are compared."""
        column = table[self.on[side]]
        return column if column.type == self.kind else cast(column, self.kind)


class _Timeline:
    """The right rows that have a time, in order of their keys' `codes` and then of time."""

    def __init__(self, search: Search, table: pa.Table, codes: np.ndarray) -> None:
        self._search, self._table = search, table
        times = search.times(RIGHT, table)
        if times.null_count:  # set aside, under a code that no left row has
            codes = np.where(times.is_valid().to_numpy(), codes, -2)
        self._ranking = Ranking(codes, times, descending=False)
        # The extra row is found before the first, and after the last.
        self._rows = np.append(self._ranking.rows, -1)
        self._codes = np.append(codes[self._ranking.rows], -2)

    def find(self, probe: pa.Table, codes: np.ndarray, slack: np.ndarray | None) -> np.ndarray:
        """The partner of each left row, or -1."""
        search, times = self._search, self._search.times(LEFT, probe)
        if times.null_count:
            codes = np.where(times.is_valid().to_numpy(), codes, -1)
        forward = search.direction == "forward"
        places = self._ranking.places(codes, times, after_ties=forward == search.strict)
        rows = self._row_at(places if forward else places - 1, codes)
        if search.band is None:
            return rows
        own = search.band.numbers(probe, LEFT)[0]
        gaps = self._gaps(own, rows)
        if search.direction == "nearest":
            later = self._row_at(places, codes)
            later_gaps = self._gaps(own, later)
            is_nearer = (later >= 0) & ((rows < 0) | (later_gaps < gaps))
            rows, gaps = np.where(is_nearer, later, rows), np.where(is_nearer, later_gaps, gaps)
        if not search.has_tolerance:
            return rows
        within = gaps.dtype.type(search.band.within)
        return np.where(gaps <= (within if slack is None else within * slack), rows, -1)

    def _row_at(self, places: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return np.where(self._codes[places] == codes, self._rows[places], -1)

    def _gaps(self, own: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """How far each time is from that of its row. NaN is infinitely far from all but itself."""
        theirs = self._numbers[rows]
        if own.dtype.kind != "f":  # unsigned, the difference cannot overflow
            return np.maximum(own, theirs).view(np.uint64) - np.minimum(own, theirs).view(np.uint64)
        with np.errstate(all="ignore"):
            gaps = np.abs(own - theirs)
        same = (own == theirs) | (np.isnan(own) & np.isnan(theirs))
        return np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))

    @cached_property
    def _numbers(self) -> np.ndarray:
        assert self._search.band is not None
        numbers = self._search.band.numbers(self._table, RIGHT)[0]
        return np.append(numbers, numbers.dtype.type(0))


class LocalAsOf(Kernel):
    """Gives a server's left rows, in their order, the closest of its right rows."""

    name = "join_asof"

    def __init__(self, terms: Terms, search: Search) -> None:
        self._terms, self._search = terms, search

    @property
    def behaviour(self) -> Behaviour:
        terms, search = self._terms, self._search
        return Closest(
            *terms.on,
            terms.how,
            False,
            terms.origins,
            times=search.on,
            find=partial(_find, search),
            has_tolerance=search.has_tolerance,
        )

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self._terms.result

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        terms = self._terms.narrowed(wanted)
        needs = [{*terms.reads(side), self._search.on[side]} for side in (LEFT, RIGHT)]
        return LocalAsOf(terms, self._search), needs

    def properties(self, *inputs: Properties) -> Properties:
        return inputs[LEFT].carried(names_from(self._terms.origins, LEFT))

    def run(self, server: Server, *parts: Part) -> Iterator[pa.Table]:
        terms, right = self._terms, parts[RIGHT].table()
        for probe in windows(parts[LEFT], BATCH_ROWS):
            table, index, timeline = once(server, right, partial(self._hold, right))
            rows = timeline.find(probe, index.find(probe.select(terms.on[LEFT]), False), None)
            mine = None
            if terms.how == "inner" and rows.min() < 0:
                mine = np.flatnonzero(rows >= 0)
                rows = rows[mine]
            yield result_rows(terms, {LEFT: (probe, mine), RIGHT: (table, rows)})

    def _hold(self, right: pa.Table) -> tuple[pa.Table, JoinIndex, _Timeline]:
        table = compact(right)
        index = JoinIndex(table.select(self._terms.on[RIGHT]))
        return table, index, _Timeline(self._search, table, index.codes)


def _find(
    search: Search,
    right: pa.Table,
    right_codes: np.ndarray,
    left: pa.Table,
    codes: np.ndarray,
    slack: np.ndarray,
) -> np.ndarray:
    exact = slack.max(initial=1) == 1
    return _Timeline(search, right, right_codes).find(left, codes, None if exact else slack)
