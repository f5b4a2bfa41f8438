import fsspec
import pyarrow as pa

from mpcflow.io.write.formats import Parquet
from mpcflow.io.write.parts import PartWriter
from tests.io.write.tables import assert_all_read


def test_parts_go_straight_into_a_folder_and_describe_themselves(tmp_path):
    table = pa.table({"k": ["a/b", None, "a/b"], "n": [1, 2, 3]})
    writer = PartWriter(fsspec.filesystem("file"), str(tmp_path), table.schema, ("k",), Parquet())
    parts = writer(0, [table])
    assert [part.values for part in parts] == [("a/b",), (None,)]
    assert [part.size for part in parts] == [(tmp_path / p.name).stat().st_size for p in parts]
    assert parts[0].footer.row_group(0).column(0).statistics.max == 3
    assert_all_read(tmp_path, table)
