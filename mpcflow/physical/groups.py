"""A user's function, called on each whole group."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from inspect import isgenerator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.base.user_code import contained
from mpcflow.compute.categories import with_order_of
from mpcflow.compute.grouping.keys import factorize
from mpcflow.compute.ordering.order import Order, sort_indices
from mpcflow.compute.tables import concat, fresh_name, take
from mpcflow.formats.batches import alike, joined, slices
from mpcflow.physical.functions import Function, as_table
from mpcflow.physical.kernel import Part
from mpcflow.physical.server import Server

_ROWS_IN_A_LOT = 4096


class EachGroup(Function):
    """Calls the function once for each group, whose rows are in the order of the columns `by`."""

    def __init__(
        self,
        keys: tuple[str, ...],
        by: tuple[str, ...],
        function: Callable[..., Any],
        format: str,
        schema: pa.Schema | Mapping[str, Any] | str | None,
    ) -> None:
        super().__init__(function, format, schema, None)
        self._keys = keys
        self._by = by

    @property
    def identity(self) -> object:
        return super().identity, self._keys, self._by

    def calls(self, *parts: Part) -> Iterator[list[pa.Table]]:
        table = parts[0].table()
        if not table.num_rows and self.schema(table.schema) is None:  # a trial has to call it
            yield [table]
        for lot, cuts in self._lots(table):
            yield from ([group] for group in slices(lot, cuts, "arrow"))

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        schema = self.schema(parts[0].schema)
        call = partial(self._function, server=server) if self.takes_server else self._function
        for lot, cuts in self._lots(parts[0].table()):
            results = contained(partial(_results, call, slices(lot, cuts, self.format)))
            tables = [table for run in alike(results) for table in self._tables(run, lot, schema)]
            if tables:
                batch = concat(tables, schema)
                yield take(batch, np.arange(batch.num_rows))  # one chunk, not one for each group

    def _lots(self, table: pa.Table) -> Iterator[tuple[pa.Table, list[int]]]:
        """Tables of some whole groups each, with the rows at which those start and end."""
        if not table.num_rows:
            return
        codes = factorize(table.select(self._keys))[0]
        group = fresh_name("group", table.schema)
        order = Order.by(group, *self._by)
        rows = sort_indices(table.append_column(group, pa.array(codes)), order)
        starts = np.append(0, np.cumsum(np.bincount(codes)))
        firsts = np.unique(starts[:-1] // _ROWS_IN_A_LOT, return_index=True)[1]
        table = take(table, rows)
        for first, end in pairwise([*firsts, len(starts) - 1]):
            cuts = starts[first : end + 1]
            yield table.slice(cuts[0], cuts[-1] - cuts[0]), (cuts - cuts[0]).tolist()

    def _tables(self, run: list[Any], lot: pa.Table, schema: pa.Schema) -> list[pa.Table]:
        """Results that are alike, under the schema."""
        try:
            table = contained(lambda: as_table(joined(run), schema))
            if table is None or not table.num_columns:
                return []
            ordered = with_order_of(table, lot) if self.format in ("numpy", "rows") else table
            return [self._fit(ordered, schema)]
        except MpcflowError:
            if len(run) == 1:
                raise
        # Python's values may have no one type together, and yet each fit the schema.
        return [table for result in run for table in self._tables([result], lot, schema)]

    def trial(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        table = parts[0].table()
        try:
            return super().trial(server, Part(table.schema, [table]))
        except MpcflowError:
            if table.num_rows:
                raise
        # No real group is empty, so a function may well read its first row.
        nulls = pa.table({field.name: pa.nulls(1, field.type) for field in table.schema})
        return [each.slice(0, 0) for each in super().trial(server, Part(nulls.schema, [nulls]))]


def _results(call: Callable[[Any], Any], groups: Iterable[Any]) -> list[Any]:
    """What is not None, with each generator run."""
    results = [result for group in groups if (result := call(group)) is not None]
    return [list(result) if isgenerator(result) else result for result in results]
