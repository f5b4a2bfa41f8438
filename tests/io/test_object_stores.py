import gzip
import os

import pytest

import mpcflow as mf
from mpcflow.io.write.publishing import Folder
from tests.io.scans import whole
from tests.io.write.tables import write


def test_workers_write_and_read_a_bucket(s3, bucket, cluster):
    fs, url = bucket
    cluster.run(lambda: os.environ.update(AWS_EC2_METADATA_DISABLED="true"))
    options = {"storage_options": s3, "p": 2, "client": cluster}
    mf.range(10).with_columns(k=mf.col("id") % 2).write_parquet(
        url + "/t", partition_by="k", **options
    )
    fs.invalidate_cache()
    assert len(fs.find(url)) == 4
    odd = mf.read_parquet(url + "/t", storage_options=s3).filter(mf.col("k") == 1)
    with pytest.raises(mf.MpcflowError, match="already has files"):
        odd.write_parquet(url + "/t", **options)
    odd.write_parquet(url + "/t", overwrite=True, **options)
    back = mf.read_parquet(url + "/t/*.parquet", storage_options=s3).collect(p=3)
    assert back.to_pydict() == {"id": [1, 3, 5, 7, 9], "k": [1] * 5}
    fs.invalidate_cache()
    assert len(fs.find(url)) == 1


def test_a_failed_write_leaves_the_bucket_as_it_was(s3, bucket):
    fs, url = bucket
    mf.range(4).write_parquet(url + "/t", storage_options=s3, p=1)
    before = fs.find(url)

    def fail_last(part, server):
        return part if server.index == 0 else 1 / 0

    failing = mf.range(9).map_partitions(fail_last, schema="same")
    with pytest.raises(mf.MpcflowError, match="division by zero"):
        failing.write_parquet(url + "/t", overwrite=True, storage_options=s3, p=2)
    fs.invalidate_cache()
    assert fs.find(url) == before


def test_text_in_a_bucket(s3, bucket, large):
    fs, url = bucket
    fs.pipe(url + "/a.csv", b"n,s\n" + b"".join(b"%d,x\n" % n for n in range(600)))
    fs.pipe(url + "/b.json.gz", gzip.compress(b'{"n": 1}\n'))
    assert mf.read_csv(url, storage_options=s3).collect(p=3)["n"].to_pylist() == list(range(600))
    assert mf.read_json(url + "/b.json.gz", storage_options=s3).collect(p=2).num_rows == 1
    with pytest.raises(mf.MpcflowError, match=r"no file or folder s3://.*/c.csv"):
        mf.read_csv(url + "/c.csv", storage_options=s3)


def test_modes_in_a_bucket_whose_path_looks_like_a_pattern(s3, bucket, monkeypatch):
    fs, url = bucket
    table, options = url + "/d[1]", {"storage_options": s3, "partition_by": "k"}
    write({"k": [9], "n": [9]}, url + "/d1", **options)
    run = mf.from_data({"k": [1, 2], "n": [1, 2]}).write_parquet(table, p=1, **options)
    assert run.to_arrow()["n"].to_pylist() == [1, 2]
    with monkeypatch.context() as killed:
        killed.setattr(Folder, "_remove", lambda self, names: None)
        write({"k": [1], "n": [3]}, table, mode="append", **options)
    with pytest.raises(mf.MpcflowError, match="has not finished"):
        mf.read_parquet(table, storage_options=s3)
    write({"k": [1], "n": [3]}, table, mode="append", **options)
    write({"k": [2], "n": [4]}, table, mode="overwrite_partitions", **options)
    assert whole(mf.read_parquet(table, storage_options=s3))["n"].to_pylist() == [1, 3, 4]
    fs.invalidate_cache()
    assert len(fs.find(url)) == 4


def test_folder_markers_are_no_files(s3, bucket):
    fs, url = bucket
    for marker in ("t", "t_$folder$", "t/k=1_$folder$"):
        fs.pipe_file(f"{url}/{marker}", b"")
    options = {"storage_options": s3, "partition_by": "k"}
    write({"k": [1], "n": [1]}, url + "/t", **options)
    fs.pipe_file(f"{url}/t/k=1", b"")
    with pytest.raises(mf.MpcflowError, match="already has files"):
        write({"k": [1], "n": [2]}, url + "/t", **options)
    write({"k": [1], "n": [2]}, url + "/t", mode="append", **options)
    assert whole(mf.read_parquet(url + "/t", storage_options=s3))["n"].to_pylist() == [1, 2]


def test_no_permission_to_delete_is_refused_before_the_run(s3, bucket, monkeypatch):
    fs, url = bucket

    def denied(path):
        raise PermissionError("Access Denied")

    with monkeypatch.context() as patch:
        patch.setattr(fs, "rm_file", denied)
        failing = mf.range(3).map_partitions(lambda part: 1 / 0, schema="same")
        with pytest.raises(mf.MpcflowError, match="no permission to delete"):
            failing.write_parquet(url + "/t", storage_options=s3, p=1)
    assert mf.range(3).write_parquet(url + "/t", storage_options=s3, p=1).to_arrow().num_rows == 3
