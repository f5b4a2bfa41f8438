"""The rule for a kernel that keeps a server's even share of a broadcast."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpcflow.compute.ordering.order import sort_indices
from mpcflow.physical.behaviour import Shares
from mpcflow.physical.reader import run_starts
from mpcflow.predict.facts import Facts, counted
from mpcflow.predict.rules.rule import Rule, SideOf
from mpcflow.predict.sketch.sketch import Sketch, dealt
from mpcflow.predict.sketch.spread import Spread
from mpcflow.predict.sketch.target import Target


class SharesRule(Rule[Shares], of=Shares):
    """The rows of one copy, dealt in even runs."""

    counts_without_values = True

    def facts(self, p: int, *inputs: Facts) -> Facts:
        caps = inputs[0].caps
        if caps is None:
            return Facts()
        shares = _shares(caps[0], p)
        return counted(shares) if inputs[0].exact else Facts(shares, int(caps[0]))

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        """The sample's rows in order, on the servers that their weights put them on."""
        (sketch,) = inputs
        copy, p = sketch.levelled(), sketch.p
        rows = np.flatnonzero(copy.servers == 0)
        if target.wanted:
            rows = rows[sort_indices(copy.part(0), self.behaviour.order)]
        shares = _shares(sketch.spread.rows[0], p)
        low, high = (_shares(end, p)[0] for end in (sketch.spread.low, sketch.spread.high))
        servers = dealt((np.arange(len(rows)) + 0.5) / max(1, len(rows)), shares)
        moved = copy.moved(servers, rows).select(target.wanted)
        return replace(moved, spread=Spread(shares.astype(float), low, high), heavy=None)


def _shares(rows: float, p: int) -> np.ndarray:
    return np.diff(run_starts(round(rows), p))
