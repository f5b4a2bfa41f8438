"""A sum up a tree of servers, from the two primitives. It trades rounds for load.

Gathering p partial sums takes one round with L = p. The tree takes log p rounds with L = FAN_IN.
"""

import numpy as np

import mpcflow as mf

FAN_IN = 4

numbers = mf.range(1_000_000).rename({"id": "total"})


def add_up(part: dict[str, np.ndarray]) -> dict[str, np.ndarray] | None:
    return {"total": part["total"].sum(keepdims=True)} if len(part["total"]) else None


class ToParent(mf.Router):
    columns = ()

    def route(self, part, server):
        return np.full(part.num_rows, server.index // FAN_IN)


def tree(p: int) -> mf.Flow:
    sums, holders = numbers.map_partitions(add_up, format="numpy"), p
    while holders > 1:
        holders = -(-holders // FAN_IN)
        sums = sums.shuffle(ToParent(), name=f"to_{holders}").map_partitions(add_up, format="numpy")
    return sums


# The tree's height depends on p, which only the plan knows.
flow = mf.defer(tree)

if __name__ == "__main__":
    plan = flow.plan(p=64)
    print(plan)
    run = plan.run()
    print(run.report)
    print(run.to_arrow())
