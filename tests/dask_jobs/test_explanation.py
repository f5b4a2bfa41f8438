"""What explaining may run, what it admits not to know, and what it says."""

import json
import re
import subprocess
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.dataframe.dask_expr import _expr, _shuffle, new_collection

import mpcflow as mf
from mpcflow.cli import main
from mpcflow.report.reading import all_stages
from tests.dask_jobs.jobs import LATER, merged


def frame_of(partitions, **columns):
    return dd.from_pandas(pd.DataFrame(columns), npartitions=partitions)


def text_of(view):
    return " ".join(str(view).split())


def last_stage(frame):
    return all_stages(mf.explain_dask(frame).to_dict())[-2]["predicted"]


@pytest.mark.parametrize(
    "then",
    [
        lambda f: f.sort_values("amount"),
        lambda f: f.set_index("amount").reset_index().shuffle("id", npartitions=2),
        lambda f: f.repartition(partition_size="1kB").shuffle("region", npartitions=2),
        lambda f: f[f.amount > f.amount.mean()].shuffle("region"),
    ],
    ids=["sort", "set_index", "partition_size", "mean"],
)
@pytest.mark.usefixtures("no_advice")
def test_no_shuffle_is_run_and_no_merge_built(then, tables, monkeypatch):
    frame, merge = then(merged(tables, "id")), pd.DataFrame.merge

    def only_of_examples(left, right, *args, **options):
        assert max(len(left), len(right)) <= 2
        return merge(left, right, *args, **options)

    monkeypatch.setattr(pd.DataFrame, "merge", only_of_examples)
    monkeypatch.setattr(_shuffle.SimpleShuffle, "_layer", lambda _: pytest.fail("it shuffles"))
    first = mf.explain_dask(frame).to_dict()["rounds"][0]
    assert first["predicted"]["basis"] == "exact"


def test_ten_billion_pairs_are_counted_and_measuring_stops_before_them():
    side = frame_of(4, k=np.zeros(100_000, int), v=np.arange(100_000))
    explained = mf.explain_dask(side.merge(side.rename(columns={"v": "w"}), on="k"))
    figures = explained.to_dict()
    assert (figures["predicted"]["OUT"], figures["output"]["predicted"]["basis"]) == (
        10**10,
        "exact",
    )
    assert "k = 0" in figures["memory"]["warning"]
    report = explained.measure()
    assert report.to_dict()["measured"]["L"] == 200_000
    assert report.to_dict()["output"]["measured"] is None
    assert 'stopped before "merge"' in text_of(report)
    assert "Report" in report.to_html()


class Reversed(_expr.Expr):
    """An expression of somebody else's."""

    _parameters = ("frame",)
    _meta = property(lambda self: self.frame._meta)

    def _divisions(self):
        return (None,) * (self.frame.npartitions + 1)

    def _task(self, name, index):
        return dask.task_spec.Alias(name, (self.frame._name, self.npartitions - 1 - index))


@pytest.mark.parametrize(
    ("job", "why"),
    [
        (lambda t: new_collection(Reversed(t.orders.expr)), "Reversed"),
        (lambda t: merged(t, "id").cumsum(), "Cumulative"),
        (lambda t: merged(t, "id").map_partitions(lambda f: f.drop_duplicates("id")), "whole"),
        (lambda t: merged(t, "id", indicator=True).query("_merge == 'both'"), '"_merge"'),
        (lambda t: merged(t, "id").reset_index().query("index < 5"), '"index"'),
        (lambda t: merged(t, "id").sort_values("amount"), "divisions"),
    ],
    ids=["foreign", "cumsum", "distinct", "indicator", "index", "sort"],
)
@pytest.mark.usefixtures("no_advice")
def test_what_cannot_be_known_is_unknown_with_the_reason(job, why, tables):
    predicted = last_stage(job(tables).shuffle("id", npartitions=2))
    assert predicted["basis"] in ("unknown", "bound")
    assert why in predicted["why"]


def test_metadata_computes_nothing(tables):
    def fail(_):
        raise AssertionError

    frame = tables.orders.map_partitions(fail, meta=tables.orders._meta)
    explained = mf.explain_dask(frame.sort_values("id"), predict="metadata")
    assert "sort_values Range(id)" in text_of(explained)
    assert "no rows were read" in text_of(explained)
    with pytest.raises(mf.MpcflowError, match="the job fails in Dask: AssertionError"):
        mf.explain_dask(frame.shuffle("id"), predict="sample")


def test_advice_to_broadcast_has_the_figures_of_the_changed_job(tables):
    (advice,) = (
        a for a in mf.explain_dask(merged(tables, "id")).to_dict()["advice"] if "broad" in a
    )
    measured = mf.explain_dask(merged(tables, "id", broadcast=True)).measure().to_dict()
    assert f"receive {measured['measured']['L']:,} rows" in advice
    assert f"give {measured['output']['measured']['L']:,} rows" in advice


def test_null_keys_are_warned_of_and_dropping_them_is_advised():
    keys = np.where(np.arange(2000) % 4, np.arange(2000), np.nan)
    left, right = frame_of(4, k=keys, v=keys), frame_of(4, k=keys[:400], w=keys[:400])
    text = text_of(mf.explain_dask(left.merge(right, on="k")))
    assert "pandas joins null keys to each other" in text
    assert "500 rows with a null key on the left and 100 on the right, which make 50,000" in text
    cleaned = left.dropna(subset=["k"]).merge(right.dropna(subset=["k"]), on="k")
    most = cleaned.map_partitions(len).compute().max()
    assert "With .dropna(subset=['k']) on both sides" in text
    assert f"give {most} rows" in text
    assert "null" not in text_of(mf.explain_dask(cleaned))


def test_where_dask_cannot_help_the_flow_that_can_is_given():
    keys = np.where(np.arange(4000) % 2, 0, np.arange(4000))
    left, right = frame_of(4, k=keys, v=keys), frame_of(4, k=np.arange(4000), w=keys)
    figures = mf.explain_dask(left.merge(right, on="k", how="outer")).to_dict()
    advice = figures["advice"][-1]
    code = advice.partition(": with ")[2].partition(", the heaviest")[0]
    measured = (
        eval(code, {"mf": mf, "left": left, "right": right}).run().report.to_dict()["measured"]
    )
    assert measured["L"] < 0.7 * figures["predicted"]["L"]
    assert f"receive {measured['L']:,} rows" in advice


def test_a_budget_names_the_partition_and_what_would_fit():
    frame = frame_of(2, k=np.arange(4000))
    with pytest.raises(
        mf.BudgetExceeded, match=r'"shuffle": partition \d would receive'
    ) as refused:
        mf.explain_dask(frame.shuffle("k"), budget=1000)
    assert "over budget" in str(refused.value.plan)
    partitions = int(str(refused.value).partition("npartitions=")[2].partition(",")[0])
    assert mf.explain_dask(frame.shuffle("k", npartitions=partitions), budget=1000)
    with pytest.raises(mf.BudgetExceeded, match="budget 20 kB"):
        mf.explain_dask(frame.shuffle("k"), budget="20kB")


@pytest.mark.usefixtures("no_advice")
def test_text_and_page_speak_of_partitions_and_can_be_saved(tables, tmp_path, capsys):
    report = mf.explain_dask(LATER["merge_then_groupby"](tables)).measure()
    assert re.search(r"partition \d gets", str(report))
    assert "server" not in str(report) + report.to_html().partition("</style>")[2]
    (tmp_path / "saved.json").write_text(json.dumps(report.to_dict(), allow_nan=False))
    assert main(["show", str(tmp_path / "saved.json")]) == 0
    assert capsys.readouterr().out.strip() == str(report)


def test_the_command_line(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (job := tmp_path / "job.py").write_text(
        "import dask.dataframe as dd\n"
        "df = dd.from_dict({'k': [1] * 90 + [2] * 10}, npartitions=3).shuffle('k')\n"
    )
    assert main(["explain", f"{job}:df", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["predicted"]["C"] == 100
    assert main(["explain", f"{job}:df", "--budget", "50"]) == 3
    for arguments, words in (
        (["explain", str(job)], "job.py:df"),
        (["explain", f"{job}:df", "-p", "3"], "-p is for flows"),
        (["run", f"{job}:df"], "only `mpcflow explain`"),
    ):
        assert main(arguments) == 1
        assert words in capsys.readouterr().err


def test_bad_arguments(tables):
    for value in (pd.DataFrame(), mf.range(3), dask.delayed(1)):
        with pytest.raises(mf.MpcflowError, match="expected a Dask DataFrame"):
            mf.explain_dask(value)
    with pytest.raises(mf.MpcflowError, match="predict is 'all'"):
        mf.explain_dask(tables.orders, predict="all")


@pytest.mark.parametrize("flaw", ["version", "internals"])
def test_a_dask_that_does_not_fit_gets_a_message(flaw, tables, monkeypatch):
    frame = tables.orders.shuffle("id")
    if flaw == "version":
        monkeypatch.setattr(dask, "__version__", "2025.9.1")
    else:
        monkeypatch.setitem(sys.modules, "mpcflow.dask_jobs.explanation", None)
    with pytest.raises(mf.MpcflowError, match=r"cannot read the plans of Dask .* works with"):
        mf.explain_dask(frame)
    assert mf.range(5).shuffle("id").collect().num_rows == 5


def test_importing_mpcflow_imports_no_dask_dataframe():
    code = "import sys, mpcflow.cli; assert 'dask.dataframe' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
