"""Settling whether a row is matched, when its copies on several servers each saw some partners.

Such a row is numbered before it is sent. Each copy is marked with what it found, and the copies
meet again by their number, in a second round with no more load than the first.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mpcflow.compute.grouping.keys import factorize
from mpcflow.compute.tables import BATCH_ROWS, fresh_name, take, windows
from mpcflow.expr.builder import col
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms, names_from
from mpcflow.logical.verbs.relation import Relation
from mpcflow.operators.columns import Union
from mpcflow.operators.join.conditional.condition import Condition
from mpcflow.operators.join.conditional.local import ConditionalJoin, MarkJoin
from mpcflow.operators.join.results import result_rows
from mpcflow.physical.behaviour import Behaviour, RowWise
from mpcflow.physical.conditions import FiltersCopies, Numbers, NumbersRows
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.routers import Hash
from mpcflow.physical.server import Server

# Which rows of a table will be copied, given a layout.
IsCopied = Callable[[pa.Table, pa.Table], np.ndarray]

_STAGES = ("join.left_copies", "join.right_copies")
_ROW_BITS = 40  # a row's number is its server's, then this many bits


@dataclass(frozen=True)
class Meeting:
    """Both sides, placed so that each pair that passes `condition` lies on just one server."""

    left: Relation
    right: Relation
    condition: Condition
    broadcast: int | None = None


class Copies:
    """Numbers the rows that need it, and joins the sides once they are placed."""

    def __init__(self, terms: Terms, left: Relation, right: Relation) -> None:
        self._terms = terms
        self._number = fresh_name("number", left.schema, right.schema)
        self._mark = fresh_name("matched", left.schema, right.schema)
        self._numbers: list[str | None] = [None, None]

    def numbered(
        self,
        side: int,
        flow: Relation,
        among: tuple[IsCopied, Collection[str], Relation] | None = None,
    ) -> Relation:
        """`flow`, ready to be copied. `among` is (a test, the columns it reads, the layout)."""
        if not (self._terms.keeps_unmatched(side) or (self._terms.filters and side == LEFT)):
            return flow
        self._numbers[side] = self._number
        if among is None:
            return flow.map_partitions(_Number(self._number))
        return flow.map_partitions(_Number(self._number, *among[:2]), among[2])

    def join(self, *meetings: Meeting) -> Relation:
        """The join's result. With several meetings, every row must have been numbered."""
        terms = self._terms
        numbers: Numbers = (self._numbers[LEFT], self._numbers[RIGHT])
        pieces = [
            each.left.map_partitions(
                ConditionalJoin(terms, each.condition, each.broadcast, numbers), each.right
            )
            for each in meetings
        ]
        pieces += [self._settled(side, meetings) for side in (LEFT, RIGHT) if numbers[side]]
        first, *rest = pieces
        return first.map_partitions(Union(terms.result), *rest) if rest else first

    def _settled(self, side: int, meetings: Sequence[Meeting]) -> Relation:
        """The side's numbered rows that are in the result with no partner beside them."""
        first, *rest = (self._marked(side, each) for each in meetings)
        marked, semi = first.union(*rest), self._terms.how == "semi"
        if semi:
            marked = marked.filter(col(self._mark))
        together = marked.shuffle(Hash(self._number), name=_STAGES[side])
        settled = together.map_partitions(_Settle(self._number, self._mark, semi))
        return settled.map_partitions(_Alone(self._terms, side))

    def _marked(self, side: int, meeting: Meeting) -> Relation:
        own, other, condition, on = meeting.left, meeting.right, meeting.condition, self._terms.on
        if side == RIGHT:
            own, other, condition, on = other, own, condition.flipped(), on[::-1]
        own = own.filter(~col(self._number).is_null())
        origins = {name: (name, None) for name in own.schema.names}
        terms = Terms(on, "semi", self._terms.nulls_equal, (False, False), origins, own.schema)
        return own.map_partitions(MarkJoin(terms, condition, self._mark), other)


class _Number(Kernel):
    """Gives each row a number of its own; or, if `is_copied` says that it will not be, a null."""

    name = "join.number"

    def __init__(
        self, output: str, is_copied: IsCopied | None = None, reads: Collection[str] = ()
    ) -> None:
        self._output, self._is_copied, self._reads = output, is_copied, reads

    @property
    def behaviour(self) -> Behaviour:
        return NumbersRows()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return inputs[0].append(pa.field(self._output, pa.int64()))

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        layouts, start = [part.table() for part in parts[1:]], server.index << _ROW_BITS
        for table in windows(parts[0], BATCH_ROWS):
            alone = None if self._is_copied is None else ~self._is_copied(table, *layouts)
            numbers = pa.array(start + np.arange(table.num_rows), mask=alone)
            yield table.append_column(self._output, numbers)
            start += table.num_rows

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        read = {*wanted, *self._reads} - {self._output}
        return self, [read, *(layout.names for layout in inputs[1:])]


class _Settle(Kernel):
    """Keeps one copy of each row that is `matched` by any copy, or else by none."""

    name = "join.settle"

    def __init__(self, number: str, mark: str, matched: bool) -> None:
        self._number, self._mark, self._matched = number, mark, matched

    @property
    def behaviour(self) -> Behaviour:
        return FiltersCopies()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return inputs[0]

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        table = parts[0].table()
        if table.num_rows:
            codes, first = factorize(table.select([self._number]))
            matched = np.zeros(len(first), bool)
            matched[codes[table[self._mark].to_numpy()]] = True
            yield take(table, first[matched == self._matched])

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return self, [{*wanted, self._number, self._mark}]


class _Alone(Kernel):
    """Makes rows of one side into rows of the join's result."""

    name = "join.alone"

    def __init__(self, terms: Terms, side: int) -> None:
        self._terms, self._side = terms, side

    @property
    def behaviour(self) -> Behaviour:
        return RowWise()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self._terms.result

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        return (result_rows(self._terms, {self._side: (table, None)}) for table in parts[0])

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        terms = self._terms.narrowed(wanted)
        return _Alone(terms, self._side), [set(names_from(terms.origins, self._side))]
