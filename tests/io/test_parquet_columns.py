import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpcflow as mf
from mpcflow.io import parquet_groups
from mpcflow.io.parquet_columns import decoder
from mpcflow.io.parquet_pages import Pages
from mpcflow.io.snappy import Malformed
from tests.io.scans import reader_of, whole

ROWS = 70_003
RNG = np.random.default_rng(0)
TEXTS = pa.array([f"user-{n}" for n in RNG.zipf(1.05, ROWS)])
TABLE = pa.table(
    {
        "signed": RNG.integers(-(1 << 22), 1 << 22, ROWS),
        "unsigned": RNG.integers(1 << 22, size=ROWS).astype(np.uint64) + np.uint64(1 << 63),
        "narrow": (np.arange(ROWS, dtype=np.int32) // 3 - 99),
        "few": np.where(np.arange(ROWS) % 5000 < 2500, 7, RNG.integers(300, size=ROWS)),
        "same": np.full(ROWS, 5),
        "float": np.append(RNG.random(ROWS - 2), [-0.0, np.inf]).astype(np.float32),
        "double": RNG.integers(5000, size=ROWS) / 100,
        "day": pa.array(RNG.integers(9999, size=ROWS, dtype=np.int32)).cast(pa.date32()),
        "text": TEXTS,
        "large": TEXTS.cast(pa.large_string()),
        "bytes": [RNG.bytes(n) for n in RNG.integers(40, size=ROWS)],
        "words": np.array(["", "a", "długie słowo " * 9])[np.arange(ROWS) * 3 // ROWS],
    }
)
REQUIRED = pa.schema(field.with_nullable(False) for field in TABLE.schema)


def by_arrow(**options):
    return lambda table, path: pq.write_table(table, path, **options)


WRITERS = {
    "pages of version 1": by_arrow(data_page_version="1.0"),
    "pages of version 2": by_arrow(data_page_version="2.0"),
    "no dictionary": by_arrow(use_dictionary=False, write_page_checksum=True),
    "a dictionary that fills up": by_arrow(dictionary_pagesize_limit=9000, data_page_size=9000),
    "required": lambda table, path: pq.write_table(table.cast(REQUIRED), path),
    "required, version 1": lambda table, path: pq.write_table(
        table.cast(REQUIRED), path, data_page_version="1.0"
    ),
    "duckdb": lambda table, path: duckdb.from_arrow(table).write_parquet(str(path)),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path, compression="snappy"),
}


def decoded(path, leaf, *batches):
    parquet = pq.ParquetFile(path)
    field = parquet.schema_arrow.field(leaf)
    with pa.OSFile(str(path)) as source:
        chunk = parquet.metadata.row_group(0).column(leaf)
        column = decoder(Pages(source, chunk, field.nullable), field.type)
        return pa.chunked_array([column.read(rows) for rows in batches])


@pytest.fixture
def decoded_rows(monkeypatch):
    """The sizes of the batches that Arrow was spared."""
    sizes = []

    class Counted:
        def __init__(self, *args):
            self._decoder = decoder(*args)

        def read(self, rows):
            values = self._decoder.read(rows)
            sizes.append(rows)
            return values

    monkeypatch.setattr(parquet_groups, "decoder", Counted)
    monkeypatch.setattr(parquet_groups, "_BATCH_ROWS", 25_000)
    return sizes


@pytest.mark.parametrize("writer", WRITERS)
def test_the_values_are_those_written(writer, tmp_path):
    WRITERS[writer](TABLE, path := tmp_path / "t.parquet")
    for leaf, column in enumerate(TABLE.columns):
        assert decoded(path, leaf, 1, 30_000, ROWS - 30_001).cast(column.type).equals(column)
        with pytest.raises(Malformed):
            decoded(path, leaf, ROWS + 1)


def test_keys_line_up_with_the_columns_that_arrow_reads(decoded_rows, tmp_path):
    text = TABLE["signed"].cast(pa.string())
    table = pa.table({"text": text, "n": TABLE["signed"], "in": TABLE.to_struct_array()})
    pq.write_table(table, path := tmp_path / "t.parquet")
    assert whole(mf.read_parquet(path), 7, tasks=1).equals(table)
    assert sum(decoded_rows) == 2 * ROWS
    assert whole(mf.read_parquet(path), 7, columns=["n"]).equals(table.select(["n"]))
    sample = reader_of(mf.read_parquet(path)).sample(["n", "text"], 500, 0).table
    assert sample["n"].cast(pa.string()).equals(sample["text"])


@pytest.mark.parametrize("kind", ["int64", "string"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_arrow_takes_over_at_a_null_that_the_footer_did_not_tell_of(
    version, kind, decoded_rows, tmp_path
):
    table = pa.table({"n": pa.array(np.arange(ROWS), mask=np.arange(ROWS) == ROWS - 9).cast(kind)})
    path = tmp_path / "t.parquet"
    pq.write_table(table, path, write_statistics=False, data_page_version=version)
    assert whole(mf.read_parquet(path), tasks=1).equals(table)
    assert 0 < sum(decoded_rows) < ROWS


@pytest.mark.parametrize("encoding", ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"])
def test_other_encodings_are_left_to_arrow(encoding, tmp_path):
    path = tmp_path / "t.parquet"
    encodings = {"signed": encoding, "text": "DELTA_LENGTH_BYTE_ARRAY", "large": "DELTA_BYTE_ARRAY"}
    pq.write_table(TABLE, path, use_dictionary=False, column_encoding=encodings)
    assert whole(mf.read_parquet(path)).equals(TABLE)


@pytest.mark.parametrize("name", ["signed", "text"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_damaged_pages_are_refused_unless_arrow_reads_the_same(version, name, tmp_path):
    path, rng, refused = tmp_path / "t.parquet", np.random.default_rng(2), 0
    options = {"data_page_size": 1, "write_batch_size": 40, "dictionary_pagesize_limit": 500}
    pq.write_table(TABLE.select([name])[:200], path, data_page_version=version, **options)
    good = path.read_bytes()
    size = pq.read_metadata(path).row_group(0).column(0).total_compressed_size
    for _ in range(600):
        damaged = bytearray(good)
        damaged[4 + rng.integers(size)] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            found = decoded(path, 0, 200)
        except Malformed:
            refused += 1
        else:
            unharmed = found.equals(TABLE[name][:200])
            assert unharmed or found.equals(pq.ParquetFile(path).read().column(0))
    assert refused


def test_a_damaged_file_is_named(tmp_path):
    pq.write_table(TABLE, path := tmp_path / "t.parquet")
    damaged = bytearray(path.read_bytes())
    damaged[100:200] = bytes([0xFF]) * 100
    path.write_bytes(damaged)
    with pytest.raises(mf.MpcflowError, match=r"cannot read .*t\.parquet \(Parquet\)"):
        whole(mf.read_parquet(path))
