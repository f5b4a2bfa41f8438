"""The optimizer's rules, and the order in which they meet a plan's nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from mpcflow.optimizer import conditions, first_rows, functions, top_k, unions, windows
from mpcflow.optimizer.subplans import share_subplans
from mpcflow.physical.nodes import Node, upstream

# Whether a node has another reader, for which it must stay as it is.
Shared = Callable[[Node], bool]
# Gives a node with the same rows, in the same order, or None. It raises no error anew.
Rule = Callable[[Node, Shared], Node | None]

RULES: tuple[Rule, ...] = (
    unions.merge_unions,
    conditions.filter_into_filter,
    conditions.filter_below_projection,
    conditions.filter_below_union,
    functions.filter_below_function,
    conditions.filter_into_source,
    top_k.limit_into_sort,
    windows.sort_once,
    first_rows.limit_into_source,
)


def optimize(root: Node) -> Node:
    """A bound plan, rewritten from its result down to its sources."""
    root = share_subplans(root)
    readers = Counter(parent for node in upstream([root]) for parent in node.inputs)
    rewritten: dict[Node, Node] = {}

    def inputs_once_rewritten(node: Node) -> tuple[Node, ...]:
        rewritten[node] = _settled(node, lambda each: readers[each] > 1)
        return rewritten[node].inputs

    for node in upstream([root], inputs_once_rewritten):
        new = rewritten[node]
        rewritten[node] = new.on(rewritten[parent] for parent in new.inputs)
    return rewritten[root]


def _settled(node: Node, shared: Shared) -> Node:
    while new := next(filter(None, (rule(node, shared) for rule in RULES)), None):
        node = new
    return node
