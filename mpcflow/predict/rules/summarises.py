"""The rule for a kernel that gives statistics of its input, for a control stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from mpcflow.compute.tables import take
from mpcflow.physical.behaviour import Summarises
from mpcflow.predict.rules.rule import Rule, SideOf
from mpcflow.predict.sketch.sketch import Sketch, are_literal
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade


class SummarisesRule(Rule[Summarises], of=Summarises):
    """The behaviour itself says what a sample of a part stands for."""

    shrinks = True
    gives_statistics = True

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        """The statistics that the kernel would give, if the sketch were an even sample."""
        sketch, *others = inputs
        if are_literal(inputs):
            return target.on_each_server(inputs, Grade.LITERAL)
        made = target.gathered(
            _summaries(target, self.behaviour, sketch.even, others), Grade.ESTIMATE
        )
        # Statistics grow about as the root of the rows.
        return made.estimated(
            0.1 + sketch.uncertainty.error / 2, sketch.uncertainty.why or "from a sample"
        )


def _summaries(
    target: Target, behaviour: Summarises, sketch: Sketch, others: Sequence[Sketch]
) -> Iterator[pa.Table]:
    repeats = 1
    for server, part in sketch.parts():
        rows = max(round(sketch.spread.rows[server]), part.num_rows) if part.num_rows else 0
        sides = [other.part(server) for other in others]
        while True:
            size = min(rows, repeats * part.num_rows)
            sample = take(part, np.arange(size) * len(part) // size) if size > len(part) else part
            summary = behaviour.summarise(target.server(server), sample, rows, *sides)
            if size == rows or summary.num_rows != size:
                break
            repeats *= 4  # it took all that it was given, so it would take more of the true part
        yield summary
