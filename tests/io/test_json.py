import datetime as dt
import gzip
import json
import math
from decimal import Decimal

import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow.io.json import MAX_DEPTH
from tests.io.scans import reader_of, whole

LONG = "12345678901234567890123"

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


@pytest.mark.parametrize("form", ["%s\n", "[%s]"])
@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        ("1.10", str, "1.10"),
        ("1E400", "large_string", "1E400"),
        (LONG, str, LONG),
        ('{"x": [1.10, true, null, "é"]}', str, '{"x": [1.10, true, null, "é"]}'),
        (f"[1.10, {LONG}]", list[str], ["1.10", LONG]),
        ('{"x": -0.50}', pa.struct({"x": pa.string()}), {"x": "-0.50"}),
        (LONG, "decimal(30, 2)", Decimal(LONG)),
        (f"0.{LONG}", "decimal(30, 25)", Decimal(f"0.{LONG}")),
        (
            f'[1.10, "2.5", {LONG}]',
            "list<decimal(30, 2)>",
            list(map(Decimal, ["1.1", "2.5", LONG])),
        ),
        (LONG, float, float(LONG)),
    ],
)
def test_a_declared_type_gets_the_number_as_written(saved, form, value, kind, expected):
    for other in ("0.5", "NaN"):
        path = saved(form % f'{{"a": {value}, "b": {other}}}', "data.json")
        assert whole(mf.read_json(path, types={"a": kind}))["a"].to_pylist() == [expected]


def nested(depth):
    return '{"a": ' + "[" * (depth - 1) + "1" + "]" * (depth - 1) + "}"


@pytest.mark.parametrize("form", ['{"b": 1}\n%s\n', '[{"b": 1},\n%s]', '{"b":\n1} %s'])
@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 5000, 500_000])
def test_deep_nesting_is_refused(saved, form, depth):
    with pytest.raises(mf.MpcflowError, match=f"line 2: .* more than {MAX_DEPTH} deep"):
        mf.read_json(saved(form % nested(depth), "data.json"), types={"a": str})


def test_nesting_up_to_the_limit_is_sent_between_workers(saved, cluster):
    row = json.loads(nested(MAX_DEPTH)) | {"s": '\\"' + "[" * 99}
    flow = mf.read_json(saved(lines([row]), "data.json")).shuffle("s")
    assert flow.collect(p=2, client=cluster).to_pylist() == [row]


@pytest.mark.parametrize(("stored", "types"), [(2, None), (None, None), (None, {"d": int})])
def test_rows_that_lack_a_partition_column_take_their_folders_value(saved, tmp_path, stored, types):
    saved('{"x": 10}\n', "d=1/a.json")
    saved(lines([{"x": 20, "d": stored}]), "d=2/a.json")
    assert whole(mf.read_json(tmp_path, types=types)).to_pydict() == {"x": [10, 20], "d": [1, 2]}


@pytest.mark.parametrize("rows", [2, 2000])
def test_an_empty_column_does_not_decide_the_type(saved, large, tmp_path, rows):
    for name in ("1.json", "3.json"):
        saved('{"b": null}\n' * rows, name)
    saved('{"b": 7}\n', "2.json")
    assert whole(mf.read_json(tmp_path))["b"].drop_null().to_pylist() == [7]
