"""The rule for a kernel that keeps up to some number of each server's rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpcflow.physical.behaviour import AtMost
from mpcflow.predict.facts import LARGEST_BOUND, Facts, capped
from mpcflow.predict.rules.rule import Rule, SideOf
from mpcflow.predict.sketch.design import SURE
from mpcflow.predict.sketch.sketch import Sketch
from mpcflow.predict.sketch.spread import Spread
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade


class AtMostRule(Rule[AtMost], of=AtMost):
    """Each server's count is cut to the limit."""

    counts_without_values = True
    shrinks = True

    def facts(self, p: int, *inputs: Facts) -> Facts:
        rows = self.behaviour.rows
        return inputs[0] if rows > LARGEST_BOUND else capped(inputs[0], rows, p)

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        """Each server's first rows."""
        (sketch,) = inputs
        most, before, known = float(self.behaviour.rows), sketch.spread, sketch.uncertainty
        if known.grade is Grade.LITERAL and target.wanted:
            return target.on_each_server([sketch], Grade.LITERAL)
        if known.grade is Grade.LITERAL:
            return _heads(sketch, most).recounted()
        rows, even = np.minimum(before.rows, most), sketch.on_every_server().even
        if target.wanted:
            made = target.on_each_server([even], Grade.ESTIMATE)
        else:
            made = _heads(even, most)
        made = replace(
            made.estimated(0, known.why or "from a sample"),
            weights=(rows / np.maximum(1, np.diff(made.starts)))[made.servers],
            spread=Spread(rows, min(before.low, most), min(before.high, most)),
            heavy=None,
        )
        made = made.with_design(folds=np.full(len(made), SURE, np.int16), rate=1.0, clusters=None)
        surely_full = before.low / math.exp(known.error) >= most
        error = min(known.error, 0.1) if surely_full else known.error
        return made.with_uncertainty(counted=known.counted, error=error)


def _heads(sketch: Sketch, most: float) -> Sketch:
    ranks = np.arange(len(sketch)) - sketch.starts[sketch.servers]
    return sketch.select(()).pick(np.flatnonzero(ranks < most))
