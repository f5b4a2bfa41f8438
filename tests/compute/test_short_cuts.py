"""Views, packed keys and ascending rows give what Arrow gives for the plain values."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpcflow as mf
from mpcflow.compute.grouping.keys import KeyIndex, factorize
from mpcflow.compute.grouping.packing import packed
from mpcflow.compute.sizes import row_bytes
from mpcflow.compute.tables import take, take_in_order

ROWS = 40_000
SHORT, LONG = ["", "\0", "a", "a\0", "é", "seven77"], ["", None, "twelve bytes", "more than twelve"]
KINDS = pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)


def text(values, kind, seed=0):
    whole = pa.array(values).take(np.random.default_rng(seed).integers(len(values), size=ROWS))
    return pa.chunked_array([whole[:17_000].cast(kind), whole.cast(kind)[17_000:]])


@KINDS
@pytest.mark.parametrize("values", [SHORT, LONG], ids=["short", "long"])
def test_rows_are_taken_and_weighed_as_plain_text(values, kind):
    table, plain = (pa.table({"t": text(values, each)}) for each in (kind, pa.string()))
    rows = np.arange(3, ROWS, 7)
    for taken in (take(table, rows), take_in_order(table, rows)):
        taken.validate(full=True)
        assert taken.cast(plain.schema) == plain.take(rows)
    padded = take(table, rows, rows % 2 == 0).cast(plain.schema)
    assert padded == plain.take(pa.array(rows, mask=rows % 2 == 0))
    assert np.array_equal(row_bytes(table), row_bytes(plain))


def test_a_few_views_do_not_keep_all_the_text():
    table = pa.table({"t": text(LONG, pa.string_view())})
    assert take(table, np.arange(10)).get_total_buffer_size() < 1000


@KINDS
@pytest.mark.parametrize(
    ("values", "step", "fits"), [(SHORT, 1, True), (SHORT, 2**61, False), (LONG, 1, False)]
)
def test_packed_keys_are_grouped_as_any(values, step, fits, kind):
    keys = pa.table({"t": text(values, kind), "n": (np.arange(ROWS) % 5 - 2) * step})
    assert (packed(keys) is not None) == fits
    index = KeyIndex(keys)
    assert all(map(np.array_equal, factorize(keys), (index.codes, index.first)))


@KINDS
def test_parquet_text_with_few_values_is_read_as_it_was_written(kind, tmp_path):
    table = pa.table({"t": text(LONG, kind), "none": pa.nulls(ROWS, kind), "n": np.arange(ROWS)})
    pq.write_table(table, tmp_path / "t.parquet")
    got = mf.read_parquet(tmp_path / "t.parquet").collect(p=3)
    assert got.schema == table.schema
    assert got.to_pydict() == table.to_pydict()
