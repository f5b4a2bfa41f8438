import datetime as dt
import gzip
import json
import math

import pyarrow as pa
import pytest

import mpcflow as mf
from tests.io.scans import reader_of, whole

ROWS = [
    {"id": 2**62 + 1, "day": "2024-01-31", "tags": [], "at": None},
    {"id": 2, "day": "2024-02-01", "tags": ["é", "],{"], "at": {"x": 1.5, "on": "2024-01-31"}},
]


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


FORMS = {
    "lines": lines,
    "lines with gaps": lambda rows: "\ufeff" + lines(rows).replace("\n", "\r\n\r\n"),
    "array": json.dumps,
    "indented array": lambda rows: json.dumps(rows, indent=2, ensure_ascii=False),
    "indented objects": lambda rows: "\n".join(json.dumps(row, indent=2) for row in rows),
    "utf-16": lambda rows: json.dumps(rows).encode("utf-16"),
    "gzip": lambda rows: gzip.compress(lines(rows).encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_read_the_same_in_every_form(saved, form):
    flow = mf.read_json(saved(FORMS[form](ROWS), "data.json"))
    assert whole(flow).to_pylist() == ROWS
    assert reader_of(flow).rows == 2


@pytest.mark.parametrize("form", FORMS)
def test_a_large_file_is_split(saved, large, form):
    flow = mf.read_json(saved(FORMS[form](ROWS * 200), "data.json"))
    assert whole(flow, 7).to_pylist() == ROWS * 200
    assert reader_of(flow).rows is None


def test_files_and_rows_may_differ_in_their_fields(saved, tmp_path):
    saved('{"a": 1, "s": {"x": 1}}\n{"b": null}\n', "1.jsonl")
    saved('[{"a": 0.5, "b": "x", "s": {"y": true}}]', "2.json")
    saved("[]", "3.json")
    assert whole(mf.read_json(tmp_path)).to_pydict() == {
        "a": [1.0, None, 0.5],
        "s": [{"x": 1, "y": None}, None, {"x": None, "y": True}],
        "b": [None, None, "x"],
    }


def test_numbers_that_python_writes(saved):
    rows = [{"x": math.nan, "s": "NaN"}, {"x": -math.inf, "s": None}, {"x": 1.0, "s": "a"}]
    assert repr(whole(mf.read_json(saved(lines(rows)))).to_pylist()) == repr(rows)


def test_types_settle_a_column(saved):
    path = saved(lines([{"n": 1, "x": 1, "day": "2024-01-31"}, {"n": 2**64 - 1, "x": "a"}]))
    table = whole(mf.read_json(path, types={"day": "date", "x": str, "n": "uint64", "z": int}))
    assert table.column_names == ["n", "x", "day", "z"]
    assert table.to_pylist()[0] == {"n": 1, "x": "1", "day": dt.date(2024, 1, 31), "z": None}
    assert table["n"].type == pa.uint64()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n\n{"a": "x"}\n{"a": 2}\n', "data.json, line 3: .*types="),
        ('[\n{"a": 1},\n{"a": [1]}\n]', "line 3: .*types="),
        ('{"a": 1}\n{"a": 2,}\n', "line 2: this is not valid JSON"),
        ('{"a": 1}\n{"a": 2', "line 2: this is not valid JSON"),
        ('{"a": 1}\nnull\n', "line 2: each row must be a JSON object"),
        ("[1, 2]", "line 1: each row must be a JSON object"),
        ('[{"a": 1},\n{"a": 2}', "does not end well"),
        ('[{"a": 1}]\n[{"a": 2}]', "does not end well"),
        ('{"a": 1, "a": 2}\n', "line 1: "),
        ('{"a": 0.5}\n{"a": 9007199254740993}\n', "line 2: 9007199254740993 .* rounded"),
        ('{"a": [123456789012345678901234]}\n', "line 1: .*types="),
        ("[]", "no columns"),
    ],
)
def test_a_refusal_names_its_cause(saved, text, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mf.read_json(saved(text, "data.json"))


@pytest.mark.parametrize("late", [{"a": 0.5}, {"a": 1, "b": 2}])
def test_a_late_surprise_is_never_dropped(saved, large, late):
    path = saved(lines(late if n == 1000 else {"a": n} for n in range(4000)), "data.json")
    with pytest.raises(mf.MpcflowError, match=r"data.json, line 1001: .*types="):
        whole(mf.read_json(path))
    assert whole(mf.read_json(path, types={"a": float, "b": int})).num_rows == 4000
