"""Candidate heavy keys: those that a pilot sample finds frequent in a large input.

The first pass counts them, and draws their partners in a join. Each would else take a pass.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from mpcflow.compute.tables import take
from mpcflow.physical.nodes import Node, Shuffle
from mpcflow.predict.estimators.heavy import heavy_keys
from mpcflow.predict.graph import sent_by
from mpcflow.predict.passes.reservoir import Draw
from mpcflow.predict.properties.ancestry import LARGE, Ancestry
from mpcflow.predict.properties.columns import Needed, in_order
from mpcflow.predict.rules.rule import rule_of
from mpcflow.predict.sketch.sketch import CAP, Sketch
from mpcflow.predict.sketching.sketcher import Sketcher

# Several times as many as are ever named: a pilot sample ranks them only roughly.
_MOST_COUNTED = 100


class CandidateKeys:
    """Says what else to draw in the first pass, from what the `pilot` sketches."""

    def __init__(self, pilot: Sketcher, ancestry: Callable[[Node], Ancestry]) -> None:
        self._pilot, self._ancestry = pilot, ancestry

    def to_count(self, stage: Shuffle, columns: Sequence[str]) -> Draw | None:
        """Counts the keys that may be heavy in `stage`."""
        combined = rule_of(stage.data).combines
        if combined or not columns or self._ancestry(stage.data).source_rows <= LARGE:
            return None
        keys = self._skewed_keys(stage.data, columns)
        return None if keys is None else Draw((), 0, 0, among=keys[:_MOST_COUNTED])

    def partners(self, needed: Needed) -> Iterator[tuple[Node, Draw]]:
        """For joins with heavy keys on one side, draws the other side's rows with such keys."""
        for node in needed:
            join = rule_of(node)
            if join.only_pairs and all(join.join_keys):
                sides = [sent_by(parent) for parent in node.inputs]
                if self._are_large(node, sides) and all(side in needed for side in sides):
                    yield from self._partners(sides, join.join_keys, needed)

    def _are_large(self, join: Node, sides: Sequence[Node]) -> bool:
        inputs = list(map(self._ancestry, sides))
        sampled = all(each.scannable and each.source_rows > CAP for each in inputs)
        return sampled and self._ancestry(join).source_rows > LARGE

    def _partners(
        self, sides: Sequence[Node], on: Sequence[Sequence[str]], needed: Needed
    ) -> Iterator[tuple[Node, Draw]]:
        found = list(map(self._skewed_keys, sides, on))
        for side, columns, own, keys in zip(sides, on, found, found[::-1], strict=True):
            if own is None and keys is not None:
                among = keys.rename_columns(columns)
                yield side, Draw(in_order(side, needed[side]), 2 * CAP, side.step, among=among)

    def _skewed_keys(self, node: Node, columns: Sequence[str]) -> pa.Table | None:
        """If any key looks heavy, all the keys that were met, the most frequent first."""
        self._pilot.sketch({node: columns})
        sketch = self._pilot.made.get(node)
        if sketch is None or heavy_keys(sketch, columns) is None:
            return None
        return _by_frequency(sketch, columns)


def _by_frequency(sketch: Sketch, columns: Sequence[str]) -> pa.Table:
    index = sketch.index(columns)
    order = np.argsort(-np.bincount(index.codes, sketch.weights), stable=True)
    return take(sketch.table.select(columns), index.first[order])
