"""A sample sort from the two primitives. Two control rounds, then L is about IN/p."""

import numpy as np
import pyarrow as pa

import mpcflow as mf

SAMPLES_PER_SERVER = 256

rows = mf.from_data({"key": np.random.default_rng(0).lognormal(size=200_000)})


def take_sample(part: pa.Table, server: mf.Server) -> pa.Table:
    return part.take(server.rng.permutation(part.num_rows)[:SAMPLES_PER_SERVER])


def pick_splitters(samples: pa.Table, server: mf.Server) -> pa.Table:
    if not samples.num_rows:  # every server but the one that gathered them
        return samples
    cuts = np.arange(1, server.count) * samples.num_rows // server.count
    return samples.sort_by("key").take(cuts)


def sort_here(part: pa.Table) -> pa.Table:
    return part.sort_by("key")


samples = rows.map_partitions(take_sample).shuffle(mf.Gather(), name="samples", control=True)
splitters = samples.map_partitions(pick_splitters).shuffle(
    mf.Broadcast(), name="splitters", control=True
)
flow = rows.shuffle(mf.Range("key"), splitters, name="rows").map_partitions(sort_here)

if __name__ == "__main__":
    plan = flow.plan(p=16)
    print(plan)
    run = plan.run()
    print(run.report)
    print(run.to_arrow())
