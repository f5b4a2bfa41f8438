"""The stateless model: a server has only what it received this round, so it sends itself the rest.

What is carried is each source and inbox, once, and the maps on it are computed again when they
are needed. So no round receives more than IN/p + r·L. Where all that is needed later goes through
maps that cannot add rows, their smaller output is carried instead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from mpcflow.compiler.rounds import rounds_of
from mpcflow.physical.behaviour import Concatenates, Filters, RowWise, never_grows
from mpcflow.physical.nodes import Map, Node, Shuffle, Source, derived_step
from mpcflow.physical.routers import Stay

# Not a round: each branch of the node goes to the result in the round that finishes it.
_EMITTED = -1


def forget(roots: Sequence[Node], taken: set[str], *, final: bool) -> list[Node]:
    """Rewrite a segment so that each round reads nothing but its own inbox.

    `taken` holds the stage names in use. The roots of a segment that is not `final` are carried
    to its last round.
    """
    rounds = rounds_of(roots)
    end = _EMITTED if final else max(rounds.values())
    carried = _to_carry(rounds, roots, end)
    times = _demands(rounds, roots, end, carried)

    built: dict[tuple[Node, int], Node] = {}
    for node in rounds:
        for time in sorted(times[node], key=lambda time: (time == _EMITTED, time)):
            inputs = [built[need] for need in _needs(node, time, rounds, carried)]
            if time == _EMITTED and not _emits_by_branch(node):
                built[node, time] = inputs[0]
            elif node in carried and time > rounds[node]:
                built[node, time] = _carry(node, inputs[0], time, taken)
            else:
                built[node, time] = node.on(inputs)
    return [built[root, end] for root in roots]


def _emits_by_branch(node: Node) -> bool:
    return isinstance(node, Map) and isinstance(
        node.kernel.behaviour, Concatenates | RowWise | Filters
    )


def _needs(
    node: Node, time: int, rounds: Mapping[Node, int], carried: set[Node]
) -> list[tuple[Node, int]]:
    """What it takes to have `node` right after round `time`."""
    if time == _EMITTED and not _emits_by_branch(node):
        return [(node, rounds[node])]
    if node in carried and time > rounds[node]:
        return [(node, time - 1)]
    if isinstance(node, Shuffle):
        read = [(parent, time - 1) for parent in (node.data, *node.sides)]
        return read + [(stage, rounds[stage]) for stage in node.after]
    return [(parent, time) for parent in node.inputs]


def _demands(
    rounds: Mapping[Node, int], roots: Sequence[Node], end: int, carried: set[Node]
) -> dict[Node, set[int]]:
    """The rounds after which each node is needed."""
    times: dict[Node, set[int]] = defaultdict(set)
    pending = [(root, end) for root in roots]
    while pending:
        node, time = pending.pop()
        if time not in times[node]:
            times[node].add(time)
            pending += _needs(node, time, rounds, carried)
    return times


def _to_carry(rounds: Mapping[Node, int], roots: Sequence[Node], end: int) -> set[Node]:
    """Sources and inboxes, and each map that is no larger and is their only later use."""
    carried = {node for node in rounds if not isinstance(node, Map)}
    later_uses: dict[Node, set[Node | None]] = defaultdict(set)
    for root in roots:
        if end > rounds[root]:
            later_uses[root].add(None)
    for node, times in _demands(rounds, roots, end, carried).items():
        for time in times:
            for parent, when in _needs(node, time, rounds, carried):
                if parent is not node and when > rounds[parent]:
                    later_uses[parent].add(node)
    for node in rounds:
        if isinstance(node, Map) and len(node.inputs) == 1 and never_grows(node.kernel.behaviour):
            (parent,) = node.inputs
            if parent in carried and later_uses[parent] == {node}:
                carried.add(node)
    return carried


def _carry(node: Node, held: Node, time: int, taken: set[str]) -> Shuffle:
    origin = node
    while isinstance(origin, Map):
        origin = origin.inputs[0]
    label = origin.name if isinstance(origin, Shuffle) else "state"
    base = name = f"carry.{'input' if isinstance(origin, Source) else label}"
    number = 1
    while name in taken:
        number += 1
        name = f"{base}#{number}"
    taken.add(name)
    return Shuffle(
        router=Stay(),
        name=name,
        control=isinstance(origin, Shuffle) and origin.control,
        inputs=(held,),
        step=derived_step(node.step, name, time),
    )
