"""A user's function, called on each whole group."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from toolz import partition_all

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.grouping.keys import factorize
from mpcflow.compute.ordering.order import Order, sort_indices
from mpcflow.compute.tables import concat, fresh_name, take
from mpcflow.physical.functions import Function
from mpcflow.physical.kernel import Part
from mpcflow.physical.server import Server

_RESULTS_IN_A_BATCH = 1024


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
        if not table.num_rows:
            if self.schema(table.schema) is None:  # a trial has to call the function
                yield [table]
            return
        codes = factorize(table.select(self._keys))[0]
        group = fresh_name("group", table.schema)
        order = Order.by(group, *self._by)
        table = take(table, sort_indices(table.append_column(group, pa.array(codes)), order))
        sizes = np.bincount(codes)
        for start, size in zip((np.cumsum(sizes) - sizes).tolist(), sizes.tolist(), strict=True):
            yield [table.slice(start, size)]

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        for results in partition_all(_RESULTS_IN_A_BATCH, super().run(server, *parts)):
            batch = concat(results, results[0].schema)
            yield take(batch, np.arange(batch.num_rows))  # one chunk, not one for each group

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
