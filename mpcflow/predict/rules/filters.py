"""The rule for a kernel that keeps some rows, each by its own values."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.compute.tables import fresh_name
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.behaviour import Filters
from mpcflow.physical.kernel import Kernel, Needs
from mpcflow.physical.nodes import Map, Node
from mpcflow.predict.rules.rule import Rule, SideOf
from mpcflow.predict.sketch.sketch import Sketch
from mpcflow.predict.sketch.target import Target


class FiltersRule(Rule[Filters], of=Filters):
    """The real filter runs on the sketch, with a column of row numbers to show what it keeps."""

    worth_counting = True

    def columns_read(self, node: Map, wanted: set[str]) -> list[set[str]]:
        return [set(_numbered(node, wanted)[1][0]) - {_row_number(node)}]

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        """The rows that the real filter keeps."""
        assert isinstance(target.node, Map)
        (sketch,) = inputs
        number = _row_number(target.node)
        numbered = sketch.table.append_column(number, pa.array(np.arange(len(sketch))))
        kernel, _ = _numbered(target.node, target.wanted)
        rows = target.once(numbered, kernel=kernel)[number].to_numpy()
        # Noise in the values matters most to a filter that keeps only the extremes.
        noise, rarity = (
            sketch.uncertainty.value_error,
            math.log((len(sketch) + 1) / (len(rows) + 1)),
        )
        tested = sketch.with_uncertainty(value_error=noise * (1 + 2 * min(noise, 1) * rarity))
        kept = replace(tested.acted_on().select(target.wanted).pick(rows), heavy=None)
        return kept.left_of(sketch).recounted(sketch.spread)


def _numbered(node: Map, wanted: Collection[str]) -> tuple[Kernel, Needs]:
    """`Kernel.narrow`, for an input with row numbers."""
    number = pa.field(_row_number(node), pa.int64())
    return node.kernel.narrow({*wanted, number.name}, schema_of(node.inputs[0]).append(number))


def _row_number(node: Node) -> str:
    return fresh_name("row", schema_of(node))
