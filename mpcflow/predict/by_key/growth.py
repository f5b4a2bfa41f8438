"""From a count in samples at three rates to the count for all rows.

A row that needs k sampled keys to exist turns up in proportion to rate^k: vertices with k = 1,
edges with 2, wedges with 3. Two rates give that exponent. If it is no whole number, the third
shows which way it drifts: up in a mix of two kinds of rows, down in a count that saturates.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

# Standard errors on each side of a range.
_WIDTH = 2.5
# What is left of the noise in a ratio of two counts, however large they are.
_LEAST_NOISE = 0.004
# An exponent with more noise than this could be taken for its neighbour.
_MOST_NOISE = 0.25
# With more than this, it may look like a whole number by chance.
_CLEAR = 0.1
# The drift of a count of equally likely keys as it saturates, and that of a mix.
_SATURATES, _MIXES = -1.5, 1.0


@dataclass(frozen=True)
class Count:
    """An estimate and its range. It is `regular` if it clearly grows with a power of the rate."""

    rows: float
    low: float
    high: float
    regular: bool = True

    def given(self, source: Count, share: float, *, shrinks: bool) -> Count:
        """As what a kernel makes of `source`: that `share` of it, in the largest sample.

        If it is not regular, the share may have stopped growing. If the kernel `shrinks` its input
        in every sample, it is taken to do so in the run.
        """
        if self.regular:
            return self
        rows, high = self.rows, self.high
        if shrinks:
            rows, high = min(rows, source.rows), min(high, source.high)
        low = min(self.low * rows / self.rows, source.low * share)
        return Count(rows, low, max(rows, high), regular=False)


def extrapolate(counts: Sequence[float], rates: Sequence[float], clump: float = 1) -> Count | None:
    """The count at a rate of 1, if `counts` are large enough to tell. `rates` ascend.

    Chance takes or leaves about `clump` rows at a time.
    """
    points = [(math.log(rate), n) for rate, n in zip(rates, counts, strict=True) if n > 0]
    if len(points) < 2 or counts[-1] <= 0:
        return None
    (start, top), slopes = points[-1], [_slope(a, b, clump) for a, b in pairwise(points)]
    (power, noise), span = _slope(points[0], points[-1], clump), -start
    if noise > _MOST_NOISE:
        power, noise = slopes[-1]
    if noise > _MOST_NOISE:
        return None
    whole = round(power)
    if all(abs(slope - whole) <= _WIDTH * error for slope, error in [(power, noise), *slopes]):
        # A few rows of the next kind could hide in the noise.
        hidden = 1 + min(noise, 0.03) * math.expm1(span)
        chance = math.exp(_WIDTH * math.sqrt(clump / top) * (whole != 0))
        rows = top * math.exp(whole * span)
        return Count(rows, rows / hidden / chance, rows * hidden * chance, noise <= _CLEAR)
    power, noise = slopes[-1]
    middle = (start - points[-2][0]) / 2
    drift, doubt = _drift(slopes, (start - points[0][0]) / 2)
    ends = [
        top * _growth(power + a * 2 * noise, np.clip(drift + b, _SATURATES, _MIXES), middle, span)
        for a, b in product((-1, 1), (-doubt, doubt))
    ]
    return Count(top * _growth(power, drift, middle, span), min(ends), max(ends), regular=False)


def _slope(a: tuple[float, float], b: tuple[float, float], clump: float) -> tuple[float, float]:
    """The exponent between two (log rate, count), and its standard error in nested samples."""
    ratio = math.log(b[1] / a[1])
    noise = math.sqrt(clump * abs(1 / a[1] - 1 / b[1])) + _LEAST_NOISE * abs(ratio) / math.log(2)
    return ratio / (b[0] - a[0]), noise / (b[0] - a[0]) + 1e-9


def _drift(slopes: Sequence[tuple[float, float]], apart: float) -> tuple[float, float]:
    """How fast the logit of the exponent's fraction moves with the log rate, and the doubt."""
    if len(slopes) < 2:
        return 0.0, 1.5
    (before, noise), (power, _) = slopes
    whole = math.floor(power)
    drift = (_logit(power - whole) - _logit(before - whole)) / apart
    fraction = min(max(power - whole, 0.05), 0.95)
    error = 1.3 * noise / (fraction * (1 - fraction)) / apart
    return min(max(drift / (1 + error**2), _SATURATES), _MIXES), 0.4 + 2 * error


def _growth(power: float, drift: float, behind: float, span: float) -> float:
    """The factor over a `span` of log rates, if the exponent was `power` so far `behind` it."""
    whole = math.floor(power)
    logits = _logit(power - whole) + drift * (behind + span * (np.arange(16) + 0.5) / 16)
    return math.exp(span * (whole + float(np.mean(1 / (1 + np.exp(-logits))))))


def _logit(fraction: float) -> float:
    fraction = min(max(fraction, 0.002), 0.998)
    return math.log(fraction / (1 - fraction))
