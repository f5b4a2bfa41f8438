import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow import col
from mpcflow.base.errors import MpcflowError
from mpcflow.compute.tables import compact, take
from mpcflow.expr.conditions import conditions_of
from tests.helpers import run_checked

SIZES = ["small", "medium", "large"]
size = col("size")


def category(values, entries, ordered=True, index=pa.int8()):  # noqa: B008
    indices = pa.array([None if v is None else entries.index(v) for v in values], index)
    return pa.DictionaryArray.from_arrays(indices, pa.array(entries, pa.string()), ordered=ordered)


def flow_of(*chunks):
    column = pa.chunked_array(chunks)
    return mf.from_data(pa.table({"size": column, "id": np.arange(len(column))}))


def sizes(flow, p, **options):
    return run_checked(flow, p, **options).to_arrow()["size"].to_pylist()


def hundred(letter, ordered=False):
    entries = [f"{letter}{i:02}" for i in range(100)]
    return category([*entries[::-1], None], entries, ordered)


@pytest.mark.parametrize("p", [1, 3])
@pytest.mark.parametrize("ordered", [False, True])
def test_categories_that_together_overflow_their_index(p, ordered):
    a, b = hundred("b", ordered), hundred("a", ordered)
    words = sorted([*a.dictionary.to_pylist(), *b.dictionary.to_pylist()])
    for flow in (flow_of(a, b), flow_of(a).union(flow_of(b))):
        assert sizes(flow.sort("size"), p) == [*words, None, None]
        assert sizes(flow.top_k(150, "size"), p) == words[::-1][:150]
        assert sizes(flow.distinct("size").sort("size"), p) == [*words, None]
        assert sizes(flow.join(flow, "size", how="outer").sort("size"), p)[:200] == words
        assert sizes(flow.agg(size=("size", "list")), p) == [sizes(flow, p)]
        frame = flow.shuffle("id").sort("size").plan(p).run().to_pandas()
        assert frame["size"].dropna().tolist() == words
        assert frame["size"].cat.ordered == ordered


@pytest.mark.parametrize("ordered", [False, True])
def test_a_function_may_return_more_values_than_its_index_numbers(ordered):
    flow = flow_of(hundred("a", ordered), hundred("b", ordered))
    again = flow.map_partitions(lambda rows: rows, format="rows", schema="same")
    assert sizes(again, 1) == sizes(flow, 1)


@pytest.mark.parametrize(
    "column",
    [
        [hundred("a"), hundred("b")],
        [pa.StructArray.from_arrays([hundred(letter)], ["x"]) for letter in "ab"],
        [category(["a", None], ["a", None], False), category(["b"] * 200, ["b"], False)],
        [category(SIZES * 30, SIZES), category(SIZES * 40, SIZES[::-1])],
    ],
)
def test_take_keeps_the_type_and_the_values_whatever_the_dictionaries(column):
    table, rows = pa.table({"x": pa.chunked_array(column)}), np.arange(900) * 37 % 200
    taken = take(table, rows, rows == 5)
    taken.validate(full=True)
    values = table["x"].to_pylist()
    assert taken.schema == table.schema
    assert taken["x"].to_pylist() == [None if row == 5 else values[row] for row in rows]
    assert compact(table)["x"].to_pylist() == values


@pytest.fixture
def shirts():
    return flow_of(
        category(["large", "small"], ["small", "large"]),
        category([None], []),
        category(["medium", "large", "small"], SIZES),
    )


IN_ORDER = ["small", "small", "medium", "large", "large", None]


@pytest.mark.parametrize("p", [1, 2, 7])
def test_an_ordered_category_keeps_its_order_through_every_operator(shirts, p):
    ids = mf.range(6)
    for flow in (
        shirts,
        shirts.shuffle("id").filter(col("id") >= 0),
        ids.join(shirts, "id", how="left", strategy="hash"),
        ids.join(shirts, "id", strategy="broadcast"),
        shirts.group_by("id").agg(size=("size", "first")),
        shirts.with_columns(size=size.cast(pa.dictionary(pa.int32(), pa.string(), True))),
    ):
        assert sizes(flow.sort("size"), p) == IN_ORDER
    assert sizes(shirts.top_k(3, "size"), p) == ["large", "large", "medium"]
    assert sizes(shirts.agg(size=("size", "min")), p) == ["small"]
    assert sizes(shirts.agg(size=("size", "max")), p) == ["large"]
    assert sizes(shirts.with_columns(k=0).distinct("k", order_by="size"), p) == ["small"]


def test_the_order_crosses_processes(shirts, cluster):
    assert sizes(shirts.shuffle("id").sort("size"), 5, client=cluster) == IN_ORDER


@pytest.mark.parametrize("p", [1, 3])
def test_comparisons_and_ranges_go_by_the_order(p):
    other = category(["medium"] * 4, SIZES, index=pa.int32())
    flow = mf.from_data({"size": category([*SIZES, None], SIZES), "other": other})
    assert sizes(flow.filter(size < "large"), p) == SIZES[:2]
    assert sizes(flow.filter(mf.lit("small") < size), p) == SIZES[1:]
    assert sizes(flow.filter(size.between("small", "medium")), p) == SIZES[:2]
    assert sizes(flow.filter(size >= col("other")), p) == SIZES[1:]
    assert sizes(flow.filter(size.cast("string") < "medium"), p) == ["large"]
    assert sizes(flow.filter(size == "huge"), p) == []
    parts = flow.shuffle(mf.Range("size", splitters=["medium"])).plan(p + 1).run().partitions()
    assert parts[0]["size"].to_pylist() == ["small"]
    both = flow.join(flow.select("other").rename({"other": "size"}), "size", how="outer")
    assert sizes(both.distinct("size").sort("size"), p) == [*SIZES, None]


def test_unordered_categories_compare_as_text():
    flow = flow_of(category(SIZES, SIZES, ordered=False))
    assert sizes(flow.filter(size < "n").sort("size"), 2) == ["large", "medium"]


@pytest.mark.parametrize("p", [1, 3])
def test_an_order_that_is_not_known_is_an_error(p):
    flow = flow_of(category(SIZES, SIZES))
    with pytest.raises(MpcflowError, match="'huge' is not one of the ordered categories 'small'"):
        flow.filter(size < "huge").collect(p=p)
    with pytest.raises(MpcflowError, match="column 'size': 'huge' is not one of"):
        flow.shuffle(mf.Range("size", splitters=["huge"])).collect(p=p + 1)
    for entries, problem in ((SIZES[::-1], "disagree"), (["small", "big"], "do not say")):
        mixed = flow_of(category(SIZES, SIZES), category(entries, entries))
        with pytest.raises(MpcflowError, match=f"column 'size': .* {problem}"):
            mixed.sort("size").collect(p=p)
        as_text = mixed.shuffle("size").with_columns(size=size.cast("string")).sort("size")
        assert sizes(as_text, p) == sorted(SIZES + entries)
        assert mixed.distinct("size").collect(p=p).num_rows == len({*SIZES, *entries})


def test_readers_are_told_of_equality_alone():
    schema = pa.schema({"size": category([], SIZES).type})
    both = (size > "small") & (size == "large")
    assert conditions_of(both._node, schema) == (("size", "==", "large"),)


@pytest.mark.parametrize("p", [1, 2, 7])
def test_the_order_survives_pandas_functions_and_unions(shirts, p):
    frame = shirts.shuffle("id").plan(p).run().to_pandas()
    assert list(frame["size"].cat.categories) == SIZES
    whole = flow_of(category(IN_ORDER[::-1], SIZES))
    for format in ("pandas", "numpy", "rows"):
        again = whole.map_partitions(lambda part: part, format=format, schema="same")
        assert sizes(again.sort("size"), p) == IN_ORDER
    wider = flow_of(category(["medium"], SIZES, index=pa.int32()))
    assert sizes(whole.union(wider).top_k(3, "size"), p) == ["large", "large", "medium"]


def test_pandas_intervals_are_ordered_categories():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"bin": pandas.cut([5, 1, 9, 3], 3)})
    got = mf.from_data(frame).sort("bin").plan(3).run().to_pandas()
    assert got["bin"].tolist() == sorted(frame["bin"])
