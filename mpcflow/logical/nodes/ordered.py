"""Operators that make an order of rows, or read it."""

from __future__ import annotations

import pyarrow as pa

from mpcflow.compute.key_types import require_keys
from mpcflow.compute.ordering.order import Order
from mpcflow.logical.nodes.operator import Operator, node


@node
class Sort(Operator):
    name = "sort"
    order: Order

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        require_keys(inputs[0], self.order.columns, self.name)
        return inputs[0]

    def __str__(self) -> str:
        return _ordered_by(self.order)


@node
class Limit(Operator):
    name = "limit"
    rows: int

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return inputs[0]

    def __str__(self) -> str:
        return f"{self.rows:,}"


@node
class TopK(Operator):
    """The first `rows` rows of a stable sort."""

    name = "top_k"
    order: Order
    rows: int

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        require_keys(inputs[0], self.order.columns, self.name)
        return inputs[0]

    def __str__(self) -> str:
        return f"{self.rows:,} by {_ordered_by(self.order)}"


def _ordered_by(order: Order) -> str:
    pairs = zip(order.columns, order.descending, strict=True)
    keys = ", ".join(name + " descending" * descending for name, descending in pairs)
    return keys + ", nulls first" * order.nulls_first


@node
class RowIndex(Operator):
    name = "with_row_index"
    output: str


@node
class PrefixSum(Operator):
    name = "prefix_sum"
    column: str
    output: str
