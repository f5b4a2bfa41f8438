"""The join with a condition, on one server."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from copy import copy
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from mpcflow.compute.tables import BATCH_ROWS, take, windows
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms
from mpcflow.operators.join.conditional.condition import Condition
from mpcflow.operators.join.conditional.partners import Partners
from mpcflow.operators.join.index import JoinIndex
from mpcflow.operators.join.local import Held, LocalJoin, smaller_side
from mpcflow.operators.join.results import lone_rows, result_rows
from mpcflow.physical.conditions import Numbers, TestedPairs
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.server import Server


class ConditionalJoin(LocalJoin):
    """Joins the rows that have equal keys and pass `condition`.

    A row with a number in the side's column of `numbers` has copies on other servers, so whether
    it is matched is not for this one to say: it appears only in pairs.
    """

    def __init__(
        self,
        terms: Terms,
        condition: Condition,
        broadcast: int | None = None,
        numbers: Numbers = (None, None),
    ) -> None:
        super().__init__(terms, broadcast)
        self._condition, self._numbers = condition, numbers

    @property
    def behaviour(self) -> TestedPairs:
        terms = self._terms
        return TestedPairs(
            *terms.on,
            terms.how,
            terms.nulls_equal,
            terms.origins,
            reads=(self._tested(LEFT), self._tested(RIGHT)),
            index=partial(Partners, self._condition),
            numbers=self._numbers,
        )

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        kernel = copy(self)
        kernel._terms = self._terms.narrowed(wanted)
        return kernel, [kernel._terms.reads(side) | self._tested(side) for side in (LEFT, RIGHT)]

    def _tested(self, side: int) -> set[str]:
        return self._condition.reads(side) | set(filter(None, [self._numbers[side]]))

    def _side_to_hold(self, parts: tuple[Part, ...]) -> tuple[int, tuple[Part, ...]]:
        """A semi or anti join holds the right, so that a left row can stop at its first partner."""
        terms = self._terms
        if not terms.filters:
            return super()._side_to_hold(parts)
        if self._broadcast is None and not terms.unique[RIGHT]:
            smaller, parts = smaller_side(parts)
            if smaller == LEFT:
                left = parts[LEFT].table()
                wanted = _with_keys_of(left, parts[RIGHT], terms) if left.num_rows else ()
                parts = Part(left.schema, [left]), Part(parts[RIGHT].schema, wanted)
        return RIGHT, parts

    def _hold(self, side: int, table: pa.Table) -> _Tested:
        return _Tested(self._terms, side, table, self._condition, self._numbers)


class MarkJoin(ConditionalJoin):
    """Gives every left row, and in the column `mark` whether it has a partner on this server."""

    def __init__(self, terms: Terms, condition: Condition, mark: str) -> None:
        super().__init__(terms, condition)
        self._mark = mark

    @property
    def behaviour(self) -> TestedPairs:
        return super().behaviour.marking(self._mark)

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self._terms.result.append(pa.field(self._mark, pa.bool_()))

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        held = None
        for probe in windows(parts[LEFT], BATCH_ROWS):
            held = held or self._hold(RIGHT, parts[RIGHT].table())
            rows = [*probe.select(self._terms.result.names).columns, held.matches(probe)]
            yield pa.Table.from_arrays(rows, schema=self.schema())


def _with_keys_of(left: pa.Table, right: Part, terms: Terms) -> Iterator[pa.Table]:
    index = JoinIndex(left.select(terms.on[LEFT]))
    for batch in windows(right, BATCH_ROWS):
        rows = np.flatnonzero(index.find(batch.select(terms.on[RIGHT]), terms.nulls_equal) >= 0)
        yield batch if len(rows) == batch.num_rows else take(batch, rows)


class _Tested(Held):
    """The held side, indexed for the condition too."""

    def __init__(
        self, terms: Terms, side: int, table: pa.Table, condition: Condition, numbers: Numbers
    ) -> None:
        super().__init__(terms, side, table)
        self._condition, self._numbers = condition, numbers

    @cached_property
    def _partners(self) -> Partners:
        side, codes, filters = self._side, self._index.codes, self._terms.filters
        return Partners(self._condition, side, self._table, codes, one_is_enough=filters)

    def matches(self, probe: pa.Table) -> np.ndarray:
        """Whether each probe has a partner. Those with copies elsewhere are not tried."""
        codes = np.where(self._copied(1 - self._side, probe), -1, self._codes(probe))
        return self._partners.exist(probe, codes) if codes.max() >= 0 else codes >= 0

    def join(self, probes: Part) -> Iterator[pa.Table]:
        terms, held = self._terms, self._side
        held_matched = np.zeros(self._table.num_rows, bool)
        for probe in windows(probes, BATCH_ROWS):
            if terms.filters:
                yield from self._alone(LEFT, probe, self.matches(probe))
                continue
            matched = np.zeros(probe.num_rows, bool)
            for mine, theirs in self._partners.pairs(probe, self._codes(probe)):
                matched[mine] = held_matched[theirs] = True
                yield result_rows(terms, {1 - held: (probe, mine), held: (self._table, theirs)})
            if terms.keeps_unmatched(1 - held):
                yield from self._alone(1 - held, probe, matched)
        if terms.keeps_unmatched(held):
            yield from self._alone(held, self._table, held_matched)

    def _codes(self, probe: pa.Table) -> np.ndarray:
        terms = self._terms
        return self._index.find(probe.select(terms.on[1 - self._side]), terms.nulls_equal)

    def _copied(self, side: int, table: pa.Table) -> np.ndarray:
        if (name := self._numbers[side]) is None:
            return np.zeros(table.num_rows, bool)
        return table[name].is_valid().to_numpy()

    def _alone(self, side: int, table: pa.Table, matched: np.ndarray) -> Iterator[pa.Table]:
        if self._terms.how != "semi":
            matched = matched | self._copied(side, table)
        return lone_rows(self._terms, side, table, matched)
