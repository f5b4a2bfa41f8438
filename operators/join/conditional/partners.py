"""Finding, among the rows of one side, those with which a row of the other passes a condition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mpcflow.compute.grouping.keys import factorize, null_keys
from mpcflow.compute.tables import take, true_rows
from mpcflow.expr.casts import cast
from mpcflow.expr.evaluate import Evaluator
from mpcflow.expr.nodes import Term
from mpcflow.expr.terms import conjunction
from mpcflow.operators.join.conditional.condition import WHERE, Condition, Inequality
from mpcflow.operators.join.conditional.maxima import Found, Maxima, places_in
from mpcflow.operators.join.index import sort_by_code
from mpcflow.operators.join.ranking import Ranking
from mpcflow.operators.vectorised import spread
from mpcflow.physical.conditions import Tried

# While no key has more rows than this, testing them all is quicker than sorting them.
_FEW_ROWS = 32
# A sample tries at least so many partners of a row: the second hit tells how common the first is.
_LEAST_TRIED = 4


class _Spans(NamedTuple):
    """Probe `rows[i]` may pass with held rows from `begins[i]` up to `ends[i]`."""

    rows: np.ndarray
    begins: np.ndarray
    ends: np.ndarray
    floors: np.ndarray  # the least rank that a partner needs in the second column

    def pick(self, which: np.ndarray) -> _Spans:
        return _Spans(*(each[which] for each in self))


class Partners:
    """The rows of one `side`, by the `codes` of their keys.

    Many rows of a key are sorted by one column of the inequalities, which leaves a probe a range
    of them, and a tree of maxima searches that by a second column. The rest is tested pair by pair.
    """

    def __init__(
        self,
        condition: Condition,
        side: int,
        table: pa.Table,
        codes: np.ndarray,
        *,
        one_is_enough: bool = False,
    ) -> None:
        self._condition, self._side = condition, side
        self._guards = [self._evaluator(each) for each in condition.guards]
        table = condition.view(side, table)
        rows = self._usable(side, table, codes)
        has_many = np.bincount(codes[rows]).max(initial=0) > _FEW_ROWS
        bounds = list(condition.bounds(side).items())[: 2 * has_many]
        if one_is_enough and has_many and not bounds:
            rows = _distinct(table, codes, rows)
        self._groups = int(codes.max(initial=0)) + 1
        self._starts, by_code = sort_by_code(codes[rows], self._groups)
        self._first: tuple[Ranking, str, list[Inequality]] | None = None
        self._second: tuple[Ranking, str, Inequality, Maxima] | None = None
        searched: list[Inequality] = []
        if bounds:
            name, searched = bounds[0]
            # The first inequality holds for a prefix, so the running maximum trims it exactly.
            descending = searched[0].greater == name
            ranking = Ranking(codes[rows], _taken(table, name, rows), descending=descending)
            self._first, by_code = (ranking, name, searched), ranking.rows
        self._rows = rows = rows[by_code]
        self._table = take(table, rows)
        for name, (each, *_) in bounds[1:]:
            ranking = Ranking(codes[rows], self._table[name], descending=each.lesser == name)
            ranks = np.empty(len(rows), np.int32)
            ranks[ranking.rows] = np.arange(len(rows))
            self._second, searched = (ranking, name, each, Maxima(ranks)), [*searched, each]
        others = [each.term for each in condition.inequalities if each not in searched]
        self._test = self._evaluator([*others, *condition.residual])

    def pairs(self, probe: pa.Table, codes: np.ndarray) -> Found:
        """Bounded batches of (probe rows, held rows) that pass."""
        probe, spans = self._spans(probe, codes)
        for which, places in self._candidates(spans):
            mine, places = self._passing(probe, spans.rows[which], places)
            if len(mine):
                yield mine, self._rows[places]

    def exist(self, probe: pa.Table, codes: np.ndarray) -> np.ndarray:
        """Whether each probe has a partner. Ever longer stretches are tried, until one does."""
        probe, spans = self._spans(probe, codes)
        found, stretch = np.zeros(len(codes), bool), 1
        while len(spans.rows):
            stops = np.minimum(spans.begins + stretch, spans.ends)
            for which, places in self._candidates(spans._replace(ends=stops)):
                found[self._passing(probe, spans.rows[which], places)[0]] = True
            unsettled = np.flatnonzero(~found[spans.rows] & (stops < spans.ends))
            spans, stretch = spans._replace(begins=stops).pick(unsettled), 4 * stretch
        return found

    def sample(
        self, probe: pa.Table, codes: np.ndarray, most: int, rng: np.random.Generator
    ) -> Tried:
        """The pairs that pass, among all or about `most` of the candidates."""
        strides, side = np.zeros(len(codes)), 1 - self._side
        strides[self._usable(side, self._condition.view(side, probe), codes)] = 1
        probe, spans = self._spans(probe, codes)
        batches, count = [(spans.rows[:0], spans.rows[:0])], 0
        for batch in self._candidates(spans):
            batches.append(batch)
            if (count := count + len(batch[0])) > most:
                which, places, strides[spans.rows] = self._some_candidates(spans, most, rng)
                break
        else:
            which, places = map(np.concatenate, zip(*batches, strict=True))
        mine, places = self._passing(probe, spans.rows[which], places)
        return Tried(mine, self._rows[places], strides)

    def _some_candidates(
        self, spans: _Spans, most: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One from each of equal stretches of every span, and the length of those."""
        lengths = spans.ends - spans.begins
        counts = np.minimum(lengths, max(_LEAST_TRIED, most // len(lengths)))
        which, turns = spread(np.zeros_like(counts), counts)
        low, high = ((turns + step) * lengths[which] // counts[which] for step in (0, 1))
        places = spans.begins[which] + rng.integers(low, high)
        if self._second is not None:
            reach = self._second[-1].reaches(places, spans.floors[which])
            which, places = which[reach], places[reach]
        return which, places, lengths / counts

    def _spans(self, probe: pa.Table, codes: np.ndarray) -> tuple[pa.Table, _Spans]:
        """The probes' columns that are tested, and the spans that are not empty."""
        probe = self._condition.view(1 - self._side, probe)
        rows = self._usable(1 - self._side, probe, np.where(codes < self._groups, codes, -1))
        codes = codes[rows]
        begins, ends = (self._starts[codes + step].astype(np.int64) for step in (0, 1))
        floors = begins
        if self._first is not None:
            ranking, name, inequalities = self._first
            for each in inequalities:
                ends_it = (each.lesser == name) == (inequalities[0].lesser == name)
                values = _taken(probe, each.other(name), rows)
                places = ranking.places(codes, values, after_ties=ends_it != each.strict)
                if ends_it:
                    ends = np.minimum(ends, places)
                else:
                    begins = np.maximum(begins, places)
        if self._second is not None:
            ranking, name, each, maxima = self._second
            values = _taken(probe, each.other(name), rows)
            floors = ranking.places(codes, values, after_ties=each.strict)
            begins = np.maximum(begins, maxima.first(floors))
        spans, filled = _Spans(rows, begins, ends, floors), begins < ends
        return probe, spans if filled.all() else spans.pick(np.flatnonzero(filled))

    def _candidates(self, spans: _Spans) -> Found:
        if self._second is None:
            return places_in(spans.begins, spans.ends)
        return self._second[-1].reaching(spans.begins, spans.ends, spans.floors)

    def _passing(
        self, probe: pa.Table, mine: np.ndarray, places: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._test is None or not len(mine):
            return mine, places
        pairs: dict[str, pa.ChunkedArray] = {}
        for table, rows in ((probe, mine), (self._table, places)):
            names = [name for name in table.column_names if name in self._test.columns]
            pairs.update(zip(names, take(table.select(names), rows).columns, strict=True))
        passed = true_rows(cast(self._test(pa.table(pairs)), pa.bool_()))
        return mine[passed], places[passed]

    def _usable(self, side: int, table: pa.Table, codes: np.ndarray) -> np.ndarray:
        """The rows that have a key, pass their guards, and have a value for each inequality."""
        usable = codes >= 0
        if compared := list(self._condition.bounds(side)):
            usable &= ~null_keys(table.select(compared))
        rows, guard = np.flatnonzero(usable), self._guards[side]
        if guard is None or not len(rows):
            return rows
        tested = take(table, rows) if table.num_columns else pa.table({"": rows})
        return rows[true_rows(cast(guard(tested), pa.bool_()))]

    def _evaluator(self, terms: Sequence[Term]) -> Evaluator | None:
        return Evaluator(conjunction(terms), self._condition.schema, WHERE) if terms else None


def _distinct(table: pa.Table, codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """One of the `rows` that no condition can tell apart. Equal floats can be: 0.0 and -0.0."""
    if any(pa.types.is_floating(kind) or pa.types.is_nested(kind) for kind in table.schema.types):
        return rows
    columns = [*take(table, rows).columns, codes[rows]]
    return rows[factorize(pa.table({str(i): column for i, column in enumerate(columns)}))[1]]


def _taken(table: pa.Table, name: str, rows: np.ndarray) -> pa.ChunkedArray:
    return table[name] if len(rows) == table.num_rows else take(table.select([name]), rows)[0]
