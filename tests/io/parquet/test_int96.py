import datetime as dt

import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow.io.parquet import int96
from tests.io.scans import whole

OLD = {"use_deprecated_int96_timestamps": True, "store_schema": False}
NEAR = dt.datetime(2024, 5, 1, 1, 2, 3, 456789)
FAR = [dt.datetime(9999, 12, 31, 23, 59, 59, 999999), dt.datetime(1, 1, 1), None]


def test_far_years_do_not_wrap(stored, tmp_path):
    for name, values in {"a": [NEAR], "b": FAR}.items():
        nested = [{"l": [value]} for value in values]
        stored({"t": values, "s": nested}, f"{name}.parquet", row_group_size=1, **OLD)
    flow = mf.read_parquet(tmp_path)
    assert whole(flow).to_pylist() == [{"t": t, "s": {"l": [t]}} for t in [NEAR, *FAR]]
    assert flow.filter(mf.col("t") > NEAR).collect(p=2)["t"].to_pylist() == FAR[:1]


def test_nanoseconds_are_kept(stored):
    values = pa.array([1_000_000_001, -1], pa.timestamp("ns"))
    assert whole(mf.read_parquet(stored({"t": values}, **OLD)))["t"].combine_chunks() == values


def test_a_far_year_that_the_probe_missed_is_an_error_with_its_remedy(stored, monkeypatch):
    monkeypatch.setattr(int96, "_PROBED_ROWS", 2)
    file = stored({"t": [NEAR] * 5 + FAR}, **OLD)
    with pytest.raises(mf.MpcflowError, match=r"'t' .*data.parquet.*types="):
        whole(mf.read_parquet(file))
    assert whole(mf.read_parquet(file, types={"t": "timestamp[us]"}))["t"].to_pylist()[5:] == FAR


def test_nanoseconds_beside_far_years_are_dropped_only_if_asked(stored, tmp_path):
    stored({"t": pa.array([1001], pa.timestamp("ns"))}, "a.parquet", **OLD)
    stored({"t": FAR}, "b.parquet", **OLD)
    with pytest.raises(mf.MpcflowError, match=r"a.parquet.*types="):
        whole(mf.read_parquet(tmp_path))
    read = whole(mf.read_parquet(tmp_path, types={"t": "timestamp[us]"}))
    assert read["t"].to_pylist() == [dt.datetime(1970, 1, 1, microsecond=1), *FAR]
