import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from tests.helpers import run_checked, stages


def placed(flow, p, column="id", **options):
    return [part[column].to_pylist() for part in run_checked(flow, p, **options).partitions()]


def test_sources_are_dealt_in_runs_that_differ_by_one_row():
    assert placed(mf.range(8), 3) == [[0, 1, 2], [3, 4, 5], [6, 7]]


def test_gather_and_broadcast_keep_the_order_of_senders():
    assert placed(mf.range(5).shuffle(mf.Gather(2)), 3) == [[], [], [0, 1, 2, 3, 4]]
    assert placed(mf.range(4).shuffle(mf.Broadcast()), 3) == [[0, 1, 2, 3]] * 3


def test_round_robin_starts_with_the_sender():
    assert placed(mf.range(6).shuffle(mf.RoundRobin()), 3) == [[0, 5], [1, 2], [3, 4]]


def test_hash_ignores_the_width_of_a_key_but_not_the_seed():
    def servers(kind, seed=0):
        return placed(mf.from_data({"id": pa.array(range(99), kind)}).shuffle("id"), 7, seed=seed)

    assert servers(pa.int8()) == servers(pa.uint64()) == servers(pa.float32())
    assert servers(pa.int8()) != servers(pa.int8(), seed=1)


def test_range_by_a_list():
    rows = mf.from_data({"id": [5, None, 1, 3, 9]})
    assert placed(rows.shuffle(mf.Range("id", splitters=[3, 6])), 3) == [[1], [5, 3], [None, 9]]
    down = mf.Range("id", splitters=[6, 3], descending=True, nulls="first")
    assert placed(rows.shuffle(down), 3) == [[None, 9], [5], [1, 3]]


def test_range_by_a_side_input_that_every_server_must_hold():
    splitters = mf.from_data({"id": [2, 4]})
    everywhere = splitters.shuffle(mf.Broadcast(), control=True)
    assert placed(mf.range(6).shuffle(mf.Range("id"), everywhere), 3) == [[0, 1], [2, 3], [4, 5]]
    with pytest.raises(mf.MpcflowError, match="different splitters"):
        mf.range(6).shuffle(mf.Range("id"), splitters).collect(p=3)


def test_every_pair_meets_exactly_once_on_a_grid():
    grid = mf.Grid({"x": 2, "y": 3})
    xs = placed(mf.range(20).rename({"id": "x"}).shuffle(grid), 7, "x")
    ys = placed(mf.range(20).rename({"id": "y"}).shuffle(grid), 7, "y")
    pairs = [(x, y) for here in zip(xs, ys, strict=True) for x in here[0] for y in here[1]]
    assert sorted(pairs) == [(x, y) for x in range(20) for y in range(20)]
    assert xs[6] == ys[6] == []


def test_to_copies_and_drops_rows_and_does_not_send_its_column():
    flow = mf.from_data({"id": [0, 1, 2], "to": [[1, 0], [], [1]]}).shuffle(mf.To("to"))
    assert flow.schema.names == ["id"]
    assert placed(flow, 2) == [[0], [0, 2]]


class Twice(mf.Router):
    columns = ("id",)

    def route(self, part, server):
        home = mf.Hash("id").route(part, server)
        rows = np.arange(part.num_rows)
        return np.concatenate([rows, rows]), np.concatenate([home, (home + 1) % server.count])


def test_a_users_router_may_copy_rows_and_inboxes_stay_in_row_order():
    parts = placed(mf.range(50).shuffle(Twice()), 4)
    assert all(part == sorted(part) for part in parts)
    assert sorted(row for part in parts for row in part) == sorted([*range(50)] * 2)


class NotReallyHash(mf.Hash):
    def route(self, part, server):
        return np.zeros(part.num_rows, int)


def test_a_subclass_of_hash_is_not_taken_for_hash():
    flow = mf.range(40).shuffle(NotReallyHash("id")).shuffle("id")
    assert len(stages(run_checked(flow, 4).report)) == 2


class Answers(mf.Router):
    def __init__(self, answer):
        self.answer = answer

    def route(self, part, server):
        return self.answer


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([0, 2], "server 2, which is out of range: the servers are 0 to 1"),
        ([0, -1], "server -1, which is out of range"),
        ([0], "1 servers for 2 rows"),
        ([0.0, 1.0], "float64"),
        (([5], [0]), "row 5, which is out of range"),
        (None, "array of integers"),
    ],
)
@pytest.mark.parametrize("predict", ["scan", "metadata"])
def test_a_wrong_answer_of_a_router_names_the_stage(answer, message, predict):
    with pytest.raises(mf.MpcflowError, match=f'stage "mine".*server.*{message}'):
        mf.range(4).shuffle(Answers(answer), name="mine").collect(p=2, predict=predict)


@pytest.mark.parametrize(
    ("router", "message"),
    [
        (lambda: "di", "no column 'di'"),
        (lambda: mf.Gather(4), "no server 4"),
        (lambda: mf.Grid({"id": 2, "y": 3}), "needs 6 servers, but p is 4"),
        (lambda: mf.Range("id"), "needs splitters"),
        (lambda: mf.Range("id", splitters=[1, 2, 3, 4]), "at most 3"),
        (lambda: mf.Range("id", splitters=["a"]), "int64, but its splitters are string"),
        (lambda: mf.To("id"), "no column to send"),
        (lambda: 7, "expected a column name"),
    ],
)
def test_a_router_that_cannot_work_is_refused_by_the_plan(router, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mf.range(4).shuffle(router()).plan(4, predict="metadata")


@pytest.mark.parametrize("p", [2, 7])
def test_hash_and_range_take_a_list_of_columns(p):
    rows = mf.from_data({"a": [1, 2, 3, 4] * 5, "b": list(range(20))})
    for make in (mf.Hash, lambda *columns: mf.Range(*columns, splitters=[(2, 9)])):
        listed, spread = (
            rows.shuffle(router).plan(p).run().partitions()
            for router in (make(["a", "b"]), make("a", "b"))
        )
        assert listed == spread
