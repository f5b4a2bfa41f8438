"""A blocked Bloom filter of hashes, in parts that the servers build by themselves.

A hash belongs to the part of the server that it is routed to. It sets a bit in each of the eight
words of one block, which is one line of the processor's cache.
"""

from __future__ import annotations

import numpy as np

from mpcflow.compute.buffers import read_only
from mpcflow.compute.hashing import servers_of
from mpcflow.compute.jit.decorator import compiled

WORDS = 8
# About one other key in 5,000 then passes.
KEYS_A_BLOCK = 24


def part_of(hashes: np.ndarray) -> np.ndarray:
    """The blocks for one server's hashes, as rows of `WORDS` words. None for none."""
    count = -(-len(hashes) // KEYS_A_BLOCK)
    flags, blocks = np.zeros((count, WORDS, 64), bool), _block(hashes, np.uint64(count))
    for word in range(WORDS):
        flags[blocks, word, _bit(hashes, np.uint64(word))] = True
    return np.packbits(flags, axis=2, bitorder="little").view("<u8").reshape(count, WORDS)


class BloomFilter:
    """The parts of `p` servers. Row i of `blocks` is of the part of `servers[i]`."""

    def __init__(self, servers: np.ndarray, blocks: np.ndarray, p: int) -> None:
        self._p, self._counts = p, np.bincount(servers, minlength=p).astype(np.uint64)
        # The keys of a part with no blocks look in an empty one.
        self._blocks = np.vstack(
            [blocks[np.argsort(servers, kind="stable")], np.zeros(WORDS, np.uint64)]
        )
        self._starts = np.cumsum(self._counts) - self._counts
        self._starts[self._counts == 0] = len(blocks)

    def may_hold(self, hashes: np.ndarray) -> np.ndarray:
        """The places of all `hashes` that were put in, and of a few others."""
        servers = servers_of(hashes, self._p)
        return _passing(self._blocks, self._starts, self._counts, servers, read_only(hashes))


@compiled.elementwise
def _block(hashes: np.uint64, count: np.uint64) -> np.uint64:
    """By the low half of a hash: the high half has chosen the server."""
    return (hashes & np.uint64(0xFFFFFFFF)) * count >> np.uint64(32)


@compiled.elementwise
def _bit(hashes: np.uint64, word: np.uint64) -> np.uint64:
    mixed = hashes * np.uint64(0xD6E8FEB86659FD93)
    return mixed >> np.uint64(58) - np.uint64(6) * word & np.uint64(63)


def _plain_passing(
    blocks: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    servers: np.ndarray,
    hashes: np.ndarray,
) -> np.ndarray:
    rows, places = np.arange(len(hashes)), starts[servers] + _block(hashes, counts[servers])
    for word in range(WORDS):
        rows = rows[blocks[places[rows], word] >> _bit(hashes[rows], np.uint64(word)) & 1 == 1]
    return rows


@compiled.instead_of(_plain_passing)
def _passing(
    blocks: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    servers: np.ndarray,
    hashes: np.ndarray,
) -> np.ndarray:
    """Two words for all rows, then the others for the few that are left. No loop has a branch."""
    u = np.uint64
    rows, left, kept = np.empty(len(hashes), np.int64), u(0), u(0)
    for row in range(len(hashes)):
        found, server = hashes[row], np.uint32(servers[row])
        place = starts[server] + _block(found, counts[server])
        first, second = blocks[place, 0] >> _bit(found, u(0)), blocks[place, 1] >> _bit(found, u(1))
        rows[left] = row
        left += first & second & u(1)
    for row in rows[:left]:
        found, server = hashes[u(row)], np.uint32(servers[u(row)])
        place, passes = starts[server] + _block(found, counts[server]), u(1)
        for word in range(2, WORDS):
            passes &= blocks[place, word] >> _bit(found, u(word))
        rows[kept] = row
        kept += passes
    return rows[:kept]
