"""More than 2 GiB of strings on one server: past what one Arrow array can address."""

import pyarrow as pa
import pyarrow.compute as pc

import mpcflow as mf

ROWS, WIDTH = 2200, 1 << 20


def long_strings():
    block = pa.array([f"{i:03}".ljust(WIDTH, "x") for i in range(100)])
    rows = range(ROWS)
    table = pa.table({"s": pa.chunked_array([block] * (ROWS // 100)), "i": rows})
    return mf.from_data(table.append_column("half", pa.array([i // 2 for i in rows])))


def heads(flow, column="s"):
    def shorten(part):
        return {"head": pc.utf8_slice_codeunits(part[column], 0, 3)}

    short = flow.map_partitions(shorten, schema={"head": pa.string()})
    return [int(head) for head in short.collect(p=1)["head"].to_pylist()]


def test_sort_by_them():
    assert heads(long_strings().sort("s")) == sorted(i % 100 for i in range(ROWS))


def test_group_by_them():
    counts = long_strings().group_by("s").agg(n=("*", "count")).select("n")
    assert counts.collect(p=1)["n"].to_pylist() == [ROWS // 100] * 100


def test_collect_them_in_lists():
    lists = long_strings().group_by("half").agg(both=("s", "list"))
    items = lists.map_partitions(
        lambda part: {"s": pc.list_flatten(part["both"])}, schema={"s": pa.string()}
    )
    assert heads(items) == [i % 100 for i in range(ROWS)]
