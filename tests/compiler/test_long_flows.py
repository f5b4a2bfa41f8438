"""Chains built in a loop. Work is counted, not timed."""

from functools import reduce

import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow.runtime.task import pipeline
from tests.helpers import run_in_both_models

LINKS = {
    "union": lambda flow, n: flow.union(mf.range(4)),
    "union from the right": lambda flow, n: mf.range(4).union(flow),
    "with_columns": lambda flow, n: flow.with_columns(id=mf.col("id") + 1),
    "filter": lambda flow, n: flow.filter(mf.col("id") != -n - 1),
    "select": lambda flow, n: flow.select("id"),
    "function": lambda flow, n: flow.map_partitions(lambda part: part),
}


@pytest.mark.parametrize("name", LINKS)
def test_work_grows_no_faster_than_the_chain(name, monkeypatch):
    made = []
    conform = pipeline.conform
    monkeypatch.setattr(pipeline, "conform", lambda t, s: made.append(len(t)) or conform(t, s))

    def rows_made_by_kernels(links):
        made.clear()
        flow = reduce(LINKS[name], range(links), mf.range(4))
        # A join asks for its inputs' sizes, and only calls tell a function's.
        flow = flow.join(mf.range(9), "id") if name == "function" else flow.shuffle("id")
        flow.plan(2).run()
        return sum(made)

    assert rows_made_by_kernels(200) <= 12 * rows_made_by_kernels(20)


def test_merged_unions_keep_order_types_and_shared_branches():
    small, wide = mf.from_data({"id": pa.array([1], pa.int8())}), mf.from_data({"id": [300]})
    shared = small.union(small).union(wide)
    flow = shared.union(mf.range(1).union(shared)).union(small)
    assert flow.collect(p=1) == pa.table({"id": [1, 1, 300, 0, 1, 1, 300, 1]})
    assert run_in_both_models(flow.shuffle("id"), 3).to_arrow().num_rows == 8
