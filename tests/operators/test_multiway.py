import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mpcflow as mf
from mpcflow.compute.tables import BATCH_ROWS
from mpcflow.operators.multiway.local import GenericJoin
from mpcflow.operators.multiway.query import Query
from mpcflow.physical.kernel import Part
from mpcflow.physical.server import Server
from tests.helpers import (
    PS,
    assert_same_rows,
    duck,
    run_checked,
    run_in_both_models,
    shared,
    stages,
)

STRATEGIES = ("hypercube", "binary")
SHAPES = {
    "triangle": "ab bc ac",
    "4-cycle": "ab bc cd ad",
    "4-clique": "ab ac ad bc bd cd",
    "chain": "ab bc cd de",
    "star": "xa xb xc",
    "composite keys": "abc abd cde",
    "product": "ab bc de",
}


def joined(tables, strategy):
    return mf.multiway_join([mf.from_data(table) for table in tables], strategy=strategy)


def oracle(tables):
    first, equal = {}, ["true"]
    for i, table in enumerate(tables):
        for name in table.column_names:
            if first.setdefault(name, f"t{i}.{name}") != f"t{i}.{name}":
                equal.append(f"{first[name]} = t{i}.{name}")
    named = {f"t{i}": table for i, table in enumerate(tables)}
    sql = f"SELECT {', '.join(first.values())} FROM {', '.join(named)} WHERE {' AND '.join(equal)}"
    return duck(sql, **named)


def random_tables(shape, rows, draw):
    return [pa.table({name: draw(rows) for name in atom}) for atom in shape.split()]


def triangles(edges, strategy="hypercube"):
    sides = [edges.rename({"src": x, "dst": y}) for x, y in ("ab", "bc", "ac")]
    return mf.multiway_join(sides, strategy=strategy)


def measured(run):
    return run.report.to_dict()["measured"]


def has_layout(run):
    (layout,) = [stage for stage in stages(run.report) if stage["name"].endswith(".layout")]
    return any(layout["measured"]["rows"])


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("shape", SHAPES)
def test_equals_duckdb(shape, strategy):
    rng = np.random.default_rng(1)

    def draw(rows):
        return pa.array(
            rng.integers(0, 6 if "key" in shape else 11, rows), mask=rng.random(rows) < 0.1
        )

    tables = random_tables(SHAPES[shape], 30 if shape == "product" else 70, draw)
    expected, flow = oracle(tables), joined(tables, strategy)
    assert expected.num_rows
    for p in (1, 7, 27):
        run = run_in_both_models(flow, p) if p == 7 else run_checked(flow, p, predict="metadata")
        assert_same_rows(run.to_arrow(), expected)


@pytest.mark.parametrize("shape", ["ab bc ac", "ab bc cd ad", "xa xb", "ab bc cd", "ab ab"])
def test_residual_grids_find_each_result_once(shape):
    rng = np.random.default_rng(2)
    tables = random_tables(shape, 4000, lambda n: rng.integers(1, 5000, n))
    for i, table in enumerate(tables):
        # Half of the first table's rows hold heavy values; a few rows of the others meet them.
        for j, name in enumerate(table.column_names):
            heavy = rng.random(4000) < (0.02 if i else 0.7)
            column = np.where(heavy, -rng.geometric(0.8, 4000), table[name])
            tables[i] = tables[i].set_column(j, name, pa.array(column))
    run = run_checked(joined(tables, "hypercube"), 64, predict="metadata")
    assert has_layout(run)
    counts = "SELECT *, count(*) AS n FROM t GROUP BY ALL"
    assert_same_rows(duck(counts, t=run.to_arrow()), duck(counts, t=oracle(tables)))


@given(
    st.lists(st.sets(st.sampled_from("abcd"), min_size=1, max_size=3), min_size=1, max_size=4),
    st.sampled_from(["auto", *STRATEGIES]),
    st.sampled_from(PS),
    st.data(),
)
def test_any_small_query(atoms, strategy, p, data):
    schemas = [pa.schema(dict.fromkeys(sorted(atom), pa.string())) for atom in atoms]
    value = st.sampled_from(["x", "x", "y", "", None])
    rows = [st.lists(st.fixed_dictionaries(dict.fromkeys(a, value)), max_size=7) for a in atoms]
    tables = [pa.Table.from_pylist(data.draw(r), s) for r, s in zip(rows, schemas, strict=True)]
    assert_same_rows(run_checked(joined(tables, strategy), p).to_arrow(), oracle(tables))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([pa.array([1, 2, 2**53 + 1]), [1.0, 2.5, 2.0**53], pa.array([1, 2], pa.int8())], [1]),
        ([[0.0, math.nan, None], [-0.0, -math.nan, None], [0.0, math.nan]], [0.0, math.nan]),
        ([pa.array(["a", "b"]).dictionary_encode(), ["b", "c"], ["a", "b"]], ["b"]),
        ([[Decimal("1.50"), Decimal("2.00")], [2, 3], [Decimal("2.0")]], [Decimal("2.00")]),
        ([[dt.date(2020, 1, 1)], [dt.datetime(2020, 1, 1)] * 2], [dt.date(2020, 1, 1)] * 2),
        ([[[1], [1, 2]], [[1, 2], []], [[1, 2]]], [[1, 2]]),
        ([[1, 2], pa.nulls(2), [1]], []),
    ],
)
def test_keys_compare_by_value_and_keep_the_first_type(keys, expected, strategy):
    tables = [pa.table({"k": column}) for column in keys]
    result = run_checked(joined(tables, strategy), 7).to_arrow()
    assert result.schema == tables[0].schema
    assert_same_rows(result, pa.table({"k": expected}))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_payload_comes_through_and_unused_columns_are_not_sent(strategy):
    tables = [
        pa.table({"a": [1, 1, 2], "tags": [["x"], [], None], "b": [5, 5, 6]}),
        pa.table({"b": [5, 6], "c": [7, 8], "point": [{"x": 1.5}, None]}),
        pa.table({"c": [7, 8], "a": [1, 2], "note": ["n" * 100_000, None]}),
    ]
    flow = joined(tables, strategy)
    assert_same_rows(flow.collect(p=8), oracle(tables))
    narrow = run_checked(flow.select("tags"), 8)
    assert_same_rows(narrow.to_arrow(), tables[0].select(["tags"]))
    assert measured(narrow)["C_bytes"] < 100_000


def test_a_large_result_streams_in_bounded_batches():
    tables = [pa.table({"k": [0] * 900, "x": range(900)}), pa.table({"k": [0] * 900})]
    kernel = GenericJoin(Query.of([table.column_names for table in tables]), {"x": 0})
    batches = list(kernel.run(Server(0, 1), *(Part(t.schema, [t]) for t in tables)))
    assert max(map(len, batches)) <= BATCH_ROWS
    assert np.bincount(pa.concat_tables(batches)["x"]).tolist() == [900] * 900


@pytest.mark.parametrize(
    ("name", "count"),
    [("facebook_combined", 1_612_010), ("Wiki-Vote", 608_389), ("CA-GrQc", 48_260)],
)
def test_published_triangle_counts(name, count):
    ends = np.unique(np.sort(np.loadtxt(shared(f"graphs/{name}.txt"), np.int64), axis=1), axis=0)
    src, dst = ends[ends[:, 0] < ends[:, 1]].T
    flow = triangles(mf.from_data({"src": src, "dst": dst})).agg(n=("*", "count"))
    for p in (1, 64):
        assert flow.collect(p=p)["n"].to_pylist() == [count]


@pytest.fixture(scope="module")
def uniform():
    src, dst = np.random.default_rng(3).integers(0, 20_000, (2, 200_000))
    return mf.from_data({"src": src, "dst": dst})


def test_uniform_triangles_take_one_round_on_the_planned_grid(uniform):
    run = run_checked(triangles(uniform), 64)
    assert measured(run)["r_data"] == 1
    assert measured(run)["L_data"] <= 1.15 * 3 / 16 * 200_000
    assert measured(run)["L"] == measured(run)["L_data"]
    assert not has_layout(run)


@pytest.mark.parametrize("p", [16, 64])
def test_triangles_with_a_hub_stay_within_the_bound(p):
    rng, n = np.random.default_rng(4), 200_000
    ends = rng.integers(0, n, (2, n))
    ends[0, : n // 2], ends[1, : n // 2] = n // 2, rng.permutation(n)[: n // 2]
    src, dst = np.sort(rng.permutation(ends, axis=1), axis=0)
    run = run_checked(triangles(mf.from_data({"src": src, "dst": dst})), p, predict="metadata")
    assert measured(run)["r_data"] == 1
    assert measured(run)["L_data"] <= 3 * n / math.sqrt(p)


def test_null_keys_are_not_sent():
    table = pa.table({"k": pa.array(np.arange(1000), mask=np.arange(1000) >= 100)})
    sent = stages(run_checked(joined([table, table], "hypercube"), 16).report)
    assert [sum(stage["measured"]["rows"]) for stage in sent if not stage["control"]] == [100, 100]


def test_shares_that_the_plan_could_not_know_are_put_right(uniform):
    few = uniform.map_partitions(lambda part: part.slice(0, 2), schema="same")
    sides = zip((uniform, few, few), ("ab", "bc", "ac"), strict=True)
    flow = mf.multiway_join([side.rename({"src": x, "dst": y}) for side, (x, y) in sides])
    assert measured(run_checked(flow, 64, predict="metadata"))["L_data"] < 1.5 * 200_000 / 64


def test_the_plan_shows_shares_and_exponents(uniform):
    text = str(triangles(uniform).plan(64, predict="metadata"))
    assert all(word in text for word in ("hypercube", "shares", "τ*", "ρ*", "ψ*", "3/2"))


def test_semi_joins_keep_an_acyclic_chain_from_swelling():
    ones, ids = np.ones(3000, np.int64), np.arange(3000)
    tables = [
        pa.table({"a": ids, "b": ones}),
        pa.table({"b": ones, "c": ids}),
        pa.table({"c": -ids, "d": ids}),
    ]
    run = run_checked(joined(tables, "binary"), 16, predict="metadata")
    assert run.to_arrow().num_rows == 3000
    assert measured(run)["L_data"] < 9000


def test_a_cluster_gives_what_threads_give(cluster):
    rng = np.random.default_rng(5)
    tables = random_tables("ab bc ac", 300, lambda n: rng.zipf(1.3, n).astype(str))
    flow = joined(tables, "hypercube")
    runs = run_checked(flow, 16), run_checked(flow, 16, client=cluster)
    assert runs[0].partitions() == runs[1].partitions()
    assert_same_rows(runs[1].to_arrow(), oracle(tables))


def test_mistakes_are_named():
    numbers, words = mf.from_data({"k": [1]}), mf.from_data({"k": ["1"]})
    for flows, options, message in [
        ([], {}, "at least one flow"),
        (numbers, {}, "a list"),
        ([numbers, {"k": [1]}], {}, "expected a Flow"),
        ([numbers, numbers], {"strategy": "skew"}, "'hypercube'"),
        ([numbers, numbers, words], {}, "'k' is int64 in flow 1 and string in flow 3"),
    ]:
        with pytest.raises(mf.MpcflowError, match=message):
            mf.multiway_join(flows, **options).plan(4)


@pytest.mark.parametrize("low", [-(2**63), -5, 2**63 - 11])
def test_close_integers_match_no_far_ones(low):
    close = pa.chunked_array([range(low, low + 5), [], range(low + 5, low + 10)], pa.int64())
    far = [-(2**63), 2**63 - 1, low + 10, low + 2**32 * (1 if low < 0 else -1), low + 9] * 3
    tables = [pa.table({"k": close}), pa.table({"k": far})]
    assert_same_rows(joined(tables, "hypercube").collect(p=1), oracle(tables))
