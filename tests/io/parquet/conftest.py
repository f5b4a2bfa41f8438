import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture
def stored(tmp_path):
    """`stored(columns, name)` writes a Parquet file and gives its path."""

    def store(columns, name="data.parquet", **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), tmp_path / name, **options)
        return tmp_path / name

    return store
