"""Count a graph's triangles in one data round, with L = 3·E/p^(2/3)."""

import numpy as np

import mpcflow as mf

ends = np.random.default_rng(0).integers(0, 5_000, (200_000, 2))
# Each edge once, from its smaller end to its larger: then each triangle is found once.
low, high = np.unique(np.sort(ends, axis=1), axis=0).T
edges = mf.from_data({"low": low, "high": high}).filter(mf.col("low") < mf.col("high"))

triangles = mf.multiway_join(
    [
        edges.rename({"low": "a", "high": "b"}),
        edges.rename({"low": "b", "high": "c"}),
        edges.rename({"low": "a", "high": "c"}),
    ]
)
flow = triangles.agg(triangles=("*", "count"))

if __name__ == "__main__":
    plan = flow.plan(p=64)
    print(plan)
    run = plan.run()
    print(run.report)
    print(run.to_arrow())
