"""Every aggregate function, filtered and distinct too, against DuckDB."""

import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow import col
from mpcflow.expr.builder import Expr
from mpcflow.expr.reductions import Reduction
from tests.helpers import assert_same_rows, duck, run_checked, run_in_both_models

IN_SQL = {"var": "var_samp", "std": "stddev_samp", "std_pop": "stddev_pop"}
IN_SQL |= {"any": "bool_or", "all": "bool_and"}
OF_NUMBERS = ("sum", "mean", "product", "var", "var_pop", "std", "std_pop")
OF_ANYTHING = ("count", "min", "max", "first", "last", "list", "mode")
CALLS = [
    ("count",),
    *((function, "i") for function in (*OF_NUMBERS, "bit_and", "bit_or", "bit_xor")),
    *((function, column) for function in OF_ANYTHING for column in "fs"),
    *(("sum", "f"), ("any", "b"), ("all", "b"), ("string_agg", "s")),
    *((function, "i", "j") for function in ("covar_samp", "covar_pop", "corr")),
    *(("arg_min", "s", "i"), ("arg_max", "f", "s"), ("arg_max", "i", "i")),
]


def rows(n):
    rng = np.random.default_rng(n)

    def drawn(values, kind):
        return pa.array([values[i] for i in rng.integers(len(values), size=n)], kind)

    return pa.table(
        {
            "k": drawn([None, *[0] * 20, *range(12)], pa.int64()),
            "i": drawn([None, -1, -1, 1, 1, 1, 2, 7], pa.int32()),
            "j": drawn([None, *np.sqrt(np.arange(9.0))], pa.float64()),
            "f": drawn([None, float("nan"), -1.5, 0.0, 2.0, 2.0], pa.float64()),
            "s": drawn([None, "", "a", "bé", "a long text of many bytes"], pa.string()),
            "b": drawn([None, True, False], pa.bool_()),
            "w": drawn([None, True, False], pa.bool_()),
        }
    )


def measure(function, *columns, where=None, distinct=False):
    """The aggregate as an expression, and in SQL."""
    options = ("; ",) if function == "string_agg" else ()
    args = tuple(col(name)._node for name in (*columns, *([where] if where else [])))
    expr = Expr(Reduction(function, args, options, bool(where), distinct))
    listed = ", ".join([*columns, *map(repr, options)])
    sql = f"{IN_SQL.get(function, function)}({'distinct ' * distinct}{listed})"
    return expr, sql + (f" filter ({where})" if where else "")


def compare(table, keys, measures, p, run=run_checked, **options):
    flow = mf.from_data(table)
    exprs = {f"m{i}": expr for i, (expr, _) in enumerate(measures)}
    got = run((flow.group_by(keys) if keys else flow).agg(**exprs), p, **options).to_arrow()
    listed = ", ".join([*keys, *(f"{sql} as m{i}" for i, (_, sql) in enumerate(measures))])
    expected = duck(f"select {listed} from t {'group by all' * bool(keys)}", t=table)
    if keys:
        got, expected = (each.sort_by(keys[0]) for each in (got, expected))
    for name, (_, sql) in zip(exprs, measures, strict=True):
        ours, theirs = got[name].to_pylist(), expected[name].to_pylist()
        if pa.types.is_floating(got[name].type):
            assert ours == pytest.approx(theirs, nan_ok=True, abs=1e-9), sql
        else:
            assert_same_rows(pa.table({sql: ours}), pa.table({sql: theirs}), ordered=True)


@pytest.mark.parametrize(("n", "p"), [(0, 3), (1, 2), (120, 1), (120, 7)])
@pytest.mark.parametrize("keys", [[], ["k"]], ids=["overall", "by key"])
def test_every_function_with_and_without_a_filter(n, p, keys):
    measures = [measure(*call, where=where) for call in CALLS for where in (None, "w")]
    compare(rows(n), keys, measures, p)


@pytest.mark.parametrize(("n", "p"), [(0, 2), (120, 7)])
@pytest.mark.parametrize("keys", [[], ["k"]], ids=["overall", "by key"])
def test_distinct_values(n, p, keys):
    in_no_order = ("first", "last", "list", "mode", "string_agg", "arg_min", "arg_max")
    calls = [call for call in CALLS[1:] if call[0] not in in_no_order] + [("count", "k")]
    measures = [measure(*c, where=w, distinct=True) for c in calls for w in (None, "w", "b")]
    measures.append((measure("count_distinct", "i", "s")[0], "count(distinct (i, s))"))
    compare(rows(n), keys, measures, p, run_in_both_models)


def test_measures_on_a_cluster(cluster):
    measures = [measure(*call, where="w") for call in CALLS]
    compare(rows(120), ["k"], measures, 5, client=cluster)


def test_distinct_lists_and_texts_keep_the_order_of_first_occurrence():
    flow = mf.from_data({"s": ["c", None, "a", "c", "b", None, "a"]})
    asked = {name: measure(name, "s", distinct=True)[0] for name in ("list", "string_agg")}
    expected = {"list": ["c", None, "a", "b"], "string_agg": "c; a; b"}
    assert flow.agg(**asked).collect(p=3).to_pylist() == [expected]


def test_a_value_is_not_computed_for_a_row_that_the_filter_refuses():
    flow = mf.from_data({"s": ["1", "x", "20"], "ok": [True, False, True]})
    number = col("s").cast("int64").filter(col("ok"))
    assert flow.select(n=number.sum(), all=number.list()).collect(p=2).to_pylist() == [
        {"n": 21, "all": [1, 20]}
    ]


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (col("i").any(), r"t = any\(i\): column 'i' is int32, not a condition"),
        (col("i").filter(col("s")).sum(), "the filter is string, not a condition"),
        (col("i").filter(col("nope")).sum(), "no column 'nope'"),
        ((col("nope") + 1).sum(), "^agg: no column 'nope'"),
        (col("s").std(), "'s' is string, not a number"),
        (col("i").sum() + col("j"), r"col\('j'\) has a value for each row"),
        (col("s").max() + 1, r"^agg: in col\('s'\).max\(\) \+ 1"),
        (mf.rank(), "needs a window"),
    ],
)
def test_mistakes_are_refused(expr, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mf.from_data(rows(3)).group_by("k").agg(t=expr)
