"""Flows that are built at plan time."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from mpcflow.api.flow import Flow
from mpcflow.base.errors import MpcflowError
from mpcflow.logical.deferred import Defer
from mpcflow.logical.lowering import node_of
from mpcflow.logical.verbs.primitives import loop


def defer(build: Callable[..., Flow | Mapping[str, Flow]], *inputs: Flow) -> Flow:
    """A flow whose shape is decided at plan time: `build(p)` returns it.

    With inputs it is `build(context, *inputs)`, which sees `context.p` and `context.rows(input)`.
    It may return `{name: flow}`: alternatives with the same rows, of which the planner takes the
    one with the least load.
    """
    if not callable(build):
        raise MpcflowError(f"defer: expected a function of p that returns a flow, not {build!r}.")
    nodes = tuple(node_of(flow, "defer") for flow in inputs)
    return Flow(Defer(build=build, handle=Flow, inputs=nodes))


def iterate(
    state: Mapping[str, Flow],
    step: Callable[[dict[str, Flow]], Mapping[str, Flow]],
    *,
    max_turns: int,
    until: Callable[[dict[str, Flow], dict[str, Flow]], Flow] | None = None,
    on_max_turns: str = "error",
) -> dict[str, Flow]:
    """`Flow.iterate` for a state of several flows. `step` and `until` get dicts of them.

    A flow that uses several of the results runs the loop once.
    """
    named = isinstance(state, Mapping) and all(isinstance(name, str) and name for name in state)
    if not named or not state:
        raise MpcflowError(
            f'iterate: the state must be a dict of named flows, such as {{"labels": flow}}, not '
            f"{state!r}. For one flow, there is also flow.iterate(step, ...)."
        )
    return loop(state, step, max_turns, until, on_max_turns)
