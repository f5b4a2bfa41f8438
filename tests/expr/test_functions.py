import datetime as dt
import math
import pickle
from decimal import Decimal as D

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow.base.errors import MpcflowError
from mpcflow.compute.jit.decorator import compiled_loops
from mpcflow.expr.binding import bind
from mpcflow.expr.builder import Expr, coalesce, col, concat_str, lit
from mpcflow.expr.evaluate import Evaluator
from mpcflow.expr.nodes import Call
from tests.helpers import run_checked

ROWS, ZONE = 80, "Europe/Berlin"


def _table():
    rng = np.random.default_rng(14)

    def drawn(values, kind=None):
        return pa.array(
            [[*values, None][at] for at in rng.integers(0, len(values) + 1, ROWS)], kind
        )

    def lists(values):
        return [drawn(values).to_pylist()[:size] for size in rng.integers(0, 5, 30)]

    words = ["".join(rng.choice(list("aab1 ,é日😀ßZ\n"), size)) for size in rng.integers(0, 9, 60)]
    changes = [dt.datetime(2021, 3, 28, 1), dt.datetime(2021, 10, 31, 1), dt.datetime(1960, 1, 31)]
    changes += [dt.datetime(2050, 3, 27, 1), dt.datetime(2020, 2, 29)]
    hours = (-25.5, -23.5, -1.25, -0.5, 0, 0.5001, 1.5, 22.75)
    times = [change + dt.timedelta(hours=h) for change in changes for h in hours]
    numbers = ["1", " -12 ", "2.5", "+7", "1e3", "x", "", "300", "9" * 19, "nan", "0x1F", ".5"]
    stamps = ["2020-02-29", "2021-02-29", "2020-1-2 3:04:05.25", "2020-01-02T03:04:05+02:00", "x"]
    return pa.table(
        {
            "s": drawn(words),
            "p": drawn(["a", "", "é", ","]),
            "k": drawn([-3, -1, 0, 1, 2, 250]),
            "f": drawn([0.125, -2.5, 2.675, -8.345, 0.0, 1e300, 3e10, 1e-5, math.nan, -math.inf]),
            "m": drawn([D("0.05"), D("-12.55"), D("999.99"), D("2.50")], pa.decimal128(5, 2)),
            "t": drawn(times),
            "z": drawn(times, pa.timestamp("us", "UTC")).cast(pa.timestamp("us", ZONE)),
            "d": drawn([each.date() for each in times]),
            "number": drawn(numbers),
            "stamp": drawn(stamps),
            "written": drawn(["03/Feb/21 1:05 PM", "30/Feb/21 1:05 PM", "3/dec/69 12:00 am", ""]),
            "l": drawn(lists([1, 2, -3])),
            "fl": drawn(lists([1.5, math.nan, -2.0])),
            "sl": drawn(lists(["a", "", "é"])),
            "r": drawn([{"x": 1, "y": "a"}, {"x": None, "y": "b"}]),
        }
    )


TABLE = _table()
NAMES = {name: col(name) for name in TABLE.column_names}
NAMES |= {"coalesce": coalesce, "concat_str": concat_str, "lit": lit, "ZONE": ZONE}
CASES = r"""
s.str.len_chars() + s.str.len_bytes() | length(s) + strlen(s)
s.str.to_uppercase() + s.str.to_lowercase() | concat(upper(s) || lower(s)) || left(s, 0)
s.str.starts_with(p) | starts_with(s, p)
s.str.ends_with('a') | ends_with(s, 'a')
s.str.contains('^a.*\\d') | regexp_matches(s, '^a.*\d')
s.str.contains(p, literal=True) | contains(s, p)
s.str.find('a', literal=True) | nullif(strpos(s, 'a'), 0) - 1
s.str.count_matches('^a') | len(regexp_extract_all(s, '^a'))
s.str.extract('([a(])(?P<x>.)', 2) | regexp_extract(s, '([a(])(?P<x>.)', 2)
s.str.extract_all('\\b\\w+') | regexp_extract_all(s, '\b\w+')
s.str.replace('(a)(.)\\b', '$2-${1}$$') | regexp_replace(s, '(a)(.)\b', '\2-\1$')
s.str.replace('x*', '-') | regexp_replace(s, 'x*', '-')
s.str.replace_all('^a', '<$0>') | regexp_replace(s, '^a', '<\0>', 'g')
s.str.replace_all(p, '$', literal=True) | replace(s, p, '$')
s.str.split(p) | if(p is null, null, string_split(s, p))
s.str.split('[ ,]+', literal=False) | regexp_split_to_array(s, '[ ,]+')
s.str.strip_chars() | trim(s, ' ' || chr(10))
s.str.strip_chars_start('aé') | ltrim(s, 'aé')
s.str.strip_chars_end(p) | rtrim(s, p)
s.str.strip_prefix('a').str.strip_suffix('é') | regexp_replace(s, '^a|é$', '', 'g')
s.str.slice(1, 3) | substring(s, 2, 3)
s.str.slice(-3, 2) | substring(s, -3, 2)
s.str.head(k) | left(s, k)
s.str.tail(k) | right(s, k)
s.str.pad_start(9, 'é') | lpad(s, 9, 'é')
s.str.pad_end(9) | rpad(s, 9, ' ')
concat_str(s, k, m, separator='-') | s || '-' || k || '-' || m
concat_str(s, p, separator='-', ignore_nulls=True) | concat_ws('-', s, p)
coalesce(k, m, 0) | coalesce(k, m, 0)
s.is_not_null() & f.is_nan() | s is not null and isnan(f)
f.round(2) | round(f, 2)
m.round(1) | round(m, 1)
k.round(-2) | round(k, -2)
m.floor() + m.ceil() + m.abs() + m.sign() | floor(m) + ceil(m) + abs(m) + sign(m)
f.floor() | floor(f)
f.sqrt() + k.exp() | sqrt(f) + exp(k)
m.log() + m.log(3) | ln(m) + log(3, m)
f.clip(0, 1) | if(f is null, null, least(greatest(f, 0), 1))
f.cast('string') | f::text
f.cast('int32', strict=False) | try_cast(f as int)
f.cast('decimal(4, 2)', strict=False) | try_cast(f as decimal(4, 2))
k.cast('int8', strict=False) | try_cast(k as tinyint)
m.cast('decimal(4, 1)', strict=False) | try_cast(m as decimal(4, 1))
number.cast('int64', strict=False) | try_cast(number as bigint)
number.cast('uint8', strict=False) | try_cast(number as utinyint)
number.cast('bool', strict=False) | try_cast(number as boolean)
number.str.replace('0x', 'x').cast('float', strict=False) | try_cast(number as double)
stamp.cast('date', strict=False) | try_cast(stamp as date)
stamp.cast('timestamp', strict=False) | try_cast(stamp as timestamp)
stamp.str.to_datetime(time_zone=ZONE, strict=False) | try_cast(stamp as timestamptz)
written.str.strptime('timestamp', '%d/%b/%y %I:%M %p', strict=False) | try_strptime(written, '%d/%b/%y %I:%M %p')
t.dt.strftime('%F %T.%f').str.to_datetime('%F %T%.f') | t
t.dt.strftime('%a %-d %B %y, %I:%M:%S.%g %p %j %%') | strftime(t, '%a %-d %B %y, %I:%M:%S.%g %p %j %%')
z.dt.to_string('%c%z') | strftime(z, '%c%z')
d.dt.year() * 100 + d.dt.quarter() * 20 + d.dt.month() | year(d) * 100 + quarter(d) * 20 + month(d)
z.dt.day() * 10000 + z.dt.hour() * 100 + z.dt.minute() | day(z) * 10000 + hour(z) * 100 + minute(z)
z.dt.iso_year() * 1000 + z.dt.week() * 10 + z.dt.weekday() | isoyear(z) * 1000 + week(z) * 10 + isodow(z)
t.dt.second() * 1000 + t.dt.millisecond() + t.dt.ordinal_day() | millisecond(t) + dayofyear(t)
z.dt.date() | z::date
t.dt.time() | t::time
d.dt.month_end() | last_day(d)
z.dt.epoch('ms') | epoch_ms(z)
(t - d).dt.total_hours() | trunc(epoch(t - d) / 3600)::bigint
t.dt.truncate('7m') | time_bucket(interval 7 minute, t)
d.dt.truncate('1w') | date_trunc('week', d)::date
z.dt.truncate('1d') | date_trunc('day', z)
z.dt.truncate('1q') | date_trunc('quarter', z)
z.dt.truncate('1h') | to_timestamp(floor(epoch(z) / 3600) * 3600)
z.dt.offset_by('1d') | z + interval 1 day
z.dt.offset_by('24h') | z + interval 24 hour
t.dt.offset_by('-1y1mo2h') | t - interval '1 year 1 month 2 hours'
d.dt.offset_by('1mo') | (d + interval 1 month)::date
t.dt.replace_time_zone(ZONE) | t at time zone 'Europe/Berlin'
z.dt.convert_time_zone('America/New_York').dt.replace_time_zone(None) | z at time zone 'America/New_York'
l.list.len() | len(l)
l.list.get(k) | l[if(k < 0, k, k + 1)]
sl.list.first() + sl.list.last() | sl[1] || sl[-1]
l.list.contains(k) | list_contains(l, k)
fl.list.contains(float('nan')) | list_contains(fl, 'nan'::double)
sl.list.drop_nulls().list.join('-') | array_to_string(list_filter(sl, lambda x: x is not null), '-')
l.list.slice(1, 2) | l[2:3]
l.list.tail(2).list.reverse() | list_reverse(l)[:2]
l.list.sum() + l.list.mean() | list_sum(l) + list_avg(l)
fl.list.max() | list_max(fl)
sl.list.min() | list_min(sl)
fl.list.sort(descending=True) | list_sort(fl, 'desc', 'nulls last')
fl.list.unique() | list_sort(list_distinct(fl))
l.list.concat(l) | list_concat(l, l)
r.struct.field('y') | r.y
"""  # noqa: E501


def evaluate(expr, table=TABLE):
    program = pickle.loads(pickle.dumps(Evaluator(expr._node, table.schema, "test")))
    values = program(table)
    assert values.type == program.type
    values.validate(full=True)
    return values


def comparable(value):
    if isinstance(value, list):
        return [comparable(each) for each in value]
    if isinstance(value, dt.datetime) and value.tzinfo:
        return value.timestamp()
    return f"{value + 0.0:.12g}" if isinstance(value, float) else value


@pytest.fixture(scope="module")
def oracle():
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute(f"set timezone = '{ZONE}'")
        connection.register("source", TABLE)
        connection.execute("create table rows as select * from source")
        yield lambda sql: connection.sql(f"select {sql} as x from rows").to_arrow_table()["x"]


@pytest.mark.parametrize("case", CASES.strip().splitlines())
def test_a_function_agrees_with_duckdb(case, oracle):
    python, sql = case.split(" | ")
    expr = eval(python, dict(NAMES))
    chunked = pa.concat_tables([TABLE.slice(0, 7), TABLE.slice(7, 0), TABLE.slice(7)])
    assert comparable(evaluate(expr, chunked).to_pylist()) == comparable(oracle(sql).to_pylist())
    assert len(evaluate(expr, TABLE.slice(0, 0))) == 0
    nulls = pa.table({name: pa.nulls(2) for name in TABLE.column_names})
    assert len(set(map(str, evaluate(expr, nulls).to_pylist()))) == 1


@pytest.mark.parametrize(
    "kind", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())], ids=str
)
def test_every_layout_of_text_gives_the_same(kind):
    table = TABLE.set_column(0, "s", TABLE["s"].cast(kind))
    for case in CASES.splitlines():
        if case.startswith(("s.", "concat_str")):
            expr = eval(case.split(" | ")[0], dict(NAMES))
            assert evaluate(expr, table).to_pylist() == evaluate(expr).to_pylist(), case


@pytest.mark.parametrize("layout", [pa.large_list, pa.list_view], ids=["large", "view"])
def test_every_layout_of_lists_gives_the_same(layout):
    table = pa.table({"l": pa.array(TABLE["l"].to_pylist(), layout(pa.int64())), "k": TABLE["k"]})
    for case in CASES.splitlines():
        if case.startswith("l."):
            expr = eval(case.split(" | ")[0], dict(NAMES))
            assert evaluate(expr, table).to_pylist() == evaluate(expr).to_pylist(), case


@pytest.mark.parametrize(
    "written",
    [
        "col('s').str.replace('a', col('p'), literal=True, n=2)",
        "(col('t') - col('d')).dt.total_days(fractional=True)",
        "coalesce(col('k'), 1).cast('int8', strict=False)",
        "concat_str(col('s'), col('r').struct.field('y'), separator='-')",
    ],
)
def test_a_call_prints_as_it_was_written(written):
    assert repr(eval(written, {"col": col, **NAMES})) == written


@pytest.mark.parametrize(
    ("python", "message"),
    [
        ("k.str.len_chars()", "expected text, not int64"),
        ("s.str.contains('(')", "Invalid regular expression"),
        ("s.str.extract('a')", "groups 0 .* to 0"),
        ("s.str.to_date('%Q')", "%Q is no code"),
        ("t.dt.strftime('%Q')", "%Q is no code"),
        ("s.dt.year()", "expected a date or a timestamp, not string"),
        ("t.dt.truncate('1 day')", "no span of time"),
        ("d.dt.offset_by('1h')", "finer than date32"),
        ("z.dt.convert_time_zone('Mars/Base')", "no time zone"),
        ("sl.list.sum()", "expected a list of numbers"),
        ("r.struct.field('w')", "The fields are 'x', 'y'"),
    ],
)
def test_a_wrong_call_is_refused_before_any_row(python, message):
    with pytest.raises(MpcflowError, match=message):
        bind(eval(python, dict(NAMES))._node, TABLE.schema, "test")


@pytest.mark.parametrize(
    ("python", "message"),
    [
        ("stamp.str.to_date()", "cannot be read as date.*strict=False"),
        ("number.cast('int64')", "cannot be read as int64"),
        ("s.str.contains(p + '(')", "Invalid regular expression"),
        ("l.list.get(3, null_on_oob=False)", "no such item"),
        ("t.dt.replace_time_zone(ZONE, non_existent='raise')", "doesn't exist"),
    ],
)
def test_what_fails_on_a_row_says_that_it_can(python, message):
    expr = eval(python, dict(NAMES))
    assert bind(expr._node, TABLE.schema, "test").can_fail
    with pytest.raises(MpcflowError, match=message):
        evaluate(expr)


def test_functions_run_on_a_cluster(cluster):
    columns = {
        "words": col("s").str.extract_all(r"\w+").list.join("-"),
        "day": col("z").dt.truncate("1d").dt.offset_by("1mo"),
        "number": coalesce(col("number").cast("int32", strict=False), "k"),
    }
    flow = mf.from_data(TABLE).select(**columns)
    expected = {name: evaluate(expr).to_pylist() for name, expr in columns.items()}
    for p in (1, 5):
        assert run_checked(flow, p, client=cluster).to_arrow().to_pydict() == expected


def test_everyday_conditions_cannot_fail():
    for python in (
        "s.str.contains('a+') & s.str.slice(1, k).str.starts_with(p)",
        "z.dt.truncate('1d').dt.year() == number.cast('int32', strict=False)",
        "(m * (1 - m)).round(1) > f / 2",
    ):
        assert not bind(eval(python, dict(NAMES))._node, TABLE.schema, "test").can_fail


@pytest.fixture(params=[False, True], ids=["plain", "compiled"])
def either_loop(request):
    with compiled_loops(request.param):
        yield


@pytest.mark.parametrize("pattern", ["a", "ab", "日", "a%b", "aa%a%1", "é%é", "\n%a", "aab1 ,é"])
def test_pieces_of_text_are_found_in_order(pattern, oracle, either_loop):
    like = Expr(Call("str.like", (col("s")._node, lit(f"%{pattern}%")._node)))
    assert evaluate(like, TABLE[3:]).to_pylist() == oracle(f"s like '%{pattern}%'")[3:].to_pylist()


def test_decimals_at_the_edge_of_int64_stay_exact(either_loop):
    values = [D(2**63 - 1), D(-(2**63)), D(2**31), D(3037000500), D(2**64), None, D(-1)]
    for value in values:
        table = pa.table({"a": pa.array([D(1), value, None], pa.decimal128(30, 0))[1:]})
        small = pa.scalar(D(3037000500), pa.decimal128(10, 0))
        assert evaluate(lit(small) - col("a") + col("a"), table)[0].as_py() == (
            value and small.as_py()
        )
        found = [evaluate(e, table).to_pylist() for e in (col("a") * small, col("a") - small)]
        assert found == [
            [value and D(int(value) * 3037000500), None],
            [value and value - 3037000500, None],
        ]
