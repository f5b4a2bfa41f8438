"""The compiled loops behind `order`, which only large jobs run.

A sort in progress is `rows`, a permutation, and `runs`, the stretches of it that are still tied:
each is (start, end, bytes of text known to be equal). `keys[i]` is the next word of `rows[i]`.
Text is `offsets` and `data`, from `buffers.byte_strings`. `flip` is -1 to reverse the order.
"""

from __future__ import annotations

import numpy as np

from mpcflow.compute.jit.decorator import compiled

_SHORT_RUN = 24  # an insertion sort is quicker up to here
_TEXT_BYTES = 7  # in a word; its last byte tells how many are real, or that more follow
_SIGN = -(1 << 63)
_BLOCK = 256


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
            common = _shared(data, first, at, min(common, offsets[rows[i] + 1] - at))
        depth += common
        for i in range(start, end):
            at = offsets[rows[i]] + depth
            keys[i] = _word(_eight(data, at), offsets[rows[i] + 1] - at) ^ flip
        runs[run, 2] = depth + _TEXT_BYTES


def text_goes_on(keys: np.ndarray, flip: int) -> np.ndarray:
    """Whether more text follows each of the keys that `load_text` made."""
    return (keys ^ flip) & 0xFF > _TEXT_BYTES


@compiled
def _eight(data: np.ndarray, at: int) -> np.uint64:
    """The eight bytes from `at` on, the first highest. Past the buffer's end they are anything."""
    start = min(at, len(data) - 1)
    word = data[np.uint64(start)] >> np.uint64(8 * (at - start) & 63)
    for shift, mask in ((8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF)):
        low = np.uint64(mask)
        word = (word & low) << np.uint64(shift) | word >> np.uint64(shift) & low
    return word


@compiled
def _word(eight: np.uint64, size: int) -> np.int64:
    """The key of a text of `size` bytes that starts with `eight`."""
    text = np.int64(eight & ~(~np.uint64(0) >> np.uint64(8 * min(size, _TEXT_BYTES))))
    return (text | min(size, _TEXT_BYTES + 1)) ^ _SIGN


@compiled
def _shared(data: np.ndarray, i: int, j: int, most: int) -> int:
    """The length of two texts' common prefix, up to `most`."""
    size = 0
    differ = _eight(data, i) ^ _eight(data, j)
    while not differ and size + 8 < most:
        size += 8
        differ = _eight(data, i + size) ^ _eight(data, j + size)
    for shift in range(0, 64, 8):
        size += differ >> np.uint64(shift) == 0
    return min(size, most)


@compiled
def _compare(left: np.ndarray, i: int, i_end: int, right: np.ndarray, j: int, j_end: int) -> int:
    a, b = _word(_eight(left, i), i_end - i), _word(_eight(right, j), j_end - j)
    while a == b and i_end - i > _TEXT_BYTES:
        i, j = i + _TEXT_BYTES, j + _TEXT_BYTES
        a, b = _word(_eight(left, i), i_end - i), _word(_eight(right, j), j_end - j)
    return int(a > b) - int(a < b)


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
def narrow_words(
    words: np.ndarray, splitters: np.ndarray, low: np.ndarray, high: np.ndarray
) -> None:
    """Shrink each row's splitters[low:high] to those equal to it, or to its place among them.

    A block of rows takes each step of the binary search together, so no branch hangs on the data.
    """
    # By place: the splitter before it, and where its equals start. Probes may pass the end.
    before = np.zeros(2 * len(splitters) + 1, np.int64)
    equal_from = np.zeros(len(splitters) + 1, np.int64)
    for i in range(len(splitters)):
        before[i + 1] = splitters[i]
        equal_from[i + 1] = equal_from[i] if splitters[i] == before[i] else i
    places = np.empty(_BLOCK, np.int64)
    starts, shift = _cells(splitters, min(len(words) // 16, 32 * len(splitters)))
    least, most = splitters[0], splitters[-1]
    for start in range(0, len(words), _BLOCK):
        block = words[start : start + _BLOCK]
        lows, highs = low[start : start + _BLOCK], high[start : start + _BLOCK]
        widths = 0
        for i in range(len(block)):
            places[i] = lows[i]
            widths |= highs[i] - lows[i]
        if not widths:
            continue
        if len(starts):
            widths = 0
            for i in range(len(block)):
                cell = np.uint64(min(max(block[i], least), most)) - np.uint64(least) >> shift
                places[i] = min(max(lows[i], starts[cell]), highs[i])
                widths |= starts[cell + np.uint64(1)] - starts[cell]
        for bit in range(_bits(np.uint64(widths)) - 1, -1, -1):
            for i in range(len(block)):
                probe = places[i] + (1 << bit)
                passed = (before[np.uint64(probe)] <= block[i]) & (probe <= highs[i])
                places[i] += np.int64(passed) << bit
        for i in range(len(block)):
            place = np.uint64(places[i])
            equals = (places[i] - equal_from[place]) * (before[place] == block[i])
            lows[i], highs[i] = max(lows[i], places[i] - equals), places[i]


@compiled
def _cells(splitters: np.ndarray, most: int) -> tuple[np.ndarray, np.uint64]:
    """Cuts the splitters' span into up to `most` cells, to spare the first steps of a search.

    Gives the splitters before each cell and the bits of its width. There are no cells if the
    splitters are out of order, or so crowded that few steps would be spared.
    """
    none = np.zeros(0, np.int32), np.uint64(0)
    if most < 4 or (splitters[1:] < splitters[:-1]).any():
        return none
    above = splitters.astype(np.uint64) - np.uint64(splitters[0])
    shift = np.uint64(max(0, _bits(above[-1]) - _bits(np.uint64(most)) + 1))
    counts = np.bincount((above >> shift).astype(np.int64) + 1)
    return none if 8 * counts.max() > len(splitters) else (counts.cumsum().astype(np.int32), shift)


@compiled
def common_prefix(offsets: np.ndarray, data: np.ndarray) -> int:
    """How many bytes all the texts start with."""
    size = offsets[1] - offsets[0]
    for row in range(1, len(offsets) - 1):
        size = _shared(data, offsets[0], offsets[row], min(size, offsets[row + 1] - offsets[row]))
    return size


@compiled
def leading_words(
    offsets: np.ndarray, data: np.ndarray, flip: int, prefix: np.ndarray, start: int, size: int
) -> np.ndarray:
    """Words that never contradict the texts' order: what follows `size` bytes of `prefix`."""
    words = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(words)):
        at, end = offsets[row], offsets[row + 1]
        side = _compare(data, at, min(end, at + size), prefix, start, start + size)
        if side == 0:
            words[row] = _word(_eight(data, at + size), end - at - size) ^ flip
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
