"""TPC-H query 3: the ten most valuable orders that are not yet shipped. Needs tpchgen-cli."""

import subprocess
import sysconfig
import tempfile
from pathlib import Path

import mpcflow as mf
from mpcflow import col

SCALE, DAY = "0.05", "1995-03-15"

folder = tempfile.TemporaryDirectory()  # removed when Python exits
generator = Path(sysconfig.get_path("scripts"), "tpchgen-cli")
tables = ("customer", "orders", "lineitem")
subprocess.run(
    [generator, "parquet", "-s", SCALE, "--tables", ",".join(tables), "--output-dir", folder.name],
    check=True,
)
customer, orders, lineitem = (mf.read_parquet(f"{folder.name}/{name}.parquet") for name in tables)

builders = customer.filter(col("c_mktsegment") == "BUILDING")
placed = orders.filter(col("o_orderdate") < DAY).join(
    builders, left_on="o_custkey", right_on="c_custkey", how="semi"
)
flow = (
    lineitem.filter(col("l_shipdate") > DAY)
    .join(placed, left_on="l_orderkey", right_on="o_orderkey")
    .with_columns(revenue=col("l_extendedprice") * (1 - col("l_discount")))
    .group_by("l_orderkey", "o_orderdate", "o_shippriority")
    .agg(revenue=("revenue", "sum"))
    .top_k(10, "revenue")
)

if __name__ == "__main__":
    plan = flow.plan(p=16)
    print(plan)
    run = plan.run()
    print(run.report)
    print(run.to_arrow())
