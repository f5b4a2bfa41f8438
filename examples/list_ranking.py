"""List ranking by pointer jumping: how far is each node of a linked list from its end?

Each turn doubles the distance that a pointer spans, so there are log2(n) turns of one round. No
two nodes ever point to the same one, so L = O(n/p).
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import mpcflow as mf
from mpcflow import col

NODES = 20_000

order = np.random.default_rng(0).permutation(NODES)
following = pa.array([*order[1:].tolist(), None])
# `rank` counts the nodes from this one up to `next`, or to the end if that is null.
nodes = mf.from_data({"node": order, "next": following}).with_columns(rank=1)


def jump(askers: pa.Table, targets: pa.Table) -> dict[str, pa.ChunkedArray]:
    met = askers.join(targets, "next", join_type="inner", use_threads=False)
    return {"node": met["node"], "next": met["after"], "rank": pc.add(met["rank"], met["more"])}


def step(state: dict[str, mf.Flow]) -> dict[str, mf.Flow]:
    everyone = state["moving"].union(state["ranked"])
    targets = everyone.rename({"node": "next", "next": "after", "rank": "more"})
    targets = targets.shuffle("next", name="targets", bound=lambda IN, p: IN / p)
    askers = state["moving"].shuffle("next", name="askers", bound=lambda IN, p: IN / p)
    jumped = askers.map_partitions(
        jump, targets, schema="same", keeps=["node"], rows=mf.pairs(on="next")
    )
    # Nodes that have reached the end stop asking, or all would ask for the last one.
    now = by_progress(jumped)
    return {"moving": now["moving"], "ranked": state["ranked"].union(now["ranked"])}


def by_progress(flow: mf.Flow) -> dict[str, mf.Flow]:
    at_the_end = col("next").is_null()
    return {"moving": flow.filter(~at_the_end), "ranked": flow.filter(at_the_end)}


last = mf.iterate(by_progress(nodes), step, max_turns=(NODES - 1).bit_length())
flow = last["ranked"].select("node", "rank")

if __name__ == "__main__":
    plan = flow.plan(p=8)
    print(plan)
    run = plan.run()
    print(run.report)
    print(run.to_arrow())
