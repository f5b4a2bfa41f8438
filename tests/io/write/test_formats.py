import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpcflow as mf
from mpcflow.io.write.formats import Csv, Parquet
from tests.helpers import assert_same_rows, duck
from tests.io.scans import whole
from tests.io.write.tables import contents, write

AT = dt.datetime(2024, 5, 1, 6, 30, 0, 123456)


def only_file(folder):
    (file,) = folder.iterdir()
    return file


@pytest.mark.parametrize("wrap", [lambda s: [s, s], lambda s: {"a": {"b": [s]}}])
def test_nested_strings_that_repeat_are_small(tmp_path, wrap):
    words = np.random.default_rng(0).choice([c * 40 for c in "abcdefgh"], 20_000).tolist()
    table = pa.table({"x": list(map(wrap, words))})
    write(table, tmp_path / "t")
    pq.write_table(table, tmp_path / "arrow")
    assert only_file(tmp_path / "t").stat().st_size < 1.2 * (tmp_path / "arrow").stat().st_size


@pytest.mark.parametrize("codec", ["zstd", "gzip", "lz4", "brotli", "uncompressed"])
def test_the_codec_and_plain_encodings(tmp_path, codec):
    mf.range(5000).write_parquet(tmp_path, compression=codec, encoding="plain", p=1)
    chunk = pq.read_metadata(only_file(tmp_path)).row_group(0).column(0)
    assert (chunk.compression, set(chunk.encodings)) == (codec.upper(), {"PLAIN", "RLE"})
    with pytest.raises(mf.MpcflowError, match="compression is 'zip'"):
        Parquet("zip")


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("partition_by", [None, "k"])
def test_categories_outgrow_their_index(tmp_path, p, partition_by):
    kind = pa.dictionary(pa.int8(), pa.string())
    names = [[f"{side}{i}" for i in range(100)] for side in "ab"]
    table = pa.table({"c": pa.chunked_array([pa.array(n, kind) for n in names]), "k": [1] * 200})
    write(table, tmp_path, p=p, partition_by=partition_by)
    assert list(pd.read_parquet(tmp_path)["c"]) == names[0] + names[1]


@pytest.mark.parametrize("partition_by", [None, "k"])
def test_ordered_categories_keep_their_order(tmp_path, partition_by):
    def sizes(indices, names):
        return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int8()), names, ordered=True)

    order = ["small", "medium", "large"]
    column = pa.chunked_array([sizes([1, 0], order[::2]), sizes([2, 1], order)])
    write({"c": column, "k": [1] * 4}, tmp_path, partition_by=partition_by)
    back = pd.read_parquet(tmp_path)["c"]
    assert list(back) == ["large", "small", "large", "medium"]
    assert (list(back.cat.categories), back.cat.ordered) == (order, True)
    write({"c": pa.nulls(1, pa.string()), "k": [1]}, tmp_path, mode="append")
    with pytest.raises(mf.MpcflowError, match="column 'c' is string"):
        write({"c": ["huge"], "k": [1]}, tmp_path, mode="append")


def test_csv_reads_back(tmp_path, cluster):
    table = pa.table(
        {
            'a "b", c': ["", None, 'say "hi", ok', "two\nlines\r\n", " é ", "#x\\"],
            "n": [1, None, -(2**62), 4, 5, 6],
            "x": [1.0, None, -2.0, 0.0, 3.0, 4.0],
            "flag": [True, None, False, True, True, True],
            "day": [AT.date()] * 6,
            "at": [AT, None, *[AT] * 4],
            "zoned": pa.array([AT] * 6, pa.timestamp("us", "Europe/Paris")),
        }
    )
    run = mf.from_data(table).write_csv(tmp_path, p=2, client=cluster)
    assert run.to_arrow().equals(table)
    in_utc = table.set_column(6, "zoned", table["zoned"].cast(pa.timestamp("us", "UTC")))
    assert whole(mf.read_csv(tmp_path)).equals(in_utc)
    by_duckdb = duck(f"select * from read_csv('{tmp_path}/*.csv', allow_quoted_nulls=false)")
    assert by_duckdb.cast(table.schema).equals(table)
    frame = pd.concat(pd.read_csv(file, parse_dates=["at"]) for file in sorted(tmp_path.iterdir()))
    assert list(frame.iloc[2:, 0]) == table[0].to_pylist()[2:]
    assert frame["at"].iloc[0] == AT


@pytest.mark.parametrize("values", [[None, 1, None], [None, "a", "", None], [Decimal("1.50")]])
def test_csv_of_one_column(tmp_path, values):
    table = pa.table({"v": values})
    assert mf.from_data(table).write_csv(tmp_path, p=1).to_arrow().equals(table)
    assert len(duck(f"select * from read_csv('{tmp_path}/*.csv', header=true)")) == len(values)
    assert len(pd.read_csv(only_file(tmp_path), skip_blank_lines=False)) == len(values)


def test_a_csv_row_of_nulls_is_kept(tmp_path):
    table = pa.table({"s": [None, "x"], "n": [None, 1]})
    write(table, tmp_path, format=Csv())
    assert whole(mf.read_csv(tmp_path)) == table == duck(f"from '{tmp_path}/*.csv'")
    assert len(pd.read_csv(only_file(tmp_path))) == 2


def test_a_run_reads_partitioned_csv_back(tmp_path):
    table = pa.table({"k": ["1", "2"], "at": [AT, AT], "n": [1, None]})
    run = mf.from_data(table).write_csv(tmp_path, partition_by=["k", "at"], p=1)
    assert run.to_arrow().equals(table)


def test_csv_has_the_same_modes(tmp_path):
    write({"k": [1, 2], "a": ["x", "y"], "b": [1, 2]}, tmp_path, format=Csv(), partition_by="k")
    write({"b": [3], "a": ["z"], "k": [1]}, tmp_path, format=Csv(), mode="append")
    write({"b": [4], "a": ["w"], "k": [2]}, tmp_path, format=Csv(), mode="overwrite_partitions")
    expected = pa.table({"a": ["x", "z", "w"], "b": [1, 3, 4], "k": [1, 1, 2]})
    assert_same_rows(whole(mf.read_csv(tmp_path)), expected, ordered=True)
    assert_same_rows(duck(f"select * from '{tmp_path}/**/*.csv'"), expected)
    before = contents(tmp_path)
    for table, format, message in [
        ({"k": [1], "a": ["x"]}, Csv(), "a column 'b'"),
        ({"k": [1], "a": ["x"], "b": [[1]]}, Csv(), "CSV cannot hold column 'b'"),
        (expected, Parquet(), "no files to read"),
    ]:
        with pytest.raises(mf.MpcflowError, match=message):
            write(table, tmp_path, format=format, mode="append")
    assert contents(tmp_path) == before
