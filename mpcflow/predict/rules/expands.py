"""The rule for a kernel that gives a row for each item of a list."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.compute.tables import take
from mpcflow.physical.behaviour import Expands
from mpcflow.physical.nodes import Map
from mpcflow.predict.passes.reservoir import only
from mpcflow.predict.rules.rule import USUAL_WIDTH, Rule, SideOf, Widths
from mpcflow.predict.sketch.sketch import CAP, Sketch
from mpcflow.predict.sketch.target import Target


class ExpandsRule(Rule[Expands], of=Expands):
    """Each item of a sampled list stands for as many rows as the list does."""

    worth_counting = True

    def columns_read(self, node: Map, wanted: set[str]) -> list[set[str]]:
        return [{*wanted, self.behaviour.column}]

    def width(self, node: Map, name: str, *inputs: Widths) -> float:
        whole = super().width(node, name, *inputs)
        return min(whole, USUAL_WIDTH) if name == self.behaviour.column else whole

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        """A row for each sampled item, or for some of them if they are too many."""
        sketch, column = inputs[0].acted_on(), self.behaviour.column
        lists = sketch.table[column]
        if pa.types.is_null(lists.type):
            lists = lists.cast(pa.list_(pa.null()))
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        # Only the weights are repeated at first: a copy of a wide row for each item is too much.
        items = sketch.select(()).pick(owners := np.repeat(np.arange(len(sketch)), lengths))
        items = replace(items, heavy=None).left_of(sketch).recounted(sketch.spread)
        numbered = replace(items, table=pa.table({"item": np.arange(len(items))}))
        kept = numbered.thinned(target.rng, 4 * CAP if sketch.complete else CAP)
        chosen = kept.table["item"].to_numpy()
        table = sketch.select([n for n in target.wanted if n != column]).pick(owners[chosen]).table
        if column in target.wanted:
            values = take(pa.table({column: pc.list_flatten(lists)}), chosen)[column]
            table = table.append_column(column, values)
        whole = () if column in kept.design.whole else kept.design.whole
        return replace(kept, table=only(table, target.wanted)).with_design(whole=whole)
