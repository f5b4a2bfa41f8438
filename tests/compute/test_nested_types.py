import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow import col
from tests.helpers import assert_same_rows, run_checked

WORDS = ['"b"', '"a long word, not inlined"', None, '"b"', '"c"', '"a"']
x = col("x")


def dictionary(values):
    return pa.DictionaryArray.from_arrays(pa.array([0, 1, None, 0, 4, 5], pa.int8()), values)


def extension(values):
    return pa.ExtensionArray.from_storage(pa.opaque(values.type, "word", "test"), values)


def runs(values):
    return pa.RunEndEncodedArray.from_arrays(pa.array(range(1, 7), pa.int32()), values)


def listed(values):
    return pa.ListArray.from_arrays(list(range(7)), values)


def struct(values):
    return pa.StructArray.from_arrays([values], ["word"])


FLAT = [[dictionary], [extension], [runs], [dictionary, extension]]
NESTED = [[dictionary, listed], [extension, struct], [listed, extension], [struct, listed]]


def flows(wrappers, plain, view):
    for kind in (plain, view):
        values = pa.array(WORDS).cast(kind)
        for wrap in wrappers:
            values = wrap(values)
        yield mf.from_data({"x": pa.chunked_array([values, values[1:]]), "id": list(range(11))})


def assert_alike(build, pair):
    for p in (1, 3):
        expected, got = (run_checked(build(flow), p).to_arrow() for flow in pair)
        assert_same_rows(got, expected)


@pytest.mark.parametrize("wrappers", FLAT + NESTED, ids=lambda ws: "-".join(w.__name__ for w in ws))
def test_views_work_in_operators_wherever_they_lie(wrappers):
    pair = list(flows(wrappers, pa.string(), pa.string_view()))
    assert_alike(lambda f: f.filter(col("id") > 1).sort(["x", "id"]).limit(5), pair)
    assert_alike(lambda f: f.join(f.distinct("x"), "x", how="outer"), pair)
    assert_alike(lambda f: f.group_by("x").agg(a=("x", "max"), b=("x", "list")), pair)
    chosen = pair[1].with_columns(x=mf.when(col("id") > 3, x)).filter(col("id") > 3)
    assert_same_rows(chosen.collect(p=3), pair[0].collect(p=1)[4:])
    assert len(pair[1].plan(2).run().to_pandas()) == 11


@pytest.mark.parametrize("wrappers", FLAT, ids=lambda ws: "-".join(w.__name__ for w in ws))
def test_views_are_plain_strings_and_bytes_in_expressions(wrappers):
    text = (
        next(flows([], pa.string(), None)),
        list(flows(wrappers, pa.string(), pa.string_view()))[1],
    )
    computed = {"a": x >= '"b"', "b": x + "!", "c": x.is_in(['"c"']), "d": x.call("utf8_upper")}
    assert_alike(lambda f: f.with_columns(**computed, x=x.fill_null("")), text)
    raw = (
        next(flows([], pa.binary(), None)),
        list(flows(wrappers, pa.binary(), pa.binary_view()))[1],
    )
    assert_alike(lambda f: f.filter(x > b'"b"').with_columns(x=x.cast("string")), raw)
