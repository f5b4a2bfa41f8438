import math

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import mpcflow as mf
from mpcflow.operators import matmul
from tests.helpers import PS, assert_same_rows, duck, run_checked, run_in_both_models, stages

BY_SQL = """SELECT a.i, b.j, sum(a.value * b.value)::{} AS value
            FROM a JOIN b ON a.j = b.i GROUP BY ALL"""


def entries(matrix):
    i, j = np.indices(matrix.shape).reshape(2, -1)
    return pa.table({"i": i, "j": j, "value": matrix.ravel()})


def product(a, b):
    return matmul(mf.from_data(a), mf.from_data(b))


def as_sparse(table, shape):
    i, j, value = (table[name].to_numpy() for name in ("i", "j", "value"))
    return sparse.coo_array((value, (i, j)), shape)


@pytest.mark.parametrize(("p", "predict"), [(16, "scan"), (64, "sample"), (256, "metadata")])
def test_dense_equals_numpy_in_one_round_within_the_bound(p, predict):
    n = 200
    a, b = np.random.default_rng(0).normal(size=(2, n, n))
    run = run_checked(product(entries(a), entries(b)), p, predict=predict)
    assert run.to_arrow().num_rows == n * n
    np.testing.assert_allclose(as_sparse(run.to_arrow(), (n, n)).toarray(), a @ b, atol=1e-10)
    measured = run.report.to_dict()["measured"]
    assert measured["r_data"] == 1
    assert measured["L_data"] <= 1.1 * 2 * n * n / math.sqrt(p)


@pytest.mark.parametrize("p", PS)
@pytest.mark.parametrize("rows", [40, 300, 3000])
def test_any_density_with_repeated_entries_equals_sql(rows, p):
    rng = np.random.default_rng(rows)
    a, b = (
        pa.table(dict(zip(["i", "j", "value"], rng.integers(-9, 15, (3, rows)), strict=True)))
        for _ in "ab"
    )
    result = run_in_both_models(product(a, b), p, predict="metadata").to_arrow()
    assert result.schema.field("value").type == pa.int64()
    assert_same_rows(result, duck(BY_SQL.format("BIGINT"), a=a, b=b))


@pytest.mark.parametrize(
    ("p", "predict", "first"), [(2, "metadata", "matmul"), (64, "scan", "join")]
)
def test_a_large_sparse_matrix_equals_scipy(p, predict, first):
    n, rng = 200_000, np.random.default_rng(1)
    i, j = rng.integers(0, n, (2, n))
    table = pa.table({"i": i, "j": j, "value": rng.integers(2**29, size=n)})
    run = run_checked(product(table, table), p, predict=predict)
    matrix = as_sparse(table, (n, n))
    assert run.to_arrow().schema == table.schema
    assert not (as_sparse(run.to_arrow(), (n, n)) != matrix @ matrix).nnz
    assert stages(run.report)[0]["name"].startswith(first)


def test_a_small_vector_is_copied_and_the_matrix_is_not():
    a, b = np.arange(6400).reshape(64, 100), np.arange(100).reshape(100, 1)
    run = run_checked(product(entries(a), entries(b)), 16, predict="metadata")
    assert run.report.to_dict()["measured"]["L"] == 6400 / 16 + 100
    assert (as_sparse(run.to_arrow(), (64, 1)).toarray() == a @ b).all()


def test_integers_beyond_a_float_stay_exact():
    a, b = np.array([[2**61 + 1, 2**61 + 2]]), np.array([[3], [-2]])
    assert product(entries(a), entries(b)).collect(p=2)["value"].to_pylist() == [2**61 - 1]


@pytest.mark.parametrize(
    ("a", "b"), [([2**32], [2**32]), ([2**62, 2**62], [1, 1]), ([2**62] * 4, [1] * 4)]
)
def test_an_overflow_is_an_error(a, b):
    with pytest.raises(mf.MpcflowError, match="overflow"):
        product(entries(np.array([a])), entries(np.array([b]).T)).collect(p=1)


def test_an_absent_entry_times_infinity_is_nothing():
    a = pa.table({"i": [0, 0, 1], "j": [0, 1, 1], "value": pa.array([1, 2, 3], pa.int8())})
    b = entries(np.array([[math.inf, 1], [1, 1]]))
    assert_same_rows(product(a, b).collect(p=1), duck(BY_SQL.format("DOUBLE"), a=a, b=b))


def test_matrices_that_never_meet_give_no_rows():
    a = pa.table({"i": [0], "j": [1], "value": [1.0]})
    for b in (a, a.slice(0, 0)):
        assert product(a, b).collect(p=4) == a.slice(0, 0)


def test_on_a_cluster(cluster):
    a = np.arange(400).reshape(20, 20)
    run = run_checked(product(entries(a), entries(a)), 9, client=cluster)
    assert (as_sparse(run.to_arrow(), a.shape).toarray() == a @ a).all()


@pytest.mark.parametrize(
    ("b", "message"),
    [
        ({"i": [0], "j": [0], "v": [1]}, "b: no column 'value'"),
        ({"i": [0.5], "j": [0], "value": [1]}, "'i' of b is double"),
        ({"i": [0], "j": [0], "value": ["1"]}, "'value' of b is string"),
        ({"i": [0, 0], "j": [0, None], "value": [1, 1]}, "'j' of matrix b holds a null"),
        ({"i": [0], "j": [0], "value": np.array([2**63], np.uint64)}, "does not fit int64"),
    ],
)
def test_what_is_no_matrix_is_refused(b, message):
    with pytest.raises(mf.MpcflowError, match=message):
        product({"i": [0], "j": [0], "value": [1]}, b).collect(p=2)
