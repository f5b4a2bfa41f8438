"""The compiled loops behind `ordering`.

A sort in progress is `rows`, a permutation, and `runs`, the stretches of it that are still tied:
each is (start, end, bytes of text known to be equal). `keys[i]` is the next word of `rows[i]`.
Text is Arrow's `offsets` and `data`. `flip` is -1 to reverse the order, else 0.
"""

from __future__ import annotations

import numpy as np

from mpcflow.core.jit import compiled

_SHORT_RUN = 24  # an insertion sort is quicker up to here
_TEXT_BYTES = 7  # in a word; its last byte tells how many are real, or that more follow
_SIGN = -(1 << 63)


@compiled
def load_words(words: np.ndarray, rows: np.ndarray, runs: np.ndarray, keys: np.ndarray) -> None:
    """Set the runs' keys from a word for each row."""
    for run in range(len(runs)):
        for i in range(runs[run, 0], runs[run, 1]):
            keys[i] = words[rows[i]]


@compiled
def load_text(
    offsets: np.ndarray,
    data: np.ndarray,
    flip: int,
    rows: np.ndarray,
    runs: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Set each run's keys from the text after its common prefix, and advance it past them."""
    for run in range(len(runs)):
        start, end, depth = runs[run, 0], runs[run, 1], runs[run, 2]
        first = offsets[rows[start]] + depth
        common = offsets[rows[start] + 1] - first
        for i in range(start + 1, end):
            if common == 0:
                break
            at = offsets[rows[i]] + depth
            common = _shared(data, first, data, at, min(common, offsets[rows[i] + 1] - at))
        depth += common
        for i in range(start, end):
            keys[i] = _word(data, offsets[rows[i]] + depth, offsets[rows[i] + 1]) ^ flip
        runs[run, 2] = depth + _TEXT_BYTES


def text_goes_on(keys: np.ndarray, flip: int) -> np.ndarray:
    """Whether more text follows each of the keys that `load_text` made."""
    return (keys ^ flip) & 0xFF > _TEXT_BYTES


@compiled
def _eight(data: np.ndarray, at: int) -> int:
    # Unsigned indices spare the test for negative ones, so this becomes one load.
    word = 0
    for i in range(8):
        word = word << 8 | np.int64(data[np.uint64(at) + np.uint64(i)])
    return word


@compiled
def _word(data: np.ndarray, at: int, end: int) -> int:
    size = min(end - at, _TEXT_BYTES)
    if at + 8 <= len(data):
        word = _eight(data, at) & (-256 << 8 * (_TEXT_BYTES - size)) if size else 0
    else:
        word = 0
        for i in range(size):
            word |= np.int64(data[at + i]) << 56 - 8 * i
    return (word | min(end - at, _TEXT_BYTES + 1)) ^ _SIGN


@compiled
def _shared(left: np.ndarray, i: int, right: np.ndarray, j: int, most: int) -> int:
    """The length of the common prefix, up to `most`."""
    size = 0
    while size + 8 <= most and _eight(left, i + size) == _eight(right, j + size):
        size += 8
    while size < most and left[np.uint64(i + size)] == right[np.uint64(j + size)]:
        size += 1
    return size


@compiled
def _compare(left: np.ndarray, i: int, i_end: int, right: np.ndarray, j: int, j_end: int) -> int:
    most = min(i_end - i, j_end - j)
    size = _shared(left, i, right, j, most)
    if size == most:
        return (i_end - i) - (j_end - j)
    return np.int64(left[i + size]) - np.int64(right[j + size])


@compiled
def _bits(value: np.uint64) -> int:
    bits = 0
    while value:
        value >>= np.uint64(1)
        bits += 1
    return bits


def sort_runs(keys: np.ndarray, rows: np.ndarray, runs: np.ndarray) -> None:
    """Sort each run's keys and rows by key, stably.

    NumPy's vectorised sort is several times quicker than any argsort, so each long run gets a
    range of integers in which to spell (leading bits of the key, place). One sort serves them all.
    """
    while len(runs := _sort_short_runs(keys, rows, runs)):
        packed = np.empty(int((runs[:, 1] - runs[:, 0]).sum()), np.uint64)
        layout = _pack(keys, runs, packed)
        packed.sort()
        runs = _unpack(packed, layout, keys, rows, runs)


@compiled
def _sort_short_runs(keys: np.ndarray, rows: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Sort the short runs. Returns the long ones that are out of order."""
    left = np.empty((len(runs), 2), np.int64)
    count = 0
    for run in range(len(runs)):
        start, end = runs[run, 0], runs[run, 1]
        for i in range(start + 1, end):
            key, row = keys[i], rows[i]
            if key >= keys[i - 1]:
                continue
            if end - start > _SHORT_RUN:
                left[count, 0], left[count, 1] = start, end
                count += 1
                break
            while i > start and keys[i - 1] > key:
                keys[i], rows[i] = keys[i - 1], rows[i - 1]
                i -= 1
            keys[i], rows[i] = key, row
    return left[:count]


@compiled
def _pack(keys: np.ndarray, runs: np.ndarray, packed: np.ndarray) -> np.ndarray:
    """Fill `packed`. Returns, for each run, the bits of a place and the bits cut from a key."""
    layout = np.empty((len(runs), 2), np.int64)
    key_bits = 63 - _bits(np.uint64(len(packed)))
    base, filled = np.uint64(0), 0
    for run in range(len(runs)):
        own = keys[runs[run, 0] : runs[run, 1]]
        low = high = own[0]
        for i in range(len(own)):
            low, high = min(low, own[i]), max(high, own[i])
        place_bits = _bits(np.uint64(len(own) - 1))
        cut = max(0, _bits(np.uint64(high) - np.uint64(low)) - key_bits)
        out = packed[filled:]
        for i in range(len(own)):
            digit = np.uint64(own[i]) - np.uint64(low) >> np.uint64(cut)
            out[i] = base + (digit << np.uint64(place_bits)) + np.uint64(i)
        layout[run, 0], layout[run, 1] = place_bits, cut
        base += np.uint64(1) << np.uint64(key_bits + place_bits)
        filled += len(own)
    return layout


@compiled
def _unpack(
    packed: np.ndarray, layout: np.ndarray, keys: np.ndarray, rows: np.ndarray, runs: np.ndarray
) -> np.ndarray:
    """Reorder the runs as `packed` says. Returns the stretches tied only since keys were cut."""
    left = np.empty((len(packed) // 2, 2), np.int64)
    count = filled = 0
    for run in range(len(runs)):
        start, end = runs[run, 0], runs[run, 1]
        own = packed[filled : filled + end - start]
        filled += len(own)
        mask = np.uint64((1 << layout[run, 0]) - 1)
        _permute(keys[start:end], own, mask)
        _permute(rows[start:end], own, mask)
        if layout[run, 1]:
            begin = 0
            for i in range(1, len(own) + 1):
                if i == len(own) or own[i] ^ own[begin] > mask:
                    if i - begin > 1:
                        left[count, 0], left[count, 1] = start + begin, start + i
                        count += 1
                    begin = i
    return left[:count]


@compiled
def _permute(values: np.ndarray, packed: np.ndarray, mask: np.uint64) -> None:
    before = values.copy()
    for i in range(len(values)):
        values[i] = before[packed[i] & mask]


@compiled
def ties(keys: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """The stretches of equal keys within sorted runs."""
    found = np.empty((len(keys) // 2, 3), np.int64)
    count = 0
    for run in range(len(runs)):
        begin, end = runs[run, 0], runs[run, 1]
        for i in range(begin + 1, end + 1):
            if i == end or keys[i] != keys[begin]:
                if i - begin > 1:
                    found[count, 0], found[count, 1], found[count, 2] = begin, i, runs[run, 2]
                    count += 1
                begin = i
    return found[:count]


@compiled
def _at_or_before(splitters: np.ndarray, low: int, high: int, word: int) -> int:
    """Where `word` goes in splitters[low:high], after its equals. No branch hangs on the data."""
    size = high - low
    while size > 1:
        half = size >> 1
        low += half & -np.int64(splitters[np.uint64(low + half - 1)] <= word)
        size -= half
    return low + (splitters[np.uint64(low)] <= word)


@compiled
def narrow_words(
    words: np.ndarray, splitters: np.ndarray, low: np.ndarray, high: np.ndarray
) -> None:
    """Shrink each row's splitters[low:high] to those equal to it, or to its place among them."""
    for row in range(len(words)):
        start, word = np.int64(low[row]), words[row]
        if start < high[row]:
            end = _at_or_before(splitters, start, np.int64(high[row]), word)
            tied = end > start and splitters[end - 1] == word
            if not tied:
                low[row] = end
            elif splitters[start] < word:
                low[row] = _at_or_before(splitters, start, end, word - 1)
            high[row] = end


@compiled
def common_prefix(offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    """The bytes that all the texts start with."""
    size = offsets[1] - offsets[0]
    for row in range(1, len(offsets) - 1):
        most = min(size, offsets[row + 1] - offsets[row])
        size = _shared(data, offsets[0], data, offsets[row], most)
    return data[offsets[0] : offsets[0] + size]


@compiled
def leading_words(
    offsets: np.ndarray, data: np.ndarray, flip: int, prefix: np.ndarray
) -> np.ndarray:
    """A word for each text that never contradicts their order: the bytes after `prefix`."""
    words = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(words)):
        at, end = offsets[row], offsets[row + 1]
        side = _compare(data, at, min(end, at + len(prefix)), prefix, np.int64(0), len(prefix))
        if side == 0:
            words[row] = _word(data, at + len(prefix), end) ^ flip
        else:
            words[row] = (_SIGN if side < 0 else ~_SIGN) ^ flip
    return words


@compiled
def narrow_text(
    offsets: np.ndarray,
    data: np.ndarray,
    splitter_offsets: np.ndarray,
    splitter_data: np.ndarray,
    flip: int,
    low: np.ndarray,
    high: np.ndarray,
) -> None:
    """`narrow_words`, for text."""
    for row in range(len(low)):
        if low[row] == high[row]:
            continue
        for equal_is_before in range(2):
            start, end = np.int64(low[row]), np.int64(high[row])
            while start < end:
                middle = (start + end) >> 1
                at, stop = splitter_offsets[middle], splitter_offsets[middle + 1]
                side = _compare(splitter_data, at, stop, data, offsets[row], offsets[row + 1])
                if side * (flip | 1) < equal_is_before:
                    start = middle + 1
                else:
                    end = middle
            (high if equal_is_before else low)[row] = start


@compiled
def least_words(words: np.ndarray, codes: np.ndarray, groups: int, rows: np.ndarray) -> np.ndarray:
    """Those of `rows` that have the least word of their group."""
    least = np.full(groups, ~_SIGN, np.int64)
    for row in rows:
        least[codes[row]] = min(least[codes[row]], words[row])
    kept = np.empty(len(rows), np.int64)
    count = 0
    for row in rows:
        kept[count] = row
        count += words[row] == least[codes[row]]
    return kept[:count]


@compiled
def least_text(
    offsets: np.ndarray,
    data: np.ndarray,
    flip: int,
    codes: np.ndarray,
    groups: int,
    rows: np.ndarray,
) -> np.ndarray:
    """`least_words`, for text."""
    least = np.full(groups, -1, np.int64)
    kept = np.empty(len(rows), np.int64)
    rival = np.empty(len(rows), np.int64)  # the first row with the same text as kept[i]
    count = 0
    for row in rows:
        best, side = least[codes[row]], -1
        if best >= 0:
            at, end = offsets[best], offsets[best + 1]
            side = _compare(data, offsets[row], offsets[row + 1], data, at, end) * (flip | 1)
        if side < 0:
            least[codes[row]] = best = row
        if side <= 0:
            kept[count], rival[count] = row, best
            count += 1
    winners = 0
    for i in range(count):
        kept[winners] = kept[i]
        winners += least[codes[kept[i]]] == rival[i]
    return kept[:winners]
