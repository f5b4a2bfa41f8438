"""Small flows are rehearsed whole: at any depth, in every turn, and within limits."""

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from distributed import get_worker

import mpcflow as mf
from mpcflow import col
from tests.helpers import run_checked, stages
from tests.predict.test_prediction import named


def notes(view):
    return "\n".join(view.to_dict()["notes"])


def assert_all_predicted(report):
    for stage in [*stages(report), report.to_dict()["output"]]:
        assert stage["predicted"]["rows"] == stage["measured"]["rows"]


def same(part):
    return part


def pointer_jumps(rows, jumps):
    def ask(nodes):
        return nodes.select(["next", "id"]).rename_columns(["id", "asker"])

    def answer(asked, nodes):
        found = asked.join(nodes, "id", use_threads=False)
        return found.select(["asker", "next"]).rename_columns(["id", "next"])

    order = np.random.default_rng(0).permutation(rows)
    nodes = mf.from_data({"id": order, "next": np.roll(order, -1)}).shuffle("id")
    for _ in range(jumps):
        nodes = nodes.map_partitions(ask).shuffle("id").map_partitions(answer, nodes).shuffle("id")
    return nodes


@pytest.mark.parametrize("predict", ["scan", "sample"])
def test_pointer_jumps_are_predicted_at_any_depth_with_no_heavy_key(predict):
    report = run_checked(pointer_jumps(50_000, 4), 16, predict=predict).report
    assert_all_predicted(report)
    assert not any(stage["heavy_keys"] for stage in stages(report))
    assert "rehearsed whole" in notes(report)


@pytest.mark.parametrize("model", ["stateful", "stateless"])
def test_a_rehearsal_agrees_with_a_cluster(cluster, model):
    assert_all_predicted(run_checked(pointer_jumps(500, 2), 5, client=cluster, model=model).report)


def only_at_seven(part):
    return {"id": np.arange(100_000 * pc.any(pc.equal(part["id"], 7), min_count=0).as_py())}


def test_rows_that_one_server_alone_gives_are_found():
    flow = mf.range(1000).shuffle("id").map_partitions(only_at_seven).shuffle("id", name="next")
    assert sum(named(flow.plan(16), "next")["predicted"]["rows"]) == 100_000


class ByPlace(mf.Router):
    columns = ()

    def route(self, part, server):
        return np.arange(len(part)) // 10_000 % server.count


def test_a_router_that_goes_by_place_is_not_refused():
    plan = mf.range(480_000).shuffle("id").shuffle(ByPlace()).plan(16, budget=200_000)
    assert plan.to_dict()["predicted"]["L"] == 160_000


def doubling(turns):
    return mf.range(64).iterate(lambda s: s.union(s).shuffle(mf.RoundRobin()), max_turns=turns)


def test_a_loop_has_its_true_totals():
    totals = doubling(9).plan(4).to_dict()["predicted"]
    assert (totals["r"], totals["L"], totals["basis"]) == (9, 8192, "exact")
    assert "at_least" not in totals
    with pytest.raises(mf.BudgetExceeded, match=r"round 6\b.*turn 6"):
        doubling(9).plan(4, budget=1000)


def test_speedup_goes_by_all_turns_or_fits_nothing():
    whole = mf.speedup(doubling(9), [2, 4]).to_dict()
    assert [point["L"] for point in whole["points"]] == [16_384, 8192]
    first = mf.speedup(doubling(9), [2, 4], predict="metadata").to_dict()
    assert first["at_least"]
    assert first["delta"] is first["points"][0]["ratio"] is None


def test_turns_beyond_the_work_limit_are_left_out(monkeypatch):
    monkeypatch.setattr("mpcflow.predict.rehearsal.whole.WORK", 60_000)
    flow = doubling(9).shuffle("id", name="after")
    plan = flow.plan(4)
    totals, turns = plan.to_dict()["predicted"], stages(plan)[:-1]
    assert totals["at_least"]
    assert 1 < len(turns) < 9
    assert totals["L"] == 16 << len(turns)
    assert named(plan, "after")["predicted"]["basis"] == "unknown"
    assert f"The first {len(turns)} turns" in notes(plan)
    bases = [stage["predicted"]["basis"] for stage in stages(run_checked(flow, 4).report)]
    assert bases == ["exact"] * len(turns) + ["unknown"] * (10 - len(turns))


def test_nested_loops_with_random_numbers_and_what_follows_them():
    def thin(part, server):
        return part.filter(server.rng.random(len(part)) < 0.9)

    def few(old, new):
        return new.agg(n=("*", "count")).with_columns(done=col("n") < 500).select("done")

    def inner(state):
        return state.iterate(lambda s: s.map_partitions(thin).shuffle(mf.RoundRobin()), max_turns=2)

    flow = mf.range(1000).iterate(inner, max_turns=50, until=few).shuffle("id")
    plan = flow.plan(3)
    report = plan.run().report
    assert_all_predicted(report)
    assert plan.to_dict()["predicted"]["r"] == report.to_dict()["measured"]["r"] > 9


def strategy(plan):
    return plan.to_dict()["operators"][0]["strategy"]


def test_a_join_in_a_step_is_planned_from_the_largest_state():
    links = mf.range(40_000).with_columns(next=(col("id") * 7 + 1) % 40_000)

    def hop(state):
        return state.join(links, "id").select("next").rename({"next": "id"})

    def spread(state):
        return hop(state).union(*[state] * 15)

    assert strategy(mf.range(10).iterate(hop, max_turns=3).plan(8)) == "broadcast"
    assert strategy(mf.range(10).iterate(spread, max_turns=4).plan(8)) != "broadcast"


def test_a_function_that_explodes_is_called_on_no_further_server(monkeypatch):
    monkeypatch.setattr("mpcflow.predict.rehearsal.step.MOST_ROWS", 100_000)
    called = []

    def burst(part, server):
        called.append(server.index)
        return {"id": np.arange(200_000)}

    flow = mf.range(100).shuffle("id").map_partitions(burst, schema="same").shuffle("id", name="s")
    predicted = named(flow.plan(16), "s")["predicted"]
    assert called == [0]
    assert predicted["basis"] == "unknown"
    assert 'rows= and keeps= for "burst"' in predicted["why"]


def test_a_flow_that_grows_past_the_limit_is_sampled_instead(monkeypatch):
    monkeypatch.setattr("mpcflow.predict.rehearsal.step.MOST_ROWS", 100_000)

    def tenfold(part):
        return {"id": (10 * part["id"].to_numpy()[:, None] + np.arange(10)).ravel()}

    flow = mf.range(50_000).shuffle("id").map_partitions(tenfold).shuffle("id", name="s")
    assert sum(named(flow.plan(4), "s")["predicted"]["rows"]) == pytest.approx(500_000, rel=0.05)


def test_a_huge_join_behind_functions_is_counted_and_not_built():
    side = mf.range(100_000).with_columns(k=col("id") % 1)
    for _ in range(2):
        side = side.shuffle("id").map_partitions(same)
    figures = side.join(side, "k", strategy="hash").plan(4).to_dict()
    assert figures["predicted"]["OUT"] == 10**10
    assert figures["output"]["predicted"]["basis"] == "estimate"


def test_a_function_that_is_not_deterministic_is_never_exact():
    def coin(part):
        return part.filter(np.random.default_rng().random(len(part)) < 0.5)

    flow = mf.range(20_000).map_partitions(coin).shuffle("id").map_partitions(same).shuffle("id")
    for stage in stages(flow.plan(4).run().report):
        predicted = stage["predicted"]
        assert predicted["basis"] == "estimate"
        assert predicted["low"] <= stage["measured"]["L"] <= predicted["high"]


def test_an_error_in_a_later_turn_is_told():
    def fail(part, server):
        return part if server.turn < 2 else 1 / 0

    plan = mf.range(9).iterate(lambda s: s.map_partitions(fail).shuffle("id"), max_turns=5).plan(2)
    assert plan.to_dict()["predicted"]["r"] == 2
    assert "ZeroDivisionError" in notes(plan)


def test_collect_and_metadata_rehearse_nothing():
    calls = []

    def step(state):
        return state.map_partitions(lambda t: calls.append(1) or t, schema="same").shuffle("id")

    flow = mf.range(100).iterate(step, max_turns=3)
    flow.plan(4, predict="metadata")
    assert not calls
    flow.collect(p=4)
    assert len(calls) == 3 * 4


@pytest.mark.parametrize("behind_a_function", [False, True])
def test_the_key_that_makes_the_most_pairs_is_named(behind_a_function):
    # Key -2 has the most rows, but hardly a partner.
    keys = np.arange(20_000) % 2000
    left = mf.from_data({"k": np.r_[keys, [-1] * 700, [-2] * 5237]})
    right = mf.from_data(pa.table({"k": np.r_[keys, [-1] * 700, -2]}))
    left = left.shuffle(mf.RoundRobin()).map_partitions(same) if behind_a_function else left
    plan = left.join(right, "k", strategy="hash").group_by("k").agg(n=("*", "count")).plan(16)
    stage = named(plan, "join.left")
    (server,) = (
        key["server"] for key in named(plan, "join.right")["heavy_keys"] if key["key"] == [-1]
    )
    assert stage["join"] == {"pairs": 695_237, "key": [-1], "key_pairs": 490_000, "server": server}
    assert f"k = -1 makes ~490,000 of the join's ~695,237 pairs, on server {server}" in str(plan)


def test_a_heavy_key_without_partners_is_not_said_to_make_pairs():
    left = mf.from_data({"k": [None] * 5000 + list(range(5000))})
    plan = left.join(mf.from_data({"k": range(500)}), "k", how="left", strategy="hash").plan(16)
    assert "k = null has 5,000" in str(plan)
    assert "pairs" not in str(plan)


def test_a_loop_that_will_not_converge_is_told():
    def never(old, new):
        return new.agg(n=("*", "count")).with_columns(done=col("n") < 0).select("done")

    plan = mf.range(3).iterate(lambda s: s.shuffle("id"), max_turns=4, until=never).plan(2)
    assert "until is still false after max_turns=4" in notes(plan)


def test_on_a_cluster_functions_are_rehearsed_on_the_workers(cluster):
    def on_a_worker(part):
        get_worker()
        return part

    flow = mf.range(99).shuffle("id").map_partitions(on_a_worker, schema="same").shuffle("id")
    assert "rehearsed whole" in notes(flow.plan(2, client=cluster))


@pytest.mark.filterwarnings("error:Sending large graph")
def test_dask_does_not_blame_the_user_for_a_rehearsals_rows(cluster):
    flow = mf.range(200_000)
    for name in "abc":
        flow = flow.shuffle("id", name=name).map_partitions(lambda part: part[1:], schema="same")
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "200kB"}):
        assert "rehearsed whole" in notes(flow.shuffle("id").plan(2, client=cluster))
