"""A multiway join as a chain of binary joins."""

from __future__ import annotations

from collections.abc import Sequence

from mpcflow.compute.tables import fresh_name
from mpcflow.expr.builder import col
from mpcflow.logical.verbs.relation import Relation
from mpcflow.operators.multiway.query import Query


def join_in_turn(query: Query, flows: Sequence[Relation], sizes: Sequence[float]) -> Relation:
    """The natural join, with each column as the first flow that holds it has it."""
    columns = list(dict.fromkeys(name for flow in flows for name in flow.schema.names))
    flows, copies = _with_key_copies(query, flows)
    tree = query.join_tree(sizes)
    if tree is None:
        order = _connected_order(query, sizes)
    else:
        flows = _reduced(flows, tree)
        order = [tree[-1][1], *(child for child, _ in reversed(tree))]
    joined = flows[order[0]]
    for atom in order[1:]:
        keys = _shared(joined, flows[atom])
        joined = joined.join(flows[atom], keys or None, how="inner" if keys else "cross")
    joined = joined.select(*(copies.get(name, name) for name in columns))
    return joined.rename({copy: name for name, copy in copies.items()})


def _shared(left: Relation, right: Relation) -> list[str]:
    return [name for name in left.schema.names if name in right.schema.names]


def _reduced(flows: Sequence[Relation], tree: Sequence[tuple[int, int]]) -> list[Relation]:
    """Yannakakis's semi-joins, leaves first, so that no join from the root outgrows the result.

    The root's last child needs none: it is joined first, which drops the same rows.
    """
    reduced = list(flows)
    for child, parent in tree[:-1]:
        if keys := _shared(reduced[parent], reduced[child]):
            reduced[parent] = reduced[parent].join(reduced[child], keys, how="semi")
    return reduced


def _connected_order(query: Query, sizes: Sequence[float]) -> list[int]:
    """From the smallest atom on, the one that shares most variables with those before it."""
    order: list[int] = []
    bound: set[int] = set()
    for _ in query.atoms:
        rest = (atom for atom in range(len(sizes)) if atom not in order)
        order.append(min(rest, key=lambda a: (-len(bound.intersection(query.atoms[a])), sizes[a])))
        bound.update(query.atoms[order[-1]])
    return order


def _with_key_copies(
    query: Query, flows: Sequence[Relation]
) -> tuple[list[Relation], dict[str, str]]:
    """Carry a key of several types as payload too, so that the order of joins cannot retype it."""
    flows, copies = list(flows), {}
    for variable, names in enumerate(query.variables):
        holders = query.holders(variable)
        for name in names:
            if len({flows[atom].schema.field(name).type for atom in holders}) > 1:
                copies[name] = fresh_name(name, *(flow.schema for flow in flows))
                flows[holders[0]] = flows[holders[0]].with_columns(**{copies[name]: col(name)})
    return flows, copies
