from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow import col
from mpcflow.base.errors import MpcflowError
from mpcflow.expr.evaluate import Evaluator

t = col("t")
NEW_YORK = ZoneInfo("America/New_York")


def evaluate(expr, values, kind):
    table = pa.table({"t": pa.array(values, kind)})
    return Evaluator(expr._node, table.schema, "test")(table).to_pylist()


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Asia/Kolkata"])
def test_local_time_is_zoneinfos_in_any_year(zone):
    years = (1999, 2036, 2037, 2038, 2040, 2499, 2500, 7777)
    starts = [datetime(year, 1, 1, 4, 30, tzinfo=UTC) for year in years]
    instants = [start + timedelta(hours=101 * i) for start in starts for i in range(87)]
    local = [each.astimezone(ZoneInfo(zone)) for each in instants]
    kind = pa.timestamp("us", zone)
    for expr, expected in (
        (t.cast("date"), datetime.date),
        (t.cast("time"), datetime.time),
        (t.cast("timestamp"), lambda x: x.replace(tzinfo=None)),
        (t.call("local_timestamp"), lambda x: x.replace(tzinfo=None)),
        (t.cast("string"), lambda x: x.strftime("%Y-%m-%d %H:%M:%S%z")),
        (t.call("strftime", "%d %H %z %Z %%Z"), lambda x: x.strftime("%d %H %z %Z %%Z")),
        (t.call("hour"), lambda x: x.hour),
        (t.call("day_of_week"), datetime.weekday),
        (t.call("is_dst"), lambda x: bool(x.dst())),
        (t.call("days_between", t + timedelta(hours=1)), None),
        (t.call("floor_temporal", unit="day"), lambda x: x.replace(hour=0, minute=0, fold=0)),
    ):
        expected = expected or (lambda x: int(x.hour == 23))
        assert evaluate(expr, [*instants, None], kind) == [*map(expected, local), None], expr
    days = [each.date() for each in local]
    midnights = [datetime(*day.timetuple()[:3], tzinfo=ZoneInfo(zone)) for day in days]
    assert evaluate(t.cast(kind), days, pa.date32()) == midnights
    assert evaluate(t.cast(kind), list(map(str, days)), pa.string()) == midnights


@pytest.mark.parametrize("year", [2012, 2040])  # they have one calendar
def test_a_time_that_clocks_show_twice_or_never(year):
    twice, never = datetime(year, 11, 4, 1, 30), datetime(year, 3, 11, 2, 30, 0, 5)
    for value, problem in ((twice, "is ambiguous"), (never, "doesn't exist")):
        with pytest.raises(MpcflowError, match=problem):
            evaluate(t.cast("timestamp[us, America/New_York]"), [value], pa.timestamp("us"))
    change = datetime(year, 3, 11, 7)
    for choice, expected in (
        ("earliest", [twice + timedelta(hours=4), change - timedelta(microseconds=1)]),
        ("latest", [twice + timedelta(hours=5), change]),
    ):
        zoned = t.call("assume_timezone", NEW_YORK.key, ambiguous=choice, nonexistent=choice)
        in_utc = zoned.cast("timestamp[us, UTC]").cast("timestamp")
        assert evaluate(in_utc, [twice, never], pa.timestamp("us")) == expected


@pytest.mark.parametrize("p", [1, 3])
def test_dates_and_text_meet_a_late_timestamp_in_its_zone(p):
    times = [datetime(2040, 7, 1, 0, 30, tzinfo=NEW_YORK) - timedelta(hours=h) for h in (0, 1)]
    flow = mf.from_data({"t": times, "day": [date(2040, 7, 1)] * 2})
    for start in ("2040-07-01", date(2040, 7, 1), datetime(2040, 7, 1), col("day")):
        assert flow.filter(t >= start).collect(p=p)["t"].to_pylist() == times[:1]


@pytest.mark.parametrize("zone", ["+00:00", "Etc/UTC", "Z"])
def test_every_name_of_utc_is_one_zone(zone):
    def hours(name):
        return pa.table({"t": pa.array([3600] * 40, pa.timestamp("s", name))})

    a, b = mf.from_data(hours(zone)), mf.from_data(hours("UTC"))
    assert a.union(b).distinct().collect(p=3).num_rows == 1
    assert a.join(b, "t", how="outer").plan(3).run().to_pandas()["t"].dt.hour.sum() == 1600
    pairs = a.join(b, how="cross", suffix="2").filter((t == col("t2")) & (t > "1970-01-01"))
    apart = pairs.with_columns(h=t.call("hours_between", col("t2")) + t.call("hour"))
    assert set(apart.collect(p=3)["h"].to_pylist()) == {1}
    mixed = b.map_partitions(lambda part, server: hours(zone if server.index else "UTC"))
    assert mixed.collect(p=2).num_rows == 80
    assert a.map_partitions(lambda rows: rows, format="rows").collect(p=2).num_rows == 40
