"""A Dask job that dies on one partition, explained before it runs, and then mended.

A third of the visits come from one crawler's address, which has 20 labels. A merge sends all its
visits to one partition, where they make 20 million rows: too many for a worker of 1 GB.
`python examples/dask_job.py --as-written` runs the job unchanged, and sees the workers killed.
"""

import sys
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, KilledWorker

import mpcflow as mf

CRAWLER, ADDRESSES, PARTITIONS = 66_249, 100_000, 24


def visits_of(day, rows):
    rng = np.random.default_rng(day)
    address = np.where(rng.random(rows) < 1 / 3, CRAWLER, rng.integers(0, ADDRESSES, rows))
    return pd.DataFrame({"address": address, **{name: rng.random(rows) for name in "abcdef"}})


def labelled(rows=3_000_000, **options):
    visits = dd.from_map(visits_of, range(PARTITIONS), rows=rows // PARTITIONS)
    address = np.append(np.arange(ADDRESSES), np.full(19, CRAWLER))
    labels = dd.from_dict({"address": address, "label": np.arange(len(address))}, npartitions=4)
    return visits.merge(labels, on="address", **options)


def finish(job):
    started = time.perf_counter()
    try:
        outcome = f"Finished with {job.map_partitions(len).compute().sum():,} rows"
    except KilledWorker:
        outcome = "Dask gave up on its dying workers"
    print(f"{outcome} after {time.perf_counter() - started:.1f} s.")


df = labelled()

if __name__ == "__main__":
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB"}
    with Client(**workers, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        print(mf.explain_dask(df))
        finish(labelled(broadcast=True))
        if "--as-written" in sys.argv:
            finish(df)
