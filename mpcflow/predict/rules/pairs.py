"""The rule for a local join."""

from __future__ import annotations

from collections.abc import Sequence

from mpcflow.physical.behaviour import Pairs
from mpcflow.physical.nodes import Map
from mpcflow.predict.estimators.joins import joined
from mpcflow.predict.rules.rule import Rule, SideOf, Widths
from mpcflow.predict.sketch.sketch import Sketch
from mpcflow.predict.sketch.target import Target

# A column that comes from neither side is null, and has only its offsets.
_NULL_WIDTH = 4.0


class PairsRule(Rule[Pairs], of=Pairs):
    """Each column comes from one of the sides, and the pairs are counted, not built."""

    @property
    def join_keys(self) -> Sequence[tuple[str, ...]]:
        return self.behaviour.left_on, self.behaviour.right_on

    @property
    def pairs_rows(self) -> bool:
        return self.behaviour.how not in ("semi", "anti")

    @property
    def only_pairs(self) -> bool:
        return self.behaviour.how == "inner"

    def columns_read(self, node: Map, wanted: set[str]) -> list[set[str]]:
        origins = [self.behaviour.columns[name] for name in wanted]
        return [
            {*on, *(name for origin in origins if (name := origin[side]) is not None)}
            for side, on in enumerate(self.join_keys)
        ]

    def width(self, node: Map, name: str, *inputs: Widths) -> float:
        origins = zip(inputs, self.behaviour.columns[name], strict=True)
        return max(side.get(column or "", _NULL_WIDTH) for side, column in origins)

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        sides = map(side_of, target.node.inputs, inputs, self.join_keys)
        return joined(target, self.behaviour, *sides)
