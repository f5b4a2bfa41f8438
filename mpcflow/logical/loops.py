"""Loops as a user writes them: the step is called once, on stand-ins for the state."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.logical.deferred import DeferContext, Deferred, has_columns_of, listed, nullable
from mpcflow.logical.lowering import Handle, node_of
from mpcflow.logical.nodes import node
from mpcflow.physical.nodes import Loop, Node, Slot

# The name of a state that is one flow, and no dict.
ONLY = ""

_STEP_RETURNS = (
    "Return one Flow with the state's columns. To keep several tables or a number from turn to "
    "turn, give mf.iterate a dict of flows."
)
_UNTIL_RETURNS = (
    "Return a Flow of one row and one boolean column, such as "
    'new.agg(n=("*", "count")).with_columns(done=mf.col("n") == 0).select("done").'
)


@node
class Iterate(Deferred):
    """Its inputs are the first state's flows. `turn` and `until` get stand-ins as `handle`s."""

    names: tuple[str, ...]
    turn: Callable[[Any], Any]
    until: Callable[[Any, Any], Handle] | None
    max_turns: int
    must_converge: bool
    handle: type[Handle]

    def _build(self, context: DeferContext, *inputs: pa.Schema) -> Node:
        states = dict(zip(self.names, map(_stand_in, self.inputs, inputs), strict=True))
        new = self.turn(self._given(states))
        nodes = [*self.inputs, *self._returned(new)]
        if self.until is not None:
            done = self.until(self._given(states), new)
            nodes.append(node_of(done, "iterate's until", _UNTIL_RETURNS))
        return Loop(
            states=states,
            max_turns=self.max_turns,
            must_converge=self.must_converge,
            inputs=tuple(nodes),
            line=self.line,
        )

    def _given(self, states: Mapping[str, Slot]) -> Handle | dict[str, Handle]:
        flows = {name: self.handle(state) for name, state in states.items()}
        return flows.get(ONLY, flows)

    def _returned(self, new: object) -> list[Node]:
        if self.names == (ONLY,):
            return [node_of(new, "iterate's step", _STEP_RETURNS)]
        if not isinstance(new, Mapping) or set(new) != set(self.names):
            got = f"has {list(new)}" if isinstance(new, Mapping) else f"is a {type(new).__name__}"
            raise MpcflowError(
                f"iterate: the state has {list(self.names)}, but what the step returns {got}. "
                "Return a dict with the same names, also those whose flows do not change."
            )
        return [node_of(new[name], f"iterate's step, for {name!r}") for name in self.names]


def _stand_in(first: Node, schema: pa.Schema) -> Slot:
    state = Slot(schema=nullable(schema))
    state.memo["first"] = first  # whose rows a trial takes for the state's
    return state


def check_turn(loop: Loop, schema_of: Callable[[Node], pa.Schema]) -> None:
    """Refuse a step that changes the state's schema, and an `until` that gives no boolean."""
    for name, state in loop.states.items():
        new = schema_of(loop.new[name])
        if not has_columns_of(new, state.schema):
            which = "the state" if name == ONLY else f"the state's {name!r}"
            raise MpcflowError(
                f"iterate: {which} is ({listed(state.schema)}), but the step returns "
                f"({listed(new)}). Return the same columns and types; cast where they differ."
            )
    if loop.done is not None and schema_of(loop.done).types != [pa.bool_()]:
        raise MpcflowError(
            f"iterate: until returns ({listed(schema_of(loop.done))}), but must return one "
            "boolean column."
        )
