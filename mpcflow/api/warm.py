"""Compiling ahead the loops that large jobs run, for an image or a new machine."""

from __future__ import annotations

from collections.abc import Iterator

import dask
import numpy as np
import pyarrow as pa

from mpcflow.api.flow import Flow
from mpcflow.api.sources import from_data
from mpcflow.compute.jit.decorator import loops_run
from mpcflow.expr.builder import col
from mpcflow.operators import band_join, connected_components, matmul
from mpcflow.operators.multiway.operator import multiway_join

_ROWS = 40_000  # enough for each task to take the paths of a large job
_SERVERS = 4
_KEYS = ("int", "float", "decimal", "text", "large_text")


def warm() -> int:
    """Compile what usual large jobs need, into this machine's cache. Gives the number of loops.

    It runs small flows, so with a current Dask client it would compile on its workers instead.
    """
    with dask.config.set({"mpcflow.compile": "always", "mpcflow.progress": False}):
        for flow in _usual_flows():
            flow.plan(_SERVERS, predict="scan").run()
    return loops_run()


def _usual_flows() -> Iterator[Flow]:
    rng = np.random.default_rng(0)
    facts = _keyed(rng.zipf(1.5, _ROWS) % _ROWS)
    lookup = _keyed(np.arange(_ROWS) // 2)
    yield facts.filter(col("row") > 0).shuffle("row").map_partitions(_unchanged)
    squares = col("decimal") * col("decimal")
    yield facts.filter(col("text").str.contains("1")).with_columns(square=squares)
    for key in _KEYS:
        left, right = facts.select(key, "row"), lookup.select(key)
        yield facts.shuffle(key)
        yield left.join(right, key, strategy="hash")
        yield left.join(right, key, strategy="skew", how="outer")
        yield left.sort(key)
        yield facts.group_by(key).agg(least=("text", "min"), most=("float", "max"))
    yield facts.join(lookup.distinct("int", "text"), ["int", "text"], strategy="broadcast")
    yield facts.join(facts.select("int"), "int", strategy="skew", how="semi")
    few = lookup.filter(col("row") < 10)
    yield few.join(facts.union(facts).select("int"), "int", how="semi")  # sends its keys ahead
    functions = ("count", "sum", "mean", "var", "first", "count_distinct", "list")
    columns = ("int", "int32", "float", "decimal")
    totals = {f"{each} {column}": (column, each) for each in functions for column in columns}
    yield facts.group_by("int8").agg(**totals).map_partitions(_unchanged)
    yield facts.prefix_sum("int").prefix_sum("decimal").top_k(10, "float")

    ends = rng.integers(_ROWS // 100, size=(2, _ROWS // 10))
    edges = from_data({"i": ends[0], "j": ends[1]})
    sides = [edges.rename({"i": a, "j": b}) for a, b in ("xy", "yz", "zx")]
    yield multiway_join(sides, strategy="hypercube")
    yield connected_components(edges, src="i", dst="j")
    matrix = from_data({"i": ends[0], "j": ends[1], "value": rng.random(ends.shape[1])})
    yield matmul(matrix, matrix)
    for key in ("i", "value"):
        yield band_join(matrix, matrix.limit(100), left_on=key, right_on=key, within=1)


def _keyed(numbers: np.ndarray) -> Flow:
    """`numbers` in each usual type, beside a column with nulls and one that numbers the rows."""
    values = pa.array(numbers)
    kinds = {
        "int": pa.int64(),
        "int32": pa.int32(),
        "int16": pa.int16(),
        "int8": pa.int8(),
        "float": pa.float64(),
        "decimal": pa.decimal128(21, 2),
        "text": pa.string(),
        "large_text": pa.large_string(),
    }
    columns = {name: values.cast(kind, safe=False) for name, kind in kinds.items()}
    holes = pa.array(numbers, mask=numbers % 7 == 0)
    return from_data(columns | {"holes": holes, "row": pa.array(np.arange(len(numbers)))})


def _unchanged(part: pa.Table) -> pa.Table:
    """What a user's function gives is hashed whole, which no operator does."""
    return part
