"""Operators that move no row: projections, filters and unions."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

import pyarrow as pa

from mpcflow.base.coercion import lossless_type
from mpcflow.base.errors import MpcflowError, require_columns, require_distinct
from mpcflow.base.plain_types import plain
from mpcflow.expr.binding import bind
from mpcflow.expr.nodes import Column, Term
from mpcflow.logical.nodes.operator import Operator, node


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
