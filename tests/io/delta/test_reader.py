import datetime as dt
import json
import random
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import mpcflow as mf
from tests.io.filters import check_skipping, random_rows
from tests.io.scans import whole

KINDS = [
    pa.bool_(),
    pa.int8(),
    pa.int64(),
    pa.float32(),
    pa.float64(),
    pa.decimal128(4, 1),
    pa.decimal128(38, 18),
    pa.string(),
    pa.date32(),
    pa.timestamp("us"),
    pa.timestamp("us", "UTC"),
]


def edit_log(table, change):
    """Pass each action of the log through `change`, as another engine might have written it."""
    for file in (table / "_delta_log").glob("*.json"):
        actions = [json.loads(line) for line in file.read_text().splitlines()]
        for action in actions:
            change(action)
        file.write_text("\n".join(map(json.dumps, actions)))


def test_versions_removed_files_and_added_columns(tmp_path):
    write_deltalake(
        tmp_path, pa.table({"k": ["a b/%", "é", None], "n": [1, 2, 3]}), partition_by="k"
    )
    first = mf.read_delta(tmp_path)
    DeltaTable(tmp_path).delete("n = 2")
    late = pa.table({"k": ["é"], "n": [4], "late": [True]})
    write_deltalake(tmp_path, late, mode="append", schema_mode="merge")
    DeltaTable(tmp_path).create_checkpoint()
    for p in (1, 5):
        assert mf.read_delta(tmp_path).sort("n").collect(p=p).to_pydict() == {
            "k": ["a b/%", None, "é"],
            "n": [1, 3, 4],
            "late": [None, None, True],
        }
    for flow in (first, mf.read_delta(tmp_path, version=0)):
        assert flow.sort("n").plan(3).run().to_arrow()["n"].to_pylist() == [1, 2, 3]
    with pytest.raises(mf.MpcflowError, match="no version 9: 2 is its last"):
        mf.read_delta(tmp_path, version=9)


def test_files_that_the_log_rules_out_are_not_opened(tmp_path):
    for day, n in [(1, 10), (2, 20), (2, 30)]:
        rows = pa.table({"day": [day], "n": [n], "s": ["x"]})
        write_deltalake(tmp_path, rows, partition_by="day", mode="append")
    for file in tmp_path.glob("day=*/*.parquet"):
        if pq.ParquetFile(file).read()["n"].to_pylist() != [30]:
            file.unlink()
    wanted = (mf.col("day") == 2) & (mf.col("n") != 10) & (mf.col("n") > 5) & (mf.col("n") > 25)
    assert mf.read_delta(tmp_path).filter(wanted).collect(p=2)["n"].to_pylist() == [30]
    with pytest.raises(mf.MpcflowError, match=r"day=1/.*is not there"):
        mf.read_delta(tmp_path).filter(mf.col("day") == 1).collect(p=2)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_skipping_by_the_log_changes_no_answer(tmp_path, kind):
    rng = random.Random(str(kind))
    rows = random_rows(rng, kind, 24).append_column("file", [[i // 2 for i in range(24)]])
    write_deltalake(tmp_path, rows, partition_by="file")
    assert check_skipping(rng, mf.read_delta(tmp_path), kind, tries=12)


def test_files_without_statistics_and_with_sparks_timestamps(tmp_path):
    far = dt.datetime(9999, 12, 31, tzinfo=dt.UTC)
    write_deltalake(tmp_path, rows := pa.table({"t": [far, None]}))
    (file,) = tmp_path.glob("*.parquet")
    pq.write_table(rows, file, use_deprecated_int96_timestamps=True, store_schema=False)
    edit_log(tmp_path, lambda a: a.get("add", {}).update(stats=None, size=file.stat().st_size))
    flow = mf.read_delta(tmp_path)
    assert whole(flow) == rows
    assert flow.filter(mf.col("t") >= far).collect(p=2).num_rows == 1


@pytest.mark.parametrize(
    ("setting", "feature"),
    [
        ({"delta.enableDeletionVectors": "true"}, "deletionVectors"),
        ({"delta.columnMapping.mode": "name"}, "columnMapping"),
    ],
)
def test_features_that_change_what_files_mean_are_refused(tmp_path, setting, feature):
    write_deltalake(tmp_path, pa.table({"n": [1]}), configuration=setting)
    with pytest.raises(mf.MpcflowError, match=f"cannot read .* uses .*{feature}"):
        mf.read_delta(tmp_path)
    with pytest.raises(mf.MpcflowError, match=feature):
        mf.from_data({"n": [2]}).write_delta(tmp_path, mode="append", p=1)


def test_what_is_no_table_is_refused(tmp_path, monkeypatch):
    with pytest.raises(mf.MpcflowError, match=r"no Delta table at .*nothing"):
        mf.read_delta(tmp_path / "nothing")
    assert not (tmp_path / "nothing").exists()
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(mf.MpcflowError, match="`delta` extra"):
        mf.read_delta(tmp_path)
