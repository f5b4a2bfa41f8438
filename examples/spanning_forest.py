"""Boruvka's minimum spanning forest. Each component takes its lightest edge, and they merge.

That halves the components, so there are at most log2(V) turns. A turn takes O(log V) rounds to
merge them, and every round has L = O(E/p + p).
"""

import numpy as np

import mpcflow as mf
from mpcflow import col
from mpcflow.operators import connected_components

VERTICES, EDGES = 2000, 6000

rng = np.random.default_rng(0)
u, v = rng.integers(VERTICES, size=(2, EDGES))
graph = mf.from_data({"u": u, "v": v, "weight": rng.integers(1, 1000, EDGES)})
# Columns a and b are the components that an edge's ends are in.
edges = graph.with_row_index("edge").with_columns(a=col("u"), b=col("v"))


def lightest(part: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    # Ties are broken alike everywhere, or the chosen edges could close a cycle.
    order = np.lexsort((part["edge"], part["weight"], part["a"]))
    first = order[np.unique(part["a"][order], return_index=True)[1]]
    return {name: values[first] for name, values in part.items()}


def lightest_here(flow: mf.Flow) -> mf.Flow:
    return flow.map_partitions(
        lightest, format="numpy", schema="same", keeps=["a"], rows=mf.per_group("a")
    )


def between_components(flow: mf.Flow) -> mf.Flow:
    return flow.filter(col("a") != col("b"))


def merge(state: dict[str, mf.Flow]) -> dict[str, mf.Flow]:
    left = state["edges"]
    both_ways = left.union(left.with_columns(a=col("b"), b=col("a")))
    # A server sends one edge for each component, so a large component costs p rows.
    offers = lightest_here(both_ways).shuffle("a", name="offers", bound=lambda IN, p: IN / p + p)
    chosen = lightest_here(offers)
    merged = connected_components(chosen, src="a", dst="b")
    for end in ("a", "b"):
        left = left.join(merged.rename({"vertex": end}), end).drop(end).rename({"component": end})
    taken = chosen.distinct("edge").select("u", "v", "weight")
    return {"edges": between_components(left), "forest": state["forest"].union(taken)}


def no_edge_left(old: dict[str, mf.Flow], new: dict[str, mf.Flow]) -> mf.Flow:
    return new["edges"].agg(n=("*", "count")).with_columns(done=col("n") == 0).select("done")


first = {"edges": between_components(edges), "forest": graph.limit(0)}
flow = mf.iterate(first, merge, max_turns=VERTICES.bit_length(), until=no_edge_left)["forest"]

if __name__ == "__main__":
    plan = flow.plan(p=4)
    print(plan)
    run = plan.run()
    print(run.report)
    print(run.flow.agg(edges=("*", "count"), weight=("weight", "sum")).collect(p=4))
