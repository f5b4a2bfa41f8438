import numpy as np
import pyarrow as pa
import pytest

from mpcflow.compute.sizes import bytes_between, row_bytes, table_bytes
from mpcflow.compute.tables import take

PAIR = pa.struct([("a", pa.int16()), ("b", pa.string())])
COLUMNS = [
    (pa.array([1, None, 3], pa.int32()), [4, 4, 4]),
    (pa.array([True, None, False]), [1, 1, 1]),
    (pa.nulls(3), [0, 0, 0]),
    (pa.array(["ab", "", "é"]), [6, 4, 6]),
    (pa.array(["ab", None, "é"], pa.large_string()), [6, 4, 6]),
    (pa.array(["ab", None, "é"], pa.string_view()), [6, 4, 6]),
    (pa.array(["ab", None, "ab"]).dictionary_encode(), [6, 4, 6]),
    (pa.array([[1, 2], None, []], pa.list_(pa.int64())), [20, 4, 4]),
    (pa.array([["a"], ["bc", None], []], pa.list_(pa.string_view())), [9, 14, 4]),
    (pa.array([{"a": 1, "b": "x"}, None, {"a": None, "b": ""}], PAIR), [7, 6, 6]),
    (pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())), [10, 4, 4]),
    (pa.RunEndEncodedArray.from_arrays([2, 3], ["a", "bc"]), [5, 5, 6]),
]


@pytest.mark.parametrize(
    ("values", "sizes"), COLUMNS, ids=lambda each: str(getattr(each, "type", ""))
)
def test_bytes_are_those_of_the_values_however_they_are_chunked(values, sizes):
    for column in (values, pa.chunked_array([values[:1], values[:0], values[1:]])):
        table = pa.table({"x": column})
        assert np.broadcast_to(row_bytes(table), 3).tolist() == sizes
        assert table_bytes(table) == sum(sizes)
        assert bytes_between(table, np.array([0, 2, 2, 3])).tolist() == [
            sum(sizes[:2]),
            0,
            sizes[2],
        ]


@pytest.mark.parametrize(
    "values", [values for values, _ in COLUMNS], ids=lambda each: str(each.type)
)
def test_take_keeps_every_type(values):
    taken = take(pa.table({"x": values}), np.array([2, 0, 0]), np.array([False, False, True]))
    assert taken["x"].type == values.type
    assert taken["x"].to_pylist() == [values[2].as_py(), values[0].as_py(), None]
