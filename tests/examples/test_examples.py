import runpy
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from scipy import sparse
from scipy.cluster.vq import kmeans2

import mpcflow as mf
from tests.helpers import assert_same_rows, check_predictions, duck, run_checked

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def example(request, capsys):
    """The names that the example which the test is named for defines, when run as a script."""
    path = EXAMPLES / f"{request.node.name.removeprefix('test_')}.py"
    names = runpy.run_path(str(path), run_name="__main__")
    assert isinstance(names["flow"], mf.Flow)
    assert str(names["run"].report) in capsys.readouterr().out
    check_predictions(names["run"].report)
    return names


def result(example):
    return example["run"].to_arrow()


def measured(run):
    return run.report.to_dict()["measured"]


def test_every_example_has_a_test():
    assert all(f"test_{path.stem}" in globals() for path in EXAMPLES.glob("*.py"))


def test_hash_join(example):
    tables = {name: example[name].collect() for name in ("orders", "customers")}
    assert_same_rows(result(example), duck("FROM orders JOIN customers USING (customer)", **tables))
    assert measured(example["run"])["r"] == 1


def test_sample_sort(example):
    keys = example["rows"].collect()["key"].to_numpy()
    assert np.array_equal(result(example)["key"], np.sort(keys))
    assert measured(example["run"])["L"] < 1.25 * len(keys) / 16


def test_tree_aggregation(example):
    assert result(example)["total"].to_pylist() == [sum(range(1_000_000))]
    assert (measured(example["run"])["r"], measured(example["run"])["L"]) == (3, 4)
    assert example["flow"].collect(p=7) == result(example)


def test_word_count(example):
    sql = """SELECT word, count(*) AS count
             FROM (SELECT unnest(split(lower(name), ' ')) AS word FROM airports)
             WHERE word <> '' GROUP BY word"""
    airports = pa.csv.read_csv(example["DATA"] / "airports.csv")
    assert_same_rows(result(example), duck(sql, airports=airports))


def test_skewed_join(example):
    tables = {name: example[name].collect() for name in ("flights", "airports")}
    expected = duck("FROM flights JOIN airports ON origin = faa", **tables)
    counts = "SELECT *, count(*) AS n FROM t GROUP BY ALL"
    assert_same_rows(duck(counts, t=result(example)), duck(counts, t=expected))
    plain = run_checked(example["plain"], 32)
    assert measured(plain)["L_data"] > 5 * measured(example["run"])["L_data"]


def test_triangles(example):
    low, high = example["low"], example["high"]
    upper = sparse.csr_array(((low < high).astype(int), (low, high)), (5000, 5000))
    assert result(example)["triangles"].to_pylist() == [((upper @ upper) * upper).sum()]


def test_pagerank(example):
    pages, damping = example["PAGES"], example["DAMPING"]
    source, target = (column.to_numpy() for column in example["links"].collect().columns)
    moves = sparse.csr_array((1 / np.bincount(source)[source], (target, source)), (pages, pages))
    system = sparse.eye_array(pages) - damping * moves
    ranks, _ = sparse.linalg.gmres(system, np.full(pages, (1 - damping) / pages), rtol=1e-10)
    assert np.abs(result(example).sort_by("page")["rank"].to_numpy() - ranks).sum() < 1e-3


def test_kmeans(example):
    points = np.column_stack([example["x"], example["y"]])
    expected, _ = kmeans2(points, points[: example["K"]], iter=100, minit="matrix")
    centres = result(example).sort_by("cluster")
    np.testing.assert_allclose(np.column_stack([centres["x"], centres["y"]]), expected, atol=1e-3)


def test_spanning_forest(example):
    size, u, v = example["VERTICES"], example["u"], example["v"]
    weights = np.full((size, size), np.inf)
    np.minimum.at(weights, (u, v), example["graph"].collect()["weight"].to_numpy())
    expected = sparse.csgraph.minimum_spanning_tree(weights)
    u, v, weight = (result(example)[name].to_numpy() for name in ("u", "v", "weight"))
    assert (len(weight), weight.sum()) == (expected.nnz, expected.sum())
    trees, _ = sparse.csgraph.connected_components(sparse.coo_array((weight, (u, v)), (size, size)))
    assert trees == size - len(weight)


def test_list_ranking(example):
    order = example["order"]
    assert np.array_equal(result(example).sort_by("rank")["node"], order[::-1])
    assert np.array_equal(np.sort(result(example)["rank"]), np.arange(len(order)) + 1)
    assert measured(example["run"])["r"] == 15
    assert measured(example["run"])["L"] < 1.1 * 2 * len(order) / 8


def test_tf_idf(example):
    counts = np.zeros((example["DOCUMENTS"], 2000))
    for doc, text in enumerate(example["texts"]):
        np.add.at(counts[doc], [int(word[1:]) for word in text.split()], 1)
    expected = counts * np.log(len(counts) / np.maximum(1, np.count_nonzero(counts, axis=0)))
    got = result(example)
    words = [int(word[1:]) for word in got["word"].to_pylist()]
    assert got.num_rows == np.count_nonzero(counts)
    np.testing.assert_allclose(got["tf_idf"], expected[got["doc"].to_numpy(), words])
    assert measured(example["run"])["L"] <= 2000


def test_tpch_q3(example):
    sql = """SELECT l_orderkey, o_orderdate, o_shippriority,
                    sum(l_extendedprice * (1 - l_discount)) AS revenue
             FROM customer, orders, lineitem
             WHERE c_mktsegment = 'BUILDING' AND c_custkey = o_custkey AND l_orderkey = o_orderkey
               AND o_orderdate < DATE '1995-03-15' AND l_shipdate > DATE '1995-03-15'
             GROUP BY ALL ORDER BY revenue DESC LIMIT 10"""
    with example["folder"] as folder:
        tables = {path.stem: pa.parquet.read_table(path) for path in Path(folder).iterdir()}
    assert_same_rows(result(example), duck(sql, **tables), ordered=True)


def test_sessions(example):
    sql = """WITH pauses AS (
                 SELECT *, epoch(time_hour) - lag(epoch(time_hour))
                           OVER (PARTITION BY tailnum ORDER BY time_hour) AS pause FROM flights),
             numbered AS (
                 SELECT *, sum(coalesce(pause > 12 * 3600, true)::int)
                           OVER (PARTITION BY tailnum ORDER BY time_hour) AS session FROM pauses),
             sessions AS (
                 SELECT tailnum, session, min(carrier) AS carrier, min(time_hour) AS start,
                        count(*) AS flights, sum(distance) AS miles, median(dep_delay) AS delay
                 FROM numbered GROUP BY ALL),
             passing AS (
                 FROM sessions QUALIFY sum(miles) OVER (PARTITION BY tailnum ORDER BY session)
                 BETWEEN 300000 AND 299999 + miles)
             SELECT *, rank() OVER (PARTITION BY carrier ORDER BY start) AS rank FROM passing
             ORDER BY carrier, rank, tailnum"""
    read = example["flights"].select("tailnum", "carrier", "time_hour", "distance", "dep_delay")
    assert result(example).num_rows > 50
    assert_same_rows(result(example), duck(sql, flights=read.collect()), ordered=True)


def test_dask_job():
    """On few rows: the example's own cluster is there to be killed."""
    names = runpy.run_path(str(EXAMPLES / "dask_job.py"))
    explained = mf.explain_dask(names["labelled"](rows=240_000)).to_dict()
    assert explained["rounds"][0]["stages"][0]["heavy_keys"][0]["key"] == [names["CRAWLER"]]
    assert any("broadcast=True" in advice for advice in explained["advice"])
