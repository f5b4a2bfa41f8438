"""The pipelines of the accuracy benchmark, and their inputs.

A stage behind two or more users' functions has a name that starts with "deep".
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import mpcflow as mf
from mpcflow import col
from mpcflow.operators import band_join, connected_components, matmul

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
COUNT = ("*", "count")


class Missing(Exception):
    """An input is not on this machine."""


class Data:
    """Made-up tables of `scale` million rows or so, TPC-H at a tenth of it, and real files."""

    def __init__(self, folder, scale, seed):
        self._folder, self._scale, self._seed = folder, scale, seed
        self.n = int(1_000_000 * scale)

    def table(self, rows, **columns):
        """Each column is (keys, exponent): uniform for an exponent of 0, else Zipf."""
        return mf.from_data(self._columns(rows, columns))

    def _columns(self, rows, columns):
        rng = np.random.default_rng([self._seed, rows, *map(ord, "".join(columns))])
        made = {}
        for name, (keys, exponent) in columns.items():
            chances = np.arange(1.0, keys + 1) ** -exponent
            made[name] = rng.choice(keys, rows, p=chances / chances.sum())
        return made

    def dimension(self, key, rows, **columns):
        """One row for each value of `key`."""
        return mf.from_data({key: np.arange(rows), **self._columns(rows, columns)})

    def graph(self, name, sep):
        path = self._shared(f"graphs/{name}.txt")
        return mf.read_csv(path, names=["src", "dst"], sep=sep, comment="#")

    @property
    def routes(self):
        names = [
            "airline",
            "airline_id",
            "src",
            "src_id",
            "dst",
            "dst_id",
            "shared",
            "stops",
            "kit",
        ]
        return mf.read_csv(self._shared("openflights/routes.dat"), names=names, null="\\N")

    @property
    def airports(self):
        names = ["id", "name", "city", "country", *(f"field{i}" for i in range(10))]
        return mf.read_csv(self._shared("openflights/airports.dat"), names=names, null="\\N")

    def tpch(self, name):
        return mf.read_parquet(self._tpch / f"{name}.parquet")

    @cached_property
    def _tpch(self):
        program = shutil.which("tpchgen-cli", path=Path(sys.executable).parent)
        program = program or shutil.which("tpchgen-cli")
        if program is None:
            raise Missing("tpchgen-cli is not installed")
        options = ["-s", str(self._scale / 10), "--output-dir", self._folder]
        subprocess.run([program, "parquet", *options], check=True, capture_output=True)
        return self._folder

    def _shared(self, name):
        if not (SHARED / name).exists():
            raise Missing(f"{SHARED / name} is not there")
        return SHARED / name


@dataclass(frozen=True)
class Pipeline:
    """`build(data)` gives the flow."""

    name: str
    build: Callable


PIPELINES = []


def pipeline(build):
    PIPELINES.append(Pipeline(build.__name__, build))
    return build


# Joins, aggregates and sorts


@pipeline
def uniform_join_then_group(data):
    facts = data.table(data.n, k=(data.n // 4, 0), g=(5000, 0))
    return (
        facts.join(data.dimension("k", data.n // 4, h=(40, 0)), "k").group_by("g", "h").agg(n=COUNT)
    )


@pipeline
def uniform_three_joins(data):
    n = data.n
    flow = data.table(n // 2, a=(n // 2, 0), b=(n // 3, 0))
    flow = flow.join(data.table(n // 2, a=(n // 2, 0), c=(n // 5, 0)), "a")
    flow = flow.join(data.table(n // 3, b=(n // 3, 0), d=(100, 0)), "b")
    return flow.join(data.table(n // 4, c=(n // 5, 0), e=(100, 0)), "c").shuffle("e")


@pipeline
def bushy_joins(data):
    n = data.n // 2
    left = data.table(n, a=(n, 0), x=(n // 2, 0)).join(data.table(n, a=(n, 0), u=(9, 0)), "a")
    right = data.table(n, b=(n, 0), x=(n, 0)).join(data.table(n, b=(n, 0), v=(999, 0)), "b")
    return left.join(right, "x").shuffle("v")


@pipeline
def zipf_hash_join_then_shuffle(data):
    facts = data.table(data.n, k=(data.n // 3, 1.2), v=(100, 0))
    dimension = data.dimension("k", data.n // 3, g=(2000, 0.8))
    return facts.join(dimension, "k", strategy="hash").shuffle("g")


@pipeline
def zipf_both_sides(data):
    left = data.table(data.n // 2, k=(data.n, 0.65), a=(10_000, 0))
    right = data.table(data.n // 2, k=(data.n, 0.65), b=(10_000, 1.0))
    return left.join(right, "k", strategy="hash").shuffle("b")


@pipeline
def zipf_skew_join_then_sort(data):
    facts = data.table(data.n, k=(data.n // 3, 2.0), v=(100_000, 0))
    dimension = data.dimension("k", data.n // 3, g=(50, 0))
    return facts.join(dimension, "k", strategy="skew").sort(["g", "v"])


@pipeline
def zipf_two_skew_joins(data):
    facts = data.table(data.n, a=(data.n // 4, 1.2), b=(data.n // 5, 1.0))
    flow = facts.join(data.dimension("a", data.n // 4, x=(500, 0)), "a", strategy="skew")
    flow = flow.join(data.dimension("b", data.n // 5, y=(500, 0)), "b", strategy="skew")
    return flow.group_by("x", "y").agg(n=COUNT)


@pipeline
def correlated_keys(data):
    facts = data.table(data.n, a=(data.n // 5, 0.9), noise=(3, 0))
    facts = facts.with_columns(b=col("a") // 7 + col("noise"))
    chosen = data.dimension("a", data.n // 5, x=(10, 0)).filter(col("a") % 100 < 30)
    flow = facts.join(chosen, "a", strategy="hash")
    return flow.join(data.dimension("b", data.n // 20, y=(300, 0)), "b", strategy="hash").shuffle(
        "y"
    )


@pipeline
def left_join_leaves_nulls(data):
    facts = data.table(data.n, k=(data.n, 0))
    flow = facts.join(data.dimension("k", data.n * 2 // 5, g=(5000, 0)), "k", how="left")
    return flow.shuffle("g")


@pipeline
def semi_and_anti_joins(data):
    n = data.n
    flow = data.table(n, a=(n // 2, 0), b=(n // 2, 0.7), c=(1000, 1.0))
    flow = flow.join(data.table(n // 2, a=(n // 2, 0)), "a", how="semi")
    return flow.join(data.table(n // 3, b=(n // 2, 0)), "b", how="anti").shuffle("c")


@pipeline
def aggregate_of_aggregate(data):
    events = data.table(data.n, user=(data.n // 2, 0.6), amount=(100, 0))
    totals = events.group_by("user").agg(visits=COUNT).filter(col("visits") >= 2)
    return totals.shuffle("visits")


@pipeline
def count_distinct_after_join(data):
    events = data.table(data.n, user=(data.n // 4, 0.9), page=(20_000, 1.1))
    flow = events.join(data.dimension("page", 20_000, site=(300, 1.0)), "page")
    return flow.group_by("site").agg(users=("user", "count_distinct")).top_k(10, "users")


@pipeline
def distinct_then_join(data):
    n = data.n
    pairs = data.table(n, a=(n // 3, 0.5), b=(4, 0)).distinct()
    return pairs.join(data.table(n // 2, a=(n // 2, 0), c=(700, 0.5)), "a").shuffle("c")


# The other operators


@pipeline
def band_join_then_group(data):
    n = data.n // 3
    left, right = data.table(n, s=(8 * n, 0), g=(3000, 1.0)), data.table(n, t=(8 * n, 0))
    return band_join(left, right, left_on="s", right_on="t", within=10).group_by("g").agg(n=COUNT)


@pipeline
def triangles_by_vertex(data):
    edges = data.graph("facebook_combined", " ")
    sides = [edges.rename({"src": a, "dst": b}) for a, b in ("xy", "yz", "xz")]
    return mf.multiway_join(sides).group_by("x").agg(n=COUNT)


@pipeline
def multiway_chain(data):
    n = data.n // 3
    tables = [data.table(n, **{a: (n, 0), b: (n, 0.4)}) for a, b in ("ab", "bc", "cd")]
    return mf.multiway_join(tables).shuffle("d")


@pipeline
def sparse_matmul(data):
    side = data.n // 50
    a = data.table(data.n // 8, i=(side, 0), j=(side, 0), value=(9, 0))
    b = data.table(data.n // 9, i=(side, 0), j=(side, 0), value=(9, 0))
    return matmul(a, b).group_by("j").agg(total=("value", "sum"))


@pipeline
def components(data):
    vertices = data.n // 10
    return connected_components(data.table(vertices, src=(vertices, 0), dst=(vertices, 0)))


# Real data


def two_steps(edges, **options):
    second = edges.rename({"src": "dst", "dst": "end"})
    return edges.join(second, "dst", **options)


@pipeline
def facebook_paths_by_end(data):
    return two_steps(data.graph("facebook_combined", " "), strategy="hash").shuffle("end")


@pipeline
def facebook_distinct_pairs(data):
    return two_steps(data.graph("facebook_combined", " ")).select("src", "end").distinct()


@pipeline
def wiki_triangles_by_binary_joins(data):
    edges = data.graph("Wiki-Vote", "\t")
    closed = two_steps(edges).join(edges.rename({"dst": "end"}), ["src", "end"], strategy="hash")
    return closed.group_by("src").agg(n=COUNT)


@pipeline
def grqc_three_steps(data):
    edges = data.graph("CA-GrQc", None)
    third = edges.rename({"src": "end", "dst": "far"})
    return two_steps(edges).join(third, "end", strategy="hash").group_by("far").agg(n=COUNT)


@pipeline
def openflights_two_legs(data):
    trips = two_steps(data.routes.select("src", "dst"), strategy="hash")
    return trips.group_by("src", "end").agg(n=COUNT).sort("n")


@pipeline
def openflights_by_country(data):
    airports = data.airports.select("id", "country")
    flow = data.routes.join(airports, left_on="src_id", right_on="id", strategy="skew")
    return flow.group_by("country", "airline").agg(n=COUNT).shuffle("country")


@pipeline
def tpch_q3(data):
    customers = data.tpch("customer").filter(col("c_mktsegment") == "BUILDING")
    orders = data.tpch("orders").filter(col("o_orderdate") < "1995-03-15")
    items = data.tpch("lineitem").filter(col("l_shipdate") > "1995-03-15")
    flow = orders.join(customers, left_on="o_custkey", right_on="c_custkey")
    flow = items.join(flow, left_on="l_orderkey", right_on="o_orderkey")
    revenue = flow.group_by("l_orderkey", "o_orderdate").agg(revenue=("l_extendedprice", "sum"))
    return revenue.top_k(10, "revenue")


@pipeline
def tpch_q5(data):
    orders = data.tpch("orders").filter(col("o_orderdate").between("1994-01-01", "1994-12-31"))
    flow = data.tpch("lineitem").join(orders, left_on="l_orderkey", right_on="o_orderkey")
    flow = flow.join(data.tpch("customer"), left_on="o_custkey", right_on="c_custkey")
    on = {"left_on": ["l_suppkey", "c_nationkey"], "right_on": ["s_suppkey", "s_nationkey"]}
    flow = flow.join(data.tpch("supplier"), **on, strategy="hash")
    return flow.group_by("c_nationkey").agg(revenue=("l_extendedprice", "sum"))


@pipeline
def tpch_q9(data):
    parts = data.tpch("part").filter(col("p_name").call("match_substring", pattern="green"))
    flow = data.tpch("lineitem").join(parts, left_on="l_partkey", right_on="p_partkey")
    on = {"left_on": ["l_partkey", "l_suppkey"], "right_on": ["ps_partkey", "ps_suppkey"]}
    flow = flow.join(data.tpch("partsupp"), **on)
    flow = flow.join(data.tpch("orders"), left_on="l_orderkey", right_on="o_orderkey")
    return flow.group_by("l_suppkey").agg(cost=("ps_supplycost", "sum"))


@pipeline
def tpch_q13(data):
    flow = data.tpch("customer").join(
        data.tpch("orders"), left_on="c_custkey", right_on="o_custkey", how="left"
    )
    counts = flow.group_by("c_custkey").agg(orders=("o_orderkey", "count"))
    return counts.group_by("orders").agg(n=COUNT)


@pipeline
def tpch_q18(data):
    large = data.tpch("lineitem").group_by("l_orderkey").agg(quantity=("l_quantity", "sum"))
    large = large.filter(col("quantity") > 200)
    flow = data.tpch("orders").join(large, left_on="o_orderkey", right_on="l_orderkey")
    flow = flow.join(data.tpch("customer"), left_on="o_custkey", right_on="c_custkey")
    return flow.sort("o_totalprice")


# Users' functions


def keep_cheap(part):
    return part.filter(pc.less(part["v"], 30))


def explode(part):
    rows = np.arange(len(part)).repeat(part["v"].to_numpy() % 6)
    return part.take(rows).append_column("copy", pa.array(np.arange(len(rows)) % 1000))


def count_by_g(part):
    return part.group_by("g", use_threads=False).aggregate([("g", "count")])


def join_on_k(left, right):
    return left.join(right, "k", join_type="inner", use_threads=False)


def neighbour_pairs(part):
    others = part.rename_columns({"dst": "other"})
    return part.join(others, "src", join_type="inner", use_threads=False)


@pipeline
def function_filters(data):
    flow = data.table(data.n, k=(data.n // 10, 1.1), g=(50_000, 0.9), v=(100, 0)).shuffle("k")
    return flow.map_partitions(keep_cheap).shuffle("g")


@pipeline
def function_explodes(data):
    flow = data.table(data.n // 2, k=(data.n // 10, 0.8), v=(100, 1.0)).shuffle("k")
    return flow.map_partitions(explode).shuffle("copy")


@pipeline
def function_combines_a_source(data):
    return data.table(2 * data.n, g=(200_000, 1.0)).map_partitions(count_by_g).shuffle("g")


@pipeline
def function_combines_an_inbox(data):
    flow = data.table(data.n, k=(data.n // 10, 1.2), g=(30_000, 0.7)).shuffle("k")
    return flow.map_partitions(count_by_g).shuffle("g")


@pipeline
def function_combines_a_join(data):
    facts = data.table(data.n, k=(data.n // 3, 0), v=(100, 0))
    flow = facts.join(data.dimension("k", data.n // 3, g=(100_000, 0.8)), "k").shuffle("v")
    return flow.map_partitions(count_by_g).shuffle("g")


@pipeline
def function_joins(data):
    left = data.table(data.n // 2, k=(data.n // 4, 0.7), g=(5000, 0.5)).shuffle("k")
    right = data.table(data.n // 3, k=(data.n // 4, 0), v=(100, 0)).shuffle("k")
    return left.map_partitions(join_on_k, right).group_by("g").agg(n=COUNT)


@pipeline
def function_keeps_the_key(data):
    flow = data.table(data.n, k=(data.n // 10, 1.0), v=(100, 0)).shuffle("k")
    flow = flow.map_partitions(keep_cheap)
    return flow.join(data.dimension("k", data.n // 10, g=(999, 0)), "k", strategy="hash").shuffle(
        "g"
    )


@pipeline
def function_then_join(data):
    flow = data.table(data.n, j=(data.n // 10, 0.7), k=(data.n // 3, 0.8), v=(100, 0)).shuffle("j")
    flow = flow.map_partitions(keep_cheap)
    return flow.join(data.table(data.n // 2, k=(data.n // 3, 0), g=(999, 0.5)), "k").shuffle("g")


@pipeline
def function_behind_a_join(data):
    facts = data.table(data.n // 2, k=(data.n // 4, 0.9), v=(100, 0))
    flow = facts.join(data.table(data.n // 2, k=(data.n // 4, 0), g=(999, 1.0)), "k")
    return flow.map_partitions(explode).shuffle("g")


@pipeline
def function_behind_an_aggregate(data):
    flow = data.table(data.n, k=(data.n, 0.5), g=(9, 0)).group_by("k").agg(v=COUNT, g=("g", "sum"))
    return flow.map_partitions(explode).shuffle("g")


@pipeline
def function_behind_a_sort(data):
    flow = data.table(data.n, g=(data.n // 5, 0.8), v=(100, 0)).sort("g")
    return flow.map_partitions(count_by_g).shuffle("g_count")


@pipeline
def function_for_each_group(data):
    flow = data.table(data.n // 5, k=(2000, 1.0), g=(5000, 0.5), v=(100, 0))
    return flow.group_by("k").map_groups(count_by_g).shuffle("g")


@pipeline
def function_then_sort(data):
    flow = data.table(data.n // 2, k=(data.n // 10, 1.0), v=(100, 0)).shuffle("k")
    return flow.map_partitions(explode).sort("k")


@pipeline
def function_pairs_wiki_neighbours(data):
    flow = data.graph("Wiki-Vote", "\t").shuffle("src")
    return flow.map_partitions(neighbour_pairs).shuffle("other")


@pipeline
def function_pairs_facebook_neighbours(data):
    flow = data.graph("facebook_combined", " ").shuffle("src")
    return flow.map_partitions(neighbour_pairs).shuffle(["dst", "other"])


@pipeline
def two_functions_deep(data):
    flow = data.table(data.n // 2, k=(data.n // 10, 0.9), g=(40_000, 0.8), v=(100, 0)).shuffle("k")
    flow = flow.map_partitions(explode).shuffle("copy")
    return flow.map_partitions(count_by_g).shuffle("g", name="deep")


@pipeline
def three_functions_deep(data):
    left = data.table(data.n // 2, k=(data.n // 4, 0.5), j=(9999, 0), v=(100, 0)).shuffle("j")
    left = left.map_partitions(keep_cheap).shuffle("k")
    right = data.table(data.n // 2, k=(data.n // 4, 0), g=(20_000, 0.8)).shuffle("k")
    flow = left.map_partitions(join_on_k, right).shuffle("j", name="deep.joined")
    return flow.map_partitions(count_by_g).shuffle("g", name="deep.counted")
