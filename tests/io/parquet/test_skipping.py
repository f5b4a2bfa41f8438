"""Skipping files and row groups never changes an answer."""

import datetime as dt
import random
from decimal import Decimal

import pyarrow as pa
import pytest

import mpcflow as mf
from tests.io.filters import VALUES, check_skipping, random_rows

# These have no statistics that Arrow can use, or meet their literals in another type.
NEVER_SKIPPED = {pa.float16(), pa.binary(1), pa.time32("s"), pa.duration("ms")}
NO_FOLDERS = (pa.types.is_float16, pa.types.is_time, pa.types.is_duration)


@pytest.mark.parametrize("kind", VALUES, ids=str)
def test_row_groups_of_every_type(stored, kind):
    rng = random.Random(str(kind))
    options = {"row_group_size": 2, "store_decimal_as_integer": kind == pa.decimal128(4, 1)}
    flow = mf.read_parquet(stored(random_rows(rng, kind, 40), **options))
    assert bool(check_skipping(rng, flow, kind)) == (kind not in NEVER_SKIPPED)


@pytest.mark.parametrize(
    "kind",
    [k for k in VALUES if "binary" not in str(k) and not any(test(k) for test in NO_FOLDERS)],
    ids=str,
)
def test_partitions_of_every_type(tmp_path, kind):
    rng = random.Random(str(kind))
    rows = random_rows(rng, kind, 12)
    mf.from_data(rows).write_parquet(tmp_path, partition_by="x", p=1)
    assert check_skipping(rng, mf.read_parquet(tmp_path), kind, tries=12)


@pytest.mark.parametrize(
    "kinds",
    [
        (pa.int8(), pa.int64()),
        (pa.uint32(), pa.int32()),
        (pa.int32(), pa.float64()),
        (pa.float32(), pa.float64()),
        (pa.decimal128(4, 1), pa.float64()),
        (pa.decimal128(4, 1), pa.decimal128(38, 18)),
        (pa.timestamp("s"), pa.timestamp("ns")),
        (pa.string(), pa.large_string()),
        (pa.string(), pa.dictionary(pa.int8(), pa.string())),
    ],
    ids=str,
)
def test_files_that_differ_in_type(stored, tmp_path, kinds):
    rng = random.Random(str(kinds))
    for i, kind in enumerate(kinds):
        stored(random_rows(rng, kind, 20), f"{i}.parquet", row_group_size=2)
    assert check_skipping(rng, mf.read_parquet(tmp_path), *kinds)


def test_numbers_read_as_text_are_not_judged_as_numbers(stored):
    flow = mf.read_parquet(stored({"x": [9, 10]}), types={"x": "string"})
    assert flow.filter(mf.col("x") < "9").collect(p=1)["x"].to_pylist() == ["10"]


def test_the_hour_that_a_zone_has_twice(tmp_path):
    hours = [dt.datetime(2023, 11, 5, hour, tzinfo=dt.UTC) for hour in (5, 6)]
    rows = {"t": pa.array(hours, pa.timestamp("us", "America/New_York")), "n": [5, 6]}
    mf.from_data(rows).write_parquet(tmp_path, partition_by="t", p=1)
    later = mf.read_parquet(tmp_path).filter(mf.col("t") > hours[0])
    assert later.collect(p=2)["n"].to_pylist() == [6]


def test_a_decimal_beside_doubles(stored, tmp_path):
    stored({"x": [Decimal("0.1")]}, "a.parquet")
    stored({"x": [0.1, 0.2]}, "b.parquet")
    assert mf.read_parquet(tmp_path).filter(mf.col("x") == 0.1).collect(p=2).num_rows == 2
