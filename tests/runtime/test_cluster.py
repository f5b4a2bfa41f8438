"""Flows inside tasks, and a Dask whose private API has changed."""

import warnings

import dask.dataframe as dd
import pandas as pd
import pytest
from distributed.shuffle._core import ShuffleRun

import mpcflow as mf
from mpcflow.runtime import layout


def use_in_every_way(folder):
    run = mf.range(10).sort("id").plan(3).run()
    written = run.flow.write_parquet(folder)
    frame = mf.from_dask(dd.from_pandas(pd.DataFrame({"id": range(10)}), npartitions=2))
    nested = mf.range(1).map_partitions(lambda part: mf.range(10).collect(), schema="same")
    looped = frame.iterate(lambda state: state.shuffle("id"), max_turns=2)
    results = run.to_arrow(), written.to_arrow(), looped.collect(), nested.collect(p=1)
    return [*map(len, results), len(run.to_dask().compute())]


def test_flows_run_inside_tasks_that_fill_every_thread(cluster, tmp_path):
    futures = [
        cluster.submit(use_in_every_way, tmp_path / str(n), workers=[address])
        for n, address in enumerate([*cluster.nthreads()] * 2)
    ]
    assert [future.result(timeout=120) for future in futures] == [[10] * 5] * 4


def swap(name):
    """Make a method of Dask's ask for one more argument; or, the second time, put it back."""
    method = getattr(ShuffleRun, name)

    def changed(self, *args, one_more, **kwargs):
        return method(self, *args, **kwargs)

    changed.before = method
    setattr(ShuffleRun, name, getattr(method, "before", changed))


@pytest.mark.parametrize("name", ["__init__", "_write_to_disk", "_read_from_disk"])
def test_a_changed_p2p_api_gives_the_public_exchange(name, cluster, monkeypatch):
    monkeypatch.setattr(layout.Layout, "of", lambda *_: layout.Layout((0, 2, 4), spills=True))
    plan = mf.range(1000).shuffle("id").plan(4)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        expected = plan.run(cluster).partitions()
    cluster.run(swap, name)
    try:
        with pytest.warns(RuntimeWarning, match="cannot use the P2P shuffle.*one_more"):
            assert plan.run(cluster).partitions() == expected
    finally:
        cluster.run(swap, name)
