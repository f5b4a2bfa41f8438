"""Leaving out rows that a later join would find no partner for, before they are sent."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa

from mpcflow.compute import bloom
from mpcflow.compute.buffers import flat, stored_bytes
from mpcflow.compute.hashing import hash_rows
from mpcflow.compute.tables import project, take_in_order
from mpcflow.logical import nodes
from mpcflow.logical.join_terms import LEFT, RIGHT, Keys
from mpcflow.logical.lowering import Algorithm, Context
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators.distinct import Choose
from mpcflow.physical.behaviour import Behaviour, Packs, Sieves
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.properties import Properties
from mpcflow.physical.routers import Broadcast, Hash
from mpcflow.physical.server import Server, once, seed_of

_BLOCK = pa.binary(8 * bloom.WORDS)


@lowers(nodes.Prefilter)
def _prefilter(
    node: nodes.Prefilter, context: Context, flow: Relation, other: Relation
) -> Algorithm:
    """Two control rounds give every server a Bloom filter of the other flow's keys. L = keys/24.

    The first hashes the keys, and each server makes the part of the filter for its own.
    """
    names = node.keys[RIGHT]
    keys = other.select(*names).map_partitions(Choose(names, (), False, combiner=True))
    keys = keys.shuffle(Hash(*names), name="keys.distinct", control=True)
    keys = keys.map_partitions(Choose(names, (), False, combiner=False))
    blocks = keys.map_partitions(Blocks(names))
    blocks = blocks.shuffle(Broadcast(), name="keys.ahead", control=True)
    return Algorithm("keys ahead", flow.map_partitions(Sieve(node.keys, flow.schema), keys, blocks))


class Blocks(Kernel):
    """A server's part of the filter, from the keys that were hashed to it."""

    name = "bloom filter"

    def __init__(self, keys: tuple[str, ...]) -> None:
        self._keys = keys

    @property
    def behaviour(self) -> Behaviour:
        return Packs(bloom.KEYS_A_BLOCK)

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return pa.schema({"server": pa.int32(), "block": _BLOCK})

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        words = bloom.part_of(hash_rows(parts[0].table().select(self._keys), seed_of(server)))
        blocks = pa.Array.from_buffers(_BLOCK, len(words), [None, pa.py_buffer(words.ravel())])
        yield pa.table({"server": np.full(len(words), server.index, np.int32), "block": blocks})


class Sieve(Kernel):
    """Keeps the rows of the first input that pass the filter, which is the third."""

    name = "prefilter"

    def __init__(self, keys: Keys, kept: pa.Schema) -> None:
        self._keys, self._kept = keys, kept

    @property
    def behaviour(self) -> Behaviour:
        return Sieves(*self._keys, "semi", False, {name: (name, None) for name in self._kept.names})

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self._kept

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        if not (blocks := parts[2].table()).num_rows:
            return
        known = once(server, blocks, lambda: _filter_of(blocks, server.count))
        for table in parts[0]:
            rows = known.may_hold(hash_rows(table.select(self._keys[LEFT]), seed_of(server)))
            yield take_in_order(table.select(self._kept.names), rows)

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        kept = project(self._kept, (name for name in self._kept.names if name in wanted))
        needs = [{*kept.names, *self._keys[LEFT]}, self._keys[RIGHT], inputs[2].names]
        return Sieve(self._keys, kept), needs

    def properties(self, *inputs: Properties) -> Properties:
        return inputs[0].carried({name: name for name in self._kept.names})


def _filter_of(blocks: pa.Table, p: int) -> bloom.BloomFilter:
    ends, data = stored_bytes(flat(blocks["block"]))
    words = data[ends[0] : ends[-1]].view("<u8").reshape(-1, bloom.WORDS)
    return bloom.BloomFilter(blocks["server"].to_numpy(), words, p)
