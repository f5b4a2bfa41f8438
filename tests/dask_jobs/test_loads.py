"""Predicted partition sizes against `measure()`, and against those of Dask's own graphs."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.dataframe.dask_expr._shuffle import SimpleShuffle

import mpcflow as mf
from mpcflow.report.reading import all_stages
from tests.dask_jobs.jobs import FIRST, LATER, merged

pytestmark = [
    pytest.mark.usefixtures("no_advice"),
    pytest.mark.filterwarnings("ignore::UserWarning"),  # of keys whose types differ
]


def sizes_in_dask(frame, get=dask.get):
    """The rows of each partition, for each shuffle of `frame` and for its result."""
    plan = frame.optimize(fuse=False).expr
    exprs = [*plan.find_operations(SimpleShuffle), plan]
    found = get(plan.__dask_graph__(), [each.__dask_keys__() for each in exprs])
    *shuffles, result = ([len(partition) for partition in each] for each in found)
    return sorted(shuffles), result


def shuffled(figures):
    """The predicted rows of the stages that are no broadcast."""
    stages = all_stages(figures)[:-1]
    return sorted(s["predicted"]["rows"] for s in stages if s["router"] != "Broadcast()")


def check(figures, *, exact):
    """What is exact is right, and the stages are if they should be `exact`. Estimates are near."""
    for stage in all_stages(figures):
        predicted, measured = stage["predicted"], stage["measured"]
        if exact and stage["name"] != "output":
            assert predicted["basis"] == "exact", stage["name"]
            assert sum(predicted["bytes"]) == pytest.approx(
                sum(measured["bytes"]), rel=0.4, abs=999
            )
        if predicted["basis"] == "exact":
            assert predicted["rows"] == measured["rows"], stage["name"]
        elif not exact or predicted["basis"] != "unknown":
            assert predicted["basis"] == "estimate", predicted["why"]
            assert measured["L"] / 1.5 <= predicted["L"] <= measured["L"] * 1.5, stage["name"]


@pytest.mark.parametrize("name", FIRST)
def test_first_shuffles_are_exact(name, tables):
    frame = FIRST[name](tables)
    figures = mf.explain_dask(frame).measure().to_dict()
    assert figures["rounds"]
    check(figures, exact=True)
    assert sizes_in_dask(frame) == (shuffled(figures), figures["output"]["measured"]["rows"])


@pytest.mark.parametrize(
    "name",
    [
        "merge_on_several_keys",
        "merge_on_an_index",
        "groupby_agg",
    ],
)
def test_first_shuffles_are_exact_with_p2p(name, tables, cluster):
    by_tasks = sizes_in_dask(FIRST[name](tables))
    with dask.config.set({"dataframe.shuffle.method": "p2p"}):
        figures = mf.explain_dask(FIRST[name](tables), client=cluster).measure().to_dict()
    assert figures["dask"]["shuffle_methods"] == ["p2p"]
    check(figures, exact=True)
    assert by_tasks == (shuffled(figures), figures["output"]["measured"]["rows"])


def test_a_client_makes_p2p_the_default_and_none_the_disk(tables, cluster):
    with dask.config.set({"dataframe.shuffle.method": None}):
        frame = merged(tables, "score")
        for client, method in ((cluster, "p2p"), (None, "disk")):
            figures = mf.explain_dask(frame, client=client).measure().to_dict()
            assert figures["dask"]["shuffle_methods"] == [method]
            check(figures, exact=True)


@pytest.mark.parametrize("name", LATER)
def test_later_stages_are_near(name, tables):
    check(mf.explain_dask(LATER[name](tables)).measure().to_dict(), exact=False)


def test_a_source_that_is_too_large_to_keep_is_computed_again(tables, monkeypatch):
    kept = mf.explain_dask(merged(tables, "name")).to_dict()
    monkeypatch.setattr("mpcflow.dask_jobs.model.source._KEPT_SHARE", 0)
    again = mf.explain_dask(merged(tables, "name")).to_dict()
    assert again["rounds"] == kept["rounds"]
    assert again["planning"]["rows_read"] > kept["planning"]["rows_read"]


def test_more_rows_than_a_sketch_holds():
    rng = np.random.default_rng(1)
    ids, items = rng.zipf(1.3, 300_000) % 280_000, rng.integers(0, 200_000, 300_000)
    orders = dd.from_pandas(pd.DataFrame({"id": ids, "item": items}), npartitions=10)
    people = dd.from_pandas(pd.DataFrame({"id": np.arange(280_000)}), npartitions=3)
    frame = orders.merge(people, on="id").groupby("item").size(split_out=4)
    explained = mf.explain_dask(frame)
    figures = explained.measure().to_dict()
    check(figures, exact=False)
    left = figures["rounds"][0]["stages"][0]
    assert left["predicted"]["basis"] == "exact"
    assert (left["heavy_keys"][0]["key"], left["heavy_keys"][0]["rows"]) == ([1], (ids == 1).sum())

    sampled = mf.explain_dask(frame, predict="sample").to_dict()
    assert sampled["planning"]["rows_read"] < 580_000
    guess = sampled["rounds"][0]["stages"][0]["predicted"]
    assert guess["basis"] == "estimate"
    assert guess["low"] <= left["measured"]["L"] <= guess["high"]


def test_a_meta_that_is_wrong_changes_nothing(tables):
    halved = tables.orders[["id"]].map_partitions(lambda part: part / 2, meta={"id": "int64"})
    dated = halved.assign(day=tables.orders.day.dt.date)
    for frame in (halved.shuffle("id"), dated.shuffle("day")):
        figures = mf.explain_dask(frame).to_dict()
        assert shuffled(figures) == sizes_in_dask(frame)[0]


def test_totals_that_are_unknown_leave_the_stage_before_them_predicted(tables):
    totals = merged(tables, "id").groupby("region").amount.sum(split_out=2)
    figures = mf.explain_dask(totals[totals > 100]).to_dict()
    *_, groups, output = (stage["predicted"] for stage in all_stages(figures))
    assert (groups["basis"], output["basis"]) == ("estimate", "unknown")
    assert '"amount"' in output["why"]


def test_an_empty_frame(tables):
    frame = merged(tables, "name", left=tables.orders[tables.orders.amount < 0])
    check(mf.explain_dask(frame).measure().to_dict(), exact=True)
