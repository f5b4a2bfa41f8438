import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import mpcflow as mf
from mpcflow.operators import connected_components
from tests.helpers import PS, assert_same_rows, run_checked, run_in_both_models, shared


def components(src, dst):
    return connected_components(mf.from_data({"src": src, "dst": dst}))


def by_scipy(src, dst):
    vertices, ends = np.unique([src, dst], return_inverse=True)
    graph = sparse.coo_array((np.ones(len(src)), ends.reshape(2, -1)), (len(vertices),) * 2)
    labels = sparse.csgraph.connected_components(graph, directed=False)[1]
    smallest = np.unique(labels, return_index=True)[1]
    return pa.table({"vertex": vertices, "component": vertices[smallest[labels]]})


@pytest.mark.parametrize("p", PS)
def test_a_random_graph_in_both_models(p):
    src, dst = np.random.default_rng(p).integers(-150, 150, (2, 200))
    assert_same_rows(run_in_both_models(components(src, dst), p).to_arrow(), by_scipy(src, dst))


@given(
    st.lists(st.tuples(st.integers(0, 25), st.integers(0, 25)), min_size=1), st.sampled_from(PS[:3])
)
def test_any_small_graph(edges, p):
    src, dst = np.array(edges).T
    assert_same_rows(components(src, dst).collect(p=p), by_scipy(src, dst))


def test_a_real_graph_of_strings_on_a_cluster(cluster):
    src, dst = np.loadtxt(shared("graphs/CA-GrQc.txt"), np.int64).astype(str).T
    run = run_checked(components(src, dst), 7, client=cluster)
    assert_same_rows(run.to_arrow(), by_scipy(src, dst))


@pytest.mark.parametrize("shape", ["sorted path", "random path", "star", "star of the largest"])
def test_few_turns_and_even_loads(shape):
    n, p, rng = 50_000, 16, np.random.default_rng(0)
    ids = rng.permutation(n) if shape == "random path" else np.arange(n)
    src, dst = rng.permutation([ids[:-1], ids[1:]], axis=1)
    if "star" in shape:
        src = np.full(n - 1, 0 if shape == "star" else n)
    run = run_checked(components(src, dst), p, predict="metadata")
    assert run.to_arrow().sort_by("vertex") == by_scipy(src, dst)
    measured = run.report.to_dict()["measured"]
    assert measured["r"] <= 1 + 2 * 1.5 * math.log2(n)
    assert measured["L_data"] <= 1.1 * 2 * n / p


@pytest.mark.parametrize(
    ("src", "dst", "expected"),
    [
        ([3, None, None, 2], [None, 1, None, 3], {1: 1, 2: 2, 3: 2}),
        ([1, 1], pa.nulls(2), {1: 1}),
        ([math.nan, 2.0], [1.5, math.nan], {1.5: 1.5, 2.0: 1.5, math.nan: 1.5}),
        (pa.array([-1], pa.int8()), [2**40], {-1: -1, 2**40: -1}),
        (pa.array(["b", "c"]).dictionary_encode(), ["a", "b"], dict.fromkeys("abc", "a")),
        (pa.array([], pa.string()), pa.array([], pa.string()), {}),
        (pa.nulls(1), pa.nulls(1), {}),
    ],
)
def test_nulls_types_and_no_edges(src, dst, expected):
    table = pa.table({"vertex": list(expected), "component": list(expected.values())})
    assert_same_rows(components(src, dst).collect(p=3), table)


def test_other_column_names_and_other_columns():
    edges = mf.from_data({"parent": [1, 5], "vertex": [2, 5], "weight": [0.5, 1.5]})
    result = connected_components(edges, src="parent", dst="vertex").collect(p=2)
    assert_same_rows(result, by_scipy([1, 5], [2, 5]))


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ({"src": [1], "to": [2]}, "no column 'dst'"),
        ({"src": [1], "dst": ["2"]}, "'src' is int64 and column 'dst' is string"),
        ({"src": [2**53 + 1], "dst": [0.5]}, "'src' has a value that double cannot hold"),
    ],
)
def test_mistakes_are_named(edges, message):
    with pytest.raises(mf.MpcflowError, match=message):
        connected_components(mf.from_data(edges)).collect(p=2)
