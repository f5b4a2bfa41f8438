"""k-means with `iterate`. No point ever moves: a turn sends only centres and partial sums."""

import numpy as np

import mpcflow as mf
from mpcflow import col

K = 5

rng = np.random.default_rng(0)
x, y = rng.normal(rng.uniform(-10, 10, (2, K))[:, np.arange(100_000) % K], 1.5)
points = mf.from_data({"x": x, "y": y})
first_centres = mf.from_data({"cluster": np.arange(K), "x": x[:K], "y": y[:K]})

Columns = dict[str, np.ndarray]


def assign(points: Columns, centres: Columns) -> Columns:
    distances = np.hypot(points["x"][:, None] - centres["x"], points["y"][:, None] - centres["y"])
    return {"cluster": centres["cluster"][distances.argmin(axis=1)], **points}


def step(centres: mf.Flow) -> mf.Flow:
    everywhere = centres.shuffle(mf.Broadcast(), name="centres")
    assigned = points.map_partitions(assign, everywhere, format="numpy")
    return assigned.group_by("cluster").agg(x=("x", "mean"), y=("y", "mean"))


def settled(old: mf.Flow, new: mf.Flow) -> mf.Flow:
    both = old.join(new, "cluster", strategy="hash", suffix="_new")
    moves = both.with_columns(moved=abs(col("x_new") - col("x")) + abs(col("y_new") - col("y")))
    return moves.agg(most=("moved", "max")).with_columns(done=col("most") < 1e-4).select("done")


flow = first_centres.iterate(step, max_turns=100, until=settled)

if __name__ == "__main__":
    plan = flow.plan(p=8)
    print(plan)
    run = plan.run()
    print(run.report)
    print(run.to_arrow())
