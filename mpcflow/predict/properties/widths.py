"""About how many bytes a value takes, for the columns whose values differ in size."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

from mpcflow.compute.sizes import fixed_width, table_bytes
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Map, Node, Source
from mpcflow.predict.rules.rule import USUAL_WIDTH, Widths, rule_of


def widths_of(seen: Callable[[Node], pa.Table | None], node: Node, *inputs: Widths) -> Widths:
    """The widths of the varying columns of `node`. `seen(node)` has some of its values, if any."""
    names = varying(schema_of(node))
    table = seen(node) if names else None
    held = table.column_names if table is not None and table.num_rows else []
    return {
        name: table_bytes(table.select([name])) / table.num_rows
        if table is not None and name in held
        else _inherited(node, name, inputs)
        for name in names
    }


def _inherited(node: Node, name: str, inputs: tuple[Widths, ...]) -> float:
    if isinstance(node, Source):
        return node.reader.column_bytes(name)
    if isinstance(node, Map) and inputs:
        return rule_of(node).width(node, name, *inputs)
    return inputs[0][name] if inputs else USUAL_WIDTH


def varying(schema: pa.Schema) -> list[str]:
    """The columns whose values differ in size."""
    return [field.name for field in schema if fixed_width(field.type) is None]


def fixed_bytes(schema: pa.Schema) -> int:
    """The bytes that the columns of a fixed width take in each row."""
    return sum(fixed_width(field.type) or 0 for field in schema)


def row_width(schema: pa.Schema) -> float:
    """The bytes of a row of which only the types are known."""
    return fixed_bytes(schema) + USUAL_WIDTH * len(varying(schema))


def may_change_type(schema: pa.Schema) -> bool:
    """Whether some column is all null so far, and may show a type in the run."""
    kinds = list(schema.types)
    while kinds:
        kind = kinds.pop()
        if pa.types.is_null(kind):
            return True
        kinds += [kind.field(i).type for i in range(kind.num_fields)]
    return False
