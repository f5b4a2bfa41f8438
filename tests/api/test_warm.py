import dask
import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow.api.warm import warm
from mpcflow.compute.jit.decorator import loops_run


@pytest.mark.compiled
def test_a_usual_job_needs_no_loop_that_warming_left_out():
    ready = warm()
    keys = np.random.default_rng(1).zipf(1.3, 30_000) % 5000
    facts = mf.from_data({"k": keys, "text": pa.array(keys).cast("string"), "x": keys / 7})
    joined = facts.filter(mf.col("x") > 1).join(mf.range(5000), left_on="k", right_on="id")
    with dask.config.set({"mpcflow.compile": "always"}):
        joined.group_by("text").agg(n=("k", "sum"), x=("x", "std")).sort("x").plan(7).run()
    assert loops_run() == ready > 0
