"""Naming a query's joins after their tables."""

from __future__ import annotations

from dataclasses import replace

from mpcflow.logical.nodes import Join, Table
from mpcflow.physical.nodes import Node, rewrite


def name_joins(root: Node) -> Node:
    """Each side gives the name of its first table, as in the stage `orders+lineitem.left`."""
    tables: dict[Node, str | None] = {}

    def named(node: Node) -> Node:
        first = [tables[parent] for parent in node.inputs]
        if isinstance(node, Join) and node.label is None and any(first):
            node = replace(node, label="+".join(filter(None, first)).replace(".", "_"))
        tables[node] = node.alias if isinstance(node, Table) else next(filter(None, first), None)
        return node

    return rewrite([root], named)[0]
