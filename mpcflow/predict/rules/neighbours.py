"""The rules for kernels on sorted rows, whose runs of equal keys may span servers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.logical.schemas import schema_of
from mpcflow.physical.neighbours import AddsFromRuns, GroupsFromRuns, Informs
from mpcflow.predict.facts import Facts
from mpcflow.predict.passes.reservoir import only
from mpcflow.predict.rules.groups import GroupsRule
from mpcflow.predict.rules.keeps_rows import KeepsRowsRule
from mpcflow.predict.rules.rule import Rule, SideOf
from mpcflow.predict.sketch.sketch import Sketch, are_literal, of_rows
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade

# A sample shows only roughly where a run begins and ends.
_BORDER_ERROR = 0.1


class InformsRule(Rule[Informs], of=Informs):
    """The rows are counted, not built: one row stands for all that a receiver gets of a sender."""

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        """Rows with a receiver, and nulls for the rest."""
        if are_literal(inputs):
            return target.on_each_server(inputs, Grade.LITERAL)
        sketch, others = inputs[0].on_every_server().even, inputs[1:]
        sent = [
            self.behaviour.estimate(
                target.server(server),
                part,
                max(round(sketch.spread.rows[server]), part.num_rows),
                *(other.part(server) for other in others),
            )
            for server, part in sketch.parts()
        ]
        receivers, counts = map(np.concatenate, zip(*sent, strict=True))
        senders = np.arange(target.p, dtype=np.int32).repeat([len(to) for to, _ in sent])
        columns = {each.name: pa.nulls(len(senders), each.type) for each in schema_of(target.node)}
        table = only(pa.table(columns | {self.behaviour.to: receivers}), target.wanted)
        made = replace(of_rows(table, senders, target.p, Grade.ESTIMATE), weights=counts * 1.0)
        known = sketch.uncertainty
        return made.recounted().estimated(_BORDER_ERROR + known.error, known.why or "from a sample")


class AddsFromRunsRule(KeepsRowsRule, of=AddsFromRuns):
    """The new columns are computed on the whole sample at once."""

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        """The first input's rows, with the values that they have among the sample's."""
        if are_literal(inputs) or set(target.wanted) <= set(inputs[0].table.column_names):
            return super().sketch(target, inputs, side_of)
        sketch, behaviour = inputs[0].on_every_server().even, target.kernel.behaviour
        assert isinstance(behaviour, AddsFromRuns)
        table = only(behaviour.alone(sketch.table), target.wanted)
        return replace(sketch.estimated(0), table=table).with_uncertainty(
            value_error=sketch.uncertainty.value_error - math.log(sketch.design.rate)
        )


class GroupsFromRunsRule(GroupsRule, of=GroupsFromRuns):
    """The groups that there would be if each lay whole on its first server."""

    def facts(self, p: int, *inputs: Facts) -> Facts:
        return super().facts(p, inputs[0])

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        """One row for each group in the sample."""
        if are_literal(inputs):
            return target.on_each_server(inputs, Grade.LITERAL)
        sketch = inputs[0].on_every_server().estimated(0)
        index = sketch.index(self.behaviour.keys)
        homes = sketch.servers[index.first][index.codes] * bool(self.behaviour.keys)
        return super().sketch(target, [sketch.moved(homes).recounted()], side_of)
