import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpcflow as mf
from tests.io.scans import parts, reader_of

ROWS, P, MOST = 90_001, 7, 400
RNG = np.random.default_rng(0)
WORDS = np.array(["", "north", "south", "a long way off " * 3])[RNG.integers(4, size=ROWS)]
TABLE = pa.table(
    {
        "even": RNG.integers(-20, 20, ROWS),
        "rare": np.minimum(RNG.zipf(2.5, ROWS), 300).astype(np.uint32),
        "rising": (np.arange(ROWS) // 5000).astype(np.int16),
        "holes": pa.array(RNG.integers(9, size=ROWS), mask=RNG.random(ROWS) < 0.001),
        "word": WORDS,
        "rate": RNG.integers(9, size=ROWS) / 8,
        "day": pa.array(RNG.integers(30, size=ROWS, dtype=np.int32)).cast(pa.date32()),
    }
)


def by_arrow(**options):
    return lambda table, path: pq.write_table(table, path, **options)


WRITERS = {
    "one row group": by_arrow(),
    "small row groups": by_arrow(row_group_size=900, data_page_version="1.0"),
    "small pages": by_arrow(data_page_size=700, write_batch_size=333, row_group_size=40_000),
    "no statistics": by_arrow(write_statistics=False, compression="none"),
    "gzip": by_arrow(compression="gzip", data_page_version="1.0"),
    "duckdb": lambda table, path: duckdb.from_arrow(table).write_parquet(str(path)),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path),
}


def distinct_parts(flow, columns):
    scans = [
        reader_of(flow).scan_distinct(columns, P, run, (), MOST) for run in (range(3), range(3, P))
    ]
    return [table for scan in scans for table in scan.read()]


def firsts(table):
    return list(dict.fromkeys(zip(*table.to_pydict().values(), strict=True)))


def shortened(flow, columns):
    """For each server, whether it was spared rows. All must have their distinct rows, in order."""
    pairs = list(zip(distinct_parts(flow, columns), parts(flow, P, columns=columns), strict=True))
    for found, whole in pairs:
        assert found.schema == whole.schema
        assert firsts(found) == firsts(whole)
        assert len(found) <= MOST or found.equals(whole)
    return [len(found) < len(whole) for found, whole in pairs]


@pytest.mark.parametrize("writer", WRITERS)
def test_each_server_gets_its_distinct_rows_in_order(writer, tmp_path):
    WRITERS[writer](TABLE, path := tmp_path / "t.parquet")
    flow = mf.read_parquet(path)
    names = [name for name in TABLE.column_names if (writer, name) != ("polars", "rate")]
    for columns in [*([name] for name in names), ["word", "holes", "rising"]]:
        assert all(shortened(flow, columns)), columns


def test_categories_partitions_and_missing_columns(tmp_path):
    table = pa.table({"word": pa.array(WORDS).dictionary_encode(), "even": TABLE["even"]})
    for year, part in ((2025, table[:50_000]), (2026, table[50_000:].select(["word"]))):
        (tmp_path / f"year={year}").mkdir()
        pq.write_table(part, tmp_path / f"year={year}" / "t.parquet")
    flow = mf.read_parquet(tmp_path)
    assert all(shortened(flow, ["word", "even", "year"]))
    assert not any(shortened(flow, ["year"]))


@pytest.mark.parametrize(
    "options",
    [{}, {"row_group_size": 300}, {"dictionary_pagesize_limit": 1000, "write_batch_size": 50}],
    ids=["large dictionary", "too many over row groups", "dictionary given up"],
)
def test_from_a_server_with_many_distinct_rows_on_all_rows_are_read(options, tmp_path):
    keys = np.where(np.arange(ROWS) < 4.5 * ROWS / P, TABLE["even"], np.arange(ROWS))
    pq.write_table(pa.table({"k": keys}), path := tmp_path / "t.parquet", **options)
    spared = shortened(mf.read_parquet(path), ["k"])
    assert spared[:3] == [bool(options)] * 3
    assert not any(spared[4:])


def test_other_types_and_codecs_are_read_in_full(tmp_path):
    table = pa.table({"x": TABLE["even"].cast(pa.decimal128(21)), "k": TABLE["even"]})
    pq.write_table(table, path := tmp_path / "t.parquet", compression={"x": "none", "k": "lz4"})
    for name in table.column_names:
        assert not any(shortened(mf.read_parquet(path), [name]))


def test_a_damaged_file_is_named(tmp_path):
    pq.write_table(TABLE.select(["even"]), path := tmp_path / "t.parquet")
    flow, damaged = mf.read_parquet(path), bytearray(path.read_bytes())
    damaged[4:100] = bytes([0xFF]) * 96
    path.write_bytes(damaged)
    with pytest.raises(mf.MpcflowError, match=r"cannot read .*t\.parquet \(Parquet\)"):
        distinct_parts(flow, ["even"])
