"""One of Dask's expressions as a node, and how far that node can be trusted."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from mpcflow.dask_jobs.model.source import Partitions
from mpcflow.physical.nodes import Node
from mpcflow.predict.graph import Unpredictable
from mpcflow.predict.sketch.sketch import Unknown


@dataclass(frozen=True)
class Rows:
    """The `known` fields of `node` have their true values. `reasons` may say why others do not."""

    node: Node
    known: frozenset[str] = frozenset()
    widths: Mapping[str, float] = field(default_factory=dict)  # the pandas bytes of a value
    doubt: str = ""  # why even a count is only an estimate
    source: Partitions | None = None  # while the rows are just those that Dask has computed
    whole_groups: bool = False  # a sketch has all the rows of each group that it has
    reasons: Mapping[str, str] = field(default_factory=dict)

    def require(self, fields: Collection[str]) -> None:
        """Raise unless the rows, and their `fields`, can be predicted."""
        if isinstance(self.node, Unpredictable):
            raise Unknown(self.node.why)
        if name := min(set(fields) - self.known, default=None):
            raise Unknown(self.reasons.get(name) or unknown_values(name))


def unknown_values(name: str) -> str:
    return f'it depends on the values of "{name}", which only a run gives'
