"""The nodes whose flow a user's function builds at plan time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.logical.lowering import Handle, node_of
from mpcflow.logical.nodes import node
from mpcflow.physical.nodes import Node, Source, upstream

# About how many rows a bound node has, if statistics tell.
RowsOf = Callable[[Node], float | None]


def unknown_rows(node: Node) -> None:
    """The `RowsOf` of a planner that has no statistics."""


@node
class Deferred(Node):
    """Stands for a flow that is built once `p` and the inputs' schemas are known."""

    def expanded(self, p: int, *inputs: pa.Schema, rows: RowsOf = unknown_rows) -> Node:
        """That flow. The user's code may open files, so it is called once for each `p`."""
        key = f"expanded {p}"
        if key not in self.memo:
            self.memo[key] = self._build(DeferContext(p, self.inputs, rows), *inputs)
        return self.memo[key]

    def _build(self, context: DeferContext, *inputs: pa.Schema) -> Node:
        raise NotImplementedError


@dataclass(frozen=True)
class DeferContext:
    """What a deferred flow may shape itself by: `p`, and the sizes of its inputs."""

    p: int
    _inputs: Sequence[Node]
    _rows: RowsOf

    def rows(self, flow: Handle) -> int:
        """About how many rows an input has. Where nothing tells, as many as its sources."""
        given = node_of(flow, "context.rows")
        if given not in self._inputs:
            raise MpcflowError(
                "context.rows: that flow is not one of the inputs. Pass it to defer, as in "
                "mf.defer(build, flow), and ask about the argument that build gets for it."
            )
        rows = self._rows(given)
        return _source_rows(given, self.p) if rows is None else round(rows)


def _source_rows(root: Node, p: int) -> int:
    def inputs(node: Node) -> Sequence[Node]:
        if isinstance(node, Deferred) and not node.inputs:
            return [node.expanded(p)]
        return [node.memo["first"]] if "first" in node.memo else node.inputs

    readers = {node.reader for node in upstream([root], inputs) if isinstance(node, Source)}
    return sum(reader.estimated_rows for reader in readers)


@node
class Defer(Deferred):
    """`build` gets `p`; or, if there are inputs, a context and each of them as a `handle`."""

    build: Callable[..., Any]
    handle: type[Handle]

    def _build(self, context: DeferContext, *inputs: pa.Schema) -> Node:
        where, flows = "the function given to defer", map(self.handle, self.inputs)
        built = self.build(context, *flows) if self.inputs else self.build(context.p)
        if not isinstance(built, Mapping):
            return node_of(built, where)
        if not built or not all(isinstance(name, str) and name for name in built):
            raise MpcflowError(
                f"{where} returned a dict with the keys {list(built)}. Return a flow, or at least "
                'one alternative by its name, as in {"hash": flow, "broadcast": other}.'
            )
        flows_built = [node_of(flow, f"{where}, for {name!r}") for name, flow in built.items()]
        name = getattr(getattr(self.build, "func", self.build), "__name__", "")
        return Choice(
            name=name if name.isidentifier() else "defer",
            names=tuple(built),
            inputs=(*flows_built, *self.inputs),
            line=self.line,
        )


@node
class Choice(Node):
    """The rows of any one of its `alternatives`, which are its first inputs."""

    name: str
    names: tuple[str, ...]

    @property
    def alternatives(self) -> dict[str, Node]:
        return dict(zip(self.names, self.inputs, strict=False))

    @property
    def given(self) -> tuple[Node, ...]:
        """The flows that the alternatives were built on."""
        return self.inputs[len(self.names) :]

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        """That of the first alternative, whose columns and types the others must have."""
        for name, schema in zip(self.names, inputs, strict=False):
            if not has_columns_of(schema, inputs[0]):
                raise MpcflowError(
                    f"{self.name}: alternative {self.names[0]!r} gives ({listed(inputs[0])}), but "
                    f"{name!r} gives ({listed(schema)}). Give all the same columns and types."
                )
        return nullable(inputs[0])


def nullable(schema: pa.Schema) -> pa.Schema:
    """Another turn, or another alternative, may bring nulls where the first has none."""
    return pa.schema(field.with_nullable(True) for field in schema)


def has_columns_of(a: pa.Schema, b: pa.Schema) -> bool:
    """Whether two schemas have the same names and types, in any order."""
    return dict(zip(a.names, a.types, strict=True)) == dict(zip(b.names, b.types, strict=True))


def listed(schema: pa.Schema) -> str:
    """The columns with their types, for an error."""
    return ", ".join(f"{field.name}: {field.type}" for field in schema)
