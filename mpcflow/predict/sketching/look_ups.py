"""Finding all the rows of a join's input that have some keys."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from mpcflow.physical.nodes import Node, Shuffle
from mpcflow.predict.estimators.matching import LookUp, Side
from mpcflow.predict.estimators.stages import inboxes
from mpcflow.predict.graph import sent_by, stays
from mpcflow.predict.passes.reservoir import Draw, Drawn, Finder
from mpcflow.predict.properties.columns import in_order
from mpcflow.predict.sketch.sketch import CAP, Sketch, of_drawn
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketching.draws import salt_of
from mpcflow.predict.sketching.methods import Ask, Methods
from mpcflow.predict.sketching.statistics import Statistics


class LookUps:
    """Looks keys up by a pass, or among the rows that the first pass has `prefetched`."""

    def __init__(
        self,
        statistics: Statistics,
        methods: Methods,
        sketches: Callable[[Iterable[Ask]], list[Sketch]],
    ) -> None:
        self._scanner, self._ancestry = statistics.scanner, statistics.ancestry
        self._methods, self._sketches = methods, sketches
        # For a node and its key columns: some keys, and the node's rows that have them.
        self.prefetched: dict[tuple[Node, tuple[str, ...]], tuple[pa.Table, Drawn]] = {}

    def side(self, node: Node, sketch: Sketch, on: tuple[str, ...]) -> Side:
        """The sketch of `node` as a side of a join `on` those columns."""
        rows = node
        while isinstance(rows, Shuffle):
            rows = rows.data
        keys, _ = self.prefetched.get((sent_by(node), on), (None, None))
        return Side(sketch, on, self._ancestry(rows).readers, self._look_up(node, sketch), keys)

    def _look_up(self, node: Node, sketch: Sketch) -> LookUp | None:
        """How to find all rows of `node` that have some keys, if a scan can."""
        methods, p, seed = self._methods, self._scanner.p, self._scanner.seed
        while isinstance(node, Shuffle) and stays(node):
            node = node.data
        stage = node if isinstance(node, Shuffle) and not methods.is_drawn(node) else None
        origin = node if stage is None else stage.data
        if not (methods.scans and methods.is_drawn(origin)) or self._ancestry(origin).copied:
            return None
        wanted = [name for name in sketch.table.column_names if name]

        def look_up(keys: pa.Table) -> Sketch:
            asks = methods.asks(node, set(wanted)) or [(node, set(wanted))]
            draw = Draw(in_order(origin, asks[0][1]), 2 * CAP, salt_of(seed, node, 1), among=keys)
            target = Target(node, wanted, p, seed)
            found = self._among(origin, draw, keys, target)
            return found if stage is None else inboxes(target, found, *self._sketches(asks[1:]))

        return look_up

    def _among(self, node: Node, draw: Draw, keys: pa.Table, target: Target) -> Sketch:
        """The rows with `keys`: from the prefetched if they cover them, else by a pass."""
        held, drawn = self.prefetched.get((node, tuple(keys.column_names)), (None, None))
        covered = drawn and set(draw.columns) <= set(drawn.table.column_names)
        if drawn is None or not covered or (Finder(held)(keys) < 0).any():
            return of_drawn(self._scanner.draw({node: draw})[node], target.rng)
        found = of_drawn(drawn, target.rng).select(draw.columns).estimated(0)
        return found.pick(np.flatnonzero(Finder(keys)(found.table) >= 0)).recounted()
