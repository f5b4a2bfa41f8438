import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.ordering.order import Order, intervals, least_rows, sort_indices
from tests.helpers import duck

TEXTS = ["", "\0", "a", "a\0", "é", "abcdefg", "abcdefg\0", "abcdefgh", "abcdefghi", "x" * 30]
TEXTS += ["x" * 30 + "a", "x" * 29 + "y"]
FLOATS = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1.5, -1.5, 5e-324, 1.0, 1 + 2**-52]
DECIMALS = [Decimal(n) for n in (0, 1, -1, 2**63, -(2**63), 2**64, -(2**64) - 1, 10**27)]
POOLS = [
    pa.array([-128, -1, 0, 127], pa.int8()),
    pa.array([-(2**63), -1, 0, 1, 2, 2**63 - 2, 2**63 - 1]),
    pa.array([0, 1, 2**63, 2**64 - 1], pa.uint64()),
    pa.array([True, False]),
    pa.array(FLOATS),
    pa.array(FLOATS, pa.float32()),
    pa.array(TEXTS),
    pa.array(TEXTS[::-1]).dictionary_encode(),
    pa.array([b"\xff", b"", b"\0", b"\x7f", b"\xff" * 9], pa.large_binary()),
    pa.array([b"ab", b"\xff\0", b"aa"], pa.binary(2)),
    pa.array(DECIMALS, pa.decimal128(38, 2)),
    pa.array([Decimal("-1.5"), Decimal("2.5")], pa.decimal32(5, 1)),
    pa.array([dt.date(1, 1, 1), dt.date(2020, 2, 2)]),
    pa.array([-5, 0, 5], pa.timestamp("ns")),
    pa.array([(1, 0, 0), (0, 31, 0), (0, 29, 1000), (0, 1, 0)], pa.month_day_nano_interval()),
    pa.array([[], [1], [1, None], [1, 2], [-1, 5], [None]]),
    pa.array([["a", "b"], ["a\0"], ["ab"], ["a"], [""], []]),
    pa.array([{"a": "x", "b": 1.0}, {"a": "x", "b": None}, {"a": None, "b": -1.0}, {"a": ""}]),
    pa.nulls(1),
]


@st.composite
def keyed_tables(draw):
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    rows = draw(st.sampled_from([2, 9, 400]))
    columns = {}
    for name in "abc"[: draw(st.integers(1, 3))]:
        pool = draw(st.sampled_from(POOLS))
        nulls = rng.random(rows + 1) < draw(st.sampled_from([0, 0.2]))
        values = pool.take(pa.array(rng.integers(len(pool), size=rows + 1), mask=nulls))
        cut = draw(st.sampled_from([1, 2]))
        columns[name] = pa.chunked_array([c for c in (values[1:cut], values[cut:]) if len(c)])
    descending = [draw(st.booleans()) for _ in columns]
    nulls = draw(st.sampled_from(["first", "last"]))
    return pa.table(columns), Order.of(list(columns), descending, nulls, "test")


def ranks(table, order):
    """Each row's dense rank, by DuckDB."""
    nulls = "first" if order.nulls_first else "last"
    pairs = zip(order.columns, order.descending, strict=True)
    by = ", ".join(f"{name} {'desc' if down else 'asc'} nulls {nulls}" for name, down in pairs)
    numbered = table.append_column("i", pa.array(range(table.num_rows)))
    ranked = duck(f"select dense_rank() over (order by {by}) from t order by i", t=numbered)
    return ranked.column(0).to_numpy()


@settings(max_examples=150)
@given(keyed_tables())
def test_sorting_splitting_and_minima_follow_duckdbs_order(case):
    table, order = case
    rank = ranks(table, order)
    assert sort_indices(table, order).tolist() == np.argsort(rank, kind="stable").tolist()

    for count in (1, 12):
        expected = np.searchsorted(np.sort(rank[:count]), rank, side="right")
        assert intervals(table, table.slice(0, count), order).tolist() == expected.tolist()

    codes = np.arange(len(rank), dtype=np.int32) % 2
    least = np.array([rank[0::2].min(), rank[1::2].min()])
    expected = np.flatnonzero(rank == least[codes])
    assert least_rows(table, order, codes, 2).tolist() == expected.tolist()


@pytest.mark.usefixtures("both_versions")
def test_keys_that_differ_only_in_their_last_bits():
    rng = np.random.default_rng(0)
    keys = rng.choice([-(2**63), 0, 2**62], 50_000) + rng.integers(2**20, size=50_000)
    got = sort_indices(pa.table({"k": keys}), Order.by("k"))
    assert np.array_equal(got, np.argsort(keys, kind="stable"))


@pytest.mark.parametrize("span", [3, 500, 2**40, 2**63 - 1])
@pytest.mark.parametrize("splitters", [1, 63, 1000])
@pytest.mark.usefixtures("both_versions")
def test_many_rows_find_their_interval_among_even_splitters(span, splitters):
    rng = np.random.default_rng(0)
    cuts = np.sort(rng.integers(-span, span, size=splitters))
    keys = np.concatenate([rng.integers(-span, span, size=20_000), cuts, [-(2**63), 2**63 - 1]])
    got = intervals(pa.table({"k": keys}), pa.table({"k": cuts}), Order.by("k"))
    assert np.array_equal(got, np.searchsorted(cuts, keys, side="right"))

    # Behind another column, a row searches only the splitters that it is tied with.
    sides = np.arange(splitters) * 2 // splitters
    firsts = rng.integers(2, size=len(keys))
    rows, bounds = pa.table({"a": firsts, "k": keys}), pa.table({"a": sides, "k": cuts})
    ends = np.searchsorted(sides, [0, 1, 2])
    got = intervals(rows, bounds, Order.by("a").then("k"))
    assert np.array_equal(
        got, np.searchsorted(cuts, keys, "right").clip(*ends[[firsts, firsts + 1]])
    )


@pytest.mark.usefixtures("both_versions")
def test_long_texts_with_shared_prefixes():
    rng = np.random.default_rng(0)
    texts = [
        f"https://{'w' * a}.org/{'ab'[b] * 20}/{c}"
        for a, b, c in rng.integers([40, 2, 500], size=(20_000, 3))
    ]
    got = sort_indices(pa.table({"k": pa.array(texts, pa.string_view())}), Order.by("k"))
    assert got.tolist() == sorted(range(len(texts)), key=texts.__getitem__)


@pytest.mark.parametrize(
    ("keys", "splitters", "expected"),
    [
        (pa.array([1, 2, 3, None], pa.int8()), [300, 2], [0, 1, 1, 2]),
        ([1, 2, 3], [2.5, 1.0], [1, 1, 2]),
        ([2**53 + 3, 2**53 + 4, 2**53 + 5, -(2**53) - 1], [2.0**53 + 4, 0.5], [1, 2, 2, 0]),
        ([2.0**53, np.nan, 0.5], [2**53 + 1], [0, 1, 0]),
        (pa.array([-1, 0, 1], pa.timestamp("ns")), [dt.date.min, dt.date(1970, 1, 1)], [1, 2, 2]),
        (pa.array(["b", "a"]).dictionary_encode(), ["b"], [1, 0]),
        ([None, None], [1], [1, 1]),
        ([1, 2], pa.array([], pa.int64()), [0, 0]),
    ],
)
def test_splitters_of_another_type(keys, splitters, expected):
    got = intervals(pa.table({"k": keys}), pa.table({"k": splitters}), Order.by("k"))
    assert (got.tolist(), got.dtype) == (expected, np.int32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a", "b"], [True], "last"), "one for each of"),
        (("a", "yes", "last"), "descending is 'yes'"),
        (("a", False, "middle"), "'first', 'last'"),
        (([], False, "last"), "a column name"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(MpcflowError, match=message):
        Order.of(*arguments, "sort")
