"""Cutting a flow at its loops, into segments that can each be submitted as one graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from mpcflow.compiler.rounds import stages_by_round
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Loop, Node, Shuffle, Slot, consumers, rewrite, upstream


@dataclass(frozen=True)
class Segment:
    """Rounds with no loop among them. They leave `outputs` on the servers, and nothing else."""

    outputs: Mapping[Slot, Node]

    @cached_property
    def rounds(self) -> list[list[Shuffle]]:
        return stages_by_round(self.outputs.values())


@dataclass(frozen=True)
class Repeat:
    """A loop. `state` starts as `first`; each turn of `body` fills `new`, and `done` if given."""

    body: Sequence[Segment | Repeat]
    first: Slot
    state: Slot
    new: Slot
    done: Slot | None
    result: Slot
    max_turns: int


def slot_for(node: Node) -> Slot:
    """A slot to hold the rows of `node`."""
    return Slot(schema=schema_of(node), step=node.step)


def split(outputs: Mapping[Slot, Node], kept: Sequence[Slot] = ()) -> list[Segment | Repeat]:
    """Segments and loops that fill `outputs`, and that pass the `kept` slots on."""
    pieces: list[Segment | Repeat] = []
    roots = list(outputs.values())
    while True:
        order = upstream(roots)
        states = _open_states(order)
        loop = next((node for node in order if isinstance(node, Loop) and not states[node]), None)
        if loop is None:
            return [*pieces, Segment(_passed_on(kept) | dict(zip(outputs, roots, strict=True)))]

        held = {node: slot_for(node) for node in _ready_before_loops(order, states, roots)}
        pieces.append(Segment(_passed_on(kept) | {slot: node for node, slot in held.items()}))
        first, *turn = rewrite(loop.inputs, given=held)
        result = slot_for(loop)
        roots = rewrite(roots, given={**held, loop: result})
        live = [slot for slot in held.values() if slot in set(upstream([*roots, *turn]))]
        filled = [slot_for(node) for node in turn]
        body = split(dict(zip(filled, turn, strict=True)), [*kept, *live])
        assert isinstance(first, Slot)
        done = filled[1] if len(filled) > 1 else None
        pieces.append(Repeat(body, first, loop.state, filled[0], done, result, loop.max_turns))


def _passed_on(slots: Iterable[Slot]) -> dict[Slot, Node]:
    return {slot: slot for slot in slots}


def _open_states(order: Sequence[Node]) -> dict[Node, frozenset[Node]]:
    """For each node, the states of the loops whose bodies it is in."""
    own = {node.state for node in order if isinstance(node, Loop)}
    states: dict[Node, frozenset[Node]] = {}
    for node in order:
        found = frozenset([node] if node in own else []).union(
            *map(states.__getitem__, node.inputs)
        )
        states[node] = found - {node.state} if isinstance(node, Loop) else found
    return states


def _ready_before_loops(
    order: Sequence[Node], states: Mapping[Node, frozenset[Node]], roots: Sequence[Node]
) -> list[Node]:
    """The last nodes that no loop has to run for."""
    late: set[Node] = set()
    for node in order:
        if states[node] or isinstance(node, Loop) or not late.isdisjoint(node.inputs):
            late.add(node)
    users = consumers(order)
    return [n for n in order if n not in late and (n in roots or not late.isdisjoint(users[n]))]
