"""The rules for making a Bloom filter, and for keeping the rows that pass one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.logical.schemas import schema_of
from mpcflow.physical.behaviour import Packs, Sieves
from mpcflow.physical.nodes import Map, Shuffle
from mpcflow.physical.routers import Broadcast
from mpcflow.predict.estimators.joins import joined
from mpcflow.predict.estimators.stages import inboxes
from mpcflow.predict.passes.reservoir import blank
from mpcflow.predict.rules.rule import Rule, SideOf
from mpcflow.predict.sketch.sketch import Sketch, of_rows
from mpcflow.predict.sketch.spread import Spread
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade


class PacksRule(Rule[Packs], of=Packs):
    """Only the number of rows is known, so one blank row stands for a server's."""

    counts_without_values = True

    def columns_read(self, node: Map, wanted: set[str]) -> list[set[str]]:
        return [set()]

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        (given,), p, schema = inputs, target.p, schema_of(target.node)
        rows = np.ceil(given.spread.rows / self.behaviour.rows)
        nulls = {name: pa.nulls(p, schema.field(name).type) for name in target.wanted}
        table = pa.table(nulls) if nulls else blank(p)
        made = of_rows(table, np.arange(p, dtype=np.int32), p, Grade.ESTIMATE)
        made = replace(made, weights=rows, spread=Spread.certain(rows))
        return made.estimated(given.uncertainty.error + 0.02, "from the number of keys")


class SievesRule(Rule[Sieves], of=Sieves):
    """A scan runs it as it does a filter. Else it is a semi join with a broadcast of the keys."""

    worth_counting = True

    def columns_read(self, node: Map, wanted: set[str]) -> list[set[str]]:
        return [{*wanted, *self.behaviour.left_on}, set(self.behaviour.right_on), set()]

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        (flow, keys, _), join = target.node.inputs, self.behaviour
        copies = Shuffle(inputs=(keys,), router=Broadcast(), name="", step=target.node.step)
        copied = inboxes(replace(target, node=copies, wanted=join.right_on), inputs[1])
        sides = side_of(flow, inputs[0], join.left_on), side_of(copies, copied, join.right_on)
        kept = joined(target, join, *sides)
        why = kept.uncertainty.why or "a Bloom filter lets a few other rows pass"
        return kept.estimated(0.02, why).with_uncertainty(counted=False)
