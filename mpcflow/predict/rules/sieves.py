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
from mpcflow.predict.estimators.stages import inboxes
from mpcflow.predict.passes.reservoir import blank
from mpcflow.predict.rules.pairs import PairsRule
from mpcflow.predict.rules.rule import Rule, SideOf, Widths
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


class SievesRule(PairsRule, of=Sieves):
    """As a semi join with a broadcast of the keys themselves."""

    def columns_read(self, node: Map, wanted: set[str]) -> list[set[str]]:
        return [*super().columns_read(node, wanted), set()]

    def width(self, node: Map, name: str, *inputs: Widths) -> float:
        return inputs[0][name]

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        node, on = target.node, self.behaviour.right_on
        copies = Shuffle(inputs=node.inputs[1:2], router=Broadcast(), name="", step=node.step)
        keys = inboxes(replace(target, node=copies, wanted=on), inputs[1])
        join = replace(target, node=node.on([node.inputs[0], copies, node.inputs[2]]))
        kept = super().sketch(join, [inputs[0], keys], side_of)
        why = kept.uncertainty.why or "a Bloom filter lets a few other rows pass"
        return kept.estimated(0.02, why).with_uncertainty(counted=False)
