"""The rule for a kernel that keeps each row by chance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpcflow.physical.behaviour import Thins
from mpcflow.predict.rules.rule import Rule, SideOf
from mpcflow.predict.sketch.sketch import Sketch, are_literal
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade


class ThinsRule(Rule[Thins], of=Thins):
    """A sampled row is kept with the same chance as any row."""

    worth_counting = True

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        """The very rows, if all are there in their order, or else a draw of the analyzer's."""
        if are_literal(inputs):
            return target.on_each_server(inputs, Grade.LITERAL)
        sketch = inputs[0].on_every_server()
        share = self.behaviour.fraction
        # A row that stands for many equal ones is likelier to stay, and then stands for fewer.
        chances = np.minimum(1, share * np.maximum(1, sketch.weights * sketch.design.rate))
        rows = np.flatnonzero(target.rng.random(len(sketch)) < chances)
        kept = sketch.select(target.wanted).pick(rows, sketch.weights[rows] * share / chances[rows])
        noise = 3 / math.sqrt(1 + kept.weights.sum() / target.p)
        kept = replace(kept, heavy=None).estimated(noise, sketch.uncertainty.why or "by chance")
        return kept.left_of(sketch).recounted(sketch.spread)
