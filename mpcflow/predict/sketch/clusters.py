"""Samples that were read in a few visits, such as to some of a file's row groups."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

# An even sample leaves no gap of more than twice the mean.
_WIDE_GAP = 3


@dataclass(frozen=True)
class Clusters:
    """Row i was read in visit `visits[i]` of `count`. None went to a share `unread` of the rows."""

    visits: np.ndarray
    count: int
    unread: float

    @classmethod
    def of(cls, positions: np.ndarray) -> Clusters | None:
        """From where in its source, from 0 to 1, each row lies. None if they lie all over it."""
        gaps = np.diff(positions, prepend=0, append=1)
        wide = gaps * len(positions) > _WIDE_GAP
        if not wide.any():
            return None
        visits = np.append(0, np.cumsum(wide[1:-1])).astype(np.int32)
        return cls(visits, int(visits[-1]) + 1, float(gaps[wide].sum()))

    def pick(self, rows: np.ndarray) -> Clusters:
        """Those of some rows."""
        return replace(self, visits=self.visits.take(rows))

    def missed(self, before: Clusters) -> float:
        """The share of the source that may pass, unread, a step that left these rows of `before`.

        If most visits still have rows, the unread stretches are taken to be like them. Otherwise
        whole stretches may pass: by the rule of three, up to 3 in every `count`.
        """
        kept, had = (np.count_nonzero(np.bincount(each.visits)) for each in (self, before))
        return 0.0 if 2 * kept > had else min(self.unread, 3 / self.count)
