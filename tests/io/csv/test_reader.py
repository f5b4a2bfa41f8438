import bz2
import csv
import datetime as dt
import gzip
import io
import lzma
import zipfile
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mpcflow as mf
from tests.io.scans import notes_of, parts, reader_of, whole

PLAIN = "id,name,price\n1,Zoë,1.5\n2,Ann Lee,-2000.25\n"
ROWS = {"id": [1, 2], "name": ["Zoë", "Ann Lee"], "price": [1.5, -2000.25]}


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


SAVED_AS = {
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.rstrip(),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "thousands points": "id;name;price\n1;Zoë;1,5\n2;Ann Lee;-2.000,25\n",
    "thousands commas": PLAIN.replace("-2000.25", '"-2,000.25"'),
    "minus sign": PLAIN.replace("-", "\N{MINUS SIGN}"),
    "aligned": 'id  name       price\n 1  Zoë        1.5 \n 2  "Ann Lee"\t-2000.25\n',
    "padded": 'id, name, price\n1, Zoë, 1.5\n2, "Ann Lee", -2000.25\n',
    "all quoted": '"id","name","price"\n"1","Zoë","1.5"\n"2","Ann Lee","-2000.25"\n',
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "trailing in rows only": PLAIN.replace("5\n", "5,\n"),
    "sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "title": "Prices\n" + PLAIN,
    "title with a comma": "Prices, 2024\nfrom the shop\n\n" + PLAIN,
    "padded title": "Prices,,\n,,\n" + PLAIN,
    "comments": '# a "list, of, prices\n# more\n' + PLAIN.replace("2,Ann", "# a, b, c\n2,Ann"),
    "blank rows": "\n" + PLAIN.replace("\n", "\n\n,,\n  \n"),
    "header twice": PLAIN.replace("2,Ann", "id,name,price\n2,Ann"),
    **{
        name: PLAIN.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
    },
    "gzip": gzip.compress(PLAIN.encode()),
    "gzip of utf-16": gzip.compress(PLAIN.encode("utf-16")),
    "bz2": bz2.compress(PLAIN.encode()),
    "xz": lzma.compress(PLAIN.encode()),
    "lzma": lzma.compress(PLAIN.encode(), lzma.FORMAT_ALONE),
    "padded gzip": gzip.compress(PLAIN.encode()) + bytes(20),
    "gzip in zip": zipped(**{"a.csv.gz": gzip.compress(PLAIN.encode())}),
    "cp1252 with ctrl-a": PLAIN.replace(",", "\x01").encode("cp1252"),
    "zstd": pa.compress(PLAIN.encode(), "zstd", asbytes=True),
    "zip": zipped(**{"a.csv": PLAIN, "__MACOSX/._a.csv": "\0\0\0", "README.txt": "Hello"}),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_is_saved(saved, form):
    flow = mf.read_csv(saved(SAVED_AS[form]))
    assert flow.schema.types == [pa.int64(), pa.string(), pa.float64()]
    assert whole(flow).to_pydict() == ROWS
    assert reader_of(flow).rows == 2


DAY = dt.date(2024, 1, 31)
NOON = dt.datetime(2024, 1, 31, 12)


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["007", "12"], None),
        (["NA", "DE"], None),
        (["NA", "NAN"], None),
        (["+4930123456", "+4940123456"], None),
        (["0x1F", "12"], None),
        (["12345678901234567890123", "1"], None),
        (["9007199254740993", "0.5"], None),
        (["1e999", "1"], None),
        (["31/02/2024", "30/01/2024"], None),
        (["1", "true"], None),
        (["#ff0000", "#00ff00"], None),
        (["9007199254740993", "NA", "", " 4 "], [9007199254740993, None, None, 4]),
        (["1", "1e-3", "-inf", "NULL"], [1.0, 0.001, float("-inf"), None]),
        (["TRUE", "false"], [True, False]),
        (["a", "", '""', "\\N"], ["a", None, "", None]),
        (["2024-01-31", ""], [DAY, None]),
        (["31/01/2024", "1/2/2024"], [DAY, dt.date(2024, 2, 1)]),
        (["1/31/2024", "1/2/2024"], [DAY, dt.date(2024, 1, 2)]),
        (["31.01.2024 12:00"], [NOON]),
        (["Jan 31 2024", "x"], None),
        (['"January 31, 2024"'], [DAY]),
        (["31 Jan 2024"], [DAY]),
        (["2024-01-31 12:00:00"], [NOON]),
        (["2024-01-31T13:00:00+01:00"], [NOON.replace(tzinfo=dt.UTC)]),
        (["12:00:01"], [dt.time(12, 0, 1)]),
    ],
)
def test_a_type_is_detected_only_if_it_keeps_every_value(saved, texts, values):
    path = saved("x,n\n" + "".join(f"{text},1\n" for text in texts))
    got = whole(mf.read_csv(path))["x"].to_pylist()
    assert got == (values or texts)
    assert type(got[0]) is type((values or texts)[0])


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1,2\n3,4\n", {}, {"column0": [1, 3], "column1": [2, 4]}),
        ("007,a\n008,b\n", {}, {"column0": ["007", "008"], "column1": ["a", "b"]}),
        ("a,b\nc,d\n", {"names": ["x", "y"]}, {"x": ["a", "c"], "y": ["b", "d"]}),
        ("a,b\n1,2\n", {"names": ["x", "y"], "header": True}, {"x": [1], "y": [2]}),
        ("1|a|\n2|b|\n", {"names": ["x", "y"]}, {"x": [1, 2], "y": ["a", "b"]}),
        ("a,b\na,b\n", {}, {"a": ["a"], "b": ["b"]}),
        ("a,a,,a_1\n1,2,3,4\n", {}, {"a": [1], "a_2": [2], "column2": [3], "a_1": [4]}),
        ("land,2019,2020\nDE,1,2\n", {}, {"land": ["DE"], "2019": [1], "2020": [2]}),
        ("#,name\n1,a\n", {}, {"#": [1], "name": ["a"]}),
        ("#f00,1\n#0f0,2\n", {}, {"column0": ["#f00", "#0f0"], "column1": [1, 2]}),
        ("a,b\n", {}, {"a": [], "b": []}),
        (
            "1,a|b,x\n2,c|d,y\n",
            {"names": list("nst")},
            {"n": [1, 2], "s": ["a|b", "c|d"], "t": ["x", "y"]},
        ),
        ("1,5;2,5\n", {}, {"column0": [1.5], "column1": [2.5]}),
        ("ip\tn\n10.100.100.100\t1\n", {}, {"ip": ["10.100.100.100"], "n": [1]}),
        ("", {"names": ["a"]}, {"a": []}),
        ("full name\nAnn Lee\nBo Li\n", {}, {"full name": ["Ann Lee", "Bo Li"]}),
        (
            "to be, or not\nto be\n",
            {"names": ["line"], "sep": "\t"},
            {"line": ["to be, or not", "to be"]},
        ),
        ("x\n1,5\n", {"sep": ";"}, {"x": [1.5]}),
        ("a,b\nNA,-\n", {"null": ["NA", "-"]}, {"a": [None], "b": [None]}),
        ("a,b\n1,2\n3,4\n", {"skip_rows": 1, "header": True}, {"1": [3], "2": [4]}),
        ('a,b\n%c\n1,"x\n%y"\n', {"comment": "%"}, {"a": [1], "b": ["x\n%y"]}),
        ('a,b\n1,"x\n\n,\n""y"""\n', {}, {"a": [1], "b": ['x\n\n,\n"y"']}),
        ('a,b\n1,"say \\"hi\\""\n', {}, {"a": [1], "b": ['say "hi"']}),
        ('a,b\n1,"C:\\"\n2,5\'10"\n', {}, {"a": [1, 2], "b": ["C:\\", "5'10\""]}),
        ('a\tb\n1\t"Al" Y\n2\t"x\n', {}, {"a": [1, 2], "b": ['"Al" Y', '"x']}),
        (
            ("id,s\n" + "1,Привет\n" * 9).encode("utf-16-le"),
            {},
            {"id": [1] * 9, "s": ["Привет"] * 9},
        ),
        ("a,b\n1,x\0y\n", {}, {"a": [1], "b": ["x\0y"]}),
        ("a,b\n1,Привет\n".encode("cp1251"), {"encoding": "cp1251"}, {"a": [1], "b": ["Привет"]}),
        ("a;b\n1.234;2,5\n", {}, {"a": [1234], "b": [2.5]}),
        ("a;b\n1,234;x\n", {"decimal": ","}, {"a": [1.234], "b": ["x"]}),
        ("a\n01/02/24\n", {"date_format": "%d/%m/%y"}, {"a": [dt.date(2024, 2, 1)]}),
        ("a,b\n1/2/2024,31/1/2024\n", {}, {"a": [dt.date(2024, 2, 1)], "b": [DAY]}),
        ("a,b\n007,1\n", {"types": {"a": "int8", "b": str}}, {"a": [7], "b": ["1"]}),
        ("a\n1.10\n", {"types": {"a": "decimal(5, 2)"}}, {"a": [Decimal("1.10")]}),
        ("a,b\n1,2\nTotal,2\n", {"comment": "Total"}, {"a": [1], "b": [2]}),
    ],
)
def test_layouts_and_options(saved, text, options, expected):
    assert whole(mf.read_csv(saved(text), **options)).to_pydict() == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ('a,b\n1,"x\ny"\n\n2\n3,4\n', {}, "data.csv, line 5: expected 2 fields"),
        ("a,b\n1,2,3\n4,5,6\n", {}, "line 2: expected 2 fields"),
        ("a,b,c\n1,2\n3,4\n", {}, "line 2: expected 3 fields"),
        ('a,b\n1,2\n"x",y\rz\n', {}, "line 3: a carriage return"),
        ("x\n1,5\n2,5\n", {}, "line 2: expected 1 fields.*sep="),
        ("a\tb\n1\t2\nNew York\n", {}, "line 3: expected 2 fields"),
        ('a,b\n1,2\n3,"x\n4,y\n', {}, "line 3: a quoted field starts here"),
        ('a,b\n1,"x"y\n', {}, "line 2: a quoted field starts here"),
        ("a,b\n1,01/02/2024\n", {}, "line 2: '01/02/2024' in column 'b'.*date_format="),
        ("a;b\nx;1,234\n", {}, "line 2: '1,234' in column 'b'.*decimal="),
        ('a,b\nx,"1,2"\n', {}, "line 2: '1,2' in column 'b'.*decimal="),
        ("a\n31/01/24\n32/01/24\n", {"date_format": "%d/%m/%y"}, "line 3: '32/01/24'"),
        ("a\n1\n\n300\n", {"types": {"a": "int8"}}, "line 4: '300' in column 'a' is not int8"),
        ("a\n1\n1.500\n", {"types": {"a": int}}, "line 3: '1.500' in column 'a'"),
        ("1,2\n3,4\n", {"names": ["x"]}, "names= has 1 names"),
        ("1 2\n3\n4 5\n6 7\n", {}, "line 2: expected 2 fields"),
        ("a\n1\n", {"types": {"a": list[int]}}, "cannot be read as list"),
        ("a\n1\n", {"types": {"b": int}}, "no column 'b'"),
        ("a,b\n1,2\n", {"names": ["x", "y", "z"]}, "names= has 3 names"),
        ("a,b\nkg,m\n1,2\n3,4\n", {}, "line 2: this looks like a second header"),
        ("a,b\n1,2\nTotal,2\n", {}, "line 3: this looks like a line of totals"),
        ("a,b\n1,Zürich\n".encode() + b"2,caf\xe9\n", {}, "line 3: this is not UTF-8.*encoding="),
        ("a,b\n1,Москва, Ѓ\n".encode("cp1251"), {"sep": ";"}, "line 2: this is not UTF-8"),
        ("a,b\n1,2,\n3,4,5\n", {"header": True, "names": ["a", "b"]}, "line 2: expected 2"),
        ("Sales\n\nn\n1\n2\n", {}, "line 3: this looks like a second header"),
        (PLAIN, {"on_bad_lines": "warn"}, "on_bad_lines"),
        (PLAIN, {"keep_empty_rows": "yes"}, "keep_empty_rows must be"),
        ("a,b\n1,é\n", {"encoding": "ascii"}, "not ascii text"),
        ("", {}, "no rows and no header"),
        ('{"a": 1, "b": 2}\n', {}, "Use read_json"),
        (bytes(range(4)) * 9, {}, "not text"),
        (gzip.compress(PLAIN.encode())[:-12], {}, "cannot read .*data.csv"),
        (zipped(**{"[Content_Types].xml": ""}), {}, "Excel"),
        (PLAIN, {"sep": "::"}, "sep must be"),
        (PLAIN, {"header": 0}, "header must be"),
        (PLAIN, {"skip_rows": 9}, "skip_rows=9"),
        (PLAIN, {"encoding": "klingon"}, "encoding must be"),
        (PLAIN, {"date_format": "dd/mm"}, "date_format must be"),
    ],
    # Packed bytes hold the time of day, and parallel workers must agree on each test's name.
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_a_refusal_names_its_cause(saved, text, options, message):
    with pytest.raises(mf.MpcflowError, match=message):
        mf.read_csv(saved(text), **options)


def test_a_folder_is_one_table(saved, tmp_path):
    saved("a,b\n1,x\n", "y=2/part-10.csv")
    saved(gzip.compress(b"b,a,c\nz,0.5,true\n"), "y=2/part-9.csv.gz")
    for stray in ("_SUCCESS", "README.md", "y=2/empty.csv"):
        saved("", stray)
    flow = mf.read_csv(tmp_path)
    assert whole(flow).to_pydict() == {
        "b": ["z", "x"],
        "a": [0.5, 1],
        "c": [True, None],
        "y": [2, 2],
    }
    assert whole(flow, columns=["y"]).num_rows == 2


def test_every_packed_file_is_read_and_the_others_are_named(saved, tmp_path):
    saved("n\n1\n", "a.csv")
    saved(gzip.compress(b"n\n2\n"), "c.csv.gzip")
    saved(bz2.compress(b"n\n3\n"), "D.CSV.BZIP2")
    saved(zipped(**{"x.CSV": "n\n4\n", "about.txt": "Hello"}), "e.csv.zip")
    flow = mf.read_csv(tmp_path)
    assert sorted(whole(flow)["n"].to_pylist()) == [1, 2, 3, 4]
    assert "'about.txt'" in notes_of(flow)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le", "utf-32"])
def test_a_short_file_keeps_its_characters(saved, encoding):
    for word in ("Zürich", "café", "€", "£5", "naïve", "25°C", "“q”", "ÄÖ"):
        flow = mf.read_csv(saved(f"a,b\n1,{word}\n".encode(encoding)))
        assert whole(flow)["b"].to_pylist() == [word]
        assert ("Windows-1252" in notes_of(flow)) == (encoding == "cp1252")


@pytest.mark.parametrize(("word", "encoding"), [("Привет", "cp1251"), ("東京都", "shift_jis")])
def test_a_guess_of_windows_1252_is_never_silent(saved, caplog, word, encoding):
    path = saved(f"a,b\n1,{word}\n".encode(encoding))
    assert whole(mf.read_csv(path, encoding=encoding))["b"].to_pylist() == [word]
    assert not caplog.text
    assert "pass encoding=" in notes_of(mf.read_csv(path))
    assert "'data.csv': not UTF-8" in caplog.text


@pytest.mark.parametrize("header", [None, True])
@pytest.mark.parametrize("last", ["blue;green", "blue|green", "blue\tgreen", "Route 66"])
@pytest.mark.parametrize("above", [[], ["red"], ["red", "tan"]])
def test_rows_are_not_taken_for_a_title(saved, header, above, last):
    flow = mf.read_csv(saved("\n".join(["tag", *above, last, ""])), header=header)
    assert whole(flow).to_pydict() == {"tag": [*above, last]}


@pytest.mark.parametrize(
    "text",
    [
        "tag\nred\nblue,green\n",
        "tag\nred\nblue;green\ntan;pink\n",
        "a,b\n1,2\n3,4\n\n5,6,7\n",
        "a,b\n1,2\n3,4\n\nx,y,z\n5,6,7\n",
    ],
)
def test_rows_above_wider_rows_are_refused_rather_than_dropped(saved, text):
    with pytest.raises(mf.MpcflowError, match="sep="):
        mf.read_csv(saved(text))


def test_the_plan_names_the_lines_above_the_table(saved):
    flow = mf.read_csv(saved("# made today\nPrices \x1b[31m\n\n" + PLAIN))
    assert notes_of(flow).endswith(r"above the table: '# made today', 'Prices \x1b[31m'.")
    assert "Prices" in str(flow.plan(p=2))
    assert not notes_of(mf.read_csv(saved("Prices\n" + PLAIN), skip_rows=1))


def test_a_file_that_lacks_a_partition_column_takes_its_folders_value(saved, tmp_path):
    saved("x\n10\n", "d=1/a.csv")
    saved("d,x\n2,20\n,30\n", "d=2/a.csv")
    assert whole(mf.read_csv(tmp_path)).to_pydict() == {"x": [10, 20, 30], "d": [1, 2, None]}
    saved("x\n40\n", "d=new/a.csv")
    with pytest.raises(mf.MpcflowError, match=r"gives it 'new'.*types="):
        mf.read_csv(tmp_path)
    assert whole(mf.read_csv(tmp_path, types={"d": str}))["d"].to_pylist() == [
        "1",
        "2",
        None,
        "new",
    ]


@pytest.mark.parametrize("rows", [2, 4000])
def test_an_empty_column_does_not_decide_the_type(saved, large, tmp_path, rows):
    for name in ("1.csv", "3.csv"):
        saved("a,b\n" + "1,\n" * rows, name)
    saved("a,b\n1,7\n", "2.csv")
    assert whole(mf.read_csv(tmp_path))["b"].drop_null().to_pylist() == [7]


@pytest.mark.parametrize("changed", ["1.csv", "2.csv"])
def test_a_run_opens_every_small_file_again(saved, tmp_path, changed):
    saved("a,b\n1,2\n", "1.csv")
    saved("a,b\n", "2.csv")
    flow = mf.read_csv(tmp_path)
    saved("a,b\n10,20\n", changed)
    with pytest.raises(mf.MpcflowError, match=f"{changed} has changed"):
        flow.collect(p=2)


def written(rows, **options):
    buffer = io.StringIO()
    csv.writer(buffer, **options).writerows([("n", "text"), *rows])
    return buffer.getvalue()


FIELDS = ["plain", "a\nb", '1,x\n2,"y"\n3,z\n', "1,x\n2,y\n" * 30, '"', '",\n"', "\n", ",", "é"]


@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode())])
@given(seed=st.integers(0, 999), fields=st.lists(st.sampled_from(FIELDS), min_size=1, max_size=3))
def test_a_large_file_is_split_between_records(saved, large, pack, seed, fields):
    rows = list(enumerate(np.random.default_rng(seed).choice(fields, 400).tolist()))
    flow = mf.read_csv(saved(pack(written(rows))))
    assert reader_of(flow).rows is None
    assert list(zip(*whole(flow, 7).to_pydict().values(), strict=True)) == rows


def test_stray_quotes_do_not_mislead_the_split(saved, large):
    heights = ["5'10\"" if n % 97 == 0 else "tall" for n in range(3000)]
    flow = mf.read_csv(saved("n,h\n" + "".join(f"{n},{h}\n" for n, h in enumerate(heights))))
    assert whole(flow, 5)["h"].to_pylist() == heights


def test_a_large_file_is_dealt_evenly_whatever_the_tasks(saved, large):
    flow = mf.read_csv(saved(written((n, "abc") for n in range(1000, 5000))))
    dealt = parts(flow, 40, tasks=1)
    assert dealt == parts(flow, 40, tasks=13)
    assert all(90 <= part.num_rows <= 110 for part in dealt)
    reader = reader_of(flow)
    assert 3600 < reader.estimated_rows < 4400
    assert reader.head(300)["n"].to_pylist() == list(range(1000, 1300))
    sample = reader.sample(["n"], 50, 0)
    assert np.allclose(sample.positions, (sample.table["n"].to_numpy() - 1000) / 4000, atol=0.01)


@pytest.mark.parametrize(("late", "kind"), [("2.5", "float64"), ("007", "string")])
def test_a_late_value_is_never_retyped(saved, large, late, kind):
    path = saved(written((late if n == 1000 else n, "abc") for n in range(4000)))
    for p in (1, 9):
        with pytest.raises(mf.MpcflowError, match=f"data.csv, line 1002: '{late}'.*types=.*{kind}"):
            mf.read_csv(path).collect(p=p)
    assert str(whole(mf.read_csv(path, types={"n": kind}))["n"][1000]) == late


def test_text_that_grows_as_utf8_is_read_whole(saved):
    path = saved(("n,s\n" + "1,日本語のテキスト\n" * 150_000).encode("utf-16"))
    assert whole(mf.read_csv(path))["s"].value_counts().to_pylist() == [
        {"values": "日本語のテキスト", "counts": 150_000}
    ]


def test_a_small_file_takes_its_types_from_every_row(saved):
    flow = mf.read_csv(saved(written([(n, n) for n in range(50_000)] + [(0.5, "007")])))
    assert flow.schema.types == [pa.float64(), pa.string()]


def test_workers_read_a_large_file(saved, large, cluster):
    rows = [(n, "a\nb") for n in range(2000)]
    table = mf.read_csv(saved(written(rows))).collect(p=5, client=cluster)
    assert table["n"].to_pylist() == list(range(2000))
