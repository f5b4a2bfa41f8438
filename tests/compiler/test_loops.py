import numpy as np
import pytest

import mpcflow as mf
from tests.helpers import run_checked, run_in_both_models, stages


def add_one(state):
    return state.with_columns(id=mf.col("id") + 1).shuffle("id", name="turn")


def reaches(least):
    def until(old, new):
        return new.agg(low=("id", "min")).with_columns(done=mf.col("low") >= least).select("done")

    return until


def ids(run):
    return sorted(run.to_arrow()["id"].to_pylist())


def test_the_plan_and_the_report_show_every_turn(cluster):
    flow = mf.range(4).iterate(add_one, max_turns=3)
    assert len(stages(flow.plan(2))) == 3
    run = run_in_both_models(flow, 2, client=cluster)
    assert ids(run) == [3, 4, 5, 6]
    assert [each["turn"] for each in run.report.to_dict()["rounds"]] == [1, 2, 3]


def test_until_ends_the_loop_and_running_out_of_turns_is_an_error():
    assert ids(run_checked(mf.range(2).iterate(add_one, max_turns=5, until=reaches(5)), 3)) == [
        5,
        6,
    ]
    with pytest.raises(mf.MpcflowError, match="max_turns=4"):
        mf.range(2).iterate(add_one, max_turns=4, until=reaches(5)).collect(p=3)


def test_a_loop_may_stop_at_max_turns():
    flow = mf.range(2).iterate(add_one, max_turns=4, until=reaches(5), on_max_turns="stop")
    assert ids(run_checked(flow, 3)) == [4, 5]


def follow(state):
    at = state["at"].join(state["links"], "id", strategy="hash").select("next")
    at = at.rename({"next": "id"})
    return {"seen": state["seen"].union(at), "links": state["links"], "at": at}


def walk(**options):
    links = mf.range(20).with_columns(next=mf.col("id") + 2)
    return mf.iterate({"links": links, "at": mf.range(1), "seen": mf.range(0)}, follow, **options)


def test_several_flows_share_one_loop_and_an_untouched_one_is_sent_once(cluster):
    last = walk(max_turns=9, until=lambda old, new: reaches(4)(new["at"], old["at"]))
    assert list(last) == ["links", "at", "seen"]
    flow = last["seen"].union(last["at"], last["links"].filter(mf.col("id") > 18).select("id"))
    run = run_in_both_models(flow, 3, client=cluster)
    assert ids(run) == [2, 4, 6, 6, 19]
    names = [stage["name"] for stage in stages(run.report)]
    assert (names.count("join.left"), names.count("join.right")) == (3, 1)


def test_flows_of_a_state_may_change_places_or_be_one_and_the_same():
    def step(state):
        more = add_one(state["b"])
        return {"a": more, "b": state["a"], "c": more}

    zero = mf.range(1)
    last = mf.iterate({"a": zero, "b": zero, "c": zero}, step, max_turns=3)
    flow = last["a"].union(last["b"].iterate(add_one, max_turns=5), last["c"])
    assert ids(run_in_both_models(flow, 2)) == [2, 2, 6]


def test_a_function_of_an_untouched_flow_still_sees_each_turn():
    def step(state):
        turn = state["same"].map_partitions(lambda part, server: {"id": [server.turn]})
        return {**state, "log": state["log"].union(turn)}

    last = mf.iterate({"same": mf.range(1), "log": mf.range(0)}, step, max_turns=3)
    assert ids(run_checked(last["log"], 1)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s: s["a"], r"has \['a', 'b'\], but what the step returns is a Flow"),
        (lambda s: {"a": s["a"]}, r"returns has \['a'\]"),
        (lambda s: {**s, "b": 3}, "for 'b': expected a Flow"),
        (lambda s: {**s, "b": s["a"].rename({"id": "x"})}, r"state's 'b' is \(id: int64\)"),
    ],
)
def test_a_step_returns_every_flow_of_the_state(step, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mf.iterate({"a": mf.range(1), "b": mf.range(1)}, step, max_turns=2)["a"].collect()


def test_what_does_not_depend_on_the_state_is_sent_once():
    following = mf.range(20).with_columns(next=mf.col("id") + 2)

    def step(state):
        return state.join(following, "id", strategy="hash").select("next").rename({"next": "id"})

    run = run_in_both_models(mf.range(2).iterate(step, max_turns=3).join(following, "id"), 3)
    assert ids(run) == [6, 7]
    assert [stage["name"] for stage in stages(run.report)].count("join.right") == 1


def test_loops_nest_and_follow_each_other():
    outside = mf.range(1).shuffle("id")
    nested = mf.range(2).iterate(lambda state: state.iterate(add_one, max_turns=2), max_turns=3)
    flow = nested.iterate(add_one, max_turns=1).union(outside, nested)
    assert ids(run_in_both_models(flow, 2)) == [0, 6, 7, 7, 8]


@pytest.mark.parametrize(
    ("step", "until", "message"),
    [
        (lambda s: s.with_columns(id=mf.col("id") / 2), None, "id: int64.*id: double"),
        (lambda s: None, None, "expected a Flow"),
        (lambda s: (s, s), None, "not tuple. Return one Flow with the state's columns"),
        (lambda s: 3, None, "not int. Return one Flow with the state's columns"),
        (add_one, lambda old, new: True, "not bool. Return a Flow of one row and one boolean"),
        (add_one, lambda old, new: new, "one boolean column"),
        (add_one, lambda old, new: new.with_columns(id=True), "gave 2 rows"),
    ],
)
def test_a_loop_of_the_wrong_shape_is_refused(step, until, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mf.range(2).iterate(step, max_turns=2, until=until).collect(p=2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: (mf.range(p), mf.range(p)), "not tuple. Give one Flow: combine several"),
        (lambda p: p, "not int. Give one Flow: a source"),
    ],
)
def test_defer_says_what_its_function_may_return(build, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mf.defer(build).collect()


def draw(part, server):
    """The rows so far, and one more with a random number."""
    return {"id": [*part["id"].to_pylist(), int(server.rng.integers(1 << 60))]}


DRAWS = {
    "function": lambda state: state.map_partitions(draw),
    "groups": lambda state: (
        state.with_columns(k=0).group_by("k").map_groups(draw, schema={"id": "int64"})
    ),
}


@pytest.mark.parametrize("step", DRAWS.values(), ids=DRAWS)
def test_random_numbers_differ_in_each_turn_of_nested_loops(step, cluster):
    flow = mf.range(1).iterate(lambda state: state.iterate(step, max_turns=3), max_turns=2)
    run = run_in_both_models(flow, 1)
    assert len(set(ids(run))) == 1 + 2 * 3
    assert flow.collect(p=1, client=cluster) == run.to_arrow()


class Anywhere(mf.Router):
    def route(self, part, server):
        return server.rng.integers(server.count, size=part.num_rows)


def test_a_router_draws_anew_in_each_turn_and_the_first_is_predicted_exactly():
    def step(state):
        return state.shuffle(mf.Gather()).shuffle(Anywhere(), name="anywhere")

    run = run_in_both_models(mf.range(1000).iterate(step, max_turns=4), 5)
    turns = [stage for stage in stages(run.report) if stage["name"] == "anywhere"]
    assert turns[0]["predicted"]["basis"] == "exact"
    assert len({tuple(stage["measured"]["rows"]) for stage in turns}) == 4


def test_a_server_knows_the_turn_of_the_innermost_loop():
    def note(part, server):
        return {"id": [*part["id"].to_pylist(), server.turn]}

    def outer(state):
        return state.iterate(lambda s: s.map_partitions(note), max_turns=3).map_partitions(note)

    flow = mf.range(0).iterate(outer, max_turns=2).map_partitions(note)
    assert flow.collect(p=1)["id"].to_pylist() == [0, 1, 2, 0, 0, 1, 2, 1, 0]


def test_outside_a_loop_random_numbers_depend_on_seed_step_and_server_alone():
    expected = np.random.default_rng([7, 12, 3]).random(4)
    assert mf.Server(3, 5, 7, 12).rng.random(4).tolist() == expected.tolist()
