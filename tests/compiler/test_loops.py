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


def test_the_plan_shows_one_turn_and_the_report_all(cluster):
    flow = mf.range(4).iterate(add_one, max_turns=3)
    assert len(stages(flow.plan(2))) == 1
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
