"""What a kernel works with on one server, beside its inputs. Only its behaviour is asked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpcflow.compute.tables import BATCH_ROWS
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.behaviour import Concatenates, Filters, Groups, Pairs, RowWise, Summarises
from mpcflow.physical.declarations.function import Declared
from mpcflow.physical.functions import Function
from mpcflow.physical.nodes import Map
from mpcflow.planning.memory.volumes import Volume

# For each row: a hash table's or a sort's entry; and an expression's intermediate values.
_INDEX_BYTES, _EXPRESSION_BYTES = 48, 32
_COMBINED_ROWS, _STREAMED_ROWS = 1 << 21, 1 << 16  # at a time: to a combiner, and to a function
# Copies of its input that a user's function is taken to have: converted, and worked on.
_FUNCTION_COPIES = {"arrow": 2, "polars": 2, "numpy": 2, "pandas": 3, "rows": 2}
_OBJECT_BYTES = 100  # a Python value, with its entry in a dict


@dataclass(frozen=True)
class Stream:
    """A node's volume, and the rows of it that each server has in memory at once."""

    volume: Volume
    batch: np.ndarray

    @property
    def unread(self) -> np.ndarray:
        """The bytes more that it takes to have all the rows at once."""
        return (self.volume.rows - self.batch) * self.volume.width


def working_copy(node: Map, inputs: Sequence[Stream], output: Volume) -> tuple[np.ndarray, Stream]:
    """The bytes that the kernel holds on each server, its output among them; and that output."""
    kernel, behaviour, first = node.kernel, node.kernel.behaviour, inputs[0]
    whole = Stream(output, output.rows)
    if isinstance(kernel, Function):
        return _function(node, kernel, inputs, output)
    if isinstance(behaviour, Concatenates):
        return np.zeros_like(output.rows), Stream(output, np.sum([s.batch for s in inputs], axis=0))
    if isinstance(behaviour, RowWise | Filters):
        batch = np.minimum(first.batch, output.rows)
        shared = first.volume.width if isinstance(behaviour, RowWise) else 0
        made = batch * max(0.0, output.width - shared)
        return made + first.batch * _EXPRESSION_BYTES, Stream(output, batch)
    if isinstance(behaviour, Pairs):
        batch = np.minimum(output.rows, BATCH_ROWS)
        indexed = np.min([_indexed(side) for side in inputs], axis=0)
        return indexed + batch * (2 * output.width + _INDEX_BYTES), Stream(output, batch)
    if isinstance(behaviour, Groups) and behaviour.combiner:
        window = np.minimum(first.volume.rows, _COMBINED_ROWS)
        unread = np.maximum(0, window - first.batch) * first.volume.width
        return unread + window * (output.width + _INDEX_BYTES) + 2 * output.bytes, whole
    if isinstance(behaviour, Summarises):
        return first.unread + output.bytes, whole
    # Any other kernel is taken to work as a sort does.
    return np.sum([_indexed(each) for each in inputs], axis=0) + output.bytes, whole


def _indexed(stream: Stream) -> np.ndarray:
    """All of an input, copied into one piece, with an entry for each row."""
    return stream.unread + stream.volume.bytes + stream.volume.rows * _INDEX_BYTES


def _function(
    node: Map, kernel: Function, inputs: Sequence[Stream], output: Volume
) -> tuple[np.ndarray, Stream]:
    """A call's inputs in the function's format, and its result in that format and in Arrow's."""
    first, result = inputs[0].volume, output
    if isinstance(kernel, Declared) and kernel.streams:
        batch = np.minimum(first.rows, _STREAMED_ROWS)
        inputs = [Stream(replace(first, rows=batch), batch), *inputs[1:]]
        result = replace(output, rows=output.rows * batch / np.maximum(1, first.rows))
    copies = _FUNCTION_COPIES[kernel.format]
    given = np.sum([each.unread + copies * each.volume.bytes for each in inputs], axis=0)
    sides = zip([*node.inputs, node], [*(each.volume for each in inputs), result], strict=True)
    objects = sum(
        volume.rows * _objects(kernel.format, len(schema_of(side)), volume)
        for side, volume in sides
    )
    return given + 2 * result.bytes + objects * _OBJECT_BYTES, Stream(output, result.rows)


def _objects(format: str, columns: int, volume: Volume) -> int:
    """How many of a row's values become Python objects."""
    return {"rows": columns + 2, "numpy": len(volume.widths)}.get(format, 0)
