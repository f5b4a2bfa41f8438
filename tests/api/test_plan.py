import inspect

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow.operators import connected_components
from mpcflow.runtime import layout
from tests.helpers import run_checked, stages

TABLE = pa.table({"k": [2**60 + 1, None, 3, 3], "tags": [["a"], [], None, ["b", "c"]]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"p": 0}, "p must be a whole number of at least 1, not 0"),
        ({"p": 2.5}, "p must be a whole number"),
        ({"p": 10**6}, "at most 100,000 servers"),
        ({"model": "lazy"}, "'stateful', 'stateless'"),
        ({"predict": "guess"}, "'scan', 'sample', 'metadata'"),
        ({"budget": "10"}, "a size with its unit"),
        ({"budget": 0}, "at least 1"),
        ({"seed": -1}, "seed must be"),
        ({"client": "tcp://127.0.0.1:1"}, "must be a dask.distributed.Client"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mf.range(3).plan(**options)


def test_a_plan_measures_nothing_and_a_run_does_not_change_it():
    plan = mf.range(100).shuffle("id").plan(4)
    before = plan.to_dict()
    assert before["measured"] is before["output"]["measured"] is stages(plan)[0]["measured"] is None
    assert stages(plan.run().report)[0]["predicted"] == stages(plan)[0]["predicted"]
    assert plan.to_dict() == before


def test_p_grows_with_the_data_and_the_plan_says_why():
    small, large = (mf.range(n).plan(predict="metadata") for n in (10, 10**9))
    assert small.p < large.p
    assert "8 GB" in large.to_dict()["p_reason"]


@pytest.mark.parametrize("on_cluster", [False, True])
def test_the_result_goes_into_other_tools(on_cluster, cluster):
    client = cluster if on_cluster else None
    run = mf.from_data(TABLE).plan(3).run(client)
    assert run.to_arrow().equals(TABLE)
    assert run.to_pandas()["k"][0] == run.to_polars()["k"][0] == 2**60 + 1
    assert polars.DataFrame(run).to_dicts() == TABLE.to_pylist()
    assert duckdb.sql("select max(k) from run").fetchall() == [(2**60 + 1,)]
    frame = run.to_dask()
    assert frame.npartitions == 3
    back = frame.compute(scheduler=client or "threads")
    assert mf.from_data(back.reset_index(drop=True)).collect().equals(TABLE)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_result_is_a_source_where_it_lies_or_dealt_anew(on_cluster, cluster):
    client = cluster if on_cluster else None
    run = run_checked(mf.range(100).shuffle("id"), 4, client=client)
    same = run_checked(run.flow.shuffle("id"), 4, client=client)
    assert same.partitions() == run.partitions()
    assert not stages(same.report)
    assert stages(run.flow.shuffle("id").plan(4, seed=1))
    dealt = run_checked(run.flow, 3)
    assert [part.num_rows for part in dealt.partitions()] == [34, 33, 33]
    assert dealt.to_arrow().equals(run.to_arrow())
    total = run.flow.map_partitions(lambda part: part).agg(total=("id", "sum"))
    assert total.collect(p=5, predict="sample", client=client)["total"].to_pylist() == [4950]


def test_a_written_run_reads_back(tmp_path):
    plan = mf.range(10).shuffle("id").plan(20)
    written = plan.write_parquet(tmp_path / "out")
    assert written.partitions() == plan.run().partitions()
    assert len(written.to_dask().compute()) == 10


def test_what_cannot_fit_in_memory_is_refused_at_once():
    with pytest.raises(mf.MpcflowError, match="write_parquet"):
        mf.range(10**12).collect()
    with pytest.raises(mf.MpcflowError, match="the broadcast is over"):
        mf.range(10**11).shuffle(mf.Broadcast()).limit(1).collect(p=128)
    with pytest.raises(mf.MpcflowError, match="Raise p"):
        mf.range(10**12).top_k(1, "id").collect(p=2)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_what_turns_out_too_large_is_refused_as_it_grows(on_cluster, cluster, monkeypatch):
    monkeypatch.setattr(layout.Resources, "most_bytes", 50_000)
    monkeypatch.setattr(layout.Layout, "of", lambda *_: layout.Layout((0, 1, 2), spills=True))
    options = {"p": 2, "client": cluster if on_cluster else None}
    rows = mf.range(10_000).map_partitions(lambda part: part)
    with pytest.raises(mf.MpcflowError, match="the broadcast is over"):
        rows.shuffle(mf.Broadcast()).limit(1).collect(**options)
    with pytest.raises(mf.MpcflowError, match="the result needs more"):
        rows.union(mf.range(10_000)).collect(**options)


PS = [1, 2, 4, 8, 16, 32, 64]


def uniform_join(t=1):
    keys = np.random.default_rng(t).integers(100_000 * t, size=900_000 * t)
    return mf.from_data({"id": keys}).join(mf.range(100_000 * t), "id", strategy="hash")


def test_a_hash_join_speeds_up_and_scales_up_linearly():
    speedup = mf.speedup(uniform_join(), PS).to_dict()
    assert speedup["delta"] == pytest.approx(1, abs=0.05)
    assert [point["p"] for point in speedup["points"]] == PS
    for point in mf.scaleup(uniform_join, 4, [1, 2, 4]).to_dict()["points"]:
        assert point["IN"] == 1_000_000 * point["t"]
        assert point["ratio"] == pytest.approx(1, abs=0.1)


def test_a_grid_cross_product_speeds_up_with_the_square_root():
    def product(p):
        rows = 2 ** (p.bit_length() // 2)
        grid = mf.Grid({"x": rows, "y": p // rows})
        xs, ys = (mf.range(2000).rename({"id": name}).shuffle(grid) for name in "xy")
        return xs.map_partitions(lambda x, y: [{"pairs": len(x) * len(y)}], ys)

    predicted, measured = (mf.speedup(mf.defer(product), PS, m).to_dict() for m in (False, True))
    assert measured["delta"] == predicted["delta"] == pytest.approx(0.5, abs=0.05)
    assert (predicted["basis"], measured["basis"]) == ("exact", "measured")


def test_one_key_does_not_speed_up_and_no_shuffle_has_no_ratio():
    scaling = mf.speedup(mf.from_data({"k": [7] * 1000}).shuffle("k"), PS)
    assert scaling.to_dict()["delta"] < 0.1
    assert "δ" in str(scaling)
    idle = mf.speedup(mf.range(9), [2, 4]).to_dict()
    assert idle["delta"] is idle["points"][0]["ratio"] is None


@pytest.mark.parametrize("call", ["collect", "write_parquet", "write_csv"])
def test_an_unknown_option_names_the_call_and_its_options(tmp_path, call):
    flow, folder = mf.range(3), [] if call == "collect" else [tmp_path / "out"]
    with pytest.raises(mf.MpcflowError, match=rf"{call} has no option 'sed'.* p, model, predict"):
        getattr(flow, call)(*folder, sed=1)
    if folder:
        with pytest.raises(
            mf.MpcflowError, match=rf"{call} has no option 'p'.* mode, partition_by"
        ):
            getattr(flow.plan(1), call)(*folder, p=1)


@pytest.mark.parametrize(
    "verb",
    [
        lambda flow, *names: flow.select(*names),
        lambda flow, *names: flow.drop(*names),
        lambda flow, *names: flow.shuffle(*names),
        lambda flow, *names: flow.sort(*names, descending=[True, False]),
        lambda flow, *names: flow.distinct(*names),
        lambda flow, *names: flow.top_k(2, *names),
        lambda flow, *names: flow.group_by(*names).agg(n=("*", "count")),
        lambda flow, *names: flow.join(flow, *names),
    ],
)
def test_columns_come_in_a_list_or_as_arguments(verb):
    flow = mf.from_data({"a": [1, 2, 2, 2], "b": [5, 4, 3, 4], "c": [0, 1, 2, 3]})
    assert verb(flow, "a", "b").collect(p=2) == verb(flow, ["a", "b"]).collect(p=2)


def test_every_note_of_the_text_is_in_the_json_and_is_shown_once():
    flow = mf.range(9).map_partitions(lambda part: part).shuffle("id")
    plan = flow.plan(2, predict="metadata")
    (note,) = plan.to_dict()["notes"]
    assert note.startswith("No prediction for shuffle")
    assert repr(plan).count(note) == 1


def test_every_stage_has_the_line_that_made_it():
    here = inspect.currentframe().f_lineno
    flow = mf.range(9000).join(mf.range(9000), "id", strategy="skew")
    flow = flow.iterate(lambda state: state.shuffle(mf.RoundRobin()), max_turns=2)
    flow = connected_components(flow, src="id", dst="id")
    found = {stage["name"]: stage["code"] for stage in stages(flow.plan(2, predict="metadata"))}
    lines = [found[name] for name in ("join.sample", "join.left", "shuffle", "components.hooks")]
    assert lines == [f"test_plan.py:{here + n}" for n in (1, 1, 2, 3)]


@pytest.mark.parametrize("rows", [1000, 300_000])
def test_a_write_runs_the_plan_that_is_shown(tmp_path, rows):
    flow = mf.range(rows)
    for name in "abc":
        flow = flow.join(mf.range(rows).with_columns(**{name: -mf.col("id")}), "id")
        flow = flow.drop("id").with_columns(id=-mf.col(name))
    shown = [stage["name"] for stage in stages(flow.plan(8))]
    assert len(shown) == 6
    assert [stage["name"] for stage in stages(flow.write_parquet(tmp_path, p=8).report)] == shown
    assert flow.plan(8, predict="metadata").to_dict()["planning"]["rows_read"] == 0
