"""Operators on groups of rows with equal keys."""

from __future__ import annotations

import pyarrow as pa

from mpcflow.compute.key_types import require_keys
from mpcflow.logical.nodes.operator import Operator, node

AGGREGATES = (
    *("count", "sum", "mean", "min", "max", "var", "std"),
    *("first", "last", "count_distinct", "list"),
)


@node
class Aggregate(Operator):
    """One row of `outputs`, each a (name, column, function), over all rows."""

    name = "agg"
    keys: tuple[str, ...] = ()
    outputs: tuple[tuple[str, str, str], ...]

    def __str__(self) -> str:
        outputs = ", ".join(f"{name} = {how}({column})" for name, column, how in self.outputs)
        return ": ".join(filter(None, (", ".join(self.keys), outputs)))


@node
class GroupedAggregate(Aggregate):
    """One such row for each value of `keys`."""

    name = "group_by"


@node
class Regroup(Operator):
    """The same rows, each group's on one server, for a function to be called on each."""

    name = "map_groups"
    keys: tuple[str, ...]
    order_by: tuple[str, ...]

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        require_keys(inputs[0], [*self.keys, *self.order_by], self.name)
        return inputs[0]

    def __str__(self) -> str:
        return ", ".join(self.keys)


@node
class Distinct(Operator):
    """With no `keys`, all columns are keys."""

    name = "distinct"
    keys: tuple[str, ...]
    order_by: tuple[str, ...]
    last: bool

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        require_keys(inputs[0], [*(self.keys or inputs[0].names), *self.order_by], self.name)
        return inputs[0]

    def __str__(self) -> str:
        by = f" by {', '.join(self.order_by)}" if self.order_by else ""
        return f"{', '.join(self.keys) or 'rows'}, the {'last' if self.last else 'first'}{by}"
