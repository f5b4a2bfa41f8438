import datetime as dt
import math
from itertools import pairwise
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow.io.parquet import footer
from tests.io.scans import parts, reader_of, whole


@pytest.mark.parametrize("p", [1, 7, 300])
def test_rows_are_dealt_in_even_runs_across_files(stored, tmp_path, p):
    for i, (start, stop) in enumerate(pairwise([0, 90, 90, 97, 200])):
        stored({"n": np.arange(start, stop)}, f"part.{i + 8}.parquet", row_group_size=16)
    dealt = parts(mf.read_parquet(tmp_path), p)
    assert [part["n"].to_pylist() for part in dealt] == [
        run.tolist() for run in np.array_split(np.arange(200), p)
    ]


def test_every_kind_of_path(stored, tmp_path, monkeypatch):
    first, second = stored({"n": [1]}, "d/a[1].parquet"), stored({"n": [2]}, "d/000001_0")
    for stray in ("_SUCCESS", ".a.crc", "notes.txt"):
        (tmp_path / "d" / stray).write_text("stray")
    stored({"n": [9]}, "d/_temporary/c.parquet")
    monkeypatch.chdir(tmp_path)
    paths = ["d", "d/", "d/*", f"file://{tmp_path}/d", [second, first]]
    flows, one = [mf.read_parquet(path) for path in paths], mf.read_parquet(first)
    monkeypatch.chdir("/")
    assert all(whole(flow)["n"].to_pylist() == [2, 1] for flow in flows)
    assert whole(one)["n"].to_pylist() == [1]
    assert [reader_of(flow).name for flow in (flows[0], one)] == ["d", "a[1].parquet"]


def test_a_refusal_names_its_cause(stored, tmp_path):
    stored({"n": [1], "k": [1]}, "clash/a.parquet")
    stored({"n": ["x"], "k": [2]}, "clash/b.parquet")
    cut = stored({"n": [1]}, "cut/a.parquet")
    cut.write_bytes(cut.read_bytes()[:-9])
    twice = stored(pa.table([[1], [2]], names=["n", "n"]))
    for path, message in [
        (tmp_path / "nothing", "no file or folder .*nothing"),
        (tmp_path / "*.pq", "no files to read"),
        (tmp_path / "clash", r"'n' is int64 in .*a.parquet, but string in .*b.parquet"),
        (tmp_path / "cut", r"cannot read .*cut/a.parquet"),
        (twice, "'n' occurs twice"),
        ([], "empty"),
        (3, "expected a path"),
        ("nosuchscheme://x", "nosuchscheme"),
    ]:
        with pytest.raises(mf.MpcflowError, match=message):
            mf.read_parquet(path)
    assert whole(mf.read_parquet(tmp_path / "clash", columns=["k"]))["k"].to_pylist() == [1, 2]
    with pytest.raises(mf.MpcflowError, match="no column 'z'"):
        mf.read_parquet(tmp_path / "clash", columns=["z"])


def test_a_file_that_changed_is_noticed(stored):
    flow = mf.read_parquet(stored({"n": [1, 2]}))
    stored({"n": [1, 2, 3]})
    with pytest.raises(mf.MpcflowError, match="has changed"):
        whole(flow)


def test_files_may_differ_in_their_columns(stored, tmp_path):
    stored({"n": pa.array([1], pa.int32()), "s": [None], "d": [{"x": 1}]}, "a.parquet")
    stored({"late": [True], "n": [2**40], "s": ["x"], "d": [{"y": "z"}]}, "b.parquet")
    flow = mf.read_parquet(tmp_path)
    assert whole(flow).to_pydict() == {
        "n": [1, 2**40],
        "s": [None, "x"],
        "d": [{"x": 1, "y": None}, {"x": None, "y": "z"}],
        "late": [None, True],
    }
    assert whole(flow, columns=["late"])["late"].to_pylist() == [None, True]


def test_an_integer_is_not_rounded_to_match_another_file(stored, tmp_path):
    stored({"n": [2**53 + 1]}, "a.parquet")
    stored({"n": [0.5]}, "b.parquet")
    with pytest.raises(mf.MpcflowError, match=r"a.parquet.*cannot hold exactly"):
        whole(mf.read_parquet(tmp_path))


def test_a_dot_in_a_name_is_no_path(stored):
    flow = mf.read_parquet(stored({"a": [{"b": 1, "c": 2}], "a.b": [3]}))
    assert whole(flow, columns=["a.b"]).to_pydict() == {"a.b": [3]}
    assert whole(flow, columns=["a.b", "a"]).to_pylist() == [{"a.b": 3, "a": {"b": 1, "c": 2}}]


def test_folders_name_columns(stored, tmp_path):
    stored({"n": [1]}, "year=2023/zip=007/day=2024-01-31/a.parquet")
    stored({"n": [2]}, "year=__HIVE_DEFAULT_PARTITION__/zip=a%2Fb/day=2024-01-31/a.parquet")
    flow = mf.read_parquet(tmp_path)
    days = [dt.date(2024, 1, 31)] * 2
    expected = {"n": [1, 2], "year": [2023, None], "zip": ["007", "a/b"], "day": days}
    assert whole(flow).to_pydict() == expected
    assert whole(flow, columns=["zip"])["zip"].to_pylist() == ["007", "a/b"]
    assert whole(flow, conditions=(("year", ">", 2000),))["n"].to_pylist() == [1]


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        (("n", "==", 35), range(30, 40)),
        (("n", "<", 10), range(10)),
        (("n", "<=", 10), range(20)),
        (("n", ">", 89), range(90, 100)),
        (("n", ">=", 89), range(80, 100)),
        (("n", "in", [1, 99]), [*range(10), *range(90, 100)]),
        (("n", "<", 0.5), range(100)),
        (("s", "==", "042"), range(40, 50)),
        (("t", "<", dt.datetime(1970, 1, 1, 0, 0, 10)), range(10)),
    ],
)
def test_conditions_skip_row_groups_and_move_no_row(stored, condition, kept):
    n = np.arange(100)
    columns = {"n": n, "s": [f"{i:03}" for i in n], "t": pa.array(n, pa.timestamp("s"))}
    dealt = parts(mf.read_parquet(stored(columns, row_group_size=10)), 7, conditions=(condition,))
    assert [part["n"].to_pylist() for part in dealt] == [
        [i for i in run if i in kept] for run in np.array_split(n, 7)
    ]


def test_statistics_do_not_hide_nan(stored):
    flow = mf.read_parquet(stored({"x": [1.0, math.nan]}))
    assert flow.filter(mf.col("x") > 5).collect(p=2).num_rows == 1


def test_a_sample_is_spread_and_bounded(stored):
    read = []
    for rows in (100_000, 1_000_000):
        n = np.arange(rows)
        reader = reader_of(mf.read_parquet(stored({"n": n, "m": -n}, row_group_size=5000)))
        sample = reader.sample(["n"], 1000, seed=1)
        picked = sample.table["n"].to_numpy()
        assert 950 <= len(picked) <= 1000
        assert np.array_equal(picked / rows, sample.positions)
        assert np.array_equal(reader.sample(["m"], 1000, seed=1).table["m"], -picked)
        assert np.histogram(picked, 4, (0, rows))[0].min() > 200
        read.append(sample.rows_read)
    assert max(read) <= 4000


def test_a_small_file_is_its_own_sample(stored):
    reader = reader_of(mf.read_parquet(stored({"n": np.arange(50)}, row_group_size=7)))
    assert reader.sample(["n"], 50, 0).table["n"].to_pylist() == list(range(50))
    assert reader.head(9)["n"].to_pylist() == list(range(9))


def test_a_huge_row_group_is_never_held_whole(stored):
    path = stored({"n": np.arange(6_000_000)}, row_group_size=6_000_000, use_dictionary=False)
    before = pa.total_allocated_bytes()
    scan = reader_of(mf.read_parquet(path)).scan(["n"], 100, range(100), ())
    assert max(pa.total_allocated_bytes() - before for _ in scan.read()) < 24_000_000


def test_tasks_share_a_large_files_footer_until_it_is_written_again(stored, monkeypatch):
    monkeypatch.setattr(footer, "_SHARED_FILE_BYTES", 0)
    flow = mf.read_parquet(path := stored({"n": [1, 2, 3, 4]}))
    monkeypatch.setattr(footer, "read_footer", parse := mock.Mock(wraps=footer.read_footer))
    for _ in range(3):
        assert whole(flow)["n"].to_pylist() == [1, 2, 3, 4]
    assert parse.call_count == 1
    (path.parent / "new").write_bytes(path.read_bytes())
    (path.parent / "new").replace(path)
    assert whole(flow).num_rows == 4
    assert parse.call_count == 2
