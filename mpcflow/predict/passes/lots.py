"""Lots: numbers from 0 to 1 that look random, but follow from a row's number or from its key."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mpcflow.compute.buffers import read_only
from mpcflow.compute.jit.decorator import compiled

# Some rows, and the lot of each.
Lots = tuple[np.ndarray, np.ndarray]

_BLOCK = 1 << 12
_MIXER = np.uint64(0xD6E8FEB86659FD93)


def by_key(words: np.ndarray, salt: int, rate: float) -> Lots:
    """The rows whose keys' lots are below `rate`. `words` has 64 bits of each row's key."""
    start = np.uint64(_uniforms(np.array([salt]))[0] * 2.0**63)
    return _by_key(read_only(words), start, math.ceil(rate * 2.0**53))


def by_number(salt: int, first: int, count: int, ceiling: float, rate: float) -> Lots:
    """Of `count` rows from number `first` on, those whose lots are below `rate`.

    Only rows below the `ceiling` get a lot: the gaps between them are drawn. These start anew in
    each block, so it does not matter where the tables that go by end.
    """
    scale = 1 / math.log1p(-ceiling) if ceiling < 1 else 0.0
    return _by_number(salt, first, count, ceiling, scale, rate)


def _plain_by_key(words: np.ndarray, start: np.uint64, limit: int) -> Lots:
    words = (words + start) * _MIXER
    tickets = (words ^ words >> np.uint64(32)) * _MIXER >> np.uint64(11)
    rows = np.flatnonzero(tickets < np.uint64(limit))
    return rows, tickets[rows] * 2.0**-53


@compiled.instead_of(_plain_by_key)
def _by_key(words: np.ndarray, start: np.uint64, limit: int) -> Lots:
    # With no branch, this loop takes many words at once. Most stretches of 8 have no lucky row.
    lucky, found = np.zeros(len(words) // 8 * 8 + 8, np.uint8), 0
    for row in range(len(words)):
        lucky[row] = is_lucky = _ticket(words[row] + start) < limit
        found += is_lucky
    rows, at = np.empty(found + 1, np.int64), 0
    for stretch, eight in enumerate(lucky.view(np.uint64)):
        if eight:
            for row in range(8 * stretch, 8 * stretch + 8):
                rows[at] = row
                at += lucky[row]
    return rows[:found], np.array([_ticket(words[row] + start) * 2.0**-53 for row in rows[:found]])


@compiled
def _ticket(word: np.uint64) -> np.int64:
    """A number of 53 bits that looks random."""
    word = word * _MIXER
    word = (word ^ word >> np.uint64(32)) * _MIXER
    return np.int64(word >> np.uint64(11))


def _uniforms(numbers: Any) -> Any:
    """For a number or an array, as many from 0 to 1 that look random, by SplitMix64's mixing."""
    word = np.uint64(numbers) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(word >> np.uint64(11)) * 2.0**-53


_uniform = compiled(_uniforms)


def _plain_by_number(
    salt: int, first: int, count: int, ceiling: float, scale: float, rate: float
) -> Lots:
    rows = np.arange(first - first % _BLOCK if scale else first, first + count)
    if scale:
        gaps = np.minimum(scale * np.log(1 - _uniforms(salt + 2 * rows)), _BLOCK)
        rows = rows[_landings(gaps.astype(np.int64))]
    lots = ceiling * _uniforms(salt + 2 * rows + 1)
    lucky = (rows >= first) & (lots < rate)
    return rows[lucky] - first, lots[lucky]


def _landings(gaps: np.ndarray) -> np.ndarray:
    """Where walks land that start in each block, skip `gaps[row]` rows, and go on from the next."""
    end = len(gaps)
    rows = np.arange(end)
    targets, lasts = rows + gaps, np.minimum(rows | (_BLOCK - 1), end - 1)
    jumps = np.append(np.where(targets < lasts, targets + 1, end), end)
    reached = rows[::_BLOCK]
    # Pointer jumping: each turn doubles the steps that the walks have taken.
    while (further := jumps.take(reached)).min(initial=end) < end:
        reached, jumps = np.append(reached, further[further < end]), jumps.take(jumps)
    return np.sort(targets[reached[targets[reached] <= lasts[reached]]])


@compiled.instead_of(_plain_by_number)
def _by_number(
    salt: int, first: int, count: int, ceiling: float, scale: float, rate: float
) -> Lots:
    rows, lots, found = np.empty(count, np.int64), np.empty(count, np.float64), 0
    for start in range(first - first % _BLOCK, first + count, _BLOCK):
        row, end = start, min(start + _BLOCK, first + count)
        while row < end:
            if scale:
                row += int(min(scale * np.log(1 - _uniform(salt + 2 * row)), _BLOCK))
            lot = ceiling * _uniform(salt + 2 * row + 1)
            if first <= row < end and lot < rate:
                rows[found], lots[found] = row - first, lot
                found += 1
            row += 1
    return rows[:found].copy(), lots[:found].copy()
