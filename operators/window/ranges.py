"""Aggregates of many ranges of one array. Range i is from `lo[i]` up to `hi[i]`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from mpcflow.operators.vectorised import stable_order

_BATCH_ITEMS = 1 << 22


def prefix_sums(values: np.ndarray) -> np.ndarray:
    """The sum of the integers before each place, the one after the last included."""
    totals = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=totals[1:])
    return totals


def integer_sums(values: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    """Sums that wrap as int64 does."""
    totals = prefix_sums(values)
    return totals.take(hi) - totals.take(lo)


def float_sums(values: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    """Sums on which the values outside a range have no effect, however large they are.

    The floats are cut into digits of fixed weights, and digits are integers, which add exactly.
    """
    finite = np.isfinite(values)
    rest, bits = np.where(finite, values, 0), min(53, 62 - len(values).bit_length())
    sums = np.zeros(len(lo))
    with np.errstate(all="ignore"):
        while largest := max(rest.max(initial=0), -rest.min(initial=0)):
            exponent = int(np.frexp(largest)[1]) - bits
            digits = np.trunc(_scaled(rest, -exponent))
            rest -= _scaled(digits, exponent)
            sums += _scaled(integer_sums(digits.astype(np.int64), lo, hi), exponent)
        if not finite.all():
            for special in (np.inf, -np.inf, np.nan):
                found = np.isnan(values) if np.isnan(special) else values == special
                sums[integer_sums(found, lo, hi) > 0] += special
    return sums


def _scaled(values: np.ndarray, exponent: int) -> np.ndarray:
    # Several times as fast as ldexp, where the factor is a float.
    return values * 2.0**exponent if abs(exponent) < 1000 else np.ldexp(values, exponent)


def minima(values: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    """The least of each range of integers; 0 for an empty one.

    Two runs whose length is a power of two cover a range, and runs double from level to level.
    """
    levels = np.frexp(hi - lo)[1].astype(np.int8) - 1
    least = np.zeros(len(lo), values.dtype)
    for level in range(levels.max(initial=-1) + 1):
        length = 1 << level
        at = np.flatnonzero(levels == level)
        least[at] = np.minimum(values.take(lo[at]), values.take(hi[at] - length))
        values = np.minimum(values[:-length], values[length:])
    return least


def tree_nodes(size: int, lo: np.ndarray, hi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`(ranges, nodes)`: the nodes of a segment tree that make up each range, from left to right.

    The `size` leaves are numbered first. Each next level has a node for each pair of the last.
    """
    lefts, rights, base = [], [], 0
    while (unfinished := lo < hi).any():
        lefts.append(np.where(unfinished & (lo & 1 > 0), base + lo, -1))
        rights.append(np.where(unfinished & (hi & 1 > 0), base + hi - 1, -1))
        lo, hi, base, size = (lo + 1) >> 1, hi >> 1, base + size, size >> 1
    nodes = np.stack([np.full(len(lo), -1), *lefts, *reversed(rights)], axis=1)
    return np.nonzero(nodes >= 0)[0], nodes[nodes >= 0]


def kth_smallest(ranks: np.ndarray, lo: np.ndarray, hi: np.ndarray, k: np.ndarray) -> np.ndarray:
    """The value at place `k` of each range, were it sorted. `ranks` are below their number.

    All ranges descend a wavelet matrix together, and learn a bit of the answer at each level.
    """
    found = np.zeros(len(lo), np.int64)
    for bit in reversed(range(len(ranks).bit_length())):
        clear = (ranks >> bit & 1) == 0
        zeros = prefix_sums(clear)
        low, high = zeros.take(lo), zeros.take(hi)
        is_set = k >= high - low
        found = found << 1 | is_set
        k = k - (high - low) * is_set
        lo = np.where(is_set, zeros[-1] + lo - low, low)
        hi = np.where(is_set, zeros[-1] + hi - high, high)
        ranks = np.concatenate([ranks[clear], ranks[~clear]])
    return found


def previous_equals(codes: np.ndarray) -> np.ndarray:
    """For each code, the place where it last came before; -1 if it is new."""
    order, previous = stable_order(codes), np.full(len(codes), -1)
    repeats = np.flatnonzero(np.diff(codes[order]) == 0)
    previous[order[repeats + 1]] = order[repeats]
    return previous


def distinct_counts(codes: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    """How many different codes each range has. Neither `lo` nor `hi` may descend.

    The ranges in which a place is the first with its code are consecutive.
    """
    at = np.arange(len(codes))
    first = np.maximum(
        lo.searchsorted(previous_equals(codes), "right"), hi.searchsorted(at, "right")
    )
    stop = np.maximum(first, lo.searchsorted(at, "right"))
    changes = np.bincount(first, minlength=len(lo) + 1) - np.bincount(stop, minlength=len(lo) + 1)
    return np.cumsum(changes[:-1])


def batches(lo: np.ndarray, hi: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The ranges in turn, in batches whose items fit in memory."""
    numbers = prefix_sums(hi - lo)[:-1] // _BATCH_ITEMS
    for start, stop in pairwise([*np.flatnonzero(np.diff(numbers, prepend=-1)), len(lo)]):
        yield lo[start:stop], hi[start:stop]
