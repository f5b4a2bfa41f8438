"""Operators that move no row: select, drop, rename, with_columns, filter and union."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING

import pyarrow as pa

from mpcflow.base.coercion import lossless_type
from mpcflow.base.errors import MpcflowError, column_names, require_columns, require_distinct
from mpcflow.base.plain_types import plain
from mpcflow.compute.retyping import retype
from mpcflow.compute.tables import project, take, true_rows
from mpcflow.expr.builder import Expr, lit
from mpcflow.expr.casts import cast
from mpcflow.expr.conditions import conditions_of
from mpcflow.expr.evaluate import Evaluator
from mpcflow.expr.nodes import Column
from mpcflow.logical.lowering import Setting, expand
from mpcflow.physical.behaviour import Behaviour, Concatenates, Filters, RowWise
from mpcflow.physical.kernel import Kernel, Needs, Part, Partitioning, carried
from mpcflow.physical.reader import Conditions
from mpcflow.physical.server import Server

if TYPE_CHECKING:
    from mpcflow.api.flow import Flow


def select(flow: Flow, names: Sequence[str]) -> Flow:
    """Keep the columns `names`, in that order."""
    kept = column_names(names, "select")
    return flow.map_partitions(Columns("select", {name: name for name in kept}))


def drop(flow: Flow, names: Sequence[str]) -> Flow:
    """Leave out the columns `names`."""
    return expand("drop", partial(_drop, column_names(names, "drop")), flow) if names else flow


def rename(flow: Flow, mapping: Mapping[str, str]) -> Flow:
    """Give columns new names, all at once: two may swap."""
    if not isinstance(mapping, Mapping) or not all(isinstance(n, str) for n in mapping.values()):
        raise MpcflowError(f"rename: expected a dict from old names to new, not {mapping!r}.")
    return expand("rename", partial(_rename, dict(mapping)), flow)


def with_columns(flow: Flow, exprs: Mapping[str, object]) -> Flow:
    """Add or replace columns, each computed from the columns as they were."""
    computed = {name: lit(expr) for name, expr in exprs.items()}
    return expand("with_columns", partial(_with_columns, computed), flow)


def filter_rows(flow: Flow, expr: Expr) -> Flow:
    """Keep the rows for which `expr` is true."""
    if not isinstance(expr, Expr):
        raise MpcflowError(
            f'filter: expected an expression such as mf.col("a") > 0, not {expr!r}. '
            "To filter with a function, use map_partitions."
        )
    return expand("filter", partial(_filter, expr), flow)


def union(flow: Flow, others: Sequence[Flow]) -> Flow:
    """The rows of all the flows, each server's in turn."""
    return expand("union", _union, flow, *others) if others else flow


def _drop(names: Sequence[str], setting: Setting, flow: Flow) -> Flow:
    require_columns(flow.schema, names, "drop")
    kept = {name: name for name in flow.schema.names if name not in names}
    if not kept:
        raise MpcflowError("drop: no column would be left. Keep at least one.")
    return flow.map_partitions(Columns("drop", kept))


def _rename(mapping: Mapping[str, str], setting: Setting, flow: Flow) -> Flow:
    require_columns(flow.schema, mapping, "rename")
    old = flow.schema.names
    new = [mapping.get(name, name) for name in old]
    require_distinct(new, "rename")
    return flow.map_partitions(Columns("rename", dict(zip(new, old, strict=True))))


def _with_columns(exprs: Mapping[str, Expr], setting: Setting, flow: Flow) -> Flow:
    outputs: dict[str, str | Evaluator] = {name: name for name in flow.schema.names}
    for name, expr in exprs.items():
        program = Evaluator(expr._node, flow.schema, f"with_columns({name!r})")
        outputs[name] = expr._node.name if isinstance(expr._node, Column) else program
    return flow.map_partitions(Columns("with_columns", outputs))


def _filter(expr: Expr, setting: Setting, flow: Flow) -> Flow:
    program = Evaluator(expr._node, flow.schema, "filter")
    if plain(program.type) not in (pa.bool_(), pa.null()):
        raise MpcflowError(f"filter: {expr!r} is {program.type}, not a condition (true or false).")
    return flow.map_partitions(Filter(program, conditions_of(expr._node, flow.schema)))


def _union(setting: Setting, first: Flow, *others: Flow) -> Flow:
    names = first.schema.names
    for number, other in enumerate(others, 2):
        if odd := sorted(set(names) ^ set(other.schema.names)):
            raise MpcflowError(
                f"union: only one of flows 1 and {number} has {', '.join(map(repr, odd))}. "
                "Give both the same columns, with select or with_columns(name=None)."
            )
    schemas = [flow.schema for flow in (first, *others)]
    fields = [reduce(_wider, (schema.field(name) for schema in schemas)) for name in names]
    return first.map_partitions(Union(pa.schema(fields)), *others)


def _wider(a: pa.Field, b: pa.Field) -> pa.Field:
    """The field that holds every value of both, exactly."""
    kind = lossless_type(a.type, b.type)
    if kind is None:
        raise MpcflowError(
            f"union: column {a.name!r} is {a.type} in one flow and {b.type} in another, and no "
            "type holds all the values of both. Cast one of them first."
        )
    return a.with_type(kind).with_nullable(a.nullable or b.nullable)


class Columns(Kernel):
    """Makes each of `outputs` from an input column, by name, or from an expression."""

    def __init__(self, name: str, outputs: Mapping[str, str | Evaluator]) -> None:
        self.name = name
        self._outputs = outputs

    @property
    def behaviour(self) -> Behaviour:
        return RowWise()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        copied = [source for source in self._outputs.values() if isinstance(source, str)]
        require_columns(inputs[0], copied, self.name)
        return pa.schema(
            inputs[0].field(source).with_name(name)
            if isinstance(source, str)
            else pa.field(name, source.type)
            for name, source in self._outputs.items()
        )

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        for table in parts[0]:
            if table.num_rows:
                columns = [
                    table[source] if isinstance(source, str) else source(table)
                    for source in self._outputs.values()
                ]
                yield pa.Table.from_arrays(columns, names=list(self._outputs))

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        outputs = {name: source for name, source in self._outputs.items() if name in wanted}
        read = {
            column
            for source in outputs.values()
            for column in ([source] if isinstance(source, str) else source.columns)
        }
        return Columns(self.name, outputs), [read]

    def partitioning(self, *inputs: Partitioning) -> Partitioning:
        copies = {old: new for new, old in self._outputs.items() if isinstance(old, str)}
        unchanged = {old: old for old in copies if self._outputs.get(old) == old}
        return carried(inputs[0], copies) | carried(inputs[0], copies | unchanged)


class Filter(Kernel):
    """Keeps the rows for which a condition is true. Columns in `spent` serve only that."""

    name = "filter"

    def __init__(
        self, condition: Evaluator, conditions: Conditions, spent: Collection[str] = ()
    ) -> None:
        self._condition = condition
        self._conditions = conditions
        self._spent = spent

    @property
    def behaviour(self) -> Behaviour:
        return Filters(self._conditions)

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return pa.schema([field for field in inputs[0] if field.name not in self._spent])

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        for table in parts[0]:
            if table.num_rows:
                rows = true_rows(cast(self._condition(table), pa.bool_()))
                kept = table.drop_columns(list(self._spent)) if self._spent else table
                yield kept if len(rows) == table.num_rows else take(kept, rows)

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        read = self._condition.columns
        return Filter(self._condition, self._conditions, read - set(wanted)), [{*wanted, *read}]

    def partitioning(self, *inputs: Partitioning) -> Partitioning:
        return frozenset(key for key in inputs[0] if not any(name in self._spent for name in key))


class Union(Kernel):
    """Gives the rows of each input in turn, under one schema."""

    name = "union"

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema

    @property
    def behaviour(self) -> Behaviour:
        return Concatenates()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self._schema

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        for part in parts:
            for table in part:
                if table.num_rows:
                    columns = [_widened(table[field.name], field) for field in self._schema]
                    yield pa.Table.from_arrays(columns, schema=self._schema)

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        names = [name for name in self._schema.names if name in wanted]
        return Union(project(self._schema, names)), [names] * len(inputs)

    def partitioning(self, *inputs: Partitioning) -> Partitioning:
        return frozenset.intersection(*inputs)


def _widened(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    widened = retype(column, field.type)
    if widened is None:
        raise MpcflowError(f"a value of column {field.name!r} does not fit {field.type}.")
    return widened
