import numpy as np
import pyarrow as pa
import pytest

from mpcflow.runtime.exchange.scatter import Scatter

ROWS = 5000


@pytest.mark.parametrize(
    "rows",
    [
        np.r_[np.arange(ROWS), 0, 0, 77, ROWS - 1],
        np.r_[np.arange(1, ROWS), 77, 77],
        np.arange(ROWS).repeat(3),
        np.arange(0, ROWS, 2),
    ],
    ids=["a few copies", "copies and a row left out", "many copies", "half"],
)
def test_each_server_gets_its_rows_in_order(rows):
    servers = np.random.default_rng(0).integers(5, size=len(rows), dtype=np.int32)
    scatter = Scatter((0, 2, 5))
    scatter.add(pa.table({"n": range(ROWS), "text": map(str, range(ROWS))}), rows, servers)
    got = []
    for parcel in scatter.outbox().parcels.values():
        (block,), (starts,) = parcel.blocks.tables, parcel.starts
        assert block["text"].to_pylist() == list(map(str, block["n"].to_pylist()))
        got += [each.tolist() for each in np.split(block["n"].to_numpy(), starts[1:-1])]
    assert got == [sorted(rows[servers == server]) for server in range(5)]
