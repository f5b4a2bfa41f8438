"""Numbering 64-bit words in the order in which they first appear."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.buffers import read_only
from mpcflow.compute.jit.decorator import compiled, use_compiled

_NO_NULLS = read_only(np.zeros(0, np.bool_))
# A table of this size stays in the cache, so it may as well be sparse.
_FIRST_SLOTS = 1 << 15
_BLOCK = 512


class WordTable:
    """`codes[i]` numbers `words[i]`, and `first[code]` is its first row. Both are int32.

    Rows where `nulls` is true share the code `null_code`, whatever their words.
    """

    def __init__(self, words: np.ndarray, nulls: np.ndarray | None = None) -> None:
        if (rows := len(words)) >= 1 << 30:
            raise MpcflowError(f"{rows:,} rows are too many for one server's index. Raise p.")
        self._words, self._nulls = words, nulls
        table = self._table()
        self.codes, self.first, self.null_code = table.codes, table.first, table.null_code

    def find(self, words: np.ndarray) -> np.ndarray:
        """The code of each word, or -1."""
        return self._table().find(words)

    def _table(self) -> _Plain | _Slots:
        """Chosen at each use: a table that the planner made may be probed by a large job."""
        return self._slots if use_compiled() else self._plain

    @cached_property
    def _plain(self) -> _Plain:
        return _Plain(self._words, self._nulls)

    @cached_property
    def _slots(self) -> _Slots:
        return _Slots(self._words, self._nulls)


class _Plain:
    """Arrow numbers the words. It hashes them again for each probe, so short ones are searches."""

    def __init__(self, words: np.ndarray, nulls: np.ndarray | None) -> None:
        encoded = pa.array(words, mask=nulls).dictionary_encode(null_encoding="encode")
        self.codes = encoded.indices.to_numpy().copy()
        is_new = np.ones(len(words), bool)
        is_new[1:] = self.codes[1:] > np.maximum.accumulate(self.codes)[:-1]
        self.first = np.flatnonzero(is_new).astype(np.int32)
        self.null_code = -1 if nulls is None or not nulls.any() else int(self.codes[nulls.argmax()])
        self._words = words

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        distinct = self._words[self.first]
        codes = np.argsort(distinct).astype(np.int32)
        codes = codes[codes != self.null_code]
        return distinct[codes], codes

    def find(self, words: np.ndarray) -> np.ndarray:
        distinct, codes = self._sorted
        if not len(codes):
            return np.full(len(words), -1, np.int32)
        if len(words) >= len(codes):
            places = pc.index_in(words, pa.array(distinct)).fill_null(-1).to_numpy()
            return np.append(codes, np.int32(-1))[places]
        places = np.searchsorted(distinct[:-1], words)
        return np.where(distinct[places] == words, codes[places], np.int32(-1))


class _Slots:
    """A compiled hash table, with open addressing."""

    def __init__(self, words: np.ndarray, nulls: np.ndarray | None) -> None:
        rows = len(words)
        words, nulls = read_only(words), _NO_NULLS if nulls is None else read_only(nulls)
        self.codes, first = np.empty(rows, np.int32), np.empty(rows + 1, np.int32)
        self._words = np.zeros(rows + 1, np.uint64)  # by code + 1, which is what a slot holds
        low, span = _extent(words, nulls)
        # Words that lie close together are their own slots.
        self._low, self._direct = (
            np.uint64(low),
            span < max(4 * rows + 64, min(64 * rows, _FIRST_SLOTS)),
        )
        size = span + 2 if self._direct else min(_slots_for(8 * rows), _FIRST_SLOTS)
        done, groups, self.null_code = 0, 0, -1
        while True:
            self._slots = np.zeros(size, np.int32)
            done, groups, self.null_code = _insert(
                *self._table(), words, nulls, self.codes, first, done, groups, self.null_code
            )
            if done == rows:
                break
            # Guess the final size from the rate of new words, so that it seldom grows twice.
            size = max(2 * size, _slots_for(groups * rows // done))
        self.first = first[:groups]

    def find(self, words: np.ndarray) -> np.ndarray:
        return _find(*self._table(), read_only(words))

    def _table(self) -> tuple[np.ndarray, np.ndarray, bool, np.uint64]:
        return self._slots, self._words, self._direct, self._low


def _slots_for(words: int) -> int:
    """A power of two that leaves the table at most a third full."""
    return 1 << (3 * words + 8).bit_length()


@compiled
def _extent(words: np.ndarray, nulls: np.ndarray) -> tuple[int, int]:
    """The smallest word, read as signed, and how far the largest lies from it."""
    signed = words.view(np.int64)
    low, high = np.int64(2**63 - 1), np.int64(-(2**63))
    for row in range(len(signed)):
        if not (len(nulls) and nulls[row]):
            low, high = min(low, signed[row]), max(high, signed[row])
    return np.uint64(low), np.uint64(high) - np.uint64(low)  # type: ignore[return-value]


@compiled
def _home(word: np.uint64, mask: np.uint64) -> np.uint64:
    """A word's first slot. The words on one server share their routing hash, so not that."""
    word = (word ^ word >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    word = (word ^ word >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return word >> np.uint64(32) & mask


@compiled
def _seek(slots: np.ndarray, held: np.ndarray, word: np.uint64, slot: np.uint64) -> np.uint64:
    """The slot that has `word`, or else the first empty one, from `slot` on."""
    while slots[slot] and held[np.uint32(slots[slot])] != word:
        slot = slot + np.uint64(1) & np.uint64(len(slots) - 1)
    return slot


@compiled
def _insert(
    slots: np.ndarray,
    held: np.ndarray,
    direct: bool,
    low: np.uint64,
    words: np.ndarray,
    nulls: np.ndarray,
    codes: np.ndarray,
    first: np.ndarray,
    done: int,
    groups: int,
    null_code: int,
) -> tuple[int, int, int]:
    """Enter the `groups` so far in empty `slots`, then rows from `done` on until half are full."""
    mask = np.uint64(len(slots) - 1)
    for code in range(groups):
        if code != null_code:
            slots[_seek(slots, held, held[code + 1], _home(held[code + 1], mask))] = code + 1
    for row in range(done, len(words)):
        if len(nulls) and nulls[row]:
            if null_code < 0:
                null_code, first[groups] = groups, row
                groups += 1
            codes[row] = null_code
            continue
        word = words[row]
        slot = word - low if direct else _seek(slots, held, word, _home(word, mask))
        if not slots[slot]:
            if not direct and 2 * groups >= len(slots):
                return row, groups, null_code
            first[groups], held[groups + 1] = row, word
            groups += 1
            slots[slot] = groups
        codes[row] = slots[slot] - 1
    return len(words), groups, null_code


@compiled
def _find(
    slots: np.ndarray, held: np.ndarray, direct: bool, low: np.uint64, words: np.ndarray
) -> np.ndarray:
    codes, mask = np.empty(len(words), np.int32), np.uint64(len(slots) - 1)
    if direct:
        for row in range(len(words)):
            codes[row] = slots[min(words[row] - low, mask)] - 1  # the last slot is empty
        return codes
    # A block goes through short loops with no branches, so that its cache misses overlap.
    homes, unsettled = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint32)
    for start in range(0, len(words), _BLOCK):
        block, found = words[start : start + _BLOCK], codes[start : start + _BLOCK]
        for i in range(len(block)):
            homes[i] = _home(block[i], mask)
        for i in range(len(block)):
            found[i] = slots[homes[i]] - 1
        count = 0
        for i in range(len(block)):
            unsettled[np.uint32(count)] = i
            count += (found[i] >= 0) & (held[np.uint32(found[i] + 1)] != block[i])
        for i in unsettled[:count]:
            found[i] = slots[_seek(slots, held, block[i], homes[i] + np.uint64(1) & mask)] - 1
    return codes
