"""A flow of a loop's state that the step hands back untouched is the same in every turn."""

from __future__ import annotations

from collections.abc import Sequence

from mpcflow.logical.schemas import traits_of
from mpcflow.physical.functions import Function
from mpcflow.physical.nodes import Loop, Map, Node, Shuffle, upstream


def without_constant_states(root: Node) -> Node:
    """Steps read such a flow's first state, so what they make of it alone is computed once."""
    loops = [node for node in upstream([root]) if isinstance(node, Loop)]
    firsts = {loop.states[name]: loop.first[name] for loop in loops for name in _constant(loop)}
    if not firsts:
        return root

    def inputs(node: Node) -> Sequence[Node]:
        return [firsts[node]] if node in firsts else node.inputs

    done: dict[Node, Node] = {}
    for node in upstream([root], inputs):
        new = [done[parent] for parent in inputs(node)]
        done[node] = new[0] if node in firsts else node.on(new)
    return done[root]


def _constant(loop: Loop) -> list[str]:
    """The untouched flows, but for those that keep code that can see the turn in the loop."""
    untouched = [name for name, state in loop.states.items() if loop.new[name] is state]
    if not untouched:
        return []
    constant = {loop.states[name] for name in untouched}
    states, needed = set(loop.states.values()), set[Node]()
    reads: dict[Node, set[Node]] = {}
    for node in upstream(loop.inputs):
        reads[node] = ({node} & states).union(*(reads[parent] for parent in node.inputs))
        if reads[node] <= constant and _sees_turn(node):
            needed |= reads[node]
    return [name for name in untouched if loop.states[name] not in needed]


def _sees_turn(node: Node) -> bool:
    if isinstance(node, Map):
        return isinstance(node.kernel, Function) and node.kernel.takes_server
    if isinstance(node, Shuffle):
        return not traits_of(node, 1).builtin
    return isinstance(node, Loop)
