import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mpcflow as mf
from tests.helpers import run_checked
from tests.io.scans import parts, reader_of, whole

FRAME = pd.DataFrame(
    {
        "n": pd.array([2**62 + 1, None, 3, 4, 5], "Int64"),
        "s": pd.array(["a", None, "c", "d", "e"], "string"),
        "c": pd.Categorical(list("xyxyx")),
        "month": pd.period_range("2024-01", periods=5, freq="M"),
        "t": pd.date_range("2024-01-01", periods=5, tz="Europe/Paris"),
    }
)


def test_frames_keep_their_types():
    pd.testing.assert_frame_equal(run_checked(mf.from_data(FRAME), 3).to_pandas(), FRAME)
    frame = pl.DataFrame({"n": [2**62 + 1, None], "s": ["a", None], "l": [[1.5], None]})
    assert run_checked(mf.from_data(frame), 3).to_polars().equals(frame)


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view()])
def test_a_task_is_sent_only_its_own_rows(kind):
    table = pa.table({"s": pa.array([f"{n:030}" for n in range(10_000)], kind)})
    flow = mf.from_data(table)
    assert len(pickle.dumps(reader_of(flow).scan(["s"], 100, range(50, 51), ()).read)) < 10_000
    assert whole(flow, 7) == table


def test_a_flow_does_not_change_with_its_arrays():
    values = np.arange(3)
    flow = mf.from_data({"n": values})
    values[:] = 0
    assert whole(flow)["n"].to_pylist() == [0, 1, 2]


def test_a_range_is_dealt_in_even_runs():
    assert [part["id"].to_pylist() for part in parts(mf.range(5), 3)] == [[0, 1], [2, 3], [4]]
    sample = reader_of(mf.range(10**15)).sample(["id"], 10, 0)
    assert (sample.table["id"].to_numpy() // 10**14).tolist() == list(range(10))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mf.from_data([]), "no columns"),
        (lambda: mf.from_data(pa.table([[1], [2]], names=["a", "a"])), "occurs twice"),
        (lambda: mf.from_data(dd.from_pandas(FRAME)), "Use from_dask"),
        (lambda: mf.from_dask(FRAME), "use from_data"),
        (lambda: mf.range(-1), "whole number"),
    ],
)
def test_what_is_no_source_is_refused(make, message):
    with pytest.raises(mf.MpcflowError, match=message):
        make()


def test_a_dask_frame_is_dealt_in_even_runs():
    frame = dd.from_pandas(FRAME.rename_axis("i"), chunksize=2)
    run = run_checked(mf.from_dask(frame[frame.s.fillna("") != "c"]), 3)
    assert [part["i"].to_pylist() for part in run.partitions()] == [[0, 1], [3], [4]]
    assert run.to_arrow()["n"].to_pylist() == [2**62 + 1, None, 4, 5]


def test_a_dask_frame_is_sampled_from_all_over():
    reader = reader_of(mf.from_dask(dd.from_pandas(pd.DataFrame({"n": range(1000)}), 5)))
    sample = reader.sample(["n"], 100, 0)
    assert np.array_equal(sample.table["n"].to_numpy() / 1000, sample.positions)
    assert np.bincount(sample.table["n"].to_numpy() // 200).tolist() == [20] * 5
    assert reader.head(250)["n"].to_pylist() == list(range(250))


def test_a_persisted_frame_stays_on_its_cluster(cluster):
    frame = cluster.persist(dd.from_pandas(FRAME, chunksize=2))
    flow = mf.from_dask(frame).shuffle("c")
    back = run_checked(flow, 4, client=cluster).to_pandas().sort_values("t", ignore_index=True)
    pd.testing.assert_frame_equal(back, FRAME)
