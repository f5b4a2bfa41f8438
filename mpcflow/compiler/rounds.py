"""Rounds: when each node can be computed."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from mpcflow.physical.nodes import Node, Shuffle, upstream


def rounds_of(roots: Iterable[Node]) -> dict[Node, int]:
    """For each node, inputs first, the round after which its rows exist. A stage's is its own."""
    rounds: dict[Node, int] = {}
    for node in upstream(roots):
        latest = max((rounds[parent] for parent in node.inputs), default=0)
        rounds[node] = latest + isinstance(node, Shuffle)
    return rounds


def rounds_after(inputs: Collection[Node], root: Node) -> dict[Node, int]:
    """The same for the nodes that make `root` of `inputs`, as if those were sources."""
    before = set(upstream(inputs))
    rounds: dict[Node, int] = {}
    for node in upstream([root], lambda node: () if node in before else node.inputs):
        if node not in before:
            latest = max((rounds.get(parent, 0) for parent in node.inputs), default=0)
            rounds[node] = latest + isinstance(node, Shuffle)
    return rounds


def stages_by_round(roots: Iterable[Node]) -> list[list[Shuffle]]:
    """The stages of round 1, those of round 2, and so on."""
    rounds = rounds_of(roots)
    stages: list[list[Shuffle]] = [[] for _ in range(max(rounds.values(), default=0))]
    for node, index in rounds.items():
        if isinstance(node, Shuffle):
            stages[index - 1].append(node)
    return stages
