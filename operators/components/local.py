"""What a server does in a turn of `connected_components`. A link is a row (vertex, parent)."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.grouping.keys import KeyIndex, factorize, null_keys
from mpcflow.compute.jit.decorator import compiled
from mpcflow.compute.key_types import cast_keys
from mpcflow.compute.ordering.order import Order, sort_indices
from mpcflow.compute.tables import take
from mpcflow.physical.server import Server

_LINK = ["vertex", "parent"]
FLAG = pa.schema({"flag": pa.bool_()})


def start(ends: tuple[str, str], kind: pa.DataType, edges: pa.Table) -> pa.Table:
    """A link for each vertex, to the smallest one that this server's edges connect it with."""
    columns = [cast_keys(edges[name], kind) for name in ends]
    nulls = [null_keys(edges.select([name])) for name in ends]
    for name, column, null in zip(ends, columns, nulls, strict=True):
        if column.null_count > null.sum():
            raise MpcflowError(
                f"column {name!r} has a value that {kind} cannot hold. Give both ends one type."
            )
    vertices, (a, b) = _ranked(*columns)
    a, b = np.where(nulls[0], b, a), np.where(nulls[1], a, b)
    count = len(vertices) - (nulls[0] | nulls[1]).any()  # null is last
    roots = _least_connected(a, b, len(vertices))
    return _links(vertices, np.arange(count), roots[:count])


def contract(links: pa.Table) -> pa.Table:
    """Link each vertex to the smallest that it is connected with here, and say if it is ours."""
    vertices, (children, parents) = _ranked(links["vertex"], links["parent"])
    roots = _least_connected(children, parents, len(vertices))
    owned = np.zeros(len(vertices), bool)
    owned[children] = True
    kept = np.flatnonzero(owned | (roots != np.arange(len(roots))))
    return _links(vertices, kept, roots[kept]).append_column("owned", pa.array(owned[kept]))


def ask(links: pa.Table, server: Server) -> pa.Table:
    """Each parent once, with this server's number."""
    parents = links.select(["parent"])
    distinct = take(parents, factorize(parents)[1])["parent"]
    return pa.table({"vertex": distinct, "asker": np.full(len(distinct), server.index, np.int32)})


def answer(asked: pa.Table, own: pa.Table, hooks: pa.Table) -> pa.Table:
    """The smallest parent of each vertex that was asked for, unless it is a root."""
    links = pa.concat_tables([own, hooks])
    index = KeyIndex(asked.select(["vertex"]))
    codes = index.find(links.select(["vertex"]), nulls_equal=False)
    relevant = np.flatnonzero(codes >= 0)
    vertices, (wanted, parents) = _ranked(
        take(asked, index.first)["vertex"], take(links.select(["parent"]), relevant)["parent"]
    )
    least = wanted.copy()
    np.minimum.at(least, codes[relevant], parents)
    rows = np.flatnonzero((least < wanted)[index.codes])
    answers = _links(vertices, wanted[index.codes[rows]], least[index.codes[rows]])
    return answers.append_column("asker", asked["asker"].take(rows))


def jump(links: pa.Table, answers: pa.Table) -> pa.Table:
    """Move each link to its parent's parent."""
    found = KeyIndex(answers.select(["vertex"])).find(links.select(["parent"]), nulls_equal=False)
    parents = pa.concat_tables([answers.select(["parent"]), links.select(["parent"])])
    rows = np.where(found < 0, answers.num_rows + np.arange(len(found)), found)
    return pa.table([links["vertex"], take(parents, rows)["parent"]], _LINK)


def busy(answers: pa.Table, hooks: pa.Table) -> pa.Table:
    """One row if a link changes here in this turn, else none."""
    return pa.table([[True] if answers.num_rows or hooks.num_rows else []], schema=FLAG)


def done(busy: pa.Table, server: Server) -> pa.Table:
    """Whether no server is busy, said by the one that has gathered their flags."""
    return pa.table([[not busy.num_rows] if server.index == 0 else []], schema=FLAG)


def _ranked(*columns: pa.ChunkedArray) -> tuple[pa.ChunkedArray, list[np.ndarray]]:
    """The distinct values in order, and each column as places among them."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    values = pa.table({"value": pa.chunked_array(chunks, columns[0].type)})
    codes, first = factorize(values)
    distinct = take(values, first)
    order = sort_indices(distinct, Order.by("value"))
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    ends = np.cumsum([len(column) for column in columns[:-1]])
    return take(distinct, order)["value"], np.split(ranks.take(codes), ends)


def _links(vertices: pa.ChunkedArray, children: np.ndarray, parents: np.ndarray) -> pa.Table:
    table = pa.table({"value": vertices})
    return pa.table([take(table, places)["value"] for places in (children, parents)], _LINK)


def _plain_least_connected(a: np.ndarray, b: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` vertices, the smallest that the edges (a, b) lead to.

    Each root hooks to its least neighbour, which halves the trees within two turns.
    """
    parents = np.arange(count, dtype=np.int32)
    while len(a):
        np.minimum.at(parents, np.maximum(a, b), np.minimum(a, b))
        while not np.array_equal(above := parents.take(parents), parents):
            parents = above
        a, b = parents.take(a), parents.take(b)
        apart = np.flatnonzero(a != b)
        a, b = a[apart], b[apart]
    return parents


@compiled.instead_of(_plain_least_connected)
def _least_connected(a: np.ndarray, b: np.ndarray, count: int) -> np.ndarray:
    """Union-find."""
    parents = np.arange(count, dtype=np.int32)
    for edge in range(len(a)):
        x, y = _root(parents, a[edge]), _root(parents, b[edge])
        parents[max(x, y)] = min(x, y)
    for vertex in range(count):
        parents[vertex] = parents[parents[vertex]]
    return parents


@compiled
def _root(parents: np.ndarray, vertex: int) -> int:
    while parents[vertex] != vertex:
        parents[vertex] = parents[parents[vertex]]
        vertex = parents[vertex]
    return vertex
