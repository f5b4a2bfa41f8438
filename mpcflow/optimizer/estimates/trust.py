"""The estimates that lowering may go by, in place of trying each algorithm on samples.

Behind several joins hardly a sampled row is left, and trials take long to say nothing. The
formulas still hold there, as long as the sources' samples show every join's keys to be even.
"""

from __future__ import annotations

from collections.abc import Sequence

from mpcflow.logical import nodes
from mpcflow.optimizer.estimates.estimator import Estimator
from mpcflow.physical.nodes import Node, Source, upstream
from mpcflow.predict.properties.ancestry import SMALL

_PLAIN = (Source, nodes.Projection, nodes.Filter, nodes.Prefilter, nodes.Sort, nodes.TopK)


class Trusted:
    """The estimates of the nodes under `root`, if it has several joins and large sources."""

    def __init__(self, root: Node, estimator: Estimator) -> None:
        self._estimator, self._trusted = estimator, set[Node]()
        order = upstream([root])
        joins = sum(isinstance(node, nodes.Join | nodes.Prefilter) for node in order)
        readers = {node.reader for node in order if isinstance(node, Source)}
        if joins > 1 and sum(reader.estimated_rows for reader in readers) > SMALL:
            for node in order:
                if self._trusted.issuperset(node.inputs) and self._is_regular(node):
                    self._trusted.add(node)

    def rows(self, node: Node) -> float | None:
        """About how many rows the node has."""
        estimate = self._estimator(node) if node in self._trusted else None
        return estimate.rows if estimate else None

    def even_keys(self, node: Node, keys: Sequence[str]) -> float | None:
        """At least about how many values `keys` have, if none of them is heavy."""
        if node not in self._trusted or not (estimate := self._estimator(node)):
            return None
        origins = {key: estimate.columns[key].origin for key in keys}
        even = [key for key, o in origins.items() if o and self._estimator.sources.are_even(*o)]
        return estimate.groups(even) if even or not keys or estimate.rows <= 1 else None

    def _is_regular(self, node: Node) -> bool:
        if isinstance(node, nodes.Join):
            sides = zip(node.inputs, node.request.on, strict=True)
            return all(self.even_keys(*side) for side in sides)
        if isinstance(node, nodes.Aggregate):
            return not node.keys or self._has_origin(node.inputs[0], node.keys)
        return isinstance(node, _PLAIN)

    def _has_origin(self, node: Node, keys: Sequence[str]) -> bool:
        estimate = self._estimator(node)
        return bool(estimate and all(estimate.columns[key].origin for key in keys))
