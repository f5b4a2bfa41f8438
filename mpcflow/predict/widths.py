"""About how many bytes a value takes, for the columns whose values differ in size."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import pyarrow as pa

from mpcflow.compute.sizes import fixed_width, table_bytes
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.behaviour import Pairs
from mpcflow.physical.nodes import Map, Node, Source
from mpcflow.predict.memo import feeds
from mpcflow.predict.needs import narrowed
from mpcflow.predict.passes.scan import varying

Widths = Mapping[str, float]

# For a value of which nothing is known.
_USUAL = 20.0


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
    if not feeds(node):
        return _USUAL
    if not isinstance(node, Map):
        return inputs[0][name]
    if isinstance(behaviour := node.kernel.behaviour, Pairs):
        origins = zip(inputs, behaviour.columns[name], strict=True)
        return max(side.get(column or "", 4.0) for side, column in origins)
    if same := [side[name] for side in inputs if name in side]:
        return sum(same) / len(same)
    if not node.kernel.builtin:
        return _USUAL
    read = zip(inputs, narrowed(node, {name})[1], strict=True)
    return sum(side[column] for side, needs in read for column in needs if column in side) or _USUAL


def fixed_bytes(schema: pa.Schema) -> int:
    """The bytes that the columns of a fixed width take in each row."""
    return sum(fixed_width(field.type) or 0 for field in schema)


def may_change_type(schema: pa.Schema) -> bool:
    """Whether some column is all null so far, and may show a type in the run."""
    kinds = list(schema.types)
    while kinds:
        kind = kinds.pop()
        if pa.types.is_null(kind):
            return True
        kinds += [kind.field(i).type for i in range(kind.num_fields)]
    return False
