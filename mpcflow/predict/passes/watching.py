"""Keys that a glance finds frequent in a large input. Its scan watches for them.

Counting a stage's heavy keys, and finding their partners in a join, would else each take a pass.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from mpcflow.compute.tables import take
from mpcflow.physical.behaviour import Groups, Pairs
from mpcflow.physical.nodes import Node, Shuffle
from mpcflow.predict.front import LARGE, Place, behaviour_of, sent_by
from mpcflow.predict.heavy import heavy_keys
from mpcflow.predict.needs import Needed, in_order
from mpcflow.predict.passes.reservoir import Draw
from mpcflow.predict.sketch.sketch import CAP, Sketch
from mpcflow.predict.sketcher import Sketcher

# Several times as many as are ever named: a glance ranks them only roughly.
_MOST_COUNTED = 100


class Watch:
    """Says what else to draw in the first pass, from what the `glance` sketches."""

    def __init__(self, glance: Sketcher, place: Callable[[Node], Place]) -> None:
        self._glance, self._place = glance, place

    def to_count(self, stage: Shuffle, columns: Sequence[str]) -> Draw | None:
        """Counts the keys that may be heavy in `stage`."""
        combined = isinstance(behaviour_of(stage.data), Groups)
        if combined or not columns or self._place(stage.data).source_rows <= LARGE:
            return None
        keys = self._skewed_keys(stage.data, columns)
        return None if keys is None else Draw((), 0, 0, among=keys[:_MOST_COUNTED])

    def partners(self, needed: Needed) -> Iterator[tuple[Node, Draw]]:
        """For joins with heavy keys on one side, draws the other side's rows with such keys."""
        for node in needed:
            join = behaviour_of(node)
            if isinstance(join, Pairs) and join.how == "inner" and join.left_on:
                sides = [sent_by(parent) for parent in node.inputs]
                if self._are_large(node, sides) and all(side in needed for side in sides):
                    yield from self._partners(sides, (join.left_on, join.right_on), needed)

    def _are_large(self, join: Node, sides: Sequence[Node]) -> bool:
        places = list(map(self._place, sides))
        sampled = all(place.front and place.source_rows > CAP for place in places)
        return sampled and self._place(join).source_rows > LARGE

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
        self._glance.sketch({node: columns})
        sketch = self._glance.made.get(node)
        if sketch is None or heavy_keys(sketch, columns) is None:
            return None
        return _by_frequency(sketch, columns)


def _by_frequency(sketch: Sketch, columns: Sequence[str]) -> pa.Table:
    index = sketch.index(columns)
    order = np.argsort(-np.bincount(index.codes, sketch.weights), stable=True)
    return take(sketch.table.select(columns), index.first[order])
