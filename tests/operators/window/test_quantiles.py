import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow import col
from mpcflow.logical import nodes
from mpcflow.logical.nodes import Measure
from mpcflow.logical.verbs.building import apply
from tests.helpers import assert_same_rows, duck, run_checked, run_in_both_models, stages
from tests.operators.window.inputs import rows

SHARES = (0.0, 0.125, 0.33, 0.5, 0.9, 1.0)


def _check(table, keys, measures, selected, p, run=run_checked, **options):
    kind = nodes.GroupedAggregate if keys else nodes.Aggregate
    flow = apply(kind, mf.from_data(table), keys=keys, outputs=tuple(measures))
    named = [f"{sql} as {each.name}" for sql, each in zip(selected, measures, strict=True)]
    expected = duck(f"select {', '.join([*keys, *named])} from t group by all", t=table)
    done = run(flow, p, **options)
    got = pa.concat_tables(done.partitions())
    assert got.schema.types == expected.schema.types
    assert_same_rows(got, expected)
    return done


@pytest.mark.parametrize("column", ["x", "f", "d", "day", "ts"])
@pytest.mark.parametrize(("keys", "p"), [((), 3), (("k",), 5), (("k", "t"), 2)], ids=str)
def test_quantiles_of_a_column_share_a_sort(column, keys, p):
    hows = [((q,), f"quantile_cont({column}, {q}::double)") for q in SHARES]
    hows += [((q, "discrete"), f"quantile_disc({column}, {q}::double)") for q in SHARES]
    measures = [Measure(f"q{i}", "quantile", (column,), how) for i, (how, _) in enumerate(hows)]
    run = _check(rows(p, 3000 if p > 2 else 150), keys, measures, [sql for _, sql in hows], p)
    assert sum(not stage["control"] for stage in stages(run.report)) == 1


@pytest.mark.parametrize("count", [0, 1, 150])
@pytest.mark.parametrize("keys", [(), ("s",)], ids=str)
def test_several_columns_filters_and_distinct_values(keys, count):
    measures = [
        Measure("a", "quantile", ("x",), (0.5,), where="c"),
        Measure("b", "quantile", ("s",), (0.5,)),
        Measure("e", "quantile", ("t",), (0.25,), distinct=True),
        Measure("n", "count", ()),
    ]
    selected = ["median(x) filter (where c)", "median(s)", "quantile_cont(distinct t, 0.25)"]
    _check(rows(1, count), keys, measures, [*selected, "count(*)"], 5)


def test_stateless_and_on_a_cluster(cluster):
    job = rows(2), ("k",), [Measure("m", "quantile", ("y",), (0.5,))], ["median(y)"], 6
    _check(*job, run=run_in_both_models)
    _check(*job, client=cluster)


def test_nanoseconds_are_kept():
    times = pa.array([2**60 + 1, 2**60 + 5], pa.timestamp("ns"))
    median = mf.from_data({"t": times}).agg(m=col("t").median()).collect(p=2)["m"]
    assert median.cast(pa.int64()).to_pylist() == [2**60 + 3]


@pytest.mark.parametrize(
    ("kind", "low", "span"),
    [("int8", -128, 256), ("int8", -100, 127), ("uint64", 2**64 - 9, 9), ("int64", -5, 10**6)],
)
def test_large_groups_of_integers_at_the_ends_of_their_type(kind, low, span):
    values = pa.array([low + n * n % span if n % 7 else None for n in range(20_000)], kind)
    selected = [f"quantile_disc(x, {q}::double)" for q in SHARES]
    measures = [Measure(f"q{i}", "quantile", ("x",), (q, "discrete")) for i, q in enumerate(SHARES)]
    _check(pa.table({"x": values}), (), measures, selected, 2)
