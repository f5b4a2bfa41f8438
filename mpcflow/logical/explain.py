"""A logical plan as text: a line for each node, inputs first."""

from __future__ import annotations

from collections.abc import Mapping

from mpcflow.base.errors import safe
from mpcflow.logical.deferred import Choice
from mpcflow.logical.nodes import Operator
from mpcflow.physical.nodes import Final, Loop, Map, Node, Shuffle, Source, upstream

_WIDTH = 72


def explain(root: Node, rows: Mapping[int, float]) -> str:
    """Each line is numbered, and names the lines that it reads. `rows` are estimates, by step."""
    numbers = {node: f"#{i}" for i, node in enumerate(upstream([root]), 1)}
    lines = []
    for node, number in numbers.items():
        name, details = _described(node)
        inputs = f"({', '.join(map(numbers.__getitem__, node.inputs))})" if node.inputs else ""
        text = safe(f"{number:>4} {name}{inputs} {details}".rstrip())
        size = f"  ~{rows[node.step]:,.0f} rows" if node.step in rows else ""
        lines.append(f"{text:{_WIDTH}}{size}".rstrip())
    return "\n".join(lines)


def _described(node: Node) -> tuple[str, str]:
    if isinstance(node, Operator):
        return node.name, str(node)
    if isinstance(node, Source):
        tests = [f"{column} {comparison} {value}" for column, comparison, value in node.conditions]
        return "read", node.reader.name + (f" where {' and '.join(tests)}" if tests else "")
    if isinstance(node, Map):
        return "map_partitions", node.kernel.name
    if isinstance(node, Shuffle):
        return "shuffle", repr(node.router)
    if isinstance(node, Choice):
        return node.name, " or ".join(node.names)
    if isinstance(node, Loop):
        return "iterate", f"for up to {node.max_turns:,} turns"
    if isinstance(node, Final) and isinstance(loop := node.inputs[0], Loop):
        return "result", list(loop.states)[node.index]
    return "state", "of a loop"
