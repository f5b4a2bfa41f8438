"""The passes over joins: DuckDB's answers, for less than the plan as written sends."""

from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from tests.helpers import assert_same_rows, duck, run_checked, stages

P = 8
_rng = np.random.default_rng(0)
_ORDERS, _ITEMS = 30_000, 120_000
TABLES = {
    "items": pa.table(
        {
            "ord": _rng.permutation(_ITEMS) % _ORDERS,
            "product": _rng.integers(20_000, size=_ITEMS),
            "quantity": _rng.integers(1, 50, size=_ITEMS, dtype=np.int16),
        }
    ),
    "orders": pa.table(
        {
            "id": np.arange(_ORDERS),
            "buyer": _rng.integers(3000, size=_ORDERS),
            "day": _rng.integers(100, size=_ORDERS),
        }
    ),
    "buyers": pa.table({"id": np.arange(3000), "city": np.arange(3000) % 100}),
    "products": pa.table({"id": np.arange(20_000), "kind": np.arange(20_000) % 7}),
}


def sent(figures):
    return sum(sum(stage["measured"]["rows"]) for stage in stages(figures))


def planned(flow, p=P):
    return flow.plan(p, predict="sample").logical().split("As planned")[1]


def share_sent(query, tables=TABLES, **options):
    """C beside that of the query as written, once both have given DuckDB's answer."""
    flow, expected = mf.sql(query, tables), duck(query, **tables)
    runs = [run_checked(flow, P, optimize=each, **options) for each in (True, False)]
    for run in runs:
        assert_same_rows(run.to_arrow(), expected)
    return sent(runs[0].report) / sent(runs[1].report)


def test_a_condition_goes_below_a_join_and_across_its_keys():
    query = "SELECT id, quantity FROM items JOIN orders ON ord = id WHERE id < 50 AND quantity > 9"
    assert share_sent(query) < 0.01
    assert "ord < 50" in planned(mf.sql(query, TABLES))


@pytest.mark.parametrize(
    ("test", "how"), [("day = 3", "inner"), ("day = 3 OR day IS NULL", "left")]
)
def test_an_outer_join_becomes_inner_only_if_its_nulls_cannot_pass(test, how):
    query = f"SELECT product, day FROM items LEFT JOIN orders ON ord = id + 9 WHERE {test}"
    assert share_sent(query) <= (0.05 if how == "inner" else 1)
    assert f") {how} on" in planned(mf.sql(query, TABLES))


def _three_tables(names):
    return f"""SELECT day, count(*) AS n FROM {", ".join(names)}
        WHERE ord = orders.id AND buyer = buyers.id AND city = 7 GROUP BY day"""


def test_the_order_of_joins_does_not_depend_on_the_written_one():
    assert share_sent(_three_tables(["items", "orders", "buyers"])) < 0.1
    flows = [mf.sql(_three_tables(n), TABLES) for n in permutations(["items", "orders", "buyers"])]
    loads = [sent(flow.plan(P, predict="sample").run().report) for flow in flows]
    assert max(loads) <= 1.1 * min(loads)


def test_a_side_is_aggregated_before_a_join():
    tables = {**TABLES, "items": pa.concat_tables([TABLES["items"]] * 2).sort_by("product")}
    query = """SELECT kind, count(*) AS n, max(quantity) AS most
        FROM items LEFT JOIN (FROM products UNION ALL FROM products) ON product = id
        GROUP BY kind"""
    assert share_sent(query, tables) < 0.4
    assert planned(mf.sql(query, tables)).count("group_by") == 2


@pytest.mark.parametrize("model", ["stateful", "stateless"])
@pytest.mark.parametrize("negation", ["", "NOT"])
def test_keys_go_ahead_of_a_side_that_cannot_be_broadcast(negation, model):
    query = f"""SELECT id FROM orders WHERE day < 5
        AND {negation} EXISTS (FROM items WHERE ord = id AND quantity > 9)"""
    assert share_sent(query, model=model) <= (0.15 if model == "stateful" else 1)
    assert "prefilter" in planned(mf.sql(query, TABLES))


def test_keys_go_below_an_aggregate_whatever_their_types(cluster):
    def named(table, key):
        return table.append_column("name", table[key].cast(pa.string()))

    items = named(TABLES["items"], "ord")
    tables = {"items": items.set_column(0, "ord", items["ord"].cast(pa.int32()))}
    tables["orders"] = named(TABLES["orders"], "id")
    query = """SELECT id, n FROM orders o LEFT JOIN
        (SELECT ord, name, count(*) AS n FROM items GROUP BY ALL) i ON ord = id AND i.name = o.name
        WHERE day = 5"""
    assert share_sent(query, tables, client=cluster) < 0.1


def test_no_keys_go_ahead_where_every_row_has_a_partner():
    query = "SELECT id, product FROM orders LEFT JOIN items ON ord = id"
    assert "prefilter" not in planned(mf.sql(query, TABLES))


def test_a_side_that_is_small_only_after_an_aggregate_spares_the_other():
    totals = np.bincount(TABLES["items"]["ord"], TABLES["items"]["quantity"])
    query = f"""SELECT items.* FROM items JOIN (SELECT ord FROM items GROUP BY ord
        HAVING sum(quantity) >= {int(np.sort(totals)[-5])}) USING (ord)"""
    flow = mf.sql(query, TABLES)
    for run in (run_checked(flow, P), flow._quick_plan({"p": P}).run()):
        assert_same_rows(run.to_arrow(), duck(query, **TABLES))
        joining = [each for each in stages(run.report) if each["name"] != "group_by"]
        assert sum(sum(each["measured"]["rows"]) for each in joining) < 1000


def test_a_cycle_is_joined_in_one_round():
    ends = _rng.integers(50, size=(2, 1500))
    tables = {"e": pa.table({"a": ends[0], "b": ends[1]})}
    query = """SELECT count(*) AS n FROM e x, e y, e z
        WHERE x.b = y.a AND y.b = z.a AND z.b = x.a"""
    flow = mf.sql(query, tables)
    assert "multiway_join" in planned(flow, 27)
    runs = [flow.plan(27, predict="sample", optimize=each).run() for each in (True, False)]
    assert_same_rows(runs[0].to_arrow(), duck(query, **tables))
    assert sent(runs[0].report) < 0.5 * sent(runs[1].report)


def _large(keys):
    items = pa.table({"ord": keys, "product": np.arange(len(keys)) % 20_000})
    query = """SELECT kind, count(*) AS n FROM items, orders, products
        WHERE ord = orders.id AND product = products.id GROUP BY kind ORDER BY kind"""
    orders = pa.table({"id": np.arange(300_000)})
    return query, {"items": items, "orders": orders, "products": TABLES["products"]}


@pytest.mark.parametrize("heavy", [False, True])
def test_estimates_choose_the_strategies_of_large_joins_unless_a_key_is_heavy(heavy):
    keys = _rng.zipf(1.3, 800_000) % 300_000 if heavy else _rng.integers(300_000, size=800_000)
    query, tables = _large(keys)
    run = mf.sql(query, tables)._quick_plan({"p": 16}).run()
    assert_same_rows(run.to_arrow(), duck(query, **tables), ordered=True)
    assert any(each["control"] for each in stages(run.report)) == heavy
    for rows in (each["measured"]["rows"] for each in stages(run.report) if not each["control"]):
        assert sum(rows) < 10_000 or max(rows) < 2 * np.mean(rows)


def test_few_groups_of_a_large_table_are_broadcast_once_a_plan_predicts_them():
    items = pa.table({"ord": np.arange(1_200_000) // 4, "quantity": np.ones(1_200_000, np.int16)})
    items = pa.concat_tables(
        [items, pa.table({"ord": range(5), "quantity": [999] * 5}, items.schema)]
    )
    query = """SELECT count(*) AS n FROM items
        JOIN (SELECT ord FROM items GROUP BY ord HAVING sum(quantity) > 300) USING (ord)"""
    flow = mf.sql(query, {"items": items})
    shown, quick = run_checked(flow, 16), flow._quick_plan({"p": 16}).run()
    assert "broadcast" in [each["strategy"] for each in shown.report.to_dict()["operators"]]
    for run in (shown, quick):
        assert run.to_arrow()["n"].to_pylist() == [25]
        assert sent(run.report) < 302_000  # the groups, and little else


def test_p_goes_by_the_columns_that_are_read():
    wide = mf.range(10**7).with_columns(x=mf.col("id")).plan(predict="metadata").p
    column = pa.array(np.zeros(10**6))
    flow = mf.from_data(pa.table({f"c{i}": column for i in range(100)}))
    assert flow.select("c0").plan(predict="metadata").p <= wide < flow.plan(predict="metadata").p
