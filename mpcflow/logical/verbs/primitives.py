"""The verbs from which all others are made: the two primitives, and loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import pyarrow as pa

from mpcflow.base.errors import (
    MpcflowError,
    column_names,
    flattened,
    require_choice,
    whole_number,
)
from mpcflow.logical.loops import ONLY, Iterate
from mpcflow.logical.lowering import Handle
from mpcflow.logical.schemas import known_without_trial, schema_of
from mpcflow.logical.verbs.building import Columns, H, derive
from mpcflow.physical.declarations.function import Declared
from mpcflow.physical.declarations.rows import Rows
from mpcflow.physical.functions import Function
from mpcflow.physical.kernel import Kernel
from mpcflow.physical.nodes import Final, Map, Node, Shuffle
from mpcflow.physical.routers import Hash, Router

P = ParamSpec("P")
T = TypeVar("T")


class Primitives(Handle):
    """A node with its schema, and the two primitives."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if known_without_trial(node):
            schema_of(node)  # so that a mistake is raised on the line that made it

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema of the rows."""
        return schema_of(self._node)

    def __repr__(self) -> str:
        if "schema" not in self._node.memo:
            return "Flow(…)"
        return f"Flow({', '.join(f'{field.name!r}: {field.type}' for field in self.schema)})"

    def map_partitions(
        self,
        fn: Callable[..., Any] | Kernel,
        *others: Primitives,
        format: str = "arrow",
        schema: pa.Schema | Mapping[str, Any] | str | None = None,
        name: str | None = None,
        reads: Columns | None = None,
        keeps: Columns | None = None,
        rows: Rows | str | None = None,
    ) -> Self:
        """Call `fn(part, *other_parts)` on every server, empty ones too. No row moves.

        `format` is "arrow", "pandas", "polars", "numpy" or "rows"; `fn` may return any of them,
        or None. If it has a parameter named `server`, that gets a `Server`. `schema` is an Arrow
        schema, a dict or "same"; without it, `fn` is tried on the sources' first rows. `fn`
        must be deterministic and free of side effects: it may be called again.

        The rest are declarations, which the planner uses and the run checks. `fn` gets only the
        columns that it `reads` and those that it `keeps`, which it copies unchanged. `rows` is
        "same", "subset", "each", `per_group(...)`, `pairs(on=...)` or `at_most(n)`.
        """
        if isinstance(fn, Kernel):
            kernel = fn
        elif reads is None and keeps is None and rows is None:
            kernel = Function(fn, format, schema, name)
        else:
            kernel = Declared(fn, format, schema, name, reads=reads, keeps=keeps, rows=rows)
        return derive(Map, "map_partitions", self, *others, kernel=kernel)

    def shuffle(
        self,
        by: Columns | Router,
        *others: Primitives | str,
        name: str | None = None,
        control: bool = False,
        after: Primitives | None = None,
        bound: Callable[[float, int], float] | None = None,
    ) -> Self:
        """Send rows between servers: one stage. `by` is a router, or the columns to hash.

        The router sees this server's part of each of `others`. A `control` stage carries
        statistics. The stage follows the last round of `after`. `bound(IN, p)` is the load in
        rows that theory promises for this flow's IN rows: plans show how the stage compares.
        """
        if bound is not None and not callable(bound):
            raise MpcflowError(
                f"shuffle: bound must be a function such as lambda IN, p: IN / p, not {bound!r}."
            )
        if isinstance(by, Router):
            router = by
        else:
            more = tuple(takewhile(lambda other: not isinstance(other, Primitives), others))
            router, others = (
                Hash(*column_names(flattened(by, *more), "shuffle")),
                others[len(more) :],
            )
        waits = [] if after is None else [after]
        name = "shuffle" if name is None else str(name)
        stage = {"router": router, "name": name, "control": bool(control), "waits": len(waits)}
        return derive(Shuffle, "shuffle", self, *others, *waits, bound=bound, **stage)

    def iterate(
        self,
        step: Callable[[Self], Primitives],
        *,
        max_turns: int,
        until: Callable[[Self, Self], Primitives] | None = None,
        on_max_turns: str = "error",
    ) -> Self:
        """Apply `step` to this state again and again. The state stays on the cluster.

        `until(old, new)` gives a flow of one boolean, which ends the loop. It is then an error
        to use up `max_turns`, unless `on_max_turns` is "stop".
        """
        return loop({ONLY: self}, step, max_turns, until, on_max_turns)[ONLY]

    def pipe(self, fn: Callable[Concatenate[Self, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """`fn(self, *args, **kwargs)`: your own operator, in a chain."""
        return fn(self, *args, **kwargs)


def loop(
    state: Mapping[str, H],
    step: Callable[[Any], Any],
    max_turns: int,
    until: Callable[[Any, Any], Handle] | None,
    on_max_turns: str,
) -> dict[str, H]:
    """The flows that one loop leaves in `state`."""
    require_choice(on_max_turns, ("error", "stop"), "on_max_turns")
    for name, function in ("step", step), ("until", step if until is None else until):
        if not callable(function):
            raise MpcflowError(f"iterate: {name} must be a function, not {function!r}.")
    first, *others = state.values()
    turns = derive(
        Iterate,
        "iterate",
        first,
        *others,
        names=tuple(state),
        turn=step,
        until=until,
        max_turns=whole_number(max_turns, "max_turns", least=1),
        must_converge=until is not None and on_max_turns == "error",
        handle=type(first),
    )
    return {name: derive(Final, "iterate", turns, index=i) for i, name in enumerate(state)}
