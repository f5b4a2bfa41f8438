import datetime as dt
import pickle

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.binding import bind
from mpcflow.expr.builder import col, lit, when
from mpcflow.expr.evaluate import Evaluator
from mpcflow.expr.terms import columns_of, conjunction, conjuncts, renamed
from tests.io.filters import VALUES

a, b, c = map(col, "abc")
SCHEMA = pa.schema({"a": pa.int8(), "b": pa.int64(), "c": pa.string()})


def different_terms():
    values = [1, 1.0, True, "1", b"1", 0.0, -0.0, float("nan"), None, [1], dt.date(1970, 1, 2)]
    scalars = [pa.scalar(1, pa.int8()), pa.scalar(None, pa.int8()), pa.scalar(bytes(16), pa.uuid())]
    exprs = [
        *map(lit, [*values, *scalars, "a"]),
        *(a, b, a + b, b + a, a - b, (a + b) + c, a + (b + c), when(a, b), when(a, b).otherwise(c)),
        *(a.is_in([*range(500), last, *range(500)]) for last in (0, 1)),
        *(a.is_in(pa.array([word]).dictionary_encode()) for word in "xy"),
        *(a.cast(kind) for kind in ("int8", "int16", pa.timestamp("s"), pa.timestamp("s", "UTC"))),
        *(a.call("round", ndigits=digits) for digits in (1, 1.0, True)),
        *(a.call("round", options=pc.RoundOptions(digits)) for digits in (1, 2)),
    ]
    return [expr._node for expr in exprs]


def test_terms_are_equal_just_when_their_content_is():
    terms = different_terms()
    assert len(set(terms)) == len(terms)
    assert terms == different_terms()
    assert lit(1)._node == lit(pa.scalar(1))._node


@pytest.mark.parametrize(
    "text",
    [
        "((col('a') + 1) * (-col('b'))) > 2.5",
        "~col('a').is_null()",
        "(1 - col('a')).fill_null(col('b') // 2).cast('int8')",
        "when(col('a') > 0, 'x').when(col('b'), None)",
        "when(col('a'), 1).otherwise(col('b') % 2).is_in([1, 2])",
        "col('c').call('starts_with', 'x', ignore_case=True)",
        "col('a').call('max_element_wise', col('b'), 0)",
    ],
)
def test_a_term_prints_as_it_was_written(text):
    expr = eval(text)
    assert repr(expr) == str(expr._node) == text


def test_renaming_and_splitting():
    parts = [(a > b)._node, (c == "a")._node, ((a > 1) | (b > 1) & (b < 5))._node]
    whole = conjunction(parts)
    assert conjuncts(whole) == conjuncts(conjunction([whole, parts[0]])) == parts
    assert columns_of(whole) == {"a", "b", "c"}
    assert renamed(parts[0], {"a": "b", "b": "a"}) == (b > a)._node
    assert renamed(parts[1], {"a": "b"}) is parts[1]
    assert conjunction([]) == lit(True)._node


def test_deep_and_shared_terms():
    doubled = a > 0
    for _ in range(3000):
        doubled = doubled & doubled
    term = pickle.loads(pickle.dumps(renamed(doubled._node, {"a": "b"})))
    assert conjuncts(term) == [(b > 0)._node]
    assert columns_of(term) == {"b"}
    assert len(str(term)) < 200
    assert not bind(term, SCHEMA, "test").can_fail


def test_binding_spells_out_the_casts():
    total = bind((a + b)._node, SCHEMA, "test")
    assert total.type == pa.int64()
    assert total == bind((a.cast("int64") + b)._node, SCHEMA, "test")
    assert total != bind((a + b)._node, SCHEMA.set(0, pa.field("a", pa.int16())), "test")
    assert bind((a > 1)._node, SCHEMA, "test").args[1].type == pa.int8()


def test_what_can_fail():
    safe = [a < b, a > 0.5, ~c.is_null() | c.is_in(["x"]), a.cast("int64"), a.fill_null(b)]
    risky = [a + b, -a, b.cast("int8"), c.cast("int64"), c.call("utf8_upper"), (a // b).is_null()]
    assert not any(bind(expr._node, SCHEMA, "test").can_fail for expr in safe)
    assert all(bind(expr._node, SCHEMA, "test").can_fail for expr in risky)
    ordered = pa.schema({"c": pa.dictionary(pa.int8(), pa.string(), ordered=True)})
    assert bind((c < "x")._node, ordered, "test").can_fail


def test_what_cannot_fail_takes_the_extreme_values_of_every_type():
    safe = 0
    for left, values in VALUES.items():
        for right, others in VALUES.items():
            xs, ys = values * len(others), [y for y in others for _ in values]
            table = pa.table({"a": pa.array(xs, left), "b": pa.array(ys, right)})
            for expr in (a < b, a.cast(right), a.fill_null(b)):
                try:
                    can_fail = bind(expr._node, table.schema, "test").can_fail
                except MpcflowError:
                    continue
                if not can_fail:
                    assert len(Evaluator(expr._node, table.schema, "test")(table)) == len(xs)
                    safe += 1
    assert safe > 500
