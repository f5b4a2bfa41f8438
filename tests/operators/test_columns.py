import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow import col
from tests.helpers import PS, assert_same_rows, duck, run_checked, run_in_both_models, stages

ROWS = pa.table(
    {
        "k": [n % 7 if n % 11 else None for n in range(100)],
        "v": [n / 4 for n in range(100)],
        "s": [f"row {n}" for n in range(100)],
        "tags": [[n] * (n % 3) for n in range(100)],
    }
)
rows = mf.from_data(ROWS)


def chain():
    kept = rows.filter((col("k") > 1) & (col("v") < 20)).with_columns(v=col("k") * 2, w=col("v"))
    renamed = kept.rename({"v": "w", "w": "v"}).drop("s").with_columns(one=1)
    return renamed.union(renamed.select("one", "v", "w", "k", "tags")).shuffle("k")


EXPECTED = "select k, k * 2 as w, tags, v, 1 as one from t where k > 1 and v < 20"


@pytest.mark.parametrize("p", PS)
def test_a_chain_agrees_with_duckdb(p):
    got = run_in_both_models(chain(), p).to_arrow()
    assert_same_rows(got, duck(f"{EXPECTED} union all {EXPECTED}", t=ROWS))


def test_on_processes(cluster):
    got = run_checked(chain(), 7, client=cluster).to_arrow()
    assert_same_rows(got, duck(f"{EXPECTED} union all {EXPECTED}", t=ROWS))


def test_unused_columns_are_neither_sent_nor_computed():
    sent = rows.union(rows).shuffle(mf.RoundRobin())
    flow = sent.with_columns(bad=col("k") // 0, twice=col("v") * 2).filter(col("twice") > 1)
    report = run_checked(flow.select("twice"), 4).report
    assert sum(stages(report)[0]["measured"]["bytes"]) == 200 * 8


def test_a_constant_needs_no_column():
    assert rows.with_columns(x="a").select("x").collect(p=3)["x"].to_pylist() == ["a"] * 100


@pytest.mark.parametrize(
    ("step", "key", "shuffles"),
    [
        (lambda flow: flow.filter(col("v") > 3).drop("s"), "k", 1),
        (lambda flow: flow.rename({"k": "key"}), "key", 1),
        (lambda flow: flow.with_columns(copy=col("k")), "k", 1),
        (lambda flow: flow.union(flow), "k", 1),
        (lambda flow: flow.with_columns(k=col("k") + 1), "k", 2),
        (lambda flow: flow.rename({"k": "v", "v": "k"}), "k", 2),
        (lambda flow: flow.union(rows), "k", 2),
    ],
)
def test_partitioning_is_kept_only_where_it_holds(step, key, shuffles):
    assert len(stages(step(rows.shuffle("k")).shuffle(key).plan(4))) == shuffles


def test_a_filter_that_keeps_nothing_keeps_the_schema():
    for nothing in (col("v") < 0, mf.lit(False), mf.lit(None)):
        assert rows.filter(nothing).collect(p=3) == ROWS.slice(0, 0)


def one(value, kind=None):
    return mf.from_data(pa.table({"x": pa.array([value], kind)}))


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        (one(None), one("a"), pa.string()),
        (one([]), one([1]), pa.list_(pa.int64())),
        (one(-1, pa.int8()), one(255, pa.uint8()), pa.int16()),
        (one(2**24 + 1, pa.int32()), one(0.5, pa.float32()), pa.float64()),
        (one(2**62), one(Decimal("0.5")), pa.decimal128(20, 1)),
        (one("a", pa.dictionary(pa.int8(), pa.string())), one("b"), pa.string()),
        (one(1, pa.timestamp("s")), one(1, pa.timestamp("ms")), pa.timestamp("ms")),
    ],
)
def test_union_widens_without_loss(first, second, kind):
    got = first.union(second).collect(p=1)
    assert got.schema.field("x").type == kind
    assert got.to_pylist() == first.collect().to_pylist() + second.collect().to_pylist()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rows.select("kk"), "select: no column 'kk'"),
        (lambda: rows.select("k", "k"), "twice"),
        (lambda: rows.select(), "column name"),
        (lambda: rows.drop("x"), "drop: no column 'x'"),
        (lambda: rows.drop(*ROWS.column_names), "no column would be left"),
        (lambda: rows.rename({"k": "v"}), "'v' occurs twice"),
        (lambda: rows.rename({"x": "y"}), "rename: no column 'x'"),
        (lambda: rows.rename(["k"]), "a dict"),
        (lambda: rows.filter(lambda row: True), "map_partitions"),
        (lambda: rows.filter(col("k") + 1), "not a condition"),
        (lambda: rows.with_columns(x=col("s") - 1), r"with_columns\('x'\): in col\('s'\) - 1"),
        (lambda: rows.union(rows.drop("s")), "only one of flows 1 and 2 has 's'"),
        (lambda: rows.union(ROWS), "expected a Flow"),
        (lambda: one(1).union(one("a")), "'x' is int64 in one flow and string in another"),
        (lambda: one(1).union(one(0.5)), "Cast one of them"),
        (lambda: one(dt.date.today()).union(one(1, pa.timestamp("s"))), "Cast one of them"),
    ],
)
def test_mistakes_show_before_any_plan(build, message):
    with pytest.raises(mf.MpcflowError, match=message):
        build()


def test_an_error_in_the_run_names_the_expression():
    with pytest.raises(mf.MpcflowError, match=r"1 // col\('k'\): divide by zero"):
        rows.with_columns(x=1 // col("k")).collect(p=2)
