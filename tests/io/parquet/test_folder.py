import datetime as dt
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpcflow as mf
from tests.io.scans import reader_of, whole


def read(path, **options):
    return whole(mf.read_parquet(path, **options))


def test_a_file_that_lacks_a_column_takes_its_folders_value(tmp_path):
    mf.from_data({"d": [1], "x": [10]}).write_parquet(tmp_path, partition_by="d", p=1)
    mf.from_data({"d": [2], "x": [20]}).write_parquet(tmp_path / "d=2", p=1)
    flow = mf.read_parquet(tmp_path)
    assert whole(flow).to_pydict() == {"d": [1, 2], "x": [10, 20]}
    for d in (1, 2):
        assert flow.filter(mf.col("d") == d).collect(p=2)["x"].to_pylist() == [10 * d]


def test_a_stored_column_wins_over_its_folder(stored, tmp_path):
    stored({"d": [5]}, "d=five/a.parquet")
    assert read(tmp_path).to_pydict() == {"d": [5]}


def test_the_columns_do_not_depend_on_which_files_a_list_holds(stored, tmp_path):
    files = [
        stored({"x": [i]}, f"run=1/t/y={y}/month={month}/a.parquet")
        for i, (y, month) in enumerate([(2023, "12"), (2023, "11"), (2024, "01")])
    ]
    table = tmp_path / "run=1/t"
    schema = mf.read_parquet(table).schema
    assert schema == pa.schema({"x": pa.int64(), "y": pa.int64(), "month": pa.string()})
    for path in (files, files[:2], files[:1], [files[0].parent], table / "y=*/month=12/*"):
        assert mf.read_parquet(path).schema == schema
    assert read(files[:1]).to_pylist() == [{"x": 0, "y": 2023, "month": "12"}]
    assert mf.read_parquet(files[0]).schema.names == ["x"]
    assert mf.read_parquet(table / "y=2023").schema.names == ["x", "month"]


def test_a_column_without_values_takes_its_type_from_the_other_files(stored, tmp_path):
    stored({"n": pa.nulls(2, pa.string()), "e": pa.nulls(2, pa.string())}, "day=1/a.parquet")
    stored({"n": [7], "e": pa.nulls(1, pa.date32())}, "day=2/a.parquet")
    flow = mf.read_parquet(tmp_path)
    assert whole(flow)["n"].combine_chunks() == pa.array([None, None, 7])
    assert reader_of(flow).valueless == {"e"}


def test_a_day_of_csv_with_an_empty_column_joins_the_table(saved, tmp_path):
    for day, text in enumerate(["k,n\n1,\n", "k,n\n2,5\n"]):
        mf.read_csv(saved(text)).write_parquet(tmp_path / f"t/day={day}", p=1)
    assert read(tmp_path / "t")["n"].combine_chunks() == pa.array([None, 5])


@pytest.mark.parametrize("nest", [lambda kind: kind, pa.list_], ids=["flat", "list"])
@pytest.mark.parametrize("zone", ["+00:00", "Etc/UTC"])
def test_the_names_of_utc_are_one_zone(stored, tmp_path, zone, nest):
    value = 5 if nest is not pa.list_ else [5]
    stored({"t": pa.array([value], nest(pa.timestamp("us", "UTC")))}, "a.parquet")
    stored({"t": pa.array([value], nest(pa.timestamp("us", zone)))}, "b.parquet")
    assert read(tmp_path)["t"].cast(nest(pa.int64())).to_pylist() == [value, value]


@pytest.mark.parametrize("ids", [[1, 2, 3], [30, 20, 10]])
def test_a_pandas_index_that_is_a_range_is_a_column(tmp_path, ids):
    index = pd.RangeIndex(ids[0], 2 * ids[2] - ids[1], ids[1] - ids[0], name="id")
    pd.DataFrame({"x": [7, 8, 9]}, index).to_parquet(tmp_path / "a.parquet", row_group_size=2)
    pd.DataFrame({"id": [9, 4, 5], "x": 0}).set_index("id").to_parquet(tmp_path / "b.parquet")
    assert read(tmp_path / "a.parquet").to_pydict() == {"x": [7, 8, 9], "id": ids}
    flow = mf.read_parquet(tmp_path)
    assert whole(flow, columns=["id"])["id"].to_pylist() == [*ids, 9, 4, 5]
    assert flow.filter(mf.col("id") == ids[2]).collect(p=2)["x"].to_pylist() == [9]


def test_a_range_that_describes_other_rows_is_no_column(stored):
    table = pa.Table.from_pandas(pd.DataFrame({"x": [7, 8, 9]}, pd.RangeIndex(3, name="id")))
    assert read(stored(table.slice(1))).column_names == ["x"]


def test_files_with_their_own_categories_share_a_wide_index(tmp_path):
    for i in range(2):
        names = pd.Categorical([f"{i}-{n:03}" for n in range(100)])
        pd.DataFrame({"c": names}).to_parquet(tmp_path / f"{i}.parquet")
    flow = mf.read_parquet(tmp_path)
    expected = [f"{i}-{n:03}" for i in range(2) for n in range(100)]
    for p in (1, 3):
        assert flow.sort("c", descending=True).collect(p=p)["c"].to_pylist() == expected[::-1]
        flow.write_parquet(tmp_path / f"_out{p}", p=p)
        assert pd.read_parquet(tmp_path / f"_out{p}")["c"].tolist() == expected


def test_types_settle_what_files_and_folders_leave_open(stored, tmp_path):
    stored({"n": [1], "d": [Decimal("1.5")], "t": [dt.datetime(2024, 1, 1)]}, "m=01/a.parquet")
    stored({"n": ["2"], "d": [2]}, "m=12/a.parquet")
    types = {"n": "int16", "m": "int8", "d": "string", "t": "timestamp[ms, UTC]"}
    flow = mf.read_parquet(tmp_path, types=types)
    assert list(map(str, flow.schema.types)) == ["int16", "string", "timestamp[ms, tz=UTC]", "int8"]
    assert whole(flow).to_pydict() == {
        "n": [1, 2],
        "d": ["1.5", "2"],
        "t": [dt.datetime(2024, 1, 1, tzinfo=dt.UTC), None],
        "m": [1, 12],
    }


@pytest.mark.parametrize(
    ("value", "kind"),
    [(1.5, "int64"), (300, "int8"), ("x", "date"), (dt.datetime(2024, 1, 1, 5), "date"), (2, bool)],
)
def test_types_never_change_a_value(stored, value, kind):
    with pytest.raises(mf.MpcflowError, match=r"'n' is .* in .*data.parquet, and cannot be read"):
        read(stored({"n": [value]}), types={"n": kind})


def test_types_name_columns_that_exist(stored):
    with pytest.raises(mf.MpcflowError, match="types: no column 'm'"):
        mf.read_parquet(stored({"n": [1]}), types={"m": int})


@pytest.mark.parametrize(
    ("mark", "message"),
    [
        ("_delta_log/00.json", "Delta Lake.*read_delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/00-a.metadata.json", "Iceberg"),
    ],
)
def test_a_table_with_a_log_is_refused_however_it_is_reached(
    stored, saved, tmp_path, mark, message
):
    file = stored({"n": [1]}, f"lake/t/{'data/' * ('Ice' in message)}d=1/a.parquet")
    saved("{}", f"lake/t/{mark}")
    for path in (tmp_path, tmp_path / "lake/t", file.parent, tmp_path / "lake/**/*.parquet"):
        with pytest.raises(mf.MpcflowError, match=f"lake/t is .*{message}"):
            mf.read_parquet(path)
    assert read(file).num_rows == read([file]).num_rows == 1


def test_a_folder_called_metadata_is_no_log(stored, tmp_path):
    stored({"n": [1]}, "metadata/a.parquet")
    assert read(tmp_path).num_rows == 1


def test_skipped_files_are_named_in_the_plan(stored, saved, tmp_path):
    stored({"n": [1]}, "t/a.parquet")
    stored({"n": [2]}, "t/_b.parquet")
    for name in ("_SUCCESS", ".a.parquet.crc", "notes.txt"):
        saved("x", f"t/{name}")
    notes = mf.read_parquet(tmp_path / "t").plan(1).to_dict()["notes"]
    assert notes == ["Skipped in t, as not data by name or kind: '_b.parquet', 'notes.txt'."]


@pytest.mark.parametrize("linked", [False, True])
def test_a_file_rewritten_at_the_same_size_is_refused(stored, tmp_path, linked):
    file = stored({"n": [1]}, "real/a.parquet")
    (tmp_path / "link.parquet").symlink_to(file)
    plan = mf.read_parquet(tmp_path / ("link.parquet" if linked else "real")).plan(1)
    stored({"n": [5]}, "real/b.parquet")
    assert plan.run().to_arrow()["n"].to_pylist() == [1]
    size = file.stat().st_size
    assert stored({"n": [2]}, "real/a.parquet").stat().st_size == size
    with pytest.raises(mf.MpcflowError, match=r"\.parquet has changed"):
        plan.run()


def test_a_flipped_bit_fails_its_pages_checksum(stored):
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    file = stored({"n": range(1000)}, **options)
    data = bytearray(file.read_bytes())
    data[pq.read_metadata(file).row_group(0).column(0).data_page_offset + 4000] ^= 1
    file.write_bytes(data)
    with pytest.raises(mf.MpcflowError, match=r"data.parquet.*checksum"):
        mf.read_parquet(file).agg(total=("n", "sum")).collect(p=2)
