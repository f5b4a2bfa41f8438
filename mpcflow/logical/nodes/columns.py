"""Operators that move no row: projections, filters, explode, sample and unions."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial, reduce

import pyarrow as pa

from mpcflow.base.coercion import lossless_type
from mpcflow.base.errors import MpcflowError, require_columns, require_distinct
from mpcflow.base.plain_types import plain
from mpcflow.expr.binding import bind
from mpcflow.expr.nodes import Column, Term
from mpcflow.logical.nodes.operator import Operator, node

_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


@node
class Projection(Operator):
    """Each column of a row is computed from that row alone."""

    def outputs(self, schema: pa.Schema) -> Mapping[str, Term]:
        """Each output column, in terms of the columns of the input's `schema`."""
        raise NotImplementedError

    def label(self, column: str) -> str:
        """How an error names the step that makes `column`."""
        return f"{self.name}({column!r})"

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return pa.schema(
            inputs[0].field(term.name).with_name(name)
            if isinstance(term, Column)
            else pa.field(name, bind(term, inputs[0], self.label(name)).type)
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
class Project(Projection):
    """Some of the columns, each under the second name of its pair."""

    name = "select"
    pairs: tuple[tuple[str, str], ...]

    def outputs(self, schema: pa.Schema) -> Mapping[str, Term]:
        return {new: Column(old) for old, new in self.pairs}

    def __str__(self) -> str:
        return ", ".join(old if old == new else f"{old} as {new}" for old, new in self.pairs)


@node
class Table(Project):
    """Where a query reads a table, which it calls `alias`."""

    name = "table"
    alias: str

    def __str__(self) -> str:
        return self.alias


@node
class WithColumns(Projection):
    name = "with_columns"
    terms: tuple[tuple[str, Term], ...]
    verb: str = "with_columns"  # the one that the user wrote

    def label(self, column: str) -> str:
        return f"{self.verb}({column!r})" if self.verb in ("with_columns", "select") else self.verb

    def outputs(self, schema: pa.Schema) -> Mapping[str, Term]:
        for name, term in self.terms:
            if isinstance(term, Column) and schema.get_field_index(term.name) < 0:
                require_columns(schema, [term.name], self.label(name))
        return {name: Column(name) for name in schema.names} | dict(self.terms)

    def __str__(self) -> str:
        return ", ".join(n if n == str(term) else f"{n} = {term}" for n, term in self.terms)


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
class Explode(Operator):
    """A row for each item of the list in `column`, which the item replaces."""

    name = "explode"
    column: str

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        require_columns(inputs[0], [self.column], self.name)
        kind = inputs[0].field(self.column).type
        if not (isinstance(kind, _LISTS) or pa.types.is_null(kind)) or pa.types.is_map(kind):
            raise MpcflowError(
                f"explode: column {self.column!r} is {kind}, not a list. "
                "For text, make one with .str.split(...)."
            )
        item = pa.field(self.column, getattr(kind, "value_type", kind))
        return inputs[0].set(inputs[0].get_field_index(self.column), item)

    def __str__(self) -> str:
        return self.column


@node
class Sample(Operator):
    """Each row with a chance of `fraction`. Its number and `seed` decide."""

    name = "sample"
    fraction: float
    seed: int

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return inputs[0]


@node
class Union(Operator):
    name = "union"

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return united(self.name, *inputs)


def united(verb: str, *inputs: pa.Schema) -> pa.Schema:
    """The schema that holds the rows of all `inputs`, whose columns match by name."""
    names, wider = inputs[0].names, partial(_wider, verb)
    for number, other in enumerate(inputs, 1):
        if odd := sorted(set(names) ^ set(other.names)):
            raise MpcflowError(
                f"{verb}: only one of flows 1 and {number} has {', '.join(map(repr, odd))}. "
                "Give both the same columns, with select or with_columns(name=None)."
            )
    return pa.schema(reduce(wider, (each.field(name) for each in inputs)) for name in names)


def _wider(verb: str, a: pa.Field, b: pa.Field) -> pa.Field:
    kind = lossless_type(a.type, b.type)
    if kind is None:
        raise MpcflowError(
            f"{verb}: column {a.name!r} is {a.type} in one flow and {b.type} in another, and no "
            "type holds all the values of both. Cast one of them first."
        )
    return a.with_type(kind).with_nullable(a.nullable or b.nullable)
