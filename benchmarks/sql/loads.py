"""What the optimizer does to TPC-H's measured loads.

    python -m benchmarks.sql.loads QUERIES [--scale 0.1] [-p 16]

For each query: C, as a share of the unoptimized plan's; the most by which C changes when tables
and conditions are written in another order; and, with Zipf keys in lineitem and orders, the worst
ratio of a large data stage's L to its mean. Queries are planned as `collect` plans them, or with
--scan as `plan` does.
"""

import argparse
import random
import statistics
import sys
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sqlglot
from sqlglot import exp

import mpcflow as mf
from benchmarks.speed.data import zipf
from benchmarks.sql import suites

_LARGE_STAGE = 10_000
_EXPONENT = 1.1


def shuffled(text: str, seed: int) -> str:
    """The query with the tables of each list in FROM, and the parts of each WHERE, in any order."""
    rng, tree = random.Random(seed), sqlglot.parse_one(text, "duckdb")
    for select in reversed(list(tree.find_all(exp.Select))):
        holders = [select.args["from_"], *(select.args.get("joins") or [])]
        if not any(each.args.get("on") for each in holders):
            tables = rng.sample([each.this for each in holders], len(holders))
            for holder, table in zip(holders, tables, strict=True):
                holder.set("this", table)
        if (where := select.args.get("where")) and isinstance(where.this, exp.And):
            parts = list(where.this.flatten(unnest=False))
            where.set("this", exp.and_(*rng.sample(parts, len(parts))))
    return tree.sql("duckdb")


def skewed(paths: dict[str, str]) -> dict[str, Any]:
    """The tables, with every foreign key of lineitem and orders drawn by Zipf's law."""
    rng, tables = np.random.default_rng(0), {n: pq.read_table(path) for n, path in paths.items()}

    def redraw(table: str, source: str, **columns: str) -> None:
        rows = zipf(rng, _EXPONENT, len(tables[source]), len(tables[table]))
        for name, key in columns.items():
            values = pa.array(tables[source][key].to_numpy()[rows])
            tables[table] = tables[table].drop_columns(name).append_column(name, values)

    redraw("orders", "customer", o_custkey="c_custkey")
    redraw("lineitem", "orders", l_orderkey="o_orderkey")
    redraw("lineitem", "partsupp", l_partkey="ps_partkey", l_suppkey="ps_suppkey")
    return {name: mf.from_data(table) for name, table in tables.items()}


def _report(text: str, tables: dict[str, Any], *, scan: bool, **options: Any) -> dict[str, Any]:
    flow = mf.sql(text, tables)
    plan = flow.plan(**options) if scan else flow._quick_plan(options)
    return plan.run().report.to_dict()


def _worst_stage(report: dict[str, Any]) -> tuple[float, str]:
    stages = [
        stage for each in report["rounds"] for stage in each["stages"] if not stage["control"]
    ]
    large = [stage for stage in stages if sum(stage["measured"]["rows"]) > _LARGE_STAGE]
    ratios = ((s["measured"]["L"] / s["measured"]["ideal"], s["name"]) for s in large)
    return max(ratios, default=(1, ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    suites.add_options(parser, scale=0.1)
    parser.add_argument("-p", type=int, default=16)
    parser.add_argument("--orders", type=int, default=3, help="other orders to try (default 3)")
    parser.add_argument("--scan", action="store_true", help="plan as plan() does")
    options = parser.parse_args()
    paths, report = suites.tables(options, "tpch"), partial(_report, scan=options.scan, p=options.p)
    tables, zipf_tables = {n: mf.read_parquet(path) for n, path in paths.items()}, skewed(paths)
    print(
        "| query | C | of unoptimized | in other orders | Zipf: L / mean |\n|---|--:|--:|--:|--:|"
    )
    found = []
    for name, text in suites.queries(options).items():
        texts = [text, *(shuffled(text, seed) for seed in range(options.orders))]
        sent, *others = (report(each, tables)["measured"]["C"] for each in texts)
        share = sent / report(text, tables, optimize=False)["measured"]["C"]
        change = max((abs(other / sent - 1) for other in others), default=0)
        ratio, stage = _worst_stage(report(text, zipf_tables))
        print(f"| {name} | {sent:,} | {share:.3f} | {change:.0%} | {ratio:.2f} {stage} |")
        found.append((share, change, ratio))
    shares, changes, ratios = zip(*found, strict=True)
    mean = statistics.geometric_mean(shares)
    print(f"| all | | {mean:.3f} | {max(changes):.0%} | {max(ratios):.2f} |")
    sys.exit(mean > 1 / 3 or max(changes) > 0.1 or max(ratios) > 2)


if __name__ == "__main__":
    main()
