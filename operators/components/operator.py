"""The connected components of a graph, by hooking trees together and halving their heights."""

from __future__ import annotations

from functools import partial

import pyarrow as pa

from mpcflow.base.coercion import common_type
from mpcflow.base.errors import MpcflowError, column_names
from mpcflow.compute.key_types import require_keys
from mpcflow.expr.builder import col
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Algorithm, Bound, Context
from mpcflow.logical.verbs.relation import R, Relation, apply, lowers
from mpcflow.operators.components import local
from mpcflow.physical.declarations.rows import at_most
from mpcflow.physical.routers import Gather, To

# About log2(V) are needed.
_MAX_TURNS = 1000


@nodes.node
class Components(nodes.Operator):
    name = "connected_components"
    src: str
    dst: str


def connected_components(edges: R, *, src: str = "src", dst: str = "dst") -> R:
    """A row for each `vertex` of the graph, with its `component`: the smallest vertex in it.

    An edge has no direction. Vertices are of any type that can be sorted. A null is no vertex, so
    an edge with one null end only says that the other is a vertex.
    """
    for name in (src, dst):
        column_names([name], "connected_components")
    return apply(Components, edges, src=src, dst=dst)


@lowers(Components)
def _components(node: Components, context: Context, edges: Relation) -> Algorithm:
    """The state is links from a vertex to a smaller one, held by the server that owns the vertex.

    A server links all that it knows to be connected to the smallest of them. It then hands links
    of others' vertices to their owners (hooks), and moves its own to the parent's parent. It sends
    any vertex once, so a hub costs p rows. Two rounds a turn, with L = O((V + E)/p).
    """
    ends, kind = (node.src, node.dst), _vertex_type(edges.schema, node.src, node.dst)
    links = edges.map_partitions(
        partial(local.start, ends, kind),
        schema={"vertex": kind, "parent": kind},
        name="components.start",
        reads=sorted(set(ends)),
    ).shuffle("vertex", name="vertices")
    done: dict[Relation, Relation] = {}

    def turn(state: Relation) -> Relation:
        new, done[new] = _turn(state)
        return new

    stars = links.iterate(turn, max_turns=_MAX_TURNS, until=lambda old, new: done.pop(new))
    bound = Bound("(V + E)/p", lambda p, inputs, out: (inputs[0] + out) / p)
    return Algorithm("hook and jump", stars.rename({"parent": "component"}), bound)


def _turn(state: Relation) -> tuple[Relation, Relation]:
    """The next state, and whether it is the last. Both are known after two rounds."""
    link, asker = state.schema, pa.field("asker", pa.int32())
    links = state.map_partitions(local.contract, schema=link.append(pa.field("owned", pa.bool_())))
    own, foreign = (links.filter(which).drop("owned") for which in (col("owned"), ~col("owned")))
    hooks = foreign.shuffle("vertex", name="components.hooks")
    asked = own.map_partitions(local.ask, schema=link.remove(1).append(asker), reads=["parent"])
    asked = asked.shuffle("vertex", name="components.asked")
    answers = asked.map_partitions(local.answer, own, hooks, schema=link.append(asker))
    heard = answers.shuffle(To("asker"), name="components.heard")
    jumped = own.map_partitions(local.jump, heard, schema=link, keeps=["vertex"], rows="same")
    busy = answers.map_partitions(local.busy, hooks, schema=local.FLAG, rows=at_most(1))
    busy = busy.shuffle(Gather(), name="components.busy", control=True)
    return jumped.union(hooks), busy.map_partitions(local.done, schema=local.FLAG, rows=at_most(1))


def _vertex_type(schema: pa.Schema, src: str, dst: str) -> pa.DataType:
    require_keys(schema, (src, dst), "connected_components")
    a, b = schema.field(src).type, schema.field(dst).type
    kind = common_type(a, b)
    if kind is None:
        raise MpcflowError(
            f"connected_components: column {src!r} is {a} and column {dst!r} is {b}, which cannot "
            "be compared. Cast one of them."
        )
    return kind
