"""A user's function, called on each whole group."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from toolz import partition_all

from mpcflow.base.errors import MpcflowError, column_names
from mpcflow.compute.key_types import require_keys
from mpcflow.compute.ordering.order import Order, sort_indices
from mpcflow.compute.tables import concat, fresh_name, take
from mpcflow.logical.lowering import Algorithm, Bound, Setting, expand
from mpcflow.operators.combining import Grouping, HashGroups
from mpcflow.physical.functions import Function
from mpcflow.physical.kernel import Part
from mpcflow.physical.server import Server

if TYPE_CHECKING:
    from mpcflow.api.flow import Flow

_BOUND = Bound("IN/p", lambda p, inputs, output: inputs[0] / p)
_RESULTS_IN_A_BATCH = 1024


def map_groups(
    flow: Flow,
    keys: tuple[str, ...],
    fn: Callable[..., Any],
    *,
    order_by: object,
    format: str,
    schema: pa.Schema | Mapping[str, Any] | str | None,
) -> Flow:
    """Call `fn` on each group's rows. One round; L = O(IN/p + the largest group)."""
    by = () if order_by is None else column_names(order_by, "map_groups: order_by")
    together = expand("map_groups", partial(_build, keys, by), flow)
    return together.map_partitions(EachGroup(keys, by, fn, format, schema))


def _build(keys: tuple[str, ...], by: tuple[str, ...], setting: Setting, flow: Flow) -> Algorithm:
    require_keys(flow.schema, [*keys, *by], "map_groups")
    return Algorithm("hash", flow.shuffle(HashGroups(*keys), name="group_by"), _BOUND)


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

    def calls(self, *parts: Part) -> Iterator[list[pa.Table]]:
        table = parts[0].table()
        if not table.num_rows:
            if self.schema(table.schema) is None:  # a trial has to call the function
                yield [table]
            return
        codes = Grouping.of(table, self._keys).codes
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
