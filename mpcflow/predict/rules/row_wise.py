"""The rule for a kernel that computes each row from one row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mpcflow.compute.sizes import table_bytes
from mpcflow.physical.behaviour import RowWise
from mpcflow.physical.nodes import Map
from mpcflow.predict.passes.reservoir import blank, only
from mpcflow.predict.rules.rule import Rule, SideOf, Widths
from mpcflow.predict.sketch.sketch import Sketch
from mpcflow.predict.sketch.target import Target, narrowed


class RowWiseRule(Rule[RowWise], of=RowWise):
    """The rows stay as they are, so the kernel runs once, on the whole sketch."""

    keeps_count = True
    counts_without_values = True
    survives_rewrites = False

    def width(self, node: Map, name: str, *inputs: Widths) -> float:
        """A constant is measured."""
        if any(narrowed(node, {name})[1]):
            return super().width(node, name, *inputs)
        return table_bytes(Target(node, [name], 1, 0).once(blank(1)).select([name]))

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        """The same rows, with new columns."""
        (sketch,) = inputs
        if not target.wanted:
            return sketch.select(())
        table = only(target.once(sketch.table), target.wanted)
        same = [name for name in sketch.design.whole if name in target.wanted]
        kept = len(same) == len(sketch.design.whole) and table.select(same).equals(
            sketch.table.select(same)
        )
        return replace(sketch, table=table).with_design(whole=sketch.design.whole if kept else ())
