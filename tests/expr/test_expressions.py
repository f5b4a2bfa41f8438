import datetime as dt
import pickle
from decimal import Decimal as D

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.builder import col, lit, when
from mpcflow.expr.conditions import conditions_of
from mpcflow.expr.evaluate import Evaluator
from tests.helpers import assert_same_rows

NAN, INF = float("nan"), float("inf")
DAYS = [dt.date(2020, 1, 1), dt.date(1998, 9, 2), None, dt.date(2020, 2, 29), dt.date(1960, 1, 1)]
TIMES = [
    dt.datetime(2020, 1, 1),
    dt.datetime(1998, 9, 2, 10, 30, 0, 250000),
    dt.datetime(2021, 1, 1),
    None,
    dt.datetime(1959, 12, 31, 23),
]
WORDS = ["a", "b", None, "", "é"]
TABLE = pa.table(
    {
        "i": [7, -7, None, 0, 100],
        "j": pa.array([2, 3, 5, None, -1], pa.int8()),
        "z": [0, 2, 0, 0, -5],
        "u": pa.array([1, 2**64 - 1, 3, None, 9], pa.uint64()),
        "big": [2**63 - 1, -(2**63), 1, 2, None],
        "f": [2.5, NAN, -0.0, None, INF],
        "g": pa.array([0.1, NAN, 0.0, 3.5, -1.5], pa.float32()),
        "h": [2.5, 3.5, -0.5, None, 1.0],
        "m": pa.array([D("0.05"), D("-12.50"), None, D("0.07"), D("99.99")], pa.decimal128(15, 2)),
        "w": pa.array([D("1.5"), D(10**20), D("-0.0001"), None, D(3)], pa.decimal128(38, 4)),
        "s": WORDS,
        "v": pa.array(WORDS[::-1], pa.string_view()),
        "k": pa.array(WORDS).dictionary_encode(),
        "digits": [" 12 ", "x", "-3", None, "0"],
        "d": DAYS,
        "t": TIMES,
        "a": [True, True, None, None, False],
        "b": [None, False, None, False, True],
        "n": pa.nulls(5),
    }
)
i, j, z, u, big, f, g, h, m, w, s, v, k, digits, d, t, a, b, n = map(col, TABLE.column_names)


def evaluate(expr, table=TABLE):
    program = pickle.loads(pickle.dumps(Evaluator(expr._node, table.schema, "test")))
    values = program(table)
    assert values.type == program.type
    return values


@pytest.fixture(scope="module")
def oracle():
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("source", TABLE)
        connection.sql("create table rows as select * from source")
        yield lambda sql: connection.sql(f"select {sql} as x from rows").to_arrow_table()


NUMBERS = {"i": i, "j": j, "u": u, "f": f, "g": g, "m": m, "2": 2, "0.5": 0.5, "n": n}
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "==", "!=", "<", "<=", ">", ">="]


@pytest.mark.parametrize("op", OPERATORS)
def test_every_pair_of_number_types_agrees_with_duckdb(op, oracle):
    for left, x in NUMBERS.items():
        for right, y in NUMBERS.items():
            if left[0].isdigit() and right[0].isdigit():
                continue
            expr = eval(f"x {op} y", {"x": x, "y": y})
            # Beside an integer, a Python float is a double.
            names = [
                "0.5::double" if name == "0.5" and {left, right} & {"i", "j", "u"} else name
                for name in (left, right)
            ]
            try:
                expected = oracle(f" {op} ".join(names))
            except duckdb.Error:
                with pytest.raises(MpcflowError):
                    evaluate(expr)
                continue
            got = evaluate(expr)
            for one, other in zip(got.to_pylist(), expected["x"].to_pylist(), strict=True):
                if isinstance(other, float):
                    other = pytest.approx(other, rel=1e-6, nan_ok=True)
                assert one == other, expr


CASES = {
    "-i": -i,
    "-m": -m,
    "abs(i)": abs(i),
    "big % -1": big % -1,
    "j + 1000": j + 1000,
    "m * (1 - m) * (1 + m)": m * (1 - m) * (1 + m),
    "w * m + w": w * m + w,
    "w * 12345678901.5": w * D("12345678901.5"),
    "w + w - 1": w + w - 1,
    "d > '2000-01-01'": d > np.datetime64("2000-01-01"),
    "coalesce(string_split(s, 'b'), [])": s.call("split_pattern", "b").fill_null([]),
    "w % m": w % m,
    "w > m": w > m,
    "(m * 7)::double = 0.35": (m * 7).cast("float64") == 0.35,
    "m * 1.1": m * 1.1,
    "m between 0.05 and 0.07": m.between(0.05, 0.07),
    "g = 0.1": g == 0.1,
    "f = 'nan'::double": f == NAN,
    "f >= 'nan'::double": f >= NAN,
    "f > 2.5": f > 2.5,
    "f >= 2.5": f >= 2.5,
    "f <= 'inf'::double": f <= INF,
    "f != 0": f != 0,
    "u = 18446744073709551615": u == 2**64 - 1,
    "3 < i": np.int64(3) < i,
    "a and b": a & b,
    "a or b": a | b,
    "not a": ~a,
    "n::bool or a": n | a,
    "true and a": True & a,
    "a = 1": a == 1,
    "s < v": s < v,
    "k = v": k == v,
    "k >= 'b'": k >= "b",
    "s || '-' || v": s + "-" + v,
    "d <= '1998-09-02'": d <= "1998-09-02",
    "t > '1998-09-02 10:30'": t > "1998-09-02 10:30",
    "t >= '2020-01-01'": t >= "2020-01-01",
    "d = t": d == t,
    "t < date '2020-01-01'": t < dt.date(2020, 1, 1),
    "d + 30": d + 30,
    "d - j": d - j,
    "d - date '2000-01-01'": d - dt.date(2000, 1, 1),
    "d - interval 90 day": d - dt.timedelta(days=90),
    "t + interval 1 hour": t + dt.timedelta(hours=1),
    "t - d > interval 1 hour": t - d > dt.timedelta(hours=1),
    "f is null": f.is_null(),
    "n is null": n.is_null(),
    "k is null": k.is_null(),
    "coalesce(i, h)": i.fill_null(h),
    "coalesce(k, 'none')": k.fill_null("none"),
    "coalesce(n, 4)": n.fill_null(4),
    "coalesce(m, 0)": m.fill_null(0),
    "coalesce(d, '2000-01-01')": d.fill_null("2000-01-01"),
    "i in (7, 0)": i.is_in({7, 0}),
    "i in (7, null)": i.is_in([7, None]),
    "i in (7.5, 100)": i.is_in([7.5, 100]),
    "j in (2, 1000)": j.is_in(np.array([2, 1000])),
    "f in (0.0, 'nan'::double)": f.is_in([0.0, -NAN]),
    "m in (0.05, 3)": m.is_in([0.05, 3]),
    "k in ('a', 'é')": k.is_in(["a", "é"]),
    "v in ('a', 'é')": v.is_in(["a", "é"]),
    "d in ('2020-01-01')": d.is_in(["2020-01-01"]),
    "false": i.is_in([]),
    "h::int": h.cast("int32"),
    "m::int": m.cast(pa.int32()),
    "m::decimal(5, 1)": m.cast(pa.decimal128(5, 1)),
    "i::decimal(5, 2)": i.cast(pa.decimal128(5, 2)),
    "big::double": big.cast("float64"),
    "h::varchar": h.cast("string"),
    "t::varchar": t.cast("string"),
    "t::date": t.cast(pa.date32()),
    "a::int": a.cast("int32"),
    "k": k.cast("string"),
    "v": v.cast(pa.dictionary(pa.int32(), pa.string())),
    "'1.255'::decimal(5, 2)": lit("1.255").cast(pa.decimal128(5, 2)),
    "upper(v)": v.call("utf8_upper"),
    "starts_with(k, 'a')": k.call("starts_with", "a"),
    "s like 'a%'": s.call("match_like", pattern="a%"),
    "year(d)": d.call("year"),
    "greatest(i, z, 1)": i.call("max_element_wise", z, 1),
    "upper(n::varchar)": n.call("utf8_upper"),
    "case when a then 1 when b then 2.5 else h end": when(a, 1).when(b, 2.5).otherwise(h),
    "case when i > 0 then k end": when(i > 0, k),
    "case when a then 'x' else 'y' end": when(a, "x").otherwise("y"),
    "case when a then m else 0 end": when(a, m).otherwise(0),
    "case when a then null end": when(a, None),
    "case when true then i end": when(True, i),
    "case when z != 0 then i // z else -1 end": when(z != 0, i // z).otherwise(-1),
    "case when z = 0 then 0 when 9 % z > 1 then 1 end": when(z == 0, 0).when(9 % z > 1, 1),
    "case when i > 999 then 1 // 0 else 2 end": when(i > 999, lit(1) // 0).otherwise(2),
    "case when digits != 'x' then digits::int end": when(digits != "x", digits.cast("int32")),
    "case when z != 0 then coalesce(i, 1) // z end": when(z != 0, i.fill_null(1) // z),
    "case when z != 0 then i // z < 0 else false end": (z != 0) & (i // z < 0),
    "case when z != 0 then i // z < 0 else true end": (z == 0) | (i // z < 0),
    "coalesce(z, 1 // z)": z.fill_null(1 // z),
    "7 / 2": lit(7) / 2,
    "null": lit(None),
}


@pytest.mark.parametrize("sql", CASES)
def test_agrees_with_duckdb(sql, oracle):
    chunked = pa.concat_tables([TABLE.slice(0, 2), TABLE.slice(2)])
    for table in (TABLE, chunked):
        assert_same_rows(pa.table({"x": evaluate(CASES[sql], table)}), oracle(sql), ordered=True)


def test_times_with_a_zone_read_plain_literals_in_that_zone():
    noon = pa.array([dt.datetime(2020, 6, 1, 10)], pa.timestamp("s", "Europe/Paris"))
    table = pa.table({"t": noon})
    for literal in ("2020-06-01 12:00", "2020-06-01T10:00:00Z", dt.datetime(2020, 6, 1, 12)):
        assert evaluate(t == literal, table).to_pylist() == [True]
    assert evaluate(t < "2020-06-01 12:00:00.5", table).to_pylist() == [True]
    assert evaluate(t > dt.date(2020, 6, 1), table).to_pylist() == [True]


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (big + 1, r"col\('big'\) \+ 1: overflow"),
        (-big, "overflow"),
        (abs(big), "overflow"),
        (big // -1, "overflow"),
        (j * 100, "overflow"),
        (w * w * w, r"col\('w'\) \* col\('w'\)"),
        (i % z, "zero"),
        (when(z == 0, i // z), "zero"),
        (digits.cast("int64"), "'x'"),
        (f.cast("int64"), "cast"),
        (big.cast("int8"), "range"),
        (lit(1e300).cast("float32"), "range"),
    ],
    ids=repr,
)
def test_a_value_that_does_not_fit_is_an_error(expr, message):
    program = Evaluator(expr._node, TABLE.schema, "test")
    with pytest.raises(MpcflowError, match=message):
        program(TABLE)


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ((s + 1) * 2, r"in col\('s'\) \+ 1: \+ does not apply to string and int64"),
        (i == "7", "int64 and string have no common type"),
        (d < "last week", "last week"),
        (i & a, "brackets"),
        (when(i, 1), "expected a condition"),
        (when(a, 1).otherwise("x"), "no common type"),
        (s.is_in([1]), "no common type"),
        (col("digit"), "Did you mean 'digits'"),
        (i.call("utf8_upper"), "utf8_upper"),
        (s.call("starts_with", patern="a"), "patern"),
        (d.cast(pa.list_(pa.int8())), "cast"),
    ],
    ids=repr,
)
def test_type_errors_need_no_rows(expr, message):
    with pytest.raises(MpcflowError, match=message):
        Evaluator(expr._node, TABLE.schema, "test")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: 1 < i < 5, "Use &, | and ~"),
        (lambda: i.call("cumulative_sum"), "one row alone"),
        (lambda: i.call("sum"), "one row alone"),
        (lambda: i.call("random"), "one row alone"),
        (lambda: s.call("utf8_uper"), "Did you mean 'utf8_upper'"),
        (lambda: s.call("starts_with", v), "plain value"),
        (lambda: s.is_in("abc"), "a list of values"),
        (lambda: s.is_in([1, "a"]), "one type"),
        (lambda: i + object(), "cannot be a value"),
        (lambda: i.cast("integr"), "integr"),
        (lambda: col(3), "column name"),
    ],
)
def test_mistakes_are_refused_where_they_are_written(build, message):
    with pytest.raises(MpcflowError, match=message):
        build()


def test_long_and_shared_expressions():
    total, nested, chain, doubled = i, i // z, when(z == 0, 0), h
    for term in range(1, 1500):
        total = total + 1
        nested = when(z == 1 - term, term).otherwise(nested)
    for term in range(1, 300):
        chain = chain.when(z == term, 10 // z)
        doubled = (doubled + doubled) / 2
    assert evaluate(total).to_pylist() == [1506, 1492, None, 1499, 1599]
    assert evaluate(nested).to_pylist() == [1, -3, 1, 1, 6]
    assert evaluate(chain).to_pylist() == [0, 5, 0, 0, None]
    assert evaluate(doubled) == TABLE["h"]
    assert len(repr(total)) < 200


def test_conditions_are_values_of_the_columns_type():
    expr = (d <= "1998-09-02") & (i > 3) & m.between(0.05, 1) & k.is_in(["a", None]) & (h < 1)
    assert conditions_of(expr._node, TABLE.schema) == (
        ("d", "<=", dt.date(1998, 9, 2)),
        ("i", ">", 3),
        ("m", ">=", D("0.05")),
        ("m", "<=", D("1.00")),
        ("k", "in", ("a",)),
        ("h", "<", 1.0),
    )


@pytest.mark.parametrize(
    "expr", [(i > 1) | a, i != 1, i > 1.5, j < 1000, f > 1, f == NAN, m < 0.055, ~(i > 1), n == 1]
)
def test_no_condition_that_could_lose_a_row(expr):
    assert conditions_of(expr._node, TABLE.schema) == ()
