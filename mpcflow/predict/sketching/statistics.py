"""What has been learned of a plan's data, and the means to learn more."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from mpcflow.physical.nodes import Node, Shuffle
from mpcflow.predict.graph import Memo
from mpcflow.predict.passes.samples import Samples
from mpcflow.predict.passes.scan import Scanner
from mpcflow.predict.properties.ancestry import Ancestry, ancestry_of
from mpcflow.predict.properties.lineage import lineage_of
from mpcflow.predict.sketch.sketch import Sketch

# In "sample" mode, a source of up to this many rows is read whole.
WHOLE_SAMPLE = 100_000


@dataclass
class Statistics:
    """What all sketchers of one plan share.

    `kept` has the latest sketch of each lineage, and whether a scan made it. `totals` has the
    rows of the lineages that a scan has counted. `reach` has the estimated rows of the steps that
    a second pass computes.
    """

    scanner: Scanner
    samples: Samples
    whole_rows: int = WHOLE_SAMPLE  # a source of up to this many rows is its own sample
    may_scan: bool = False
    on_client: bool = False  # no pass may be made, even over a small source
    ancestry: Memo[Ancestry] = field(default_factory=lambda: Memo(ancestry_of))
    lineage: Memo[int] = field(default_factory=lambda: Memo(lineage_of))
    kept: dict[int, tuple[Sketch, bool]] = field(default_factory=dict)
    totals: dict[int, int] = field(default_factory=dict)
    reach: Mapping[int, float] = field(default_factory=dict)

    def reaching(self, reach: Mapping[int, float]) -> Statistics:
        """For a scan that also computes the steps in `reach`. What it learns is its own."""

        def ancestry(node: Node, *inputs: Ancestry) -> Ancestry:
            own = ancestry_of(node, *inputs)
            sends_data = isinstance(node, Shuffle) and not node.control
            return replace(own, scannable=True) if node.step in reach and not sends_data else own

        return replace(self, ancestry=Memo(ancestry), kept={}, totals={}, reach=reach)
