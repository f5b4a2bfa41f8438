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
        (add_one, lambda old, new: new, "one boolean column"),
        (add_one, lambda old, new: new.with_columns(id=True), "gave 2 rows"),
    ],
)
def test_a_loop_of_the_wrong_shape_is_refused(step, until, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mf.range(2).iterate(step, max_turns=2, until=until).collect(p=2)
