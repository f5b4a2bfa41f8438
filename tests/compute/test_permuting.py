import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from mpcflow.compute.permuting import permute
from mpcflow.runtime.exchange.blocks import Tables

ROWS = 5000
NUMBERS = np.arange(ROWS)
TABLE = pa.table(
    {
        "int8": NUMBERS.astype(np.int8),
        "half": NUMBERS.astype(np.float16),
        "date": pa.array(NUMBERS.astype(np.int32), pa.date32()),
        "float": NUMBERS / 3,
        "decimal": pa.array([Decimal(-i) / 4 for i in range(ROWS)], pa.decimal128(20, 2)),
        "flag": NUMBERS % 3 == 0,
        "text": [f"{i}é"[: i % 7] * (i % 9) for i in range(ROWS)],
        "blank": [""] * ROWS,
        "one": [b"12345678" if i == 7 else b"" for i in range(ROWS)],
        "holes": pa.array(NUMBERS, mask=NUMBERS % 5 == 0),
        "nulls": pa.nulls(ROWS),
        "lists": [[i] for i in range(ROWS)],
    }
)


@pytest.mark.parametrize("cuts", [[0, ROWS], [0, 1, 777, ROWS]])
@pytest.mark.usefixtures("both_versions")
def test_permuting_chunks_equals_taking(cuts):
    chunked = pa.concat_tables([TABLE[:3], TABLE[:0], TABLE[3:4000], TABLE[4000:]])
    places = np.random.default_rng(0).permutation(ROWS)
    pieces = permute(chunked, places, cuts)
    assert [piece.num_rows for piece in pieces] == np.diff(cuts).tolist()
    for piece in pieces:
        piece.validate(full=True)
    assert pa.concat_tables(pieces).equals(TABLE.take(np.argsort(places)))


@pytest.mark.parametrize("columns", [["float", "text"], TABLE.column_names])
def test_a_pickled_slice_leaves_its_parent_behind(columns):
    table = TABLE.select(columns)
    pickled = pickle.dumps(Tables([table[10:20]] * 3))
    assert len(pickled) < table.nbytes / 20
    assert pickle.loads(pickled).tables == [table[10:20]] * 3


def test_tables_arrive_aligned():
    buffers = []
    pickled = pickle.dumps(Tables([TABLE.select(["float"])]), 5, buffer_callback=buffers.append)
    shifted = [memoryview(bytearray(b" " + bytes(buffer)))[1:] for buffer in buffers]
    (table,) = pickle.loads(pickled, buffers=shifted).tables
    assert table["float"].chunk(0).to_numpy().flags.aligned
    assert table["float"].equals(TABLE["float"])
