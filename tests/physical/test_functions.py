import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from tests.helpers import run_checked

DOUBLERS = {
    "arrow": lambda t: pa.table({"id": t["id"].to_numpy() * 2}),
    "pandas": lambda df: df * 2,
    "polars": lambda df: df * 2,
    "numpy": lambda arrays: {"id": arrays["id"] * 2},
    "rows": lambda rows: [{"id": row["id"] * 2} for row in rows],
}


@pytest.mark.parametrize("format", DOUBLERS)
def test_every_format_goes_in_and_out(format):
    flow = mf.range(5).map_partitions(DOUBLERS[format], format=format)
    assert flow.collect(p=7).equals(pa.table({"id": [0, 2, 4, 6, 8]}))


def test_building_a_flow_calls_nothing():
    calls = []
    flow = mf.range(5).map_partitions(lambda part: calls.append(1) or part).shuffle("id").sort("id")
    assert not calls
    assert flow.schema.names == ["id"]


def test_a_function_is_called_on_empty_servers_too_with_its_side_inputs():
    def sizes(part, side, server):
        return [{"at": server.index, "of": server.count, "own": len(part), "side": len(side)}]

    flow = mf.range(2).map_partitions(sizes, mf.range(4).shuffle(mf.Broadcast()))
    assert flow.collect(p=3).to_pydict() == {
        "at": [0, 1, 2],
        "of": [3, 3, 3],
        "own": [1, 1, 0],
        "side": [4, 4, 4],
    }


def draw(part, server):
    return {"x": server.rng.integers(1 << 62, size=1)}


def test_random_numbers_depend_on_seed_step_and_server_alone():
    flow = mf.range(1).map_partitions(draw).union(mf.range(1).map_partitions(draw))
    drawn = flow.collect(p=3)
    assert len(set(drawn["x"].to_pylist())) == 6
    assert drawn.equals(flow.collect(p=3, predict="scan", model="stateless"))
    assert not drawn.equals(flow.collect(p=3, seed=1))


def by_server(*values):
    return lambda part, server: [{"id": server.index, "x": values[server.index]}]


@pytest.mark.parametrize("predict", ["scan", "sample", "metadata"])
def test_an_all_null_column_takes_its_type_in_the_run(predict, cluster, tmp_path):
    flow = mf.range(3).map_partitions(by_server(None, "b", "a")).sort("x")
    expected = pa.table({"id": [2, 1, 0], "x": ["a", "b", None]})
    assert run_checked(flow, 3, predict=predict).to_arrow().equals(expected)
    written = flow.write_parquet(tmp_path / "out", p=3, predict=predict, client=cluster)
    assert written.to_arrow().equals(expected)


@pytest.mark.parametrize("values", [(1, "a", "a"), (None, 1, "a")])
def test_types_that_differ_between_servers_are_an_error(values):
    flow = mf.range(3).map_partitions(by_server(*values), name="mixed").shuffle("id", name="next")
    with pytest.raises(mf.MpcflowError) as caught:
        flow.collect(p=3)
    assert all(word in str(caught.value) for word in ('"next"', "mixed", "'x'", "int64", "string"))


@pytest.mark.parametrize("function", [lambda part: None, lambda part: part["absent"]])
def test_a_trial_that_shows_no_schema_asks_for_one(function):
    with pytest.raises(mf.MpcflowError, match="schema="):
        mf.range(3).map_partitions(function).plan(2)


def test_a_declared_schema_needs_no_trial():
    flow = mf.range(3).map_partitions(lambda part: None, schema={"x": pa.string()})
    assert flow.collect(p=2).equals(pa.table({"x": pa.array([], pa.string())}))


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


@pytest.mark.parametrize("error", [ValueError("bad row"), None])
@pytest.mark.parametrize("predict", ["scan", "metadata"])
@pytest.mark.parametrize("on_cluster", [False, True])
def test_an_error_names_the_stage_and_server_with_the_traceback(
    error, predict, on_cluster, cluster
):
    def fragile(part, server):
        if server.index == 2:
            raise error or Unpicklable("bad", "row")
        return part

    flow = mf.range(9).map_partitions(fragile).shuffle("id", name="spread")
    with pytest.raises(mf.MpcflowError) as caught:
        flow.collect(p=4, predict=predict, client=cluster if on_cluster else None)
    for words in ('stage "spread"', "server 2", "bad row", "in fragile", "raise error or"):
        assert words in str(caught.value)


def test_a_function_that_cannot_be_pickled_is_named(cluster):
    rows = (row for row in np.arange(3))

    def greedy(part):
        return part if rows else None

    with pytest.raises(mf.MpcflowError, match="'greedy' cannot be sent to the workers"):
        mf.range(3).map_partitions(greedy).collect(p=2, client=cluster)
