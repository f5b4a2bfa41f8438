"""One schema for parts that were written apart, and putting each part under it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.base.nested_types import rewritten, with_one_utc, without_views
from mpcflow.base.plain_types import is_text, plain
from mpcflow.compute.retyping import retype

_REMEDY = "Pass types= to the reader, or read the parts apart, cast the column, and use union."


def common_schema(schemas: Sequence[tuple[object, pa.Schema]]) -> pa.Schema:
    """The columns of all the (origin, schema) pairs, by name, in types wide enough for each."""
    columns: dict[str, list[tuple[object, pa.Field]]] = {}
    for origin, schema in schemas:
        for field in schema:
            columns.setdefault(field.name, []).append((origin, field))
    return pa.schema(
        common_field(fields)
        if len(fields) == len(schemas)
        else common_field(fields).with_nullable(True)
        for fields in columns.values()
    )


def common_field(fields: Sequence[tuple[object, pa.Field]]) -> pa.Field:
    """A field that is wide enough for one column of all the (origin, field) pairs."""
    first, known = fields[0]
    for origin, field in fields:
        if known.equals(field):
            continue
        if (wider := wider_type([known.type, field.type])) is None:
            raise MpcflowError(
                f"column {field.name!r} is {known.type} in {first}, but {field.type} in "
                f"{origin}. {_REMEDY}"
            )
        first = origin if pa.types.is_null(known.type) else first
        known = pa.field(field.name, wider, known.nullable or field.nullable)
    return known


def wider_type(kinds: Collection[pa.DataType]) -> pa.DataType | None:
    """A type for the values of all `kinds`, if there is one."""
    first, *others = [kind for kind in dict.fromkeys(kinds) if kind != pa.null()] or [pa.null()]
    if not others:
        return first
    try:
        schemas = [pa.schema({"": _comparable(kind)}) for kind in (first, *others)]
        wider = pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return None
    ordered = all(getattr(kind, "ordered", False) for kind in kinds if kind != pa.null())
    return pa.dictionary(pa.int32(), wider, ordered=True) if ordered else wider


def _comparable(kind: pa.DataType) -> pa.DataType:
    """`kind` without the differences that Arrow holds against two types of the same values."""
    decoded = rewritten(
        kind, lambda leaf: leaf.value_type if pa.types.is_dictionary(leaf) else leaf
    )
    return with_one_utc(without_views(decoded))


def widen(table: pa.Table, schema: pa.Schema, origin: object) -> pa.Table:
    """`table` under a common `schema`. The columns that it lacks are null."""
    if table.schema.equals(schema):
        return table.replace_schema_metadata()
    present, columns = set(table.column_names), []
    for field in schema:
        column = table[field.name] if field.name in present else pa.nulls(table.num_rows)
        if (fitted := retype(column, field.type)) is None:
            raise MpcflowError(
                f"column {field.name!r} is {column.type} in {origin}, with values that "
                f"{field.type}, its type elsewhere, cannot hold exactly. {_REMEDY}"
            )
        columns.append(fitted)
    return pa.Table.from_arrays(columns, schema=schema)


def convert(table: pa.Table, fields: Iterable[pa.Field], origin: object) -> pa.Table:
    """`table` with those of `fields` that it has in the types that were asked for."""
    for field in fields:
        if (i := table.schema.get_field_index(field.name)) >= 0:
            try:
                table = table.set_column(i, field, _converted(table[i], field.type))
            except pa.ArrowException as error:
                raise MpcflowError(
                    f"column {field.name!r} is {table[i].type} in {origin}, and cannot be read as "
                    f"{field.type}: {error}. Ask for a type that holds its values."
                ) from None
    return table


def _converted(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """Text is parsed or written out. Any other change must be one that can be undone."""
    if (same := retype(column, kind)) is not None:
        return same
    converted = column.cast(kind)
    if is_text(plain(column.type)) or is_text(plain(kind)):
        return converted
    with suppress(pa.ArrowException):
        if converted.cast(column.type).equals(column):
            return converted
    raise pa.ArrowInvalid("a value would change")
