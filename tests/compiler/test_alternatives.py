import pytest

import mpcflow as mf
from mpcflow import col
from tests.helpers import run_checked, run_in_both_models, stages


def join(context, left, right):
    def here(a, b):
        return a.join(b, "id", join_type="inner", use_threads=False)

    def joined(a, b):
        return a.map_partitions(here, b, rows=mf.pairs(on="id"), keeps="id")

    return {
        "hash": joined(left.shuffle("id", name="left"), right.shuffle("id", name="right")),
        "broadcast": joined(left, right.shuffle(mf.Broadcast(), name="copies")),
    }


@pytest.mark.parametrize(
    ("rows", "strategy", "names"),
    [(1300, "broadcast", ["copies"]), (1600, "hash", ["left", "right"])],
)
def test_the_alternative_with_the_least_load_is_taken_and_named(rows, strategy, names):
    flow = mf.defer(join, mf.range(10_000), mf.range(rows))
    run = run_in_both_models(flow, 8)
    (operator,) = run.report.to_dict()["operators"]
    assert (operator["name"], operator["strategy"], operator["stages"]) == ("join", strategy, names)
    assert [stage["name"] for stage in stages(run.report)] == names
    assert f"join: {strategy}. It has the least load (hash: L" in " ".join(str(run.report).split())
    assert flow.collect(p=8) == run.to_arrow()
    assert sorted(run.to_arrow()["id"].to_pylist()) == list(range(rows))


def test_alternatives_may_share_steps_order_their_columns_freely_and_be_in_a_loop():
    def build(context, flow):
        shared = flow.with_columns(id=col("id") + 1).shuffle("id", name="shared")
        return {"all": shared.shuffle(mf.Gather()), "few": shared.select("x", "id")}

    flow = mf.range(100).with_columns(x=0).iterate(lambda s: mf.defer(build, s), max_turns=2)
    run = run_checked(flow, 4)
    assert [stage["name"] for stage in stages(run.report)] == ["shared", "shared"]
    assert sorted(run.to_arrow()["id"].to_pylist()) == list(range(2, 102))


def test_the_context_has_p_and_the_sizes_of_the_inputs():
    def build(context, flow):
        return flow.limit(1).with_columns(p=context.p, rows=context.rows(flow))

    flow = mf.defer(build, mf.range(1000).filter(col("id") < 30))
    assert flow.collect(p=3).to_pylist() == [{"id": 0, "p": 3, "rows": 30}]
    assert flow.plan(3, predict="metadata").run().to_arrow()["rows"].to_pylist() == [1000]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda context, flow: {}, "at least one alternative"),
        (lambda context, flow: {"a": 1}, "for 'a': expected a Flow"),
        (lambda context, flow: {"a": flow, "b": flow.rename({"id": "x"})}, r"'b' gives \(x: int"),
        (lambda context, flow: context.rows(mf.range(1)), "not one of the inputs"),
    ],
)
def test_a_build_of_the_wrong_shape_is_refused(build, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mf.defer(build, mf.range(5)).collect(p=2)


def test_a_stage_is_compared_with_its_bound():
    flow = mf.range(800).shuffle(mf.Gather(), name="all", bound=lambda IN, p: IN / p ** (2 / 3))
    (operator,) = run_checked(flow, 8).report.to_dict()["operators"]
    for figures in operator["bound"]["predicted"], operator["bound"]["measured"]:
        assert figures == pytest.approx({"load": 200, "ratio": 4})
    with pytest.raises(mf.MpcflowError, match=r"bound\(8, 2\) must give a number"):
        mf.range(8).shuffle("id", bound=lambda IN: IN).plan(2).to_dict()
