"""Finding a node's schema: by its own rule, or by trying the flow on the sources' first rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa

from mpcflow.compute.tables import conform, empty, project, windows
from mpcflow.logical.deferred import Choice, Deferred, nullable
from mpcflow.logical.lowering import Context, lower, node_of
from mpcflow.logical.nodes import Operator
from mpcflow.physical.kernel import Part
from mpcflow.physical.nodes import Final, Loop, Map, Node, Shuffle, Slot, Source
from mpcflow.physical.routers import Traits, check_inputs, traits
from mpcflow.physical.server import Server

TRIAL_ROWS = 1000


def schema_of(node: Node) -> pa.Schema:
    """The node's schema. Raises if the node, or one before it, does not fit its inputs."""
    return _resolve(node, "schema", _schema_needs, _schema)


def trial_of(node: Node) -> pa.Table:
    """The node's first rows, on one server with nothing routed."""
    return _resolve(node, "trial", _trial_needs, _trial)


def known_without_trial(node: Node) -> bool:
    """Whether `schema_of(node)` is one step's work, and calls none of the user's code."""
    if not all("schema" in parent.memo for parent in node.inputs):
        return False
    if isinstance(node, Map) and not node.kernel.builtin:
        return node.kernel.schema(*map(schema_of, node.inputs)) is not None
    return not isinstance(node, Deferred)


def traits_of(stage: Shuffle, p: int) -> Traits:
    """What may be assumed about the stage's router."""
    return traits(stage.router, schema_of(stage.data), p)


def source_bytes(sources: Iterable[Source]) -> float:
    """About how many bytes the columns of `sources` have."""
    return sum(
        source.reader.estimated_rows * source.reader.column_bytes(name)
        for source in sources
        for name in schema_of(source).names
    )


def _resolve(
    root: Node, key: str, needs: Callable[[Node], Sequence[Node]], compute: Callable[[Node], Any]
) -> Any:
    """Fill `memo[key]` of `root` and of what it `needs`, those first, without recursion."""
    stack = [root]
    while stack:
        node = stack[-1]
        if key in node.memo:
            stack.pop()
        elif missing := [parent for parent in needs(node) if key not in parent.memo]:
            stack.extend(missing)
        else:
            node.memo[key] = compute(node)
    return root.memo[key]


def _schema_needs(node: Node) -> Sequence[Node]:
    if isinstance(node, Deferred) and all("schema" in parent.memo for parent in node.inputs):
        return [_on_one_server(node)]
    return node.inputs


def _trial_needs(node: Node) -> Sequence[Node]:
    if isinstance(node, Operator | Deferred):
        return [_on_one_server(node)]
    if isinstance(node, Final):
        return [node.first]
    return [node.memo["first"]] if "first" in node.memo else node.inputs


def _on_one_server(node: Operator | Deferred) -> Node:
    if isinstance(node, Deferred):
        return node.expanded(1, *map(schema_of, node.inputs))
    if "lowered" not in node.memo:
        offers = lower(node, Context(1))
        node.memo["lowered"] = node_of(offers.named(offers.default).flow)
    return node.memo["lowered"]


def _schema(node: Node) -> pa.Schema:
    if isinstance(node, Source):
        schema = node.reader.schema
        return schema if node.columns is None else project(schema, node.columns)
    if isinstance(node, Slot):
        return node.schema
    if isinstance(node, Deferred):
        return schema_of(_on_one_server(node))
    if isinstance(node, Loop):
        return nullable(schema_of(node.inputs[0]))
    if isinstance(node, Final):
        return nullable(schema_of(node.first))
    inputs = [parent.memo["schema"] for parent in node.inputs]
    if isinstance(node, Choice):
        return node.schema(*inputs)
    if isinstance(node, Operator):
        return node.schema(*inputs) or schema_of(_on_one_server(node))
    if isinstance(node, Shuffle):
        check_inputs(node.router, f'stage "{node.name}"', *inputs[: 1 + len(node.sides)])
        unsent = traits(node.router, inputs[0], 1).uses_up
        sent = node.columns or [name for name in inputs[0].names if name not in unsent]
        return project(inputs[0], sent)
    assert isinstance(node, Map)
    declared = node.kernel.schema(*inputs)
    if declared is not None:
        return declared
    for parent in node.inputs:
        trial_of(parent)
    node.memo["trial"] = _try_kernel(node)
    return node.memo["trial"].schema


def _trial(node: Node) -> pa.Table:
    schema = schema_of(node)
    if isinstance(node, Source):
        return node.reader.head(TRIAL_ROWS).select(schema.names)
    if isinstance(node, Map):
        return conform(_try_kernel(node), schema)
    before = _trial_needs(node)
    return before[0].memo["trial"].select(schema.names) if before else empty(schema)


def _try_kernel(node: Map) -> pa.Table:
    tables = [parent.memo["trial"] for parent in node.inputs]
    output = node.kernel.trial(Server(0, 1), *(Part(table.schema, [table]) for table in tables))
    if "schema" not in node.memo:
        return next(iter(output)).slice(0, TRIAL_ROWS)
    return next(windows(output, TRIAL_ROWS), empty(node.memo["schema"]))
