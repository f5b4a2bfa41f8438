"""Snappy decompression for columns of keys, which can stop partway and go on later.

Keys compress to a few literal bytes and a short copy for each value. Taking both from one
word is twice as fast as Arrow's general decoder, and no library gives just the start of a block.
"""

from __future__ import annotations

import numpy as np

from mpcflow.core.jit import compiled
from mpcflow.core.unaligned import load, store

# The bytes past their ends that both buffers must have, as whole words are read and written.
SLACK = 32
# No element gives more than 64 bytes for 3.
_MOST_GROWTH = 22


class Malformed(Exception):
    """The bytes are not what a decoder expects."""


class Block:
    """The `size` bytes that `packed`, without its last `SLACK` bytes, decompresses to."""

    def __init__(self, packed: np.ndarray, size: int) -> None:
        declared, self._read = varint(packed[:SLACK].tobytes())
        if not declared == size <= _MOST_GROWTH * len(packed) or len(packed) <= SLACK:
            raise Malformed
        self._packed, self.size, self._written = packed, size, 0
        self._bytes: np.ndarray | None = None

    def first(self, count: int, room: np.ndarray | None = None) -> np.ndarray:
        """The first `count` bytes. The first call may give the `room` for all, and for `SLACK`."""
        if self._bytes is None:
            self._bytes = np.empty(self.size + SLACK, np.uint8) if room is None else room
            assert len(self._bytes) == self.size + SLACK
        if count > self._written:
            stop = min(count, self.size)
            done = _unpack(self._packed, self._bytes, self._read, self._written, stop)
            left, missing = len(self._packed) - SLACK - done[0], self.size - done[1]
            if done[1] < count or min(left, missing) < 0 or (left and not missing):
                raise Malformed
            self._read, self._written = done
        return self._bytes[:count]

    def padded(self) -> np.ndarray:
        """All the bytes, and `SLACK` more."""
        self.first(self.size)
        assert self._bytes is not None
        return self._bytes


def varint(data: bytes) -> tuple[int, int]:
    """The number that `data` starts with, in seven bits a byte, and where it ends."""
    number = 0
    for i, byte in enumerate(data[:5]):
        number |= (byte & 127) << 7 * i
        if byte < 128:
            return number, i + 1
    raise Malformed


def _describe(tag: int) -> int:
    """A copy's length, the offset's bits that are in the tag, and a mask for those after it."""
    if tag & 3 == 1:
        return (tag >> 2 & 7) + 4 | tag >> 5 << 8 | 0xFF << 16
    return (tag >> 2) + 1 | 0xFFFF << 16 if tag & 3 == 2 else 0


_COPIES = np.array([_describe(tag) for tag in range(256)], np.uint32)


@compiled
def _unpack(
    packed: np.ndarray, out: np.ndarray, read: int, written: int, stop: int
) -> tuple[int, int]:
    """Go on until `stop` bytes are written, and say how far both got. Bad input stops it short."""
    u = np.uint64
    at, end, to, size = u(read), u(len(packed) - SLACK), u(written), u(len(out) - SLACK)
    while at < end and to < u(stop):
        word = load(packed, at)
        if not word & u(0xF3):  # a literal of up to 4 bytes, so the word has the next tag too
            bits = (word & u(12)) * u(2)
            store(out, to, word >> u(8))
            at, to = at + (bits >> u(3)) + u(2), to + (bits >> u(3)) + u(1)
            word = word >> u(16) >> bits
            if at >= end:
                break
        kind, copy = word & u(3), u(_COPIES[word & u(255)])
        length, offset = copy & u(255), word >> u(8) & copy >> u(16) | copy & u(0x700)
        if length - u(1) < u(16) and length <= offset <= to:
            low, high = load(out, to - offset), load(out, to - offset + u(8))
            store(out, to, low)
            store(out, to + u(8), high)
            at, to = at + kind + u(1), to + length
        elif kind == 0:
            length, at = (word >> u(2) & u(63)) + u(1), at + u(1)
            if length > 60:
                extra = length - u(60)
                length, at = (load(packed, at) & (u(1) << u(8) * extra) - u(1)) + u(1), at + extra
            if at + length > end or to + length > size:
                return 0, 0
            for i in range(u(0), length, u(8)):
                store(out, to + u(i), load(packed, at + u(i)))
            at, to = at + length, to + length
        else:
            if kind == 3:
                length, offset = (
                    (word >> u(2) & u(63)) + u(1),
                    load(packed, at + u(1)) & u(2**32 - 1),
                )
                at += u(1)
            if not u(0) < offset <= to or to + length > size:
                return 0, 0
            # A word's first `offset` bytes are right even if the copy overlaps itself.
            for i in range(u(0), length, min(offset, u(8))):
                store(out, to + u(i), load(out, to + u(i) - offset))
            at, to = at + kind + u(1), to + length
    return np.int64(at), np.int64(to)  # type: ignore[return-value]
