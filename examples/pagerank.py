"""PageRank with `iterate`. The ranks stay on the cluster, and the links are shuffled only once."""

import numpy as np

import mpcflow as mf
from mpcflow import col

PAGES, DAMPING, TOLERANCE = 10_000, 0.85, 1e-4

rng = np.random.default_rng(0)
# Every page links to some others, the first pages most often.
sources = np.repeat(np.arange(PAGES), rng.integers(1, 10, PAGES))
links = mf.from_data(
    {"page": sources, "target": (PAGES * rng.random(len(sources)) ** 2).astype(int)}
)
pages = mf.range(PAGES).rename({"id": "page"})

degrees = links.group_by("page").agg(degree=("*", "count"))
weighted = links.join(degrees, "page", strategy="hash")


def step(ranks: mf.Flow) -> mf.Flow:
    passed_on = (
        weighted.join(ranks, "page", strategy="hash")
        .with_columns(page=col("target"), rank=DAMPING * col("rank") / col("degree"))
        .select("page", "rank")
    )
    by_chance = pages.with_columns(rank=(1 - DAMPING) / PAGES)
    return passed_on.union(by_chance).group_by("page").agg(rank=("rank", "sum"))


def settled(old: mf.Flow, new: mf.Flow) -> mf.Flow:
    both = old.join(new, "page", strategy="hash", suffix="_new")
    moved = both.with_columns(moved=abs(col("rank_new") - col("rank"))).agg(moved=("moved", "sum"))
    return moved.with_columns(done=col("moved") < TOLERANCE).select("done")


flow = pages.with_columns(rank=1 / PAGES).iterate(step, max_turns=100, until=settled)

if __name__ == "__main__":
    plan = flow.plan(p=8)
    print(plan)
    run = plan.run()
    print(run.report)
    print(run.flow.top_k(5, "rank").collect(p=8))
