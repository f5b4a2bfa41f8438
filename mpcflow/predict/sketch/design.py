"""The sampling design: how the rows of a sketch came to be in it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mpcflow.predict.sketch.clusters import Clusters

FOLDS = 16
# The fold of a row that was not left to chance.
SURE = -1


@dataclass(frozen=True)
class Cover:
    """The only servers that a sketch has rows of: see `spread.from_servers`."""

    alone: np.ndarray
    typical: np.ndarray
    boosts: np.ndarray | None = None


@dataclass(frozen=True)
class Design:
    """A true row had a chance of `rate` to be in the sample.

    Rows that chance took or left together share one of `fold_count` folds, so the folds differ as
    independent samples would. The arrays have an entry for each sampled row.
    """

    folds: np.ndarray
    rate: float = 1.0
    fold_count: int = FOLDS
    cover: Cover | None = None
    clusters: Clusters | None = None
    hits: np.ndarray | None = None  # how many sampled rows a combiner has merged into each
    whole: tuple[str, ...] = ()  # rows with equal values of these were taken together
    runs: bool = False  # neighbouring rows were taken together
    by_servers: bool = False  # rows that were once on one server were taken together
    spaced: bool = False  # neighbouring rows were seldom both taken

    def pick(self, rows: np.ndarray) -> Design:
        """The design of some of the rows."""
        return replace(
            self,
            folds=self.folds.take(rows),
            hits=None if self.hits is None else self.hits[rows],
            clusters=self.clusters and self.clusters.pick(rows),
        )
