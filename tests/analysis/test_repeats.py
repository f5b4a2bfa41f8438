"""Counting a combiner's stage without the rows that repeat."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpcflow as mf
from mpcflow.core.behaviour import FEW_GROUPS
from mpcflow.io import parquet

P, ROWS = 4, 4 * 70_000


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    rng = np.random.default_rng(0)
    columns = {
        "few": np.minimum(rng.zipf(1.5, ROWS), 5000),
        "word": np.array(["a", "bb", None, "dddd"])[rng.integers(4, size=ROWS)],
        "just_few": np.arange(ROWS) % FEW_GROUPS,
        "many": np.arange(ROWS) * 15 // 16,
        "v": rng.random(ROWS),
    }
    path = tmp_path_factory.mktemp("repeats") / "t.parquet"
    pq.write_table(pa.table(columns), path, row_group_size=14_000)
    return mf.read_parquet(path)


def total(flow, *keys):
    return flow.group_by(*keys).agg(total=("v", "sum"))


FLOWS = {
    "one key": (lambda rows: total(rows, "few"), True),
    "two keys": (lambda rows: total(rows, "word", "few"), True),
    "a computed key": (lambda rows: total(rows.with_columns(k=mf.col("few") % 7), "k"), True),
    "as many as are few": (lambda rows: total(rows, "just_few"), True),
    "distinct": (lambda rows: rows.select("word").distinct(), True),
    "keys that are not combined": (lambda rows: total(rows, "many"), False),
    "counts that route": (
        lambda rows: rows.group_by("few").agg(n=("*", "count")).shuffle("n"),
        False,
    ),
    "rows that are also sent": (lambda rows: total(rows, "few").join(rows, "few"), False),
}


@pytest.mark.parametrize("name", FLOWS)
def test_the_counts_are_exact(name, rows, cluster, monkeypatch):
    make, is_spared = FLOWS[name]
    spared, real = [], parquet.distinct_parts

    def watched(*args):
        for table in real(*args):
            spared.append(table)
            yield table

    monkeypatch.setattr(parquet, "distinct_parts", watched)
    on_workers = make(rows).plan(P, client=cluster).to_dict()["rounds"]
    plan = make(rows).plan(P)
    assert len(spared) == P * is_spared
    assert plan.to_dict()["rounds"] == on_workers
    figures = plan.run().report.to_dict()
    assert len(spared) == P * is_spared
    stage = next(s for each in figures["rounds"] for s in each["stages"] if not s["control"])
    assert stage["predicted"]["basis"] == "exact"
    assert stage["predicted"]["rows"] == stage["measured"]["rows"]
