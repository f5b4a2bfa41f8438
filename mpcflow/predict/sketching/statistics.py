"""What has been learned of a plan's data, and the means to learn more."""

from __future__ import annotations

from dataclasses import dataclass, field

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
    rows of the lineages that a scan has counted.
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
