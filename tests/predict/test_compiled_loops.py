"""The loops that large jobs compile agree with the plain versions that small jobs run."""

import numpy as np
import pyarrow as pa
import pytest

from mpcflow.compute.jit.decorator import compiled_loops
from mpcflow.compute.sizes import row_bytes
from mpcflow.predict.passes.histograms import add_bytes, add_rows
from mpcflow.predict.passes.lots import by_key, by_number

pytestmark = pytest.mark.compiled


def assert_agree(function, *arguments):
    with compiled_loops(False):
        plain = function(*arguments)
    with compiled_loops(True):
        fast = function(*arguments)
    for a, b in zip(plain, fast, strict=True):
        assert (a.dtype, a.tobytes()) == (b.dtype, b.tobytes())


@pytest.mark.parametrize("ceiling", [1.0, 0.97, 0.3, 0.01, 1e-6])
def test_lots_by_number(ceiling):
    rng = np.random.default_rng(0)
    for first, count in [(0, 1), (0, 4096), (4095, 2), (8192, 4097), (10**10 + 7, 30_000)]:
        for rate in (ceiling, ceiling / 3):
            assert_agree(by_number, int(rng.integers(1 << 62)), first, count, ceiling, rate)


@pytest.mark.parametrize("rate", [1.0, 0.2, 1e-9])
def test_lots_by_key(rate):
    rng = np.random.default_rng(1)
    for count in (1, 8, 1001):
        words = rng.integers(1 << 64, size=count, dtype=np.uint64)
        assert_agree(by_key, words, int(rng.integers(1 << 31)), rate)


@pytest.mark.parametrize("compile_loops", [False, True])
def test_rows_and_bytes_by_bin(compile_loops):
    rng = np.random.default_rng(2)
    text = pa.array(["x" * n for n in rng.integers(30, size=600)])
    column = pa.chunked_array([text[100:300], text[:0], text[300:]])
    bins = rng.integers(7, size=500, dtype=np.int32)
    counts, sums = np.ones(9, np.int64), np.zeros(7, np.int64)
    with compiled_loops(compile_loops):
        add_rows(bins - 1, counts, lowest=-1)
        add_bytes(column, None, bins, sums)
    sizes = np.asarray(row_bytes(pa.table({"text": column})))
    assert counts.tolist() == [1 + np.sum(bins == n) for n in range(9)]
    assert sums.tolist() == [sizes[bins == n].sum() for n in range(7)]
