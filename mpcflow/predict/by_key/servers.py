"""From each server's rows in the samples to its rows in the run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpcflow.predict.by_key.growth import Count, extrapolate
from mpcflow.predict.sketch.spread import Spread

# A server stands out if it is so many deviations above the median in every sample.
_OUTSTANDING = 4
# A share that differs between the samples by less than this, beyond noise, is the same.
_SETTLED = 0.01


@dataclass(frozen=True)
class Scaled:
    """A node's rows in the run: on each server, and on all. `clump` is as in `extrapolate`.

    Unless it `is_settled`, a server that stands out has another share in each sample. Its keys may
    then be values, such as counts, that are not what they will be in the run.
    """

    spread: Spread
    total: Count
    clump: float = 1.0
    is_settled: bool = True

    def with_total(self, total: Count) -> Scaled:
        """Spread in the same way."""
        own, spread = self.total, self.spread
        low, high = spread.low * total.low / own.low, spread.high * total.high / own.high
        return replace(
            self, spread=Spread(spread.rows * total.rows / own.rows, low, high), total=total
        )


def scaled(rows: np.ndarray, rates: Sequence[float], clump: float) -> Scaled | None:
    """`rows[i]` are each server's in the sample at `rates[i]`. None if they are too few.

    A heavy key grows by another law than the rest, so a server that stands out is fitted apart.
    """
    if not rows[-1].any():
        return None
    if (rows == rows[-1]).all():
        total = float(rows[-1].sum())
        return Scaled(Spread.certain(rows[-1]), Count(total, total, total))
    median = np.median(rows, axis=1, keepdims=True)
    deviation = 1.5 * np.median(abs(rows - median), axis=1, keepdims=True) + np.sqrt(median)
    apart = np.flatnonzero((rows > median + _OUTSTANDING * deviation).all(axis=0))
    rest = rows.astype(float)
    rest[:, apart] = median
    shares, noise = _shares(rest)
    usual = rest[-1].sum()
    clump = max(clump, noise * usual * len(shares))
    bulk = extrapolate(rest.sum(axis=1).tolist(), rates, clump) if usual else Count(0, 0, 0)
    excesses = [extrapolate((rows - rest)[:, server].tolist(), rates) for server in apart]
    if bulk is None and (not any(excesses) or usual > rows[-1].sum() / 10):
        return None
    bulk = bulk or Count(usual, usual, usual / rates[-1] ** 2, regular=False)
    ends = np.outer([bulk.rows, bulk.low, bulk.high], shares)
    for server, excess in zip(apart, excesses, strict=True):
        ends[:, server] += (excess.rows, excess.low, excess.high) if excess else 0
    if not ends[0].any():
        return None
    margin = 2 * math.sqrt(noise)
    low = max(ends[1].max() - margin * bulk.low, ends[1].mean())
    spread = Spread(ends[0], low, ends[2].max() + margin * bulk.high)
    regular = bulk.regular and all(excess.regular for excess in excesses if excess)
    total, least, most = ends.sum(axis=1)
    moves = np.ptp(np.log(rows[:, apart] / rows.sum(axis=1, keepdims=True)), axis=0)
    is_settled = (moves <= _SETTLED + 2 / np.sqrt(rows[0, apart])).all()
    return Scaled(spread, Count(total, least, most, regular), clump, bool(is_settled))


def _shares(rows: np.ndarray) -> tuple[np.ndarray, float]:
    """Each server's share, less what noise explains, and the variance of that noise.

    The rows that the largest sample adds to the one before are a sample of their own, so what the
    two do not agree on is noise.
    """
    before, top = rows[-2:]
    even = np.full(len(top), 1 / len(top))
    if not top.any():
        return even, 0.0
    shares, part = top / top.sum(), before.sum() / top.sum()
    noise = 1 / (len(top) * top.sum())
    if 0 < part < 0.9:
        noise = max(
            noise, float(np.mean((before / before.sum() - shares) ** 2)) * part / (1 - part)
        )
    observed = float(np.mean((shares - even) ** 2))
    real = observed - noise * (1 + math.sqrt(8 / len(top)))
    return even + (shares - even) * math.sqrt(real / observed if real > 0 else 0), noise
