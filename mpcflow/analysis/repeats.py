"""A pass that asks only which groups each server has need not read the rows that repeat."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from mpcflow.analysis.front import behaviour_of
from mpcflow.core.behaviour import FEW_GROUPS, Filters, Groups, RowWise
from mpcflow.core.nodes import Node, Source, consumers, rewrite, upstream
from mpcflow.core.schemas import schema_of


def without_repeats(roots: Sequence[Node]) -> list[Node]:
    """`roots` with the same rows, on sources that may leave out repeats where those do not show."""
    users = consumers(upstream(roots))

    def spared(node: Node) -> Node:
        if isinstance(node, Source) and _only_gives_groups(node, users, roots):
            return replace(node, few_rows=FEW_GROUPS)
        return node

    return rewrite(roots, spared)


def _only_gives_groups(
    node: Node, users: Mapping[Node, Sequence[Node]], roots: Collection[Node]
) -> bool:
    while node not in roots and len(users[node]) == 1:
        node = users[node][0]
        behaviour = behaviour_of(node)
        if isinstance(behaviour, Groups):
            return set(schema_of(node).names) == set(behaviour.keys)
        if not isinstance(behaviour, RowWise | Filters):
            break
    return False
