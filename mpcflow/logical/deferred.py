"""The nodes whose flow a user's function builds at plan time: `defer` and `iterate`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.logical.lowering import Handle, node_of
from mpcflow.logical.nodes import node
from mpcflow.physical.nodes import Loop, Node, Slot

_STEP_RETURNS = (
    "Return one Flow with the state's columns. To keep several tables or a number from turn to "
    "turn, unite them in that flow, with a column that tells them apart."
)
_UNTIL_RETURNS = (
    "Return a Flow of one row and one boolean column, such as "
    'new.agg(n=("*", "count")).with_columns(done=mf.col("n") == 0).select("done").'
)


@node
class Deferred(Node):
    """Stands for a flow that is built once `p` and the inputs' schemas are known."""

    def expanded(self, p: int, *inputs: pa.Schema) -> Node:
        """That flow. The user's code may open files, so it is called once for each `p`."""
        key = f"expanded {p}"
        if key not in self.memo:
            self.memo[key] = self._build(p, *inputs)
        return self.memo[key]

    def _build(self, p: int, *inputs: pa.Schema) -> Node:
        raise NotImplementedError


@node
class Defer(Deferred):
    build: Callable[[int], Handle]

    def _build(self, p: int, *inputs: pa.Schema) -> Node:
        return node_of(self.build(p), "the function given to defer")


@node
class Iterate(Deferred):
    """`turn` and `until` are called on a stand-in for the state, which they get as a `handle`."""

    turn: Callable[[Any], Handle]
    until: Callable[[Any, Any], Handle] | None
    max_turns: int
    handle: type[Handle]

    def _build(self, p: int, *inputs: pa.Schema) -> Node:
        state = Slot(schema=pa.schema(field.with_nullable(True) for field in inputs[0]))
        state.memo["first"] = self.inputs[0]  # whose rows a trial takes for the state's
        new = self.turn(self.handle(state))
        nodes = [*self.inputs, node_of(new, "iterate's step", _STEP_RETURNS)]
        if self.until is not None:
            done = self.until(self.handle(state), new)
            nodes.append(node_of(done, "iterate's until", _UNTIL_RETURNS))
        return Loop(state=state, max_turns=self.max_turns, inputs=tuple(nodes), line=self.line)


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
