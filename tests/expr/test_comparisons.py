import operator
from decimal import Decimal as D
from itertools import permutations

import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow import col, lit
from mpcflow.expr.conditions import conditions_of
from mpcflow.expr.evaluate import Evaluator

WHOLE = [0, 2**24, 2**24 + 1, 2**53, 2**53 + 1, 2**63 - 1]
COLUMNS = [
    pa.array([*WHOLE, -1, -(2**53) - 1, -(2**63), None]),
    pa.array([*WHOLE, 2**63, 2**64 - 1], pa.uint64()),
    pa.array([0, 2**24, 2**24 + 1], pa.int32()),
    pa.array([0.5, 2.0**24, 2.0**53, 2.0**63, -(2.0**53), 2.0**64, 2.0**70, float("inf"), None]),
    pa.array([0.5, 2.0**24, 2.0**53, 2.0**63], pa.float32()),
    pa.array([*map(D, [*WHOLE, 2**70, 2**70 + 1, "0.5", "0.500000000000001"]), None]),
]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
x, y = col("x"), col("y")


def evaluate(expr, **columns):
    table = pa.table(columns)
    return Evaluator(expr._node, table.schema, "test")(table).to_pylist()


def expected(compare, a, b):
    return None if a is None or b is None else compare(a, b)


@pytest.mark.parametrize(
    ("a", "b"), list(permutations(COLUMNS, 2)), ids=lambda each: str(each.type)
)
def test_numbers_of_two_types_compare_exactly(a, b):
    pairs = [(u, v) for u in a.to_pylist() for v in b.to_pylist()]
    left, right = (
        pa.array(v, c.type) for v, c in zip(zip(*pairs, strict=True), (a, b), strict=True)
    )
    for compare in COMPARISONS:
        assert evaluate(compare(x, y), x=left, y=right) == [expected(compare, *p) for p in pairs]
    for v in b.drop_null().to_pylist():
        if a.type == pa.float32() and isinstance(v, D) and v % 1:
            continue  # a fraction is rounded to a float32 column
        for compare in (operator.eq, operator.lt):
            wanted = [expected(compare, u, v) for u in a.to_pylist()]
            assert evaluate(compare(x, v), x=a) == wanted, v
            assert evaluate(compare(lit(v), x), x=a) == [
                expected(compare, v, u) for u in a.to_pylist()
            ]
            for _, symbol, value in conditions_of(compare(x, v)._node, pa.schema({"x": a.type})):
                assert evaluate(eval(f"x {symbol} v", {"x": x, "v": value}), x=a) == wanted
        assert evaluate(x.is_in([v]), x=a) == [expected(operator.eq, u, v) for u in a.to_pylist()]
    matches = sum(bool(expected(operator.eq, *pair)) for pair in pairs)
    for p in (1, 3):
        joined = mf.from_data({"x": a}).join(mf.from_data({"x": b}), "x", strategy="hash")
        assert joined.collect(p=p).num_rows == matches


@pytest.mark.parametrize("kind", [pa.decimal128(5, 2), pa.decimal128(38, 20), pa.float32()])
def test_a_literal_means_what_is_written(kind):
    tenth = pa.array(["0.1"]).cast(kind)
    for expr in (x == 0.1, x == D("0.1"), x.is_in([0.1, 7.0]), x.between(0.1, 0.1), ~(x < 0.1)):
        assert evaluate(expr, x=tenth) == [True], expr


def test_a_list_may_mix_floats_with_integers_that_no_float_holds():
    listed = x.is_in([2**53 + 1, 0.1])
    assert evaluate(listed, x=[2**53, 2**53 + 1]) == [False, True]
    assert evaluate(listed, x=[2.0**53, 0.1]) == [False, True]
    assert evaluate(x.is_in([-1, 2**64 - 1]), x=COLUMNS[1][-2:]) == [False, True]


def test_a_short_decimal_equals_the_float_that_stands_for_it():
    decimals = pa.array([D("0.1"), D("0.10000000000000000001"), D("0.35")])
    assert evaluate(x == y, x=decimals, y=[0.1, 0.1, 0.35]) == [True, False, True]
    assert evaluate(x < y, x=decimals, y=[float("nan")] * 3) == [True] * 3
    assert evaluate(lit(2**53 + 1) > 2.0**53, x=decimals) == [True] * 3
