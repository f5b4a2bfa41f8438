"""What the tests of writing share."""

import pyarrow as pa
import pyarrow.dataset as ds

import mpcflow as mf
from mpcflow.io.write.destination import Destination
from tests.helpers import duck
from tests.io.scans import whole


def write(table, folder, p=1, **options):
    """Write without running a flow. The rows are dealt to `p` servers."""
    table = pa.table(table)
    destination = Destination(folder, table.schema, p, **options)
    share = -(-len(table) // p)
    try:
        parts = [
            x for i in range(p) for x in destination.writer(i, [table.slice(i * share, share)])
        ]
    except BaseException:
        destination.abort()
        raise
    destination.commit(parts)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def by_mpcflow(folder):
    return whole(mf.read_parquet(folder))


def by_duckdb(folder):
    return duck(f"select * from read_parquet('{folder}/**/*.parquet')")


def by_pyarrow(folder):
    return ds.dataset(folder, partitioning="hive").to_table()


READERS = (by_mpcflow, by_duckdb, by_pyarrow)


def rows(table, *names):
    return sorted(zip(*(table[name].to_pylist() for name in names), strict=True), key=repr)


def assert_all_read(folder, expected):
    expected = pa.table(expected)
    for read in READERS:
        got = read(folder)
        assert sorted(got.column_names) == sorted(expected.column_names), read.__name__
        assert rows(got, *expected.column_names) == rows(expected, *expected.column_names)
