import datetime as dt
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from mpcflow.base.errors import MpcflowError
from mpcflow.formats.tables import FORMATS, as_schema, from_arrow, to_arrow

COLUMNS = {
    "int64": pa.array([2**62 + 1, None, -3]),
    "uint64": pa.array([2**64 - 1, None, 0], pa.uint64()),
    "int8": pa.array([1, 2, 3], pa.int8()),
    "float64": pa.array([float("nan"), None, -0.0]),
    "float32": pa.array([float("nan"), None, 0.1], pa.float32()),
    "float16": pa.array([1.5, None, 2.0], pa.float16()),
    "bool": pa.array([True, None, False]),
    "string": pa.array(["a", None, ""]),
    "large_string": pa.array(["a", None, ""], pa.large_string()),
    "string_view": pa.array(["a", None, ""], pa.string_view()),
    "binary": pa.array([b"a\0", None, b""]),
    "fixed_binary": pa.array([b"ab", None, b"cd"], pa.binary(2)),
    "dictionary": pa.array(["b", None, "a"]).dictionary_encode(),
    "decimal": pa.array([Decimal("1.10"), None, Decimal("-99.99")], pa.decimal128(7, 2)),
    "date": pa.array([dt.date(2020, 1, 2), None, dt.date(1, 1, 1)]),
    "time": pa.array([1, None, 86399], pa.time32("s")),
    "seconds": pa.array([1, None, 2], pa.timestamp("s")),
    "zoned": pa.array([1, None, 10**18 + 1], pa.timestamp("ns", "Europe/Paris")),
    "duration": pa.array([1, None, 2], pa.duration("ns")),
    "list": pa.array([[2**62 + 1, None], None, []]),
    "matrix": pa.array([[1, None], None, [3, 4]], pa.list_(pa.int32(), 2)),
    "struct": pa.array([{"a": 1, "b": ["x"]}, None, {"a": None, "b": None}]),
    "map": pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int32())),
    "null": pa.nulls(3),
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_comes_back_unchanged(name, format):
    table = pa.table({name: COLUMNS[name]})
    back = to_arrow(from_arrow(table, format), like=table.schema)
    assert back.schema.equals(table.schema, check_metadata=True)
    assert repr(back.to_pylist()) == repr(table.to_pylist())


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["int64", "uint64", "float64", "string", "list", "struct", "date"])
def test_common_types_need_no_hint(name, format):
    table = pa.table({name: COLUMNS[name]})
    back = to_arrow(from_arrow(table, format))
    assert back.schema == table.schema
    assert repr(back.to_pylist()) == repr(table.to_pylist())


@pytest.mark.parametrize("format", ["pandas", "polars", "numpy"])
def test_no_rows_keep_their_columns(format):
    table = pa.table(COLUMNS).slice(0, 0)
    assert to_arrow(from_arrow(table, format), like=table.schema).schema == table.schema


def test_a_hint_never_changes_a_value():
    like = pa.schema({"x": pa.int8(), "s": pa.struct({"a": pa.int64()})})
    for values in ([1.5], [300], ["1"], [True], np.array([1.5])):
        assert to_arrow({"x": values}, like=like)["x"].type != pa.int8()
    assert to_arrow({"s": [{"a": 1, "b": 2}]}, like=like).to_pylist() == [{"s": {"a": 1, "b": 2}}]


def test_rows_may_differ_in_their_keys():
    assert to_arrow([{"a": 1}, {"b": "x"}]).to_pydict() == {"a": [1, None], "b": [None, "x"]}
    assert to_arrow([]).num_columns == 0


def test_only_a_named_index_becomes_columns():
    frame = pd.DataFrame({"k": ["a", "b", "a"], "v": [1, 2, 3]})
    assert to_arrow(frame.groupby("k").sum()).to_pydict() == {"k": ["a", "b"], "v": [4, 2]}
    assert to_arrow(frame[frame.v > 1]).column_names == ["k", "v"]


def test_a_function_may_change_what_it_is_given():
    table = pa.table({"x": [1, 2], "t": pa.array([1, 2], pa.timestamp("s"))})
    from_arrow(table, "numpy")["x"] += 1
    frame = from_arrow(table, "pandas")
    frame.loc[0, ["x", "t"]] = None
    assert table["x"].to_pylist() == [1, 2]


def test_streams_and_batches_are_tables():
    table = pa.table({"x": [1, 2]})
    for value in (table.to_batches()[0], table.to_reader(), pl.LazyFrame({"x": [1, 2]})):
        assert to_arrow(value) == table


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (3, "not int"),
        ([1], "each row must be a dict"),
        ({"x": 1}, "'x' must be a list"),
        ({"x": [1, "a"]}, "'x' has no one Arrow type"),
        ({"x": [2**53 + 1, 0.5]}, "'x' has no one Arrow type"),
        ({"x": [1], "y": []}, "differ in length"),
    ],
)
def test_what_is_no_table_is_refused(value, message):
    with pytest.raises(MpcflowError, match=message):
        to_arrow(value)


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(MpcflowError, match="pip install polars"):
        from_arrow(pa.table({"x": [1]}), "polars")


def test_schemas_take_types_in_any_spelling():
    given = {"a": int, "b": "string", "c": np.float32, "d": list[str], "e": "decimal(9, 2)"}
    expected = [pa.int64(), pa.string(), pa.float32(), pa.list_(pa.string()), pa.decimal128(9, 2)]
    assert as_schema(given).types == expected
    for wrong in ({"a": "integer-ish"}, {"a": None}, {"a": object}, {}, "other"):
        with pytest.raises(MpcflowError, match="schema"):
            as_schema(wrong)
