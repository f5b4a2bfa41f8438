import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from mpcflow.compute.hashing import hash_rows, hash_to_servers
from tests.helpers import shared

INTEGERS = [getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)]
DECIMALS = [pa.decimal32(9, 2), pa.decimal64(12, 3), pa.decimal128(38, 30), pa.decimal256(76, 50)]
TEXTS = ["", "a", "a\0", "exactly8", "nine long", "é" * 20, None]
DAYS = [dt.datetime(2020, 2, 29), dt.datetime(1901, 1, 1), None]


def hashes(*columns, seed=0):
    return hash_rows(pa.table({str(i): each for i, each in enumerate(columns)}), seed).tolist()


def decimals(texts, kind):
    return pa.array([text and Decimal(text) for text in texts], kind)


@pytest.mark.usefixtures("both_versions")
def test_the_hash_is_the_same_in_every_process_and_release():
    table = pa.table({"n": [0, -1, None], "x": [0.5, math.nan, 2.0], "s": ["", "a", "long enough"]})
    assert [hash_to_servers(table.select([name]), 0, 1000).tolist() for name in "nxs"] == [
        [800, 703, 618],
        [651, 748, 510],
        [211, 616, 309],
    ]
    assert hash_rows(table, 7).tolist() == [
        14057853037940975315,
        2507985381703997997,
        9886184468438826286,
    ]


SAME_VALUES = {
    "whole": [pa.array([5, 0, None]).cast(kind) for kind in (*INTEGERS, "f2", "f4", "f8")]
    + [decimals(["5", "0", None], kind) for kind in DECIMALS],
    "negative": [pa.array([-700], kind) for kind in ("i2", "i8", "f8")]
    + [decimals(["-700"], kind) for kind in (*DECIMALS, pa.decimal128(5, -2))],
    "largest": [pa.array([2**63], "u8"), pa.array([2.0**63]), pa.array([Decimal(2**63)])],
    "fractions": [pa.array([0.1, -2.25])] + [decimals(["0.1", "-2.25"], kind) for kind in DECIMALS],
    "long decimals": [decimals(["1.00000000000000000000001"], kind) for kind in DECIMALS[2:]],
    "zeros": [pa.array([0.0]), pa.array([-0.0])],
    "NaNs": [pa.array(np.array([bits], "u8").view("f8")) for bits in (2**64 - 1, 0x7FF8 << 48)],
    "nulls": [
        pa.nulls(2, kind) for kind in (pa.null(), pa.int8(), pa.string(), pa.list_(pa.int8()))
    ],
    "text": [
        *(pa.array(TEXTS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
        pa.array(TEXTS).dictionary_encode(),
        pa.array(TEXTS).dictionary_encode(null_encoding="encode"),
        pa.array(["first", *TEXTS, "last"]).dictionary_encode()[1:-1],
        pc.run_end_encode(pa.array(["first", *TEXTS]))[1:],
        pa.array(["first", *TEXTS, "and the last"])[1:-1],
        pa.chunked_array([[text] for text in TEXTS], pa.string()),
    ],
    "days": [
        pa.array(DAYS).cast(kind) for kind in ("date32", "date64", "timestamp[s]", "timestamp[ns]")
    ],
    "durations": [pa.array([2], pa.duration("s")), pa.array([2000], pa.duration("ms"))],
    "lists": [
        pa.array([[1, 2], None, [None, 3]], kind)
        for kind in (pa.list_(pa.int8()), pa.list_(pa.float64(), 2), pa.list_view(pa.int64()))
    ],
    "uuids": [pa.array([b"0123456789abcdef"], kind) for kind in (pa.uuid(), pa.binary())],
}


@pytest.mark.parametrize("columns", SAME_VALUES.values(), ids=SAME_VALUES)
def test_equal_values_have_equal_hashes(columns):
    for column in columns[1:]:
        assert hashes(column) == hashes(columns[0]), column.type


DIFFERENT_VALUES = [
    pa.array(TEXTS),
    pa.array([True, False, None]),
    pa.array([0.0, 0.5, math.inf, -math.inf, math.nan, 1e300, None]),
    pa.array([Decimal(10**30 + i) for i in range(-3, 3)]),
    pa.array([[], [None], [1, 2], [2, 1], [1], None]),
    pa.array([[[1], [2]], [[1, 2]], [[1, 2], []]]),
    pa.array([{"a": 1, "b": 2}, {"a": 2, "b": 1}, {"a": None, "b": None}, None]),
    pa.array([[("a", 1)], [("a", 2)], [("b", 1)], [], None], pa.map_(pa.string(), pa.int8())),
    pa.array([(1, 0, 0), (0, 1, 0), (0, 0, 1)], pa.month_day_nano_interval()),
    pa.UnionArray.from_sparse(
        pa.array([0, 1, 0], "i1"), [pa.array([1, 1, 2]), pa.array(list("xxx"))]
    ),
    pa.UnionArray.from_dense(
        pa.array([0, 1, 0], "i1"), pa.array([0, 0, 1], "i4"), [pa.array([1, 2]), pa.array(["x"])]
    ),
]


@pytest.mark.parametrize("column", DIFFERENT_VALUES, ids=lambda column: str(column.type))
def test_different_values_have_different_hashes_in_any_slice(column):
    assert len(set(hashes(column))) == len(column)
    assert hashes(column[1:]) == hashes(column)[1:]
    assert hashes(column[:0]) == []


def test_real_files_hash_alike_however_they_are_chunked():
    for path in sorted(shared("parquet").glob("*.parquet")):
        table = pq.read_table(path)
        pieces = pa.Table.from_batches(table.to_batches(max(1, len(table) // 3)), table.schema)
        assert np.array_equal(hash_rows(pieces, 1), hash_rows(table, 1)), path.name


def test_the_order_of_columns_counts():
    assert hashes([1], [2]) != hashes([2], [1])


def chi_square(servers, cells):
    counts = np.bincount(servers, minlength=cells)
    return ((counts - counts.mean()) ** 2).sum() / counts.mean() / (cells - 1)


@pytest.mark.parametrize("step", [1, 256, 10**9, 2**40])
@pytest.mark.parametrize("kind", [pa.int64(), pa.string()])
def test_sequential_keys_spread_evenly_and_anew_for_each_seed(step, kind):
    table = pa.table({"k": pa.array(np.arange(100_000) * step).cast(kind)})
    first, *others = (hash_to_servers(table, seed, 16) for seed in (0, 1, 2**64))
    assert first.dtype == np.int32
    assert chi_square(hash_to_servers(table, 0, 255), 255) < 1.4
    for other in others:
        assert chi_square(16 * first + other, 256) < 1.4
