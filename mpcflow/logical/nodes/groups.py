"""Operators on groups of rows with equal keys."""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa

from mpcflow.compute.key_types import require_keys
from mpcflow.expr.reductions import Frame
from mpcflow.logical.nodes.columns import united
from mpcflow.logical.nodes.operator import Operator, node

AGGREGATES = (
    *("count", "sum", "mean", "min", "max", "var", "std"),
    *("first", "last", "count_distinct", "list", "median", "any", "all"),
)


@dataclass(frozen=True)
class Measure:
    """A column called `name`: a function of the `columns` of many rows.

    It reads the rows in which column `where` is true, and if `distinct` each value once.
    Only a window's has a `frame`. The functions are DuckDB's, under these names:

    - `AGGREGATES`, and quantile with `options=(q,)`. count may have no column. count_distinct may
      have several, and then counts rows with nulls too;
    - var_pop, std_pop, product, bit_and, bit_or, bit_xor and mode;
    - covar_samp, covar_pop and corr of two columns; arg_min and arg_max of a value and its key;
    - string_agg of text, in input order, with `options=(separator,)`.
    """

    name: str
    function: str
    columns: tuple[str, ...]
    options: tuple[object, ...] = ()
    where: str | None = None
    distinct: bool = False
    frame: Frame | None = None

    def __str__(self) -> str:
        arguments = ", ".join([*self.columns, *map(repr, self.options)]) or "*"
        where = "" if self.where is None else f" where {self.where}"
        call = f"{self.function}({'distinct ' * self.distinct}{arguments}){where}"
        return f"{self.name} = {call}"


@node
class Aggregate(Operator):
    """One row of `outputs` over all rows."""

    name = "agg"
    keys: tuple[str, ...] = ()
    outputs: tuple[Measure, ...]

    def __str__(self) -> str:
        outputs = ", ".join(map(str, self.outputs))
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


@node
class SetOperator(Operator):
    """Distinct rows of the first input, chosen by whether the second has them. Nulls are equal."""

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        schema = united(self.name, *inputs)
        require_keys(schema, schema.names, self.name)
        return schema


@node
class Intersect(SetOperator):
    name = "intersect"


@node
class Difference(SetOperator):
    name = "difference"
