"""The rule for a local as-of join."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.compute.tables import take
from mpcflow.physical.conditions import Closest
from mpcflow.physical.nodes import Map
from mpcflow.predict.estimators.matching import Match, match
from mpcflow.predict.facts import Facts
from mpcflow.predict.passes.reservoir import blank
from mpcflow.predict.rules.pairs import PairsRule
from mpcflow.predict.rules.rule import SideOf
from mpcflow.predict.sketch.sketch import Sketch, are_literal
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade

# The closest row of a sample is not the closest of all, and there may be none.
_SAMPLE_ERROR = 0.2


class ClosestRule(PairsRule, of=Closest):
    """The left rows stay as they are, and each looks for its partner in the right's sketch."""

    behaviour: Closest

    def __init__(self, behaviour: Closest) -> None:
        super().__init__(behaviour)
        self.keeps_count = behaviour.how == "left"

    @property
    def pairs_rows(self) -> bool:
        return False

    @property
    def only_pairs(self) -> bool:
        return False

    def facts(self, p: int, *inputs: Facts) -> Facts:
        return inputs[0] if self.keeps_count else Facts(inputs[0].caps, inputs[0].most)

    def columns_read(self, node: Map, wanted: set[str]) -> list[set[str]]:
        if not self._needs_partners(wanted):
            return [wanted, set()]
        paired = super().columns_read(node, wanted)
        return [{*own, time} for own, time in zip(paired, self.behaviour.times, strict=True)]

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        if not self._needs_partners(set(target.wanted)):
            return inputs[0].select(target.wanted)
        if are_literal(inputs):
            return target.on_each_server(inputs, Grade.LITERAL)
        spread_out = [each.even if each.design.cover else each for each in inputs]
        spread_out[0] = spread_out[0].on_every_server()
        left, right = map(side_of, target.node.inputs, spread_out, self.join_keys)
        found = match(left, right, False, target.rng)
        partners = self._partners(found, target.rng)
        theirs = take(found.partners.table, partners, partners < 0)
        origins = {name: self.behaviour.columns[name] for name in target.wanted}
        columns = {
            name: theirs[other] if own is None else found.rows.table[own]
            for name, (own, other) in origins.items()
        }
        table = pa.table(columns) if columns else blank(len(partners))
        rows = replace(found.rows, table=table, heavy=None).with_design(whole=())
        rows = rows.estimated(0, rows.uncertainty.why or "from a sample")
        error = found.error + _SAMPLE_ERROR * (found.partners.design.rate < 1)
        rows = rows.with_uncertainty(value_error=max(rows.uncertainty.value_error, error))
        if self.keeps_count:
            return rows
        kept = rows.acted_on().pick(np.flatnonzero(partners >= 0))
        return kept.left_of(rows).recounted(rows.spread)

    def _needs_partners(self, wanted: set[str]) -> bool:
        origins = self.behaviour.columns
        return not self.keeps_count or any(origins[name][0] is None for name in wanted)

    def _partners(self, found: Match, rng: np.random.Generator) -> np.ndarray:
        """Each row's partner, or -1. A sample has wider gaps, and starts later."""
        held = np.bincount(found.groups, minlength=len(found.sizes)).take(found.codes)
        all_rows = np.maximum(held, found.degrees / np.maximum(found.likely, 1e-9))
        slack = np.maximum(1, all_rows / np.maximum(held, 1))
        partners = self.behaviour.find(
            found.partners.table, found.groups, found.rows.table, found.codes, slack
        )
        if not self.behaviour.has_tolerance:
            any_row = np.full(len(found.sizes), -1)
            any_row[found.groups] = np.arange(len(found.groups))
            unseen = (partners < 0) & (rng.random(len(held)) * (all_rows + 1) > held + 1)
            partners = np.where(unseen, any_row[found.codes], partners)
        return np.where(rng.random(len(held)) < found.likely, partners, -1)
