"""The rule for a kernel that numbers rows, so that their copies can be found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mpcflow.physical.conditions import NumbersRows
from mpcflow.predict.rules.rule import Rule, SideOf
from mpcflow.predict.sketch.sketch import Sketch, are_literal
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade


class NumbersRowsRule(Rule[NumbersRows], of=NumbersRows):
    """Any numbers will do that tell the sketch's rows apart."""

    keeps_count = True
    counts_without_values = True

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        sketch, *others = inputs
        if not target.wanted:
            return sketch.select(())
        if are_literal(inputs):
            return target.on_each_server(inputs, Grade.LITERAL)
        even = sketch.on_every_server().even
        table = target.on_each_server([even, *others], Grade.ESTIMATE).table
        return replace(even.estimated(0, even.uncertainty.why or "from a sample"), table=table)
