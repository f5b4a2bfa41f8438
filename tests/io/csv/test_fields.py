import io

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import mpcflow as mf
from mpcflow.io.csv import syntax as csv_syntax
from mpcflow.io.csv.dialect import Dialect
from mpcflow.io.csv.fields import cut

DIALECT = Dialect(",", header=b"a,a")
PIECES = [b'"', b'"', b'""', b'"a,\nb"', b"a", b"seven b", "é".encode(), b",", b",", b"\n", b"\r\n"]


def by_arrow(data, width):
    names = [str(i) for i in range(width)]
    return pyarrow.csv.read_csv(
        io.BytesIO(data + b"\n"),
        pyarrow.csv.ReadOptions(use_threads=False, column_names=names),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )


@pytest.mark.parametrize(("width", "places"), [(1, [0]), (2, [1]), (3, [2, 0])])
def test_any_text_is_refused_or_read_as_arrow_reads_it(width, places):
    rng, read = np.random.default_rng(width), 0
    for _ in range(12_000):
        data = b"".join(rng.choice([*PIECES, b" ", b"\r", b"\xef\xbb\xbf"], rng.integers(1, 10)))
        if (fields := cut(data, DIALECT, width, places)) is not None:
            assert DIALECT.well_quoted(data) == len(data), data
            assert DIALECT.standard(data) == data
            expected = by_arrow(data, width).select(places).columns
            assert [each.to_pylist() for each in fields] == [c.to_pylist() for c in expected], data
            read += 1
    assert read > 50


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_large_file_gives_the_rows_that_duckdb_reads(line_end, tmp_path, monkeypatch):
    rng, path, answers = np.random.default_rng(0), tmp_path / "t.csv", []
    notes = ["", '""', "plain", '"a ""quoted"" word; and more"', '"two\nlines"', '""""', "5' 7"]
    rows = (f"{i};{notes[n]};{i / 8}" for i, n in enumerate(rng.integers(len(notes), size=60_000)))
    path.write_bytes(line_end.join(["id;note;x", *rows]).encode())
    monkeypatch.setattr(csv_syntax, "cut", lambda *args: answers.append(cut(*args)) or answers[-1])
    expected = duckdb.read_csv(str(path), sep=";", allow_quoted_nulls=False).to_arrow_table()
    flow = mf.read_csv(path, decimal=".")
    assert flow.collect().equals(expected)
    assert flow.select("note").collect().equals(expected.select(["note"]))
    assert answers
    assert None not in answers
