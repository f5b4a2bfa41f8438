"""Building a Loop node from a user's `step` and `until`."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.logical.lowering import Alternatives, H, Setting, node_of, only
from mpcflow.logical.schemas import state_slot
from mpcflow.physical.nodes import Choice, Loop, Node

_STEP_RETURNS = (
    "Return one Flow with the state's columns. To keep several tables or a number from turn to "
    "turn, unite them in that flow, with a column that tells them apart."
)
_UNTIL_RETURNS = (
    "Return a Flow of one row and one boolean column, such as "
    'new.agg(n=("*", "count")).with_columns(done=mf.col("n") == 0).select("done").'
)


def loop(
    first: H, step: Callable[[H], H], max_turns: int, until: Callable[[H, H], H] | None
) -> Node:
    """A node that calls `step` and `until` at plan time, on a stand-in for the state."""
    kind = type(first)

    def offers(setting: Setting, start: Node) -> Alternatives:
        state = state_slot(start)
        new = step(kind(state))
        inputs = [start, node_of(new, "iterate's step", _STEP_RETURNS)]
        if until is not None:
            inputs.append(node_of(until(kind(state), new), "iterate's until", _UNTIL_RETURNS))
        return only(kind(Loop(state=state, max_turns=max_turns, inputs=tuple(inputs))))

    return Choice(name="iterate", build=offers, builtin=False, inputs=(node_of(first),))


def check_turn(state: pa.Schema, new: pa.Schema, done: pa.Schema | None = None) -> None:
    """Refuse a step that changes the state's schema, and an `until` that gives no boolean."""
    if _types(new) != _types(state):
        raise MpcflowError(
            f"iterate: the state is ({_describe(state)}), but the step returns "
            f"({_describe(new)}). Return the same columns and types; cast where they differ."
        )
    if done is not None and done.types != [pa.bool_()]:
        raise MpcflowError(
            f"iterate: until returns ({_describe(done)}), but must return one boolean column."
        )


def _types(schema: pa.Schema) -> dict[str, pa.DataType]:
    return {field.name: field.type for field in schema}


def _describe(schema: pa.Schema) -> str:
    return ", ".join(f"{field.name}: {field.type}" for field in schema)
