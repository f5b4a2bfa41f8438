"""From weighted rows to each server's count, and a range for the heaviest."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

# Standard errors on each side of a range.
_WIDTH = 2.5


@dataclass(frozen=True)
class Spread:
    """Each server's rows, and the range that sampling alone leaves for the heaviest."""

    rows: np.ndarray
    low: float
    high: float

    @classmethod
    def certain(cls, rows: np.ndarray) -> Spread:
        """Rows in which sampling played no part."""
        return cls(rows.astype(float), float(rows.max()), float(rows.max()))

    def __add__(self, other: Spread) -> Spread:
        rows = self.rows + other.rows
        above = sum(each.high - each.rows.max() for each in (self, other))
        below = sum(each.rows.max() - each.low for each in (self, other))
        return Spread(rows, max(rows.max() - below, self.low, other.low), rows.max() + above)

    def __mul__(self, factor: float) -> Spread:
        return Spread(self.rows * factor, self.low * factor, self.high * factor)


def from_folds(sure: np.ndarray, folds: np.ndarray, rate: float, shape: np.ndarray) -> Spread:
    """The counts that a sample points to.

    `sure` has each server's rows that were not left to chance, and `folds[f]` its weight in the
    f-th of several like parts of the sample. Without evidence, rows spread as `shape` does.
    """
    count, p = folds.shape
    seen = folds.sum(axis=0)
    total = seen.sum()
    if not total:
        return Spread.certain(sure)
    scale = count / (count - 1) * (1 - rate)
    variance = scale * ((folds - seen / count) ** 2).sum(axis=0)
    noise = scale * ((folds - np.outer(folds.sum(axis=1), seen / total)) ** 2).sum(axis=0)
    of_total = math.sqrt(scale * ((folds.sum(axis=1) - total / count) ** 2).sum())
    rows = sure + _shrunk(seen, noise, shape)
    few = 1 + 2 / (count - 1)  # as Student's t is wider than the normal
    errors = np.sqrt(variance) * few
    floor = (sure.sum() + total - _WIDTH * few * of_total) / p
    low = max(floor, (sure + seen - _luckiest(p) * errors).max(), sure.max())
    high = (sure + seen + _WIDTH * errors).max()
    return Spread(rows, min(low, rows.max()), max(high, rows.max()))


def _luckiest(p: int) -> float:
    """The standard errors by which, at the very most, chance lifts one of `p` counts."""
    return math.sqrt(2 * math.log(p)) + 1.5


def _shrunk(seen: np.ndarray, noise: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """`seen`, with the differences between servers scaled down to what is not noise.

    The largest of p noisy counts is too large, though each is unbiased. A server that stands
    out by more than noise can explain keeps its count.
    """
    usual = shape > 0
    for _ in range(3):
        if not seen[usual].any():
            return seen
        expected = shape * (seen[usual].sum() / shape[usual].sum())
        per_row = noise[usual].sum() / seen[usual].sum()
        errors = np.sqrt(np.maximum(noise, per_row * expected))
        plain = (shape > 0) & (np.abs(seen - expected) <= _luckiest(len(seen)) * errors)
        if not plain.any() or np.array_equal(plain, usual):
            break
        usual = plain
    if not seen[usual].any():
        return seen
    expected = shape[usual] * (seen[usual].sum() / shape[usual].sum())
    observed = ((seen[usual] - expected) ** 2).sum()
    # What noise adds to the differences is itself a matter of luck.
    explained = noise[usual].sum() + 1.5 * math.sqrt(2 * (noise[usual] ** 2).sum())
    real = max(observed - explained, min(observed, expected.sum()))
    rows = seen.copy()
    rows[usual] = expected + (seen[usual] - expected) * math.sqrt(real / observed if real else 0)
    return rows


def from_servers(
    own: np.ndarray, alone: np.ndarray, typical: np.ndarray, inputs: Spread
) -> tuple[Spread, np.ndarray]:
    """The counts of all servers, from the `own` counts of a few and the sizes of their inputs.

    Those `alone` stand for themselves. The `typical` stand for the rest too: the second result
    is the weight that this gives each server's rows.
    """
    sizes, rest = np.maximum(inputs.rows, 1), ~(alone | typical)
    if not own[typical].any() or not rest.any():
        unseen = inputs.rows[rest].max(initial=0) * max(own.sum() / sizes[~rest].sum(), 1 / 8)
        return Spread(own, own.max(), max(own.max(), unseen)), np.ones(len(own))
    shape = sizes ** _elasticity(sizes[~rest], own[~rest])
    shape[rest & (inputs.rows == 0)] = 0
    ratios = own[typical] / shape[typical]
    ratio = ratios.mean()
    rows = np.where(rest, ratio * shape, own)
    scatter = ratios.std(ddof=1) * (1 + 2 / (len(ratios) - 1)) if len(ratios) > 1 else ratio / 2
    high = max(own.max(), (max(ratio, ratios.max()) + _WIDTH * scatter) * shape[rest].max())
    largest = max(inputs.rows.max(), 1)
    low = own.max() * min(1, inputs.low / largest)
    spread = Spread(rows, low, max(high, rows.max()) * max(1, inputs.high / largest))
    boosts = np.ones(len(own))
    boosts[typical] = shape[~alone].sum() / len(ratios) / shape[typical]
    return spread, boosts


def _elasticity(sizes: np.ndarray, outputs: np.ndarray) -> float:
    """The power of a server's input that its output grows with: 1, unless the servers disagree."""
    x, y = np.log(sizes[outputs > 0]), np.log(outputs[outputs > 0])
    if len(x) < 2:
        return 1.0
    x, y = x - x.mean(), y - y.mean()
    slope = (x @ y) / (x @ x) if x.any() else 1.0
    noise = ((y - slope * x) ** 2).sum() / (len(x) - 2) if len(x) > 2 else 0.01
    pull = 2 * noise + 1e-4
    return float(np.clip((x @ y + pull) / (x @ x + pull), 0, 2))
