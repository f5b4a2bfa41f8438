"""The product of two matrices that are given as rows of (i, j, value)."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.compute.hashing import hash_to_servers
from mpcflow.expr.builder import col
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Algorithm, Alternatives, Bound, Context
from mpcflow.logical.verbs.relation import R, Relation, apply, lowers
from mpcflow.operators.matrices.local import BlockProduct, Entries, product_schema
from mpcflow.operators.multiway.shares import assumed_rows, best_shares
from mpcflow.physical.routers import Router, Routes, Traits
from mpcflow.physical.server import Server, seed_of


@nodes.node
class Matmul(nodes.Operator):
    name = "matmul"


def matmul(a: R, b: Relation) -> R:
    """The matrix product a · b. Each has integer columns `i` and `j`, and a number, `value`.

    An entry with no row is zero, and rows with the same `i` and `j` add up. The result has a row
    wherever an entry of `a` meets one of `b`. Its values are float64, or int64 if both matrices
    hold integers: these are exact, and an overflow is an error. So is a null.
    """
    return apply(Matmul, a, b)


@lowers(Matmul)
def _matmul(node: Matmul, context: Context, a: Relation, b: Relation) -> Alternatives:
    schema = product_schema(a.schema, b.schema)
    sizes = assumed_rows(context, (a, b))
    known = [context.size(flow).rows or 0 for flow in (a, b)]
    a, b = a.map_partitions(Entries("a", schema)), b.map_partitions(Entries("b", schema))
    rows, columns = best_shares(((0,), (1,)), sizes, context.p)
    sends = known[0] * columns + known[1] * rows
    algorithms = [replace(_by_blocks(a, b, rows, columns), sends=sends), _by_join(a, b)]
    return Alternatives(algorithms, "blocks", "its load does not depend on the number of products")


def _by_blocks(a: Relation, b: Relation, rows: int, columns: int) -> Algorithm:
    """A server multiplies a band of a's rows by a band of b's columns. One round, L = 2n²/√p."""
    a = a.shuffle(Bands("i", rows, columns), name="matmul.a")
    b = b.shuffle(Bands("j", rows, columns), name="matmul.b")
    bound = Bound("2√(A·B/p)", lambda p, inputs, out: 2 * math.sqrt(math.prod(inputs) / p))
    details = {"shares": {"i": rows, "j": columns}}
    return Algorithm("blocks", a.map_partitions(BlockProduct(), b), bound, details)


def _by_join(a: Relation, b: Relation) -> Algorithm:
    """Join on the inner index, then add up. L = O((IN + products)/p): for sparse matrices."""
    pairs = a.rename({"j": "k"}).join(b.rename({"i": "k", "value": "factor"}), "k")
    products = pairs.with_columns(value=col("value") * col("factor"))
    return Algorithm("join", products.group_by("i", "j").agg(value=("value", "sum")))


class Bands(Router):
    """Sends an entry to one row (by "i") or one column (by "j") of a grid of servers."""

    columns: tuple[str]

    def __init__(self, index: str, rows: int, columns: int) -> None:
        self.columns = (index,)
        grid = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
        self._bands = grid if index == "i" else grid.T

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        count, copies = self._bands.shape
        # A plain hash would spread a few hundred indices unevenly. Here each run of `count`
        # indices covers all bands, and only where the run starts is hashed.
        run, place = np.divmod(part[self.columns[0]].to_numpy(), count)
        band = (place + hash_to_servers(pa.table({"run": run}), seed_of(server), count)) % count
        return np.repeat(np.arange(part.num_rows), copies), self._bands[band].ravel()

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, by_value=True, keys=self.columns, copies=self._bands.shape[1])
