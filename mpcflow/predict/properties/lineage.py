"""Lineages: numbers that nodes keep through the compiler's rewrites, as they do their rows."""

from __future__ import annotations

from mpcflow.physical.nodes import Map, Node, Shuffle
from mpcflow.predict.graph import stays
from mpcflow.predict.rules.rule import rule_of


def lineage_of(node: Node, *inputs: int) -> int:
    """The lineage of `node`, given those of its inputs."""
    if has_own_lineage(node) or not inputs:
        return hash((node.step, *inputs))
    # A sum is the same however unions are nested.
    return sum(inputs) if isinstance(node, Map) else inputs[0]


def has_own_lineage(node: Node) -> bool:
    """Not the nodes that rewrites add or merge, nor a source, which they may let skip rows."""
    if isinstance(node, Map):
        return rule_of(node).survives_rewrites
    return isinstance(node, Shuffle) and not stays(node)
