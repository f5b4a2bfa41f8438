"""An expression compiled for a schema: a flat list of steps, so no length needs a deep stack."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError, safe
from mpcflow.compute.categories import NoOrder
from mpcflow.compute.tables import take
from mpcflow.expr.binding import Typed, TypedCall, TypedColumn, TypedLiteral, bind
from mpcflow.expr.functions.table import FUNCTIONS
from mpcflow.expr.nodes import Term
from mpcflow.expr.trees import bottom_up
from mpcflow.expr.values import Values, for_each_row


@dataclass(frozen=True)
class _Step:
    """`function` of earlier steps' values (numbered) and of constants, or else a `column`."""

    text: str
    type: pa.DataType
    function: Callable[..., Values] | None = None
    args: tuple[int | pa.Scalar, ...] = ()
    column: str | None = None
    needed_rows: Callable[[Sequence[Values], int], Iterator[np.ndarray]] | None = None

    def apply(self, table: pa.Table, values: Sequence[Values]) -> Values:
        if self.function is None:
            return table[self.column]
        try:
            return self.function(*values)
        except (pa.ArrowInvalid, pa.ArrowIndexError, pa.ArrowCapacityError, NoOrder) as error:
            hint = " Cast to a wider type first." if "overflow" in str(error) else ""
            raise MpcflowError(f"{self.text}: {safe(error).rstrip('.')}.{hint}") from None


@dataclass
class _Rows:
    """Some of a table's rows, and the values of the steps that have been computed for them."""

    table: pa.Table
    known: dict[int, Values] = field(default_factory=dict)


class Evaluator:
    """Evaluates an expression on tables that have the `columns` it reads. Its values have `type`.

    A type error is raised on construction, prefixed with `where`.
    """

    def __init__(self, term: Term, schema: pa.Schema, where: str) -> None:
        root = bind(term, schema, where)
        self._steps: list[_Step] = []
        numbers: dict[Typed, int] = {}
        for node in bottom_up(root, skip=numbers.__contains__):
            if node is root or not isinstance(node, TypedLiteral):
                self._steps.append(_step(node, numbers))
                numbers[node] = len(self._steps) - 1
        self._last_use = {
            arg: number
            for number, step in enumerate(self._steps)
            for arg in step.args
            if isinstance(arg, int)
        }
        self.type = self._steps[-1].type
        self.columns = frozenset(step.column for step in self._steps if step.column is not None)

    def __call__(self, table: pa.Table) -> pa.ChunkedArray | pa.Array:
        try:
            values = self._on_all_rows(table)
        except MpcflowError:
            if not any(step.needed_rows for step in self._steps):
                raise
            values = self._on_needed_rows(table)
        return for_each_row(values, table.num_rows)

    def _on_all_rows(self, table: pa.Table) -> Values:
        """Every step on every row: the fast way, but a branch may fail where it is not taken."""
        known: dict[int, Values] = {}
        for number, step in enumerate(self._steps):
            values = [known[arg] if isinstance(arg, int) else arg for arg in step.args]
            known[number] = step.apply(table, values)
            for arg in step.args:
                if isinstance(arg, int) and self._last_use[arg] == number:
                    known.pop(arg, None)
        return known[len(self._steps) - 1]

    def _on_needed_rows(self, table: pa.Table) -> Values:
        """Each step only on the rows whose result depends on it."""
        everything = _Rows(table.select(list(self.columns) or table.column_names[:1]))
        pending = [self._evaluate(len(self._steps) - 1, everything)]
        while pending:
            if (request := next(pending[-1], None)) is None:
                pending.pop()
            else:
                pending.append(self._evaluate(*request))
        return everything.known[len(self._steps) - 1]

    def _evaluate(self, number: int, rows: _Rows) -> Iterator[tuple[int, _Rows]]:
        """Fill `rows.known[number]`. What it yields, the caller evaluates before it goes on."""
        step, size = self._steps[number], rows.table.num_rows
        values: list[Values] = []
        needs = step.needed_rows(values, size) if step.needed_rows else repeat(np.ones(size, bool))
        for arg, needed in zip(step.args, needs, strict=False):
            if not isinstance(arg, int):
                values.append(arg)
            elif not needed.any():
                values.append(pa.nulls(size, self._steps[arg].type))
            elif arg in rows.known or needed.all():
                if arg not in rows.known:
                    yield arg, rows
                values.append(rows.known[arg])
            else:
                some = _Rows(take(rows.table, np.flatnonzero(needed)))
                yield arg, some
                found = pa.table({"": for_each_row(some.known[arg], some.table.num_rows)})
                values.append(take(found, np.cumsum(needed) - 1, ~needed)[0])
        rows.known[number] = step.apply(rows.table, values)


def constant_value(term: Term) -> pa.Scalar:
    """The value of a term that reads no column."""
    return Evaluator(term, pa.schema([]), "constant")(pa.table({"": [None]}))[0]


def _step(node: Typed, numbers: Mapping[Typed, int]) -> _Step:
    if isinstance(node, TypedColumn):
        return _Step("", node.type, column=node.name)
    if isinstance(node, TypedLiteral):
        return _Step("", node.type, _same, (node.scalar,))
    assert isinstance(node, TypedCall)
    args = tuple(arg.scalar if isinstance(arg, TypedLiteral) else numbers[arg] for arg in node.args)
    needed_rows = FUNCTIONS[node.function].needed_rows
    return _Step(node.text, node.type, node.compute, args, needed_rows=needed_rows)


def _same(value: Values) -> Values:
    return value
