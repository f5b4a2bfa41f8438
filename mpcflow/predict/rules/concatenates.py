"""The rule for a kernel that gives the rows of each input in turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpcflow.compute.tables import concat
from mpcflow.physical.behaviour import Concatenates
from mpcflow.predict.facts import LARGEST_BOUND, Facts
from mpcflow.predict.passes.reservoir import only
from mpcflow.predict.rules.rule import Rule, SideOf
from mpcflow.predict.sketch.sketch import Sketch
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.union import together


class ConcatenatesRule(Rule[Concatenates], of=Concatenates):
    """Counts, bounds and sketches add up."""

    counts_without_values = True
    survives_rewrites = False

    def facts(self, p: int, *inputs: Facts) -> Facts:
        totals = [facts.total for facts in inputs if facts.total is not None]
        guessed = Facts(guess=sum(totals) if len(totals) == len(inputs) else None)
        caps = [facts.caps for facts in inputs if facts.caps is not None]
        most = sum(facts.most or 0 for facts in inputs)
        if len(caps) < len(inputs) or most > LARGEST_BOUND:
            return guessed
        return replace(
            guessed,
            caps=np.sum(caps, axis=0),
            most=most,
            exact=all(facts.exact for facts in inputs),
            full=all(facts.full for facts in inputs),
        )

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        """The rows of each input in turn."""
        sketches = [sketch.on_every_server().uncovered() for sketch in inputs]
        tables = [sketch.table for sketch in sketches]
        table = (
            only(target.once(*tables), target.wanted)
            if target.wanted
            else concat(tables, tables[0].schema)
        )
        return together(table, sketches)
