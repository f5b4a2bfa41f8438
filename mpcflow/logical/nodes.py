"""Operators: the nodes that say what is computed, and leave the algorithm to their lowering.

A logical plan is made of these and of the primitives that a user wrote (`physical.nodes`).
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import reduce
from typing import Any, ClassVar, TypeVar, dataclass_transform

import pyarrow as pa

from mpcflow.base.coercion import lossless_type
from mpcflow.base.errors import MpcflowError, require_columns, require_distinct
from mpcflow.base.plain_types import plain
from mpcflow.compute.key_types import require_keys
from mpcflow.compute.ordering.order import Order
from mpcflow.expr.binding import bind
from mpcflow.expr.nodes import Column, Term
from mpcflow.logical.join_terms import Request
from mpcflow.physical.nodes import Node

T = TypeVar("T")

AGGREGATES = (
    *("count", "sum", "mean", "min", "max", "var", "std"),
    *("first", "last", "count_distinct", "list"),
)


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
def node(kind: type[T]) -> type[T]:
    """Make a class's annotations the fields of an immutable node."""
    return dataclass(frozen=True, eq=False, repr=False, kw_only=True)(kind)


@node
class Operator(Node):
    """Its fields are plain values, so that it can be printed and compared by content."""

    name: ClassVar[str]

    def schema(self, *inputs: pa.Schema) -> pa.Schema | None:
        """The output's schema, or an error if the inputs do not fit. None: its lowering's."""
        return None

    def arguments(self) -> Iterator[tuple[str, Any]]:
        """The fields that say what it computes."""
        own = fields(self)[len(fields(Node)) :]
        return ((field.name, getattr(self, field.name)) for field in own)

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.arguments())


@node
class Projection(Operator):
    """Each column of a row is computed from that row alone."""

    def outputs(self, schema: pa.Schema) -> Mapping[str, Term]:
        """Each output column, in terms of the columns of the input's `schema`."""
        raise NotImplementedError

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return pa.schema(
            inputs[0].field(term.name).with_name(name)
            if isinstance(term, Column)
            else pa.field(name, bind(term, inputs[0], f"{self.name}({name!r})").type)
            for name, term in self.outputs(inputs[0]).items()
        )


@node
class Select(Projection):
    name = "select"
    columns: tuple[str, ...]

    def outputs(self, schema: pa.Schema) -> Mapping[str, Term]:
        require_columns(schema, self.columns, self.name)
        return {name: Column(name) for name in self.columns}

    def __str__(self) -> str:
        return ", ".join(self.columns)


@node
class Drop(Select):
    name = "drop"

    def outputs(self, schema: pa.Schema) -> Mapping[str, Term]:
        dropped = super().outputs(schema)
        if len(dropped) == len(schema):
            raise MpcflowError("drop: no column would be left. Keep at least one.")
        return {name: Column(name) for name in schema.names if name not in dropped}


@node
class Rename(Projection):
    name = "rename"
    pairs: tuple[tuple[str, str], ...]

    def outputs(self, schema: pa.Schema) -> Mapping[str, Term]:
        require_columns(schema, mapping := dict(self.pairs), self.name)
        require_distinct((mapping.get(name, name) for name in schema.names), self.name)
        return {mapping.get(name, name): Column(name) for name in schema.names}

    def __str__(self) -> str:
        return ", ".join(f"{old} to {new}" for old, new in self.pairs)


@node
class WithColumns(Projection):
    name = "with_columns"
    terms: tuple[tuple[str, Term], ...]

    def outputs(self, schema: pa.Schema) -> Mapping[str, Term]:
        for name, term in self.terms:
            if isinstance(term, Column):
                require_columns(schema, [term.name], f"{self.name}({name!r})")
        return {name: Column(name) for name in schema.names} | dict(self.terms)

    def __str__(self) -> str:
        return ", ".join(f"{name} = {term}" for name, term in self.terms)


@node
class Filter(Operator):
    name = "filter"
    condition: Term

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        kind = bind(self.condition, inputs[0], self.name).type
        if plain(kind) not in (pa.bool_(), pa.null()):
            raise MpcflowError(f"filter: {self} is {kind}, not a condition (true or false).")
        return pa.schema(list(inputs[0]))

    def __str__(self) -> str:
        return str(self.condition)


@node
class Union(Operator):
    name = "union"

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        names = inputs[0].names
        for number, other in enumerate(inputs, 1):
            if odd := sorted(set(names) ^ set(other.names)):
                raise MpcflowError(
                    f"union: only one of flows 1 and {number} has {', '.join(map(repr, odd))}. "
                    "Give both the same columns, with select or with_columns(name=None)."
                )
        return pa.schema(reduce(_wider, (each.field(name) for each in inputs)) for name in names)


def _wider(a: pa.Field, b: pa.Field) -> pa.Field:
    kind = lossless_type(a.type, b.type)
    if kind is None:
        raise MpcflowError(
            f"union: column {a.name!r} is {a.type} in one flow and {b.type} in another, and no "
            "type holds all the values of both. Cast one of them first."
        )
    return a.with_type(kind).with_nullable(a.nullable or b.nullable)


@node
class Join(Operator):
    name = "join"
    request: Request
    strategy: str

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self.request.terms(*inputs).result

    def __str__(self) -> str:
        keys = [a if a == b else f"{a} = {b}" for a, b in zip(*self.request.on, strict=True)]
        asked = "" if self.strategy == "auto" else f", by {self.strategy}"
        return self.request.how + (f" on {', '.join(keys)}" if keys else "") + asked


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
