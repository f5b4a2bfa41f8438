"""A Bloom filter lets all its keys pass, and hardly any other."""

import numpy as np
import pyarrow as pa
import pytest

from mpcflow.compute import bloom
from mpcflow.compute.hashing import hash_rows, servers_of
from mpcflow.compute.jit.decorator import compiled_loops


@pytest.mark.parametrize(("keys", "p"), [(0, 3), (2, 64), (20_000, 1), (20_000, 7)])
def test_it_has_no_false_negatives_and_few_false_positives(keys, p):
    hashes = hash_rows(pa.table({"k": np.arange(200_000)}), 0)
    held = hashes[:keys]
    parts = [bloom.part_of(held[servers_of(held, p) == server]) for server in range(p)]
    servers = np.arange(p).repeat([len(part) for part in parts])
    known = bloom.BloomFilter(servers, np.concatenate(parts), p)
    passed = known.may_hold(hashes)
    assert np.array_equal(passed[:keys], np.arange(keys))
    assert len(passed) - keys < 100
    with compiled_loops(True):
        assert np.array_equal(known.may_hold(hashes), passed)
