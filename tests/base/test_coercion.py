import pyarrow as pa
import pytest

from mpcflow.base.coercion import arithmetic_type, common_type, lossless_type
from mpcflow.base.plain_types import plain

I8, I16, I32, I64 = pa.int8(), pa.int16(), pa.int32(), pa.int64()
F32, F64, TEXT, DATE = pa.float32(), pa.float64(), pa.string(), pa.date32()
DEC, MS, UTC = pa.decimal128, pa.timestamp("ms"), pa.timestamp("s", "UTC")


@pytest.mark.parametrize(
    ("a", "b", "common", "arithmetic", "lossless"),
    [
        (I8, I64, I64, I64, I64),
        (pa.uint8(), I8, I16, I16, I16),
        (pa.uint64(), I8, DEC(20, 0), DEC(20, 0), DEC(20, 0)),
        (I32, F32, F64, F32, F64),
        (I64, F64, F64, F64, None),
        (pa.float16(), F32, F64, F32, F32),
        (I64, DEC(4, 1), DEC(21, 1), DEC(20, 1), DEC(20, 1)),
        (DEC(38, 0), DEC(5, 4), pa.decimal256(42, 4), DEC(38, 4), None),
        (DATE, pa.date64(), pa.date64(), DATE, DATE),
        (DATE, MS, MS, MS, None),
        (DATE, UTC, None, UTC, None),
        (MS, UTC, None, None, None),
        (pa.time32("s"), pa.time64("ns"), *[pa.time64("ns")] * 3),
        (pa.null(), TEXT, TEXT, TEXT, TEXT),
        (pa.dictionary(I8, TEXT), TEXT, TEXT, TEXT, TEXT),
        (pa.string_view(), TEXT, *[pa.large_string()] * 3),
        (pa.list_(I8), pa.large_list(I32), pa.large_list(I32), pa.large_list(I32), None),
        (pa.list_(I8), pa.list_(pa.null()), pa.large_list(I8), pa.list_(I8), pa.list_(I8)),
        (TEXT, I64, None, None, None),
        (TEXT, pa.binary(), None, None, None),
        (pa.bool_(), I8, None, None, None),
        (DATE, pa.duration("s"), None, None, None),
        (pa.struct({"a": I8}), pa.struct({"b": I8}), None, None, None),
    ],
    ids=str,
)
def test_the_types_in_which_two_meet(a, b, common, arithmetic, lossless):
    for x, y in ((a, b), (b, a)):
        assert common_type(x, y) == common
        assert arithmetic_type(plain(x), plain(y)) == arithmetic
        assert lossless_type(x, y) == lossless
