"""Each compiled loop of the operators gives the bits that its plain version gives."""

import copy

import numpy as np
import pyarrow as pa
import pytest

from mpcflow.compute.jit.decorator import compiled_loops
from mpcflow.operators import sums
from mpcflow.operators.aggregate import states
from mpcflow.operators.band import local as band
from mpcflow.operators.components import local as components
from mpcflow.operators.join import index, routers
from mpcflow.operators.matrices import local as matrices
from mpcflow.operators.multiway import layout, loops
from mpcflow.operators.multiway import local as multiway
from mpcflow.operators.multiway.query import Query

pytestmark = pytest.mark.compiled

SIZES = (0, 1, 2, 7, 300)
INTEGERS = np.array([0, 1, -1, 2**63 - 1, -(2**63), 2**32, 2**32 - 1, -(2**32), 2**62])
FLOATS = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1e308, 5e-324])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def bits(value):
    if isinstance(value, np.ndarray):
        if value.dtype == float:  # which NaN comes of two is the processor's choice
            value = np.where(np.isnan(value), np.nan, value)
        return value.dtype, value.shape, value.tobytes()
    return [bits(each) for each in value] if isinstance(value, tuple | list) else value


def agreed(function, *args):
    results = []
    for wanted in (False, True):
        with compiled_loops(wanted):
            results.append(function(*copy.deepcopy(args)))
    assert bits(results[0]) == bits(results[1])
    return results[0]


def codes_below(rng, groups, size, least=0):
    return rng.integers(least, groups, size, dtype=np.int32)


def awkward_floats(rng, size):
    values = rng.normal(size=size) * 10.0 ** rng.integers(-3, 9, size)
    return np.where(rng.random(size) < 0.02, rng.choice(FLOATS, size), values)


@pytest.mark.parametrize("keep_empty", [False, True])
def test_ranges(rng, monkeypatch, keep_empty):
    monkeypatch.setattr(index, "BATCH_ROWS", 8)
    for size in SIZES:
        begins = codes_below(rng, 100, size)
        ends = begins + rng.choice(np.array([0, 0, 1, 2, 8, 21], np.int32), size)
        agreed(lambda *bounds: list(index.ranges(*bounds, keep_empty)), begins, ends)


def test_sorting_by_code(rng):
    for size in SIZES:
        agreed(index.sort_by_code, codes_below(rng, 9, size), 11)


def test_dropping_repeats(rng):
    def dropped(codes, enough):
        routers._drop_repeats(codes, 5, enough)
        return codes

    for size in SIZES:
        for enough in (1, 2):
            agreed(dropped, codes_below(rng, 5, size, -1), enough)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("shapes", [[[3, 1], [1, 1], [5, 1]], [[2, 3], [1, 4], [1, 1]]])
def test_dealing(rng, shapes, side):
    shapes = np.array(shapes)
    grids = routers.Grids(shapes, rng.permutation(shapes.prod(axis=1).sum()), side)
    for size in SIZES:
        for least in (-2, -1, 0):
            chosen, otherwise = codes_below(rng, 3, size, least), codes_below(rng, 99, size)
            agreed(grids.deal, chosen, rng.integers(grids.lines), otherwise)


@pytest.mark.parametrize("width", [1, 2, 4])
def test_exact_sums(rng, width):
    for size in SIZES:
        for limbs in (
            rng.choice(INTEGERS, (size, width)),
            rng.integers(-(2**63), 2**63, (size, width)),
        ):
            carry = codes_below(rng, 3, size, -2)
            agreed(sums.add_by_group, limbs, carry, codes_below(rng, 5, size), 6)
            agreed(sums.add_running, limbs, carry)


def test_moments(rng):
    for size in SIZES:
        for least in (0, 1):
            counts, codes = rng.integers(least, 4, size), codes_below(rng, 20, size)
            means, squares = awkward_floats(rng, size), rng.random(size)
            agreed(states._merge_moments, counts, means, squares, codes, 21)


def test_components(rng):
    for size in SIZES:
        agreed(components._least_connected, *codes_below(rng, 400, (2, size)), 400)
    for path in (np.arange(999), np.arange(999)[::-1], rng.permutation(999)):
        path = path.astype(np.int32)
        assert not agreed(components._least_connected, path[1:], path[:-1], 999).any()


def test_bands_whose_ends_round_or_wrap(rng):
    tenths = np.append(np.arange(-30, 30) / 10, [1e308, -1e308, 1e-20, -1e-20, 1e16, 1e16 + 2])
    words = np.append(INTEGERS, np.arange(-9, 9)).view(np.uint64)
    for values, widths in ((tenths, (0, 0.1, 0.3, 1, 1e308)), (words, (0, 3, 2**63, 2**64 - 1))):
        for size in SIZES:
            probes, keys = (np.sort(rng.choice(values, n)) for n in (size, size + 1))
            for within in widths:
                agreed(band._reaches, probes, keys, values.dtype.type(within))


def sparse(rng, values):
    return matrices._Block(*codes_below(rng, 30, (2, len(values))), values, (30, 30))


def test_sparse_products(rng, monkeypatch):
    monkeypatch.setattr(matrices, "BATCH_ROWS", 100)
    for size in SIZES:
        for values in (awkward_floats(rng, size), rng.integers(-(2**29), 2**29, size)):
            blocks = sparse(rng, values), sparse(rng, values)
            agreed(lambda *blocks: list(matrices._sparse_product(*blocks, 1)), *blocks)


@pytest.mark.parametrize(
    ("row", "factor", "fits"),
    [([2**62], 2, False), ([2**62] * 2, 1, False), ([2**62, 2**62, -1], 1, True)],
)
def test_products_that_overflow(row, factor, fits):
    a, b = (
        matrices._Block(*np.zeros((2, len(x)), np.int32), np.array(x), (1, 1)).compressed()
        for x in (row, [factor])
    )
    assert (agreed(matrices._multiply_rows, a, b, 0, 1, 1, True) is not None) == fits


def test_copying_along_a_grid(rng):
    for size in SIZES:
        agreed(layout._copied, codes_below(rng, 9, size), codes_below(rng, 9, 3))


def joined(tables):
    tries = multiway._Tries(Query.of([table.column_names for table in tables]), tables, 1)
    return tries.rows, [places.copy() for places in tries.results()]


@pytest.mark.parametrize(
    "shape", ["ab bc ac", "ab ac ad bc bd cd", "ab bc cd", "abc abd cde", "ab bc de", "a b"]
)
def test_multiway_joins_wherever_the_compiled_walk_takes_over(rng, monkeypatch, shape):
    monkeypatch.setattr(multiway, "_MATCHES", 8)
    monkeypatch.setattr(multiway, "BATCH_ROWS", 50)
    monkeypatch.setattr(index, "BATCH_ROWS", 16)
    for rows, values in ((1, 1), (2, 50), (4, 1), (12, 3), (40, 9)):
        tables = [
            pa.table({name: rng.integers(0, values, rows) for name in atom})
            for atom in shape.split()
        ]
        plain = bits(joined(tables))
        for limit, most in (("NODES", -1), ("CANDIDATES", 0), ("CANDIDATES", 100), ("RESULTS", 60)):
            with monkeypatch.context() as patch:
                patch.setattr(multiway, f"_MOST_PLAIN_{limit}", most)
                assert bits(joined(tables)) == plain


def test_combining_more_choices_than_an_integer_counts():
    def combined(offsets, out):
        return loops.combine(found, 0, offsets, out), offsets, out

    found = np.tile(np.array([5, 2**30], np.uint32), (2, 3, 1))
    agreed(combined, np.array([0, 7, 2**30 - 9]), np.zeros((3, 10), np.uint32))


def test_a_hub_costs_the_plain_walk_no_more_than_its_edges(monkeypatch):
    spokes = np.arange(1, 2001)
    ends = np.append(spokes, 0 * spokes), np.append(0 * spokes, spokes)
    monkeypatch.setattr(multiway, "_MOST_PLAIN_CANDIDATES", 10 * len(spokes))
    monkeypatch.delattr(loops, "walk")
    assert joined([pa.table(ends, list(names)) for names in ("ab", "bc", "ac")])[1] == []
