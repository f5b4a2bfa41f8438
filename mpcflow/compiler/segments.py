"""Cutting a flow at its loops, into segments that can each be submitted as one graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from mpcflow.compiler.rounds import stages_by_round
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import (
    Final,
    Loop,
    Node,
    Shuffle,
    Slot,
    consumers,
    derived_step,
    rewrite,
    upstream,
)


@dataclass(frozen=True)
class Segment:
    """Rounds with no loop among them. They leave `outputs` on the servers, and nothing else."""

    outputs: Mapping[Slot, Node]

    @cached_property
    def rounds(self) -> list[list[Shuffle]]:
        return stages_by_round(self.outputs.values())


@dataclass(frozen=True)
class Variable:
    """One flow of a loop's state. It starts as `first`, and ends as `result`.

    A turn reads it as `state`, and fills `new`.
    """

    first: Slot
    state: Slot
    new: Slot
    result: Slot


@dataclass(frozen=True)
class Repeat:
    """A loop. Each turn of `body` fills each variable's `new`, and `done` if given."""

    body: Sequence[Segment | Repeat]
    variables: Sequence[Variable]
    done: Slot | None
    max_turns: int
    must_converge: bool


def slot_for(node: Node) -> Slot:
    """A slot to hold the rows of `node`."""
    return Slot(schema=schema_of(node), step=node.step)


def result_step(loop: Node, index: int) -> int:
    """The step of the slot that holds what `loop` leaves in its state number `index`."""
    return derived_step(loop.step, index)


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
        inputs = rewrite(loop.inputs, given=held)
        first, turn = inputs[: len(loop.states)], inputs[len(loop.states) :]
        results = [
            Slot(schema=state.schema, step=result_step(loop, index))
            for index, state in enumerate(loop.states.values())
        ]
        finals = (node for node in order if isinstance(node, Final) and loop in node.inputs)
        roots = rewrite(roots, given={**held, **{node: results[node.index] for node in finals}})
        used = set(upstream([*roots, *turn]))
        live = [slot for slot in held.values() if slot in used]
        filled = [slot_for(node) for node in turn]
        body = split(dict(zip(filled, turn, strict=True)), [*kept, *live])
        variables = list(
            map(Variable, cast(list[Slot], first), loop.states.values(), filled, results)
        )
        done = None if loop.done is None else filled[-1]
        pieces.append(Repeat(body, variables, done, loop.max_turns, loop.must_converge))


def _passed_on(slots: Iterable[Slot]) -> dict[Slot, Node]:
    return {slot: slot for slot in slots}


def _open_states(order: Sequence[Node]) -> dict[Node, frozenset[Node]]:
    """For each node, the states of the loops whose bodies it is in."""
    own = {state for node in order if isinstance(node, Loop) for state in node.states.values()}
    states: dict[Node, frozenset[Node]] = {}
    for node in order:
        found = frozenset([node] if node in own else []).union(
            *map(states.__getitem__, node.inputs)
        )
        states[node] = found - set(node.states.values()) if isinstance(node, Loop) else found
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
