"""Giving every stage a name of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from mpcflow.physical.nodes import Node, Shuffle, rewrite


def name_stages(root: Node, owners: Mapping[int, int]) -> Node:
    """Number repeated names. An operator's stages share a number: join#2.left, join#2.right."""
    taken: set[str] = set()
    uses: Counter[str] = Counter()
    numbers: dict[tuple[int, str], int] = {}

    def rename(node: Node) -> Node:
        if not isinstance(node, Shuffle):
            return node
        head, dot, tail = node.name.partition(".")
        owner = owners[node.step], head
        while True:
            if owner not in numbers:
                uses[head] += 1
                numbers[owner] = uses[head]
            # A user's own name stays as it is for as long as it is free.
            plain = numbers[owner] == 1 or (owner[0] == 0 and node.name not in taken)
            name = node.name if plain else f"{head}#{numbers[owner]}{dot}{tail}"
            if name not in taken:
                taken.add(name)
                return node if name == node.name else replace(node, name=name)
            del numbers[owner]

    return rewrite([root], rename)[0]
