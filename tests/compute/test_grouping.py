import math
from decimal import Decimal
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpcflow.compute.grouping import keys as grouping
from mpcflow.compute.grouping.keys import KeyIndex, factorize, null_keys

VALUES = {
    pa.int64(): [0, 1, -1, 2**63 - 1, -(2**63)],
    pa.uint8(): [0, 3, 255],
    pa.bool_(): [True, False],
    pa.float32(): [0.0, -0.0, math.nan, -math.nan, 1.5],
    pa.decimal128(30, 1): [Decimal(0), Decimal("0.1"), Decimal(10**25)],
    pa.string(): ["", "a", "a\0", "12345678", "123456789", "123456780"],
    pa.string_view(): ["", "a", "long enough to lie elsewhere"],
    pa.dictionary(pa.int8(), pa.string()): ["x", "y"],
    pa.null(): [],
    pa.list_(pa.string()): [[], [None], ["a"], ["b"], ["a", "b"]],
    pa.list_(pa.list_(pa.float64())): [[[]], [[0.0]], [[-0.0]], [[0.0], None]],
    pa.struct({"a": pa.int8(), "b": pa.string()}): [{"a": 1}, {"b": ""}, {}, {"a": 1, "b": ""}],
    pa.map_(pa.string(), pa.int8()): [[], [("a", 1)], [("a", None)]],
}


@st.composite
def two_tables(draw):
    kinds = draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=3))
    rows = st.lists(st.tuples(*(st.sampled_from([None, *VALUES[k]]) for k in kinds)), max_size=12)
    schema = pa.schema((str(i), kind) for i, kind in enumerate(kinds))

    def chunk():
        dicts = [dict(zip(schema.names, row, strict=True)) for row in draw(rows)]
        return pa.Table.from_pylist(dicts, schema).slice(draw(st.integers(0, 1)))

    return [pa.concat_tables(chunk() for _ in range(draw(st.integers(1, 2)))) for _ in "ab"]


def check_against_a_dict(keys, probe):
    def spelled(table):
        return [repr(row).replace("-0.0", "0.0") for row in table.to_pylist()]

    numbers = {}
    codes = [numbers.setdefault(key, len(numbers)) for key in spelled(keys)]
    index = KeyIndex(keys)
    assert index.codes.tolist() == codes
    assert index.first.tolist() == [codes.index(code) for code in numbers.values()]
    found = np.array([numbers.get(key, -1) for key in spelled(probe)])
    nulls = [None in row.values() for row in probe.to_pylist()]
    assert null_keys(probe).tolist() == nulls
    assert index.find(probe, nulls_equal=True).tolist() == found.tolist()
    assert index.find(probe, nulls_equal=False).tolist() == np.where(nulls, -1, found).tolist()


@settings(max_examples=150)
@given(two_tables())
def test_keys_are_numbered_by_first_appearance_and_found_again(tables):
    check_against_a_dict(*tables)


@settings(max_examples=100)
@given(two_tables())
def test_keys_stay_apart_when_their_hashes_collide(tables):
    real = grouping._hashed_words
    with mock.patch.object(grouping, "_hashed_words", lambda columns: real(columns) % 2):
        check_against_a_dict(*tables)


@pytest.mark.parametrize("step", [1, 1000, 2**40])
@pytest.mark.usefixtures("both_versions")
def test_a_table_that_has_to_grow(step):
    rng = np.random.default_rng(0)
    values = np.concatenate([np.zeros(500_000, int), rng.integers(-50_000, 50_000, 200_000)]) * step
    nulls = rng.random(len(values)) < 0.01
    index = KeyIndex(pa.table({"k": pa.array(values, mask=nulls)}))
    marked = np.where(nulls, 2**62, values)
    assert np.array_equal(index.first, np.sort(np.unique(marked, return_index=True)[1]))
    assert np.array_equal(marked[index.first][index.codes], marked)
    probe = np.arange(-60_000, 60_000) * step
    found = index.find(pa.table({"k": pa.chunked_array(np.split(probe, 3))}), nulls_equal=True)
    assert np.array_equal(found >= 0, np.isin(probe, marked))
    assert np.array_equal(marked[index.first][found[found >= 0]], probe[found >= 0])


def test_rows_with_no_key_columns_are_one_group():
    codes, first = factorize(pa.table({"a": [1, 2]}).select([]))
    assert (codes.tolist(), first.tolist()) == ([0, 0], [0])
