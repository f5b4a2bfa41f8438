import datetime as dt
import math
from decimal import Decimal as D
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
import sqlglot
from pyarrow import types

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.binding import bind
from mpcflow.expr.builder import col
from mpcflow.expr.conditions import conditions_of
from mpcflow.expr.evaluate import Evaluator
from mpcflow.query.scalars.table import translate
from tests.expr.test_functions import comparable

LINES = Path(__file__).with_name("scalars.txt").read_text(encoding="utf-8").splitlines()
TIMES = ["2020-01-31 10:30:05.25", "1998-09-02", None, "2021-03-28 23:59:59", "1959-12-31 23:10"]
STAMPS = pa.array([*TIMES, "2024-02-29 01:00"]).cast(pa.timestamp("us"))
MONEY = [D("0.05"), D("-12.55"), None, D("0.07"), D("99999.99"), D("2.50")]
DAYS = ["2020-01-31", "1998-09-02", "2020-02-29", None, "1960-01-01", "2023-12-31"]
TABLE = pa.table(
    {
        "i": [7, -7, None, 0, 100, 3],
        "j": pa.array([2, 3, 5, None, -1, 0], pa.int32()),
        "f": [2.5, math.nan, -0.0, None, math.inf, 1e10],
        "g": [0.125, -2.5, 3.5, None, 1234.5678, 2.675],
        "m": pa.array(MONEY, pa.decimal128(15, 2)),
        "w": pa.array(MONEY[::-1], pa.decimal128(38, 2)),
        "s": pa.array(["abc", " a.b,c ", None, "", "aé%_\nc", "12"], pa.string_view()),
        "p": pa.array(["a%", "b", "c", None, "é", ""]).dictionary_encode(),
        "b": [True, False, None, True, False, True],
        "d": pa.array(DAYS).cast(pa.date32()),
        "t": STAMPS,
        "z": STAMPS[::-1].cast(pa.timestamp("us", "UTC")),
        "l": [[7, 2, 3], [], None, [None, 1], [5], [3, 3, 7, 1]],
        "map_column": pa.array([{"a": 1}, {}, None] * 2, pa.map_(pa.string(), pa.int64())),
    }
)
KINDS = (
    *(types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_date),
    *(types.is_timestamp, types.is_time, types.is_list, types.is_struct),
)


def translated(sql, dialect="duckdb"):
    def sub(node):
        if isinstance(node, sqlglot.exp.Column):
            return col(node.name)
        found = translate(node, sub, lambda expr: bind(expr._node, TABLE.schema, "sql").type)
        assert found is not None, repr(node)
        return found

    return sub(sqlglot.parse_one(sql, dialect=dialect))._node


def evaluate(sql, dialect="duckdb"):
    return Evaluator(translated(sql, dialect), TABLE.schema, "sql")(TABLE)


def plain_values(column):
    def plain(value):
        if isinstance(value, pa.MonthDayNano) and not value.months:
            return dt.timedelta(days=value.days, microseconds=value.nanoseconds // 1000)
        return comparable(value)

    return [plain(value) for value in column.to_pylist()]


@pytest.fixture(scope="module")
def oracle():
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("set timezone = 'UTC'")
        connection.register("source", TABLE)
        connection.execute("create table rows as select * from source")
        yield lambda sql: connection.sql(f"select {sql} as x from rows").to_arrow_table()["x"]


@pytest.mark.parametrize("sql", [line for line in LINES if line and not line.startswith("#")])
def test_an_expression_agrees_with_duckdb(sql, oracle):
    try:
        expected = oracle(sql)
    except (duckdb.ConversionException, duckdb.InvalidInputException, duckdb.OutOfRangeException):
        with pytest.raises(MpcflowError):
            evaluate(sql)
        return
    found = evaluate(sql)
    assert plain_values(found) == plain_values(expected)
    assert [test(found.type) for test in KINDS] == [test(expected.type) for test in KINDS]


def test_constants_reach_the_reader_as_constants():
    sql = "d <= date '1998-12-01' - interval 90 day and m between 0.06 - 0.01 and 1 and i in (1, 2)"
    assert conditions_of(translated(sql), TABLE.schema) == (
        ("d", "<=", dt.date(1998, 9, 2)),
        ("m", ">=", D("0.05")),
        ("m", "<=", D("1.00")),
        ("i", "in", (1, 2)),
    )


def test_long_chains_need_no_deep_stack():
    assert evaluate(" or ".join(f"i = {n}" for n in range(1200)))[4].as_py() is True
    assert evaluate(" + ".join(["i", "1"] * 600))[0].as_py() == 4800


@pytest.mark.parametrize(
    ("dialect", "sql", "same"),
    [
        ("postgres", "i / 2", "i // 2"),
        ("postgres", "s similar to 'a%(c|d)'", "s like 'a%c'"),
        ("postgres", "to_char(d, 'YYYY-MM')", "strftime(d, '%Y-%m')"),
        ("mysql", "i / j", "i / nullif(j, 0)"),
        ("mysql", "concat(s, p)", "s || p"),
        ("mysql", "length(s)", "strlen(s)"),
        ("spark", "l[0]", "l[1]"),
        ("spark", "date_add(d, 3)", "d + 3"),
        ("spark", "datediff(t, d)", "t::date - d"),
        ("spark", "dayofweek(d)", "dayofweek(d) + 1"),
        ("bigquery", "date_diff(d, date '2020-01-01', day)", "d - date '2020-01-01'"),
        ("snowflake", "dateadd(month, 1, t)", "t + interval 1 month"),
    ],
)
def test_other_dialects_keep_their_meaning(dialect, sql, same):
    assert plain_values(evaluate(sql, dialect)) == plain_values(evaluate(same))


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("strlen(s, 1)", "strlen does not take 2"),
        ("date_trunc('fortnight', d)", "no unit of time"),
        ("date_part(s, d)", "must be constant text"),
        ("s::uuid", "type UUID is not supported"),
        ("(t - d)::int", "use epoch"),
        ("upper(i)", "expected text, not int64"),
    ],
)
def test_bad_arguments_are_refused(sql, message):
    with pytest.raises(MpcflowError, match=message):
        evaluate(sql)
