"""columns, count, head, show and describe."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import mpcflow as mf
from mpcflow import col
from mpcflow.io.text import blocks
from tests.helpers import run_checked, run_in_both_models

ROWS = 400_000


@pytest.fixture(scope="module")
def spoiled(tmp_path_factory):
    """A file of each format with the numbers from 0. Reading the last tenth of it fails."""
    folder, table = tmp_path_factory.mktemp("spoiled"), pa.table({"id": np.arange(ROWS)})
    pq.write_table(table, folder / "parquet", row_group_size=20_000, use_dictionary=False)
    pyarrow.csv.write_csv(table, folder / "csv")
    (folder / "json").write_text("".join(f'{{"id":{i}}}\n' for i in range(ROWS)))
    with pytest.MonkeyPatch.context() as patch:
        for name, size in (("WHOLE_BYTES", 1 << 16), ("PROBE_BYTES", 1 << 12)):
            patch.setattr(blocks, name, size)
        patch.setattr(blocks, "BLOCK_BYTES", 1 << 16)
        paths = {form: folder / form for form in ("parquet", "csv", "json")}
        for form, path in paths.items():
            data = bytearray(path.read_bytes())
            at = len(data) * 9 // 10
            if form == "parquet":
                at = pq.read_metadata(path).row_group(18).column(0).data_page_offset
            data[at : at + 5] = b"x'y:z"
            path.write_bytes(data)
        yield {form: getattr(mf, f"read_{form}")(path) for form, path in paths.items()}


@pytest.mark.parametrize("form", ["parquet", "csv", "json"])
def test_only_the_start_of_a_large_file_is_read(spoiled, form, capsys):
    flow = spoiled[form].with_columns(twice=col("id") * 2)
    with pytest.raises(mf.MpcflowError):
        flow.collect(p=2)
    assert flow.head(3).to_pydict() == {"id": [0, 1, 2], "twice": [0, 2, 4]}
    assert flow.filter(col("id") % 1000 == 999).head(2)["id"].to_pylist() == [999, 1999]
    run = run_in_both_models(flow.limit(30_000).select("id"), 7)
    assert np.array_equal(run.to_arrow()["id"], np.arange(30_000))
    assert "Only the first 30,000 rows are read" in str(run.report)
    flow.show(2)
    assert "first 2" in capsys.readouterr().out


def test_count_reads_only_the_footers_of_parquet(spoiled):
    assert spoiled["parquet"].with_columns(twice=col("id") * 2).sort("id").count() == ROWS


def test_head_of_rows_that_come_late_or_never():
    flow = mf.range(ROWS)
    assert flow.filter(col("id") >= ROWS - 2).head(p=2)["id"].to_pylist() == [ROWS - 2, ROWS - 1]
    assert flow.filter(col("id") < 0).count(p=2) == 0
    assert mf.range(10**12).head(2)["id"].to_pylist() == [0, 1]
    assert flow.head(0).schema == flow.schema


def test_the_start_of_a_result_on_a_cluster(cluster):
    held = mf.range(ROWS).plan(3, client=cluster).run().flow
    run = run_checked(held.limit(5000), 4, client=cluster)
    assert np.array_equal(run.to_arrow()["id"], np.arange(5000))


def test_show_keeps_text_as_text(capsys):
    flow = mf.from_data({"a\x1b[2J": ["\x1b[31mred\n", None], "n": [1.5, 2]})
    assert flow.show() is None
    assert flow.columns == ["a\x1b[2J", "n"]
    shown = capsys.readouterr().out
    assert "\x1b" not in shown
    assert r"\x1b[31mred\n" in shown
    assert shown.startswith("Result: 2 rows\n")


def test_describe():
    x = np.random.default_rng(0).integers(100, size=50)
    table = pa.table(
        {
            "x": pa.array([*x.tolist(), None]),
            "statistic": ["b", "a", None] * 17,
            "day": [dt.date(2024, 1, 1 + i % 3) for i in range(51)],
            "l": [[1]] * 51,
        }
    )
    described = mf.from_data(table).describe(p=3).to_pydict()
    assert described["_statistic"] == [
        "count",
        "null_count",
        "mean",
        "std",
        "min",
        "25%",
        "50%",
        "75%",
        "max",
    ]
    quartiles = np.quantile(x, [0, 0.25, 0.5, 0.75, 1])
    assert described["x"] == pytest.approx([50, 1, x.mean(), x.std(ddof=1), *quartiles])
    assert described["statistic"] == ["34", "17", None, None, "a", None, None, None, "b"]
    assert described["day"][4::4] == ["2024-01-01", "2024-01-03"]
    assert described["l"] == ["51", "0", *[None] * 7]
    assert mf.range(0).describe(p=2)["id"].to_pylist() == [0, 0, *[None] * 7]
