"""Finding and fetching files in an object store."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpcflow as mf
from tests.io.scans import whole


def parquet(columns, **options):
    pq.write_table(pa.table(columns), sink := io.BytesIO(), **options)
    return sink.getvalue()


@pytest.mark.parametrize("columns", [None, ["c3", "c20"]])
def test_a_file_takes_a_few_requests(s3, bucket, monkeypatch, columns):
    fs, url = bucket
    table = pa.table({f"c{i}": range(i, 20_000 + i) for i in range(30)})
    fs.pipe(url + "/a.parquet", parquet(table, row_group_size=2000))
    flow = mf.read_parquet(url, columns=columns, storage_options=s3)
    requests, call = [], type(fs)._call_s3
    monkeypatch.setattr(
        type(fs), "_call_s3", lambda *args, **kwargs: requests.append(args) or call(*args, **kwargs)
    )
    assert whole(flow, 1) == table.select(columns or table.column_names)
    assert 1 <= len(requests) <= 3


def test_objects_that_stand_for_folders_are_ignored(s3, bucket):
    fs, url = bucket
    for marker in ("b", "b_$folder$", "b/d=1", "b/d=1_$folder$"):
        fs.pipe_file(f"{url}/{marker}", b"")
    fs.call_s3("put_object", Bucket=url[5:], Key="b/d=1/")
    fs.pipe_file(url + "/b/d=1/p.parquet", parquet({"n": [1]}))
    for path in ("", "/b", "/b/", "/b/*", "/*", "/b/*/*.parquet"):
        flow = mf.read_parquet(url + path, storage_options=s3)
        assert flow.collect(p=1).to_pydict() == {"n": [1], "d": [1]}, path
        assert not flow.plan(1).to_dict()["notes"]


def test_a_name_that_exists_is_no_pattern(s3, bucket):
    fs, url = bucket
    fs.pipe_file(url + "/d[1]/p[2].parquet", parquet({"n": [1]}))
    fs.pipe_file(url + "/d1/p2.parquet", parquet({"n": [2]}))
    for path in ("/d[1]", "/d[1]/p[2].parquet"):
        assert mf.read_parquet(url + path, storage_options=s3).collect(p=1)["n"].to_pylist() == [1]


def test_an_object_rewritten_at_the_same_size_is_refused(s3, bucket):
    fs, url = bucket
    fs.pipe_file(url + "/a.parquet", parquet({"n": [1]}))
    plans = [mf.read_parquet(url + path, storage_options=s3).plan(1) for path in ("", "/a.parquet")]
    assert [plan.run().to_arrow().num_rows for plan in plans] == [1, 1]
    fs.pipe_file(url + "/a.parquet", parquet({"n": [2]}))
    for plan in plans:
        with pytest.raises(mf.MpcflowError, match=r"a\.parquet has changed"):
            plan.run()
