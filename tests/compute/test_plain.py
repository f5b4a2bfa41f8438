"""Each plain version agrees bit for bit with the compiled loops that it stands in for."""

import numpy as np
import pyarrow as pa
import pytest

from mpcflow.compute.decimals import decimal_numbers
from mpcflow.compute.grouping.keys import KeyIndex, gather
from mpcflow.compute.hashing import hash_rows, hash_to_servers, servers_of
from mpcflow.compute.jit.decorator import compiled_loops
from mpcflow.compute.ordering.order import Order, intervals, least_rows, sort_indices
from mpcflow.compute.tables import true_rows
from mpcflow.runtime.exchange.scatter import _by_server
from tests.compute.test_hashing import DIFFERENT_VALUES, SAME_VALUES
from tests.compute.test_ordering import POOLS

pytestmark = pytest.mark.compiled

EDGES = [2.0**63, -(2.0**63), 2.0**64, 2.0**64 - 2048, -(2.0**63) - 2048, -3.0, 1e300]
KEYS = [
    *POOLS,
    pa.array(EDGES),
    pa.array(np.arange(-50, 50, dtype=np.float16) / 4),
    pa.array(np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 300)),
    pa.array(["é" * n + "z" * (n % 3) for n in range(70)], pa.string()),
    pa.array(["short", "w" * 500, "w" * 500 + "x"], pa.large_string()),
    pa.array([list(range(n)) for n in range(40)]),
    pa.array([b"0123456789abcdef", b"0123456789abcdeg"], pa.uuid()),
]


def agree(function, *args):
    results = []
    for wanted in (False, True):
        with compiled_loops(wanted):
            found = function(*args)
        arrays = found if isinstance(found, tuple) else [found]
        results.append([(array.dtype, array.shape, array.tobytes()) for array in arrays])
    assert results[0] == results[1]


def drawn(pools, rows, rng):
    """Values of each of `pools`, some with nulls, in one or two chunks that are slices."""
    columns = {}
    for i, pool in enumerate(pools):
        nulls = rng.random(rows + 3) < rng.choice([0, 0.2])
        values = pool.take(pa.array(rng.integers(len(pool), size=rows + 3), mask=nulls))[3:]
        cut = rng.choice([0, rows // 2])
        columns[str(i)] = pa.chunked_array([values[:cut], values[cut:]] if cut else [values])
    return pa.table(columns)


@pytest.fixture(params=range(len(KEYS)), ids=lambda number: str(KEYS[number].type))
def cases(request):
    """Two tables of the same types, for keys that start with this one."""
    rng = np.random.default_rng(request.param)
    found = []
    for rows, others in [(0, 0), (1, 0), (9, 1), (300, 0), (300, 0), (300, 2)]:
        pools = [KEYS[request.param], *(KEYS[i] for i in rng.integers(len(KEYS), size=others))]
        found.append((drawn(pools, rows, rng), drawn(pools, rng.choice([1, 5, 64]), rng), rng))
    return found


def test_hashes(cases):
    for table, _, rng in cases:
        p = int(rng.choice([1, 7, 65_536]))
        agree(hash_rows, table, 5)
        agree(hash_to_servers, table, 5, p)
        agree(servers_of, hash_rows(table, 5), p)


def test_hashes_of_every_encoding():
    for column in [*DIFFERENT_VALUES, *(c for same in SAME_VALUES.values() for c in same)]:
        agree(hash_rows, pa.table({"k": column}), 0)


def test_key_indexes_also_when_one_version_builds_and_the_other_probes(cases):
    def use(keys, probe, built_before):
        index = KeyIndex(keys)
        found = [
            each.find(probe, nulls_equal=equal)
            for each in (index, built_before)
            for equal in (False, True)
        ]
        return index.codes, index.first, *found

    for table, other, _ in cases:
        for keys, probe in ((table, other), (other, table)):
            for wanted in (False, True):
                with compiled_loops(wanted):
                    built_before = KeyIndex(keys)
                agree(use, keys, probe, built_before)


def test_sorting_searching_and_minima(cases):
    for table, splitters, rng in cases:
        descending = tuple(bool(flag) for flag in rng.integers(2, size=table.num_columns))
        order = Order(tuple(table.column_names), descending, bool(rng.integers(2)))
        agree(sort_indices, table, order)
        agree(intervals, table, splitters, order)
        groups = min(3, table.num_rows)
        codes = rng.permutation(np.arange(table.num_rows, dtype=np.int32) % 3)
        agree(least_rows, table, order, codes, groups)


@pytest.mark.parametrize("scale", [-30, -2, 0, 2, 9, 23, 40])
@pytest.mark.parametrize(
    ("kind", "digits"),
    [(pa.decimal32, 9), (pa.decimal64, 18), (pa.decimal128, 38), (pa.decimal256, 76)],
)
def test_decimals(kind, digits, scale):
    rng, kind = np.random.default_rng(0), kind(digits, scale)
    starts = [0, 1, 3, 7, 10**15 - 1, 10**15 + 1, *rng.integers(2**62, size=4).tolist()]
    starts += [2**bits + step for bits in (53, 63, 64, 96) for step in (-1, 0, 1)]
    factors = [prime**times for prime in (2, 5, 10) for times in (0, 1, 2, 9, 19, 23, 40)]
    numbers = [sign * a * b for sign in (1, -1) for a in starts for b in factors]
    for most in (2**64, 10**digits):
        fitting = [number for number in numbers if abs(number) < min(most, 10**digits)]
        stored = b"".join(n.to_bytes(kind.byte_width, "little", signed=True) for n in fitting)
        array = pa.Array.from_buffers(kind, len(fitting), [None, pa.py_buffer(stored)])
        agree(decimal_numbers, array[1:])
        agree(decimal_numbers, array[:0])


@pytest.mark.parametrize("rows", [0, 1, 13, 1000])
def test_masks_gathering_and_scattering(rows):
    rng = np.random.default_rng(rows)
    mask = pa.array(rng.random(rows + 9) < 0.5)
    for start in (0, 3, 8):
        agree(true_rows, mask[start : start + rows])
    values = rng.integers(99, size=7, dtype=np.int32)
    agree(gather, values, rng.integers(-1, 7, size=rows, dtype=np.int32))
    for p in (1, 256, 257, 70_000):
        servers = rng.integers(p, size=rows, dtype=np.int32)
        servers.flags.writeable = False
        agree(_by_server, servers, p)
