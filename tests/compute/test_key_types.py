import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.grouping.keys import KeyIndex
from mpcflow.compute.hashing import hash_rows
from mpcflow.compute.key_types import comparable, require_keys

# Two columns, and for each value of the first, the row of the second that it equals.
MATCHES = [
    (
        pa.array([2**53, 2**53 + 1, 2**63 - 1, None]),
        pa.array([2.0**53, 2.0**63, None]),
        [0, -1, -1, 2],
    ),
    (pa.array([2**64 - 1, 2**63, 7], "u8"), pa.array([-1, -(2**63), 7]), [-1, -1, 2]),
    (pa.array([2**64 - 1, 2**63], "u8"), pa.array([2.0**64, 2.0**63]), [-1, 1]),
    (pa.array([0.1, 0.5], "f4"), pa.array([0.1, 0.5]), [-1, 1]),
    (pa.array([Decimal("1.00"), Decimal("1.50")]), pa.array([2, 1]), [1, -1]),
    (pa.array([Decimal("0.1"), Decimal("0.1000000000000000000001")]), pa.array([0.1]), [0, -1]),
    (
        pa.array([dt.date(2020, 1, 1), dt.date(2020, 1, 2), dt.date(9999, 12, 31)]),
        pa.array([dt.datetime(2020, 1, 2, 1), dt.datetime(2020, 1, 1), None], "timestamp[ns]"),
        [1, -1, -1],
    ),
    (
        pa.array([1, 2], pa.timestamp("s", "UTC")),
        pa.array([2000], pa.timestamp("ms", "Asia/Tokyo")),
        [-1, 0],
    ),
    (pa.array([1, 2**62], "duration[s]"), pa.array([0, 10**9], "duration[ns]"), [1, -1]),
    (pa.array(["a", "b"]).dictionary_encode(), pa.array(["b", "a"]).dictionary_encode(), [1, 0]),
    (pa.array(["a", None], pa.string_view()), pa.array(["b", "a"]), [1, -1]),
    (pa.nulls(1), pa.array(["a", None]), [1]),
    (pa.array([[1], [2]], pa.list_(pa.int8())), pa.array([[2.0], [1.5]]), [-1, 0]),
]


@pytest.mark.parametrize(("a", "b", "partners"), MATCHES, ids=lambda x: str(getattr(x, "type", "")))
def test_comparable_keys_are_equal_exactly_when_their_values_are(a, b, partners):
    given = pa.table({"a": a}), pa.table({"b": b})
    left, right = comparable(*given)
    assert left.schema.types == right.schema.types
    assert KeyIndex(right).find(left, nulls_equal=True).tolist() == partners
    assert len(KeyIndex(left).first) == len(a)
    for row, partner in enumerate(partners):
        assert partner < 0 or hash_rows(given[0], 3)[row] == hash_rows(given[1], 3)[partner]


def test_keys_that_cannot_be_compared_are_refused():
    with pytest.raises(MpcflowError, match="'a' is string and column 'b' is int64"):
        comparable(pa.table({"a": ["1"]}), pa.table({"b": [1]}))
    schema = pa.schema({"u": pa.list_(pa.sparse_union([pa.field("n", pa.int8())]))})
    with pytest.raises(MpcflowError, match=r"here: column 'u' .* cannot be a key"):
        require_keys(schema, ["u"], "here")
    with pytest.raises(MpcflowError, match="here: no column 'v'"):
        require_keys(schema, ["v"], "here")
