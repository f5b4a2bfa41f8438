import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mpcflow as mf
from mpcflow.compute.tables import BATCH_ROWS
from mpcflow.logical.lowering import Context, lower, node_of
from mpcflow.physical.kernel import Part
from mpcflow.physical.server import Server
from tests.helpers import PS, assert_same_rows, duck, run_checked, run_in_both_models, stages

HOWS = ("inner", "left", "right", "outer", "semi", "anti")
STRATEGIES = ("hash", "broadcast", "skew")
SQL_HOW = {"outer": "full"}


def join(left, right, *args, **options):
    return mf.from_data(left).join(mf.from_data(right), *args, **options)


def duck_join(left, right, keys, how, nulls_equal=False):
    """DuckDB's join of tables whose other columns are x and y."""
    equals = "is not distinct from" if nulls_equal else "="
    condition = " and ".join(f"l.{key} {equals} r.{key}" for key in keys)
    pattern = "l.{0}" if how in ("semi", "anti") else "coalesce(l.{0}, r.{0}) as {0}"
    columns = [*map(pattern.format, keys), "x"] + ([] if how in ("semi", "anti") else ["y"])
    sql = f"select {', '.join(columns)} from l {SQL_HOW.get(how, how)} join r on {condition}"
    return duck(sql, l=left, r=right)


def numbered(name, **keys):
    table = pa.table(keys)
    return table.append_column(name, pa.array(range(table.num_rows), pa.int64()))


def data_stages(figures):
    return {stage["name"]: stage for stage in stages(figures) if not stage["control"]}


KEYS = {
    "n": (pa.int64(), [None, 0, 0, 0, 1, 2, 2**40]),
    "s": (pa.string(), [None, "", "a", "a", "rather a long key"]),
    "f": (pa.float64(), [None, 0.0, -0.0, math.nan, 1.5]),
}


@st.composite
def sides(draw):
    keys = draw(st.lists(st.sampled_from(list(KEYS)), min_size=1, max_size=2, unique=True))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))

    def side(name):
        rows = draw(st.sampled_from([40, 40, 9, 3, 1, 0]))
        drawn = {key: pa.array(KEYS[key][1], KEYS[key][0]) for key in keys}
        return numbered(
            name, **{k: v.take(rng.integers(len(v), size=rows)) for k, v in drawn.items()}
        )

    return side("x"), side("y"), keys


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("how", HOWS)
@settings(max_examples=8)
@given(tables=sides(), p=st.sampled_from([7, 2, 1, 19]), nulls_equal=st.booleans())
def test_joins_equal_duckdb(how, strategy, tables, p, nulls_equal):
    flow = join(*tables, how=how, strategy=strategy, nulls_equal=nulls_equal)
    assert_same_rows(run_checked(flow, p).to_arrow(), duck_join(*tables, how, nulls_equal))


@pytest.fixture(scope="module")
def skewed():
    """Keys that are heavy on one side, on both or on one alone, sorted on the left."""
    rng = np.random.default_rng(0)
    left = [0] * 150 + [1] * 400 + [2] * 300 + [None] * 100 + [4, 4] + list(range(10, 300))
    right = [0] * 100 + [1] + [3] * 300 + [None] * 30 + [4] * 200 + list(range(200, 500))
    return numbered("x", k=left), numbered("y", k=pa.array(right).take(rng.permutation(len(right))))


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize(("p", "nulls_equal"), [(7, False), (64, True)])
def test_grids_neither_lose_nor_repeat_a_row(skewed, how, p, nulls_equal):
    run = run_checked(join(*skewed, "k", how=how, strategy="skew", nulls_equal=nulls_equal), p)
    assert_same_rows(run.to_arrow(), duck_join(*skewed, ["k"], how, nulls_equal))
    assert next(s for s in stages(run.report) if s["name"] == "join.layout")["measured"]["rows"][0]


@pytest.mark.parametrize("seed", range(4))
def test_no_cell_of_an_outer_join_is_left_without_the_other_side(seed):
    left, right = numbered("x", k=[7] * 12), numbered("y", k=[7] * 12)
    got = join(left, right, "k", how="outer", strategy="skew").collect(p=64, seed=seed)
    assert (got.num_rows, got["x"].null_count, got["y"].null_count) == (144, 0, 0)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_both_models_and_a_cluster_agree(skewed, strategy, cluster):
    tables = [side.set_column(0, "k", side["k"].cast(pa.string())) for side in skewed]
    flow = join(*tables, "k", how="outer", strategy=strategy)
    here, there = run_in_both_models(flow, 7), run_checked(flow, 7, client=cluster)
    assert here.partitions() == there.partitions()
    assert_same_rows(there.to_arrow(), duck_join(*tables, ["k"], "outer"))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("left", "right", "pairs"),
    [
        ([1, 2, 3], [1.0, 2.5, 3.0], [(0, 0), (2, 2)]),
        ([2**53, *[2**53 + 1] * 9], [2.0**53, None], [(0, 0)]),
        (pa.array([-1, 5], pa.int8()), [-1, 5], [(0, 0), (1, 1)]),
        (pa.array([2**64 - 1, 5], pa.uint64()), [-1, 5], [(1, 1)]),
        ([Decimal("1.10"), Decimal("2.00")], [2.0, 1.1], [(0, 1), (1, 0)]),
        ([dt.date(2020, 1, 1)], [dt.datetime(2020, 1, 1, 1), dt.datetime(2020, 1, 1)], [(0, 1)]),
        (pa.array(["a", "b"]).dictionary_encode(), ["b", "a"], [(0, 1), (1, 0)]),
        (*(pa.array(list(k)).dictionary_encode() for k in ("ab", "ba")), [(0, 1), (1, 0)]),
        ([[1, None], [2]], [[2], [1, None], [1]], [(0, 1), (1, 0)]),
        (pa.nulls(2), ["a"], []),
    ],
)
def test_keys_of_different_types_match_by_value(left, right, pairs, strategy):
    tables = numbered("x", k=left), numbered("y", k=right)
    got = run_checked(join(*tables, "k", strategy=strategy, nulls_equal=True), 7).to_arrow()
    assert sorted(zip(got["x"].to_pylist(), got["y"].to_pylist(), strict=True)) == pairs
    assert got["k"].type == tables[0]["k"].type


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_outer_key_takes_a_type_that_holds_both_sides(strategy):
    left, right = {"k": pa.array([1, 2], pa.int8())}, {"k": [2.0, 2.5]}
    got = join(left, right, "k", how="outer", strategy=strategy).collect(p=3)
    assert (got["k"].type, sorted(got["k"].to_pylist())) == (pa.float64(), [1, 2, 2.5])
    with pytest.raises(mf.MpcflowError, match="cannot hold 9007199254740993"):
        join({"k": [2**53 + 1]}, right, "k", how="outer", strategy=strategy).collect(p=3)


@pytest.mark.parametrize("how", [*HOWS, "cross"])
def test_any_payload_comes_through_unchanged_at_a_large_p(how):
    payload = {
        "list": pa.array([[1, None], [], None]),
        "struct": pa.array([{"a": "x"}, None, {"a": None}]),
        "map": pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int8())),
        "": pa.array(["a", "b", "a"]).dictionary_encode(),
    }
    left, right = pa.table({"k": [0, 1, 2], **payload}), pa.table({"j": [1, 2, 3], **payload})
    keys = {} if how == "cross" else {"left_on": "k", "right_on": "j"}
    sizes = {"inner": 2, "left": 3, "right": 3, "outer": 4, "semi": 2, "anti": 1, "cross": 9}
    for strategy in STRATEGIES:
        flow = join(left, right, how=how, strategy=strategy, **keys)
        parts = run_checked(flow, 50).partitions()
        assert all(part.schema == flow.schema for part in parts)
        rows = [row for part in parts for row in part.to_pylist()]
        assert len(rows) == sizes[how]
        for row in rows:
            for name, values in payload.items():
                assert row[name] == (None if row["k"] is None else values[row["k"]].as_py())
                if row.get("j"):
                    assert row[f"{name}_right"] == values[row["j"] - 1].as_py()


def test_columns_and_their_names():
    left, right = {"v": [1], "k": [1]}, {"k": [1], "v": [2], "w": [3]}
    assert join(left, right, "k").collect().to_pylist() == [{"v": 1, "k": 1, "v_right": 2, "w": 3}]
    apart = join(left, right, left_on="k", right_on="k", suffix="2")
    assert apart.schema.names == ["v", "k", "k2", "v2", "w"]
    assert join(left, right, "k", how="semi").schema.names == ["v", "k"]


def test_a_padded_side_may_hold_nulls():
    schema = pa.schema([pa.field(name, pa.int64(), nullable=False) for name in "kv"])
    left, right = pa.table([[1], [1]], schema=schema), pa.table([[2], [2]], schema=schema)
    got = join(left, right, "k", how="left").collect()
    assert [field.nullable for field in got.schema] == [False, False, True]


def test_a_join_of_nothing_is_written_with_all_its_columns(tmp_path):
    nothing = mf.from_data({"k": [1], "x": ["a"]}).filter(mf.col("k") < 0)
    flow = nothing.join(mf.from_data({"k": [1], "y": [0.5]}), "k")
    flow.write_parquet(tmp_path / "out", p=4)
    assert pq.read_table(tmp_path / "out") == flow.schema.empty_table()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on": "s"}, "left column 's' is string and right column 's' is int64"),
        ({"on": "kk"}, "left side: no column 'kk'. Did you mean 'k'"),
        ({"left_on": "k", "right_on": "z"}, "right side: no column 'z'"),
        ({}, "name the keys"),
        ({"on": "k", "left_on": "k"}, "name the keys"),
        ({"on": []}, "expected a column name"),
        ({"left_on": ["k", "s"], "right_on": "k"}, "as many keys"),
        ({"on": "k", "how": "full"}, "how is 'full'. Use one of"),
        ({"on": "k", "how": "cross"}, "a cross join has no keys"),
        ({"on": "k", "strategy": "merge"}, "strategy is 'merge'"),
        ({"on": "k", "validate": "1:2"}, "validate is '1:2'"),
        ({"on": "k", "suffix": ""}, "both sides have a column 's'"),
        ({"on": "k", "suffix": None}, "suffix must be a string"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(mf.MpcflowError, match=message):
        join({"k": [1], "s": ["a"]}, {"k": [1], "s": [1]}, **options).plan(2)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("how", ["inner", "right", "semi"])
def test_validate_sees_a_repeat_wherever_its_rows_lie(strategy, how):
    repeats, heavy = {"k": [5, *range(100, 140), 5]}, {"k": [5] * 200}
    options = {"on": "k", "how": how, "strategy": strategy}
    with pytest.raises(mf.MpcflowError, match=r"right side has more than one row with k = 5\."):
        join(heavy, repeats, validate="m:1", **options).collect(p=8)
    with pytest.raises(mf.MpcflowError, match=r"left side has more than one row with k = 5\."):
        join(repeats, heavy, validate="1:m", **options).collect(p=8)
    assert join(heavy, {"k": [5]}, validate="m:1", **options).collect(p=8).num_rows == 200


def test_validate_counts_null_keys_only_if_they_match():
    left, right = {"k": [1, None]}, {"k": [1, None, None]}
    assert join(left, right, "k", validate="1:1").collect(p=1).num_rows == 1
    with pytest.raises(mf.MpcflowError, match="k = None"):
        join(left, right, "k", validate="1:1", nulls_equal=True).collect(p=2)


@pytest.mark.parametrize("p", PS)
@pytest.mark.parametrize("strategy", ["auto", "broadcast"])
def test_cross_join(p, strategy):
    left, right = pa.table({"x": range(30)}), pa.table({"y": range(11)})
    got = run_checked(join(left, right, how="cross", strategy=strategy), p).to_arrow()
    assert_same_rows(got, duck("from l, r", l=left, r=right))


@pytest.mark.parametrize(("left", "right", "p"), [(1000, 1000, 16), (4000, 250, 64)])
def test_a_cross_join_reaches_its_bound(left, right, p):
    report = run_checked(mf.range(left).join(mf.range(right), how="cross"), p).report.to_dict()
    assert report["measured"]["r"] == 1
    assert report["measured"]["L"] <= 1.05 * 2 * math.sqrt(left * right / p)


@pytest.mark.parametrize("predict", ["scan", "metadata"])
@pytest.mark.parametrize(
    ("left", "right", "how", "sent"),
    [
        (20_000, 100, "inner", ["join.right"]),
        (100, 20_000, "inner", ["join.left"]),
        (100, 20_000, "right", ["join.left"]),
        (100, 20_000, "left", ["join.left", "join.right"]),
        (20_000, 100, "outer", ["join.left", "join.right"]),
        (20_000, 5000, "inner", ["join.left", "join.right"]),
    ],
)
def test_auto_broadcasts_only_a_small_side_that_may_be_copied(left, right, how, sent, predict):
    plan = mf.range(left).join(mf.range(right), "id", how=how).plan(16, predict=predict)
    assert sorted(data_stages(plan)) == sent


@pytest.mark.parametrize(
    ("how", "key", "stays"),
    [("inner", "k", True), ("inner", "j", True), ("left", "k", True), ("left", "j", False)],
)
def test_a_later_shuffle_on_the_key_is_dropped_where_that_is_right(how, key, stays):
    left, right = {"k": range(50)}, {"j": range(25, 75)}
    joined = join(left, right, left_on="k", right_on="j", how=how, strategy="hash")
    run = run_checked(joined.shuffle(key, name="again"), 8)
    assert ("again" not in data_stages(run.report)) == stays
    assert sum(part[key].null_count > 0 for part in run.partitions()) <= 1


def test_unused_columns_are_not_sent():
    left, right = {"k": range(10), "x": range(10)}, {"k": range(10), "y": range(10)}
    run = run_checked(join(left, right, "k", strategy="hash").select("y"), 4)
    sent = {name: sum(s["measured"]["bytes"]) for name, s in data_stages(run.report).items()}
    assert sent == {"join.left": 80, "join.right": 160}


def test_a_large_result_streams_in_bounded_batches():
    left, right = numbered("x", k=[0] * 3000 + [1]), numbered("y", k=[0] * 1000)
    flow = join(left, right, "k", how="left", strategy="hash")
    kernel = node_of(lower(node_of(flow), Context(1)).named("hash").flow).kernel
    parts = (Part(side.schema, [side]) for side in (left, right))
    sizes, total = [], 0
    for batch in kernel.run(Server(0, 1), *parts):
        sizes.append(batch.num_rows)
        total += pc.sum(pc.multiply(batch["x"], batch["y"])).as_py()
    assert (sum(sizes), max(sizes)) == (3_000_001, BATCH_ROWS)
    assert total == sum(range(3000)) * sum(range(1000))
