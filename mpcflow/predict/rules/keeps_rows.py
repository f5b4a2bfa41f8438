"""The rule for a kernel that reorders rows, or adds columns that depend on their order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from mpcflow.compute.tables import take
from mpcflow.physical.behaviour import KeepsRows
from mpcflow.predict.rules.rule import Rule, SideOf
from mpcflow.predict.sketch.sketch import Sketch, Unknown, are_literal
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade


class KeepsRowsRule(Rule[KeepsRows], of=KeepsRows):
    """The counts stay. The kernel runs only if the order, or a new column, is wanted."""

    keeps_count = True
    counts_without_values = True

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        """The rows of a kernel that keeps them all."""
        sketch, *others = inputs
        if not target.wanted:
            return sketch.select(())
        if are_literal(inputs):
            return target.on_each_server(inputs, Grade.LITERAL)
        if set(target.wanted) <= set(sketch.table.column_names):
            return sketch.select(target.wanted).with_uncertainty(
                grade=min(sketch.uncertainty.grade, Grade.MULTISET)
            )
        # A column that depends on order is computed among the sample's rows, so its values are off.
        even = sketch.on_every_server().even
        if all(other.everywhere for other in others):
            table = target.on_each_server([even, *others], Grade.ESTIMATE).table
        else:
            table = _borrowed(target, even, others)
        return replace(even.estimated(0), table=table).with_uncertainty(
            value_error=even.uncertainty.value_error + math.log(2 / even.design.rate)
        )


def _borrowed(target: Target, sketch: Sketch, others: Sequence[Sketch]) -> pa.Table:
    """Columns of other inputs, from any of their rows: their samples do not line up."""
    columns: dict[str, pa.ChunkedArray] = {}
    for other in others:
        if len(other) or not len(sketch):
            rows = take(other.table, target.rng.integers(max(1, len(other)), size=len(sketch)))
            columns |= dict(zip(rows.column_names, rows.columns, strict=True))
    columns |= dict(zip(sketch.table.column_names, sketch.table.columns, strict=True))
    if not set(target.wanted) <= set(columns):
        raise Unknown("its inputs' samples do not line up")
    return pa.table({name: columns[name] for name in target.wanted})
