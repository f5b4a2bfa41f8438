"""By which method a node is sketched: drawn in a pass, called, or derived by its rule."""

from __future__ import annotations

from collections.abc import Collection

from mpcflow.physical.nodes import Map, Node, Source
from mpcflow.predict.graph import inputs_of, is_function, stays
from mpcflow.predict.properties.ancestry import LARGE
from mpcflow.predict.properties.columns import columns_read
from mpcflow.predict.rules.rule import rule_of
from mpcflow.predict.sketching.statistics import Statistics

# A function's true input takes a pass through all those before it, so a long chain gets samples.
_MOST_CHAINED = 16

# Some columns of a node.
Ask = tuple[Node, set[str]]


class Methods:
    """Picks a method for each node. If it `scans`, any scannable node may be drawn."""

    def __init__(self, statistics: Statistics, *, scans: bool) -> None:
        self._statistics, self._ancestry, self.scans = statistics, statistics.ancestry, scans
        self.spared: Collection[Node] = ()  # not to be run in full, though they are scannable

    def is_drawn(self, node: Node) -> bool:
        """Whether the workers sample this node, so that its inputs are not sketched."""
        if not self.scans:
            return self.is_read_whole(node) and not self._statistics.on_client
        ancestry = self._ancestry(node)
        copies = isinstance(node, Map) and ancestry.copied
        return ancestry.scannable and not (stays(node) or copies or node in self.spared)

    def is_read_whole(self, node: Node) -> bool:
        """Whether `node` is a source that is small enough to be its own sample."""
        small = self._ancestry(node).source_rows <= self._statistics.whole_rows
        return small and isinstance(node, Source)

    def is_called(self, node: Node) -> bool:
        """Whether only calls can tell. A built-in kernel on statistics is simply run."""
        if not isinstance(node, Map) or rule_of(node).can_sketch:
            return False
        return is_function(node) or not self._ancestry(node).statistic

    def gets_true_inputs(self, node: Node) -> bool:
        """Whether a few servers' true inputs of `node` can be had, at a bounded cost."""
        own, inputs = self._ancestry(node), list(map(self._ancestry, inputs_of(node)))
        if own.statistic or not all(each.deliverable for each in inputs):
            return False
        if self._statistics.on_client or own.functions > _MOST_CHAINED:
            return False
        if not self._statistics.may_scan:
            return own.source_rows <= self._statistics.whole_rows
        return own.source_rows <= LARGE or all(each.scannable for each in inputs)

    def gets_samples(self, node: Node) -> bool:
        """Whether calls are given the readers' samples, to spare a scan of a large input."""
        return self.scans and self._ancestry(node).source_rows > LARGE

    def asks(self, node: Node, wanted: set[str]) -> list[Ask]:
        """The columns that the method for `node` needs of each input."""
        if self.is_drawn(node) or not inputs_of(node):
            return []
        if self.is_called(node) and (self.gets_true_inputs(node) or self.gets_samples(node)):
            return [(parent, set()) for parent in inputs_of(node)]
        return list(zip(inputs_of(node), columns_read(node, wanted), strict=True))
