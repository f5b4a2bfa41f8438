"""Operators that move no row: select, drop, rename, with_columns, filter, union and so on."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.hashing import hash_rows
from mpcflow.compute.retyping import retype
from mpcflow.compute.sizes import table_bytes
from mpcflow.compute.tables import BATCH_ROWS, project, take, take_in_order, true_rows
from mpcflow.expr.binding import bind
from mpcflow.expr.casts import cast
from mpcflow.expr.evaluate import Evaluator
from mpcflow.expr.nodes import Column, Term
from mpcflow.expr.terms import columns_of, conjunction, conjuncts
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Algorithm, Bound, Context
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators.summaries import row_counts
from mpcflow.physical.behaviour import Behaviour, Concatenates, Expands, Filters, RowWise, Thins
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.properties import Properties
from mpcflow.physical.server import Server

_BATCH_BYTES = 32 << 20


@lowers(nodes.Projection)
def _project(node: nodes.Projection, context: Context, flow: Relation) -> Relation:
    outputs = {
        name: term.name
        if isinstance(term, Column)
        else Evaluator(term, flow.schema, node.label(name))
        for name, term in node.outputs(flow.schema).items()
    }
    return flow.map_partitions(Columns(node.name, outputs))


@lowers(nodes.Filter)
def _filter(node: nodes.Filter, context: Context, flow: Relation) -> Relation:
    terms = _quickest_first(node.condition, flow.schema)
    return flow.map_partitions(Filter([Evaluator(each, flow.schema, node.name) for each in terms]))


def _quickest_first(condition: Term, schema: pa.Schema) -> list[Term]:
    """What tests only plain numbers and times, then decimals, then each other column in turn."""

    def slow_columns(term: Term) -> tuple[bool, list[str]]:
        kinds = {name: schema.field(name).type for name in columns_of(term)}
        slow = sorted(name for name, kind in kinds.items() if not pa.types.is_primitive(kind))
        return not all(pa.types.is_decimal(kinds[name]) for name in slow), slow

    if bind(condition, schema, "filter").can_fail:  # the order may guard a part
        return [condition]
    terms = sorted(conjuncts(condition), key=slow_columns)
    return [conjunction(alike) for _, alike in groupby(terms, slow_columns)]


@lowers(nodes.Explode)
def _explode(node: nodes.Explode, context: Context, flow: Relation) -> Relation:
    return flow.map_partitions(Explode(node.column, flow.schema))


@lowers(nodes.Sample)
def _sample(node: nodes.Sample, context: Context, flow: Relation) -> Algorithm:
    """Number the rows, and hash the numbers. One control round, L = p."""
    drawn = flow.map_partitions(Sample(node.fraction, node.seed), row_counts(flow, "sample.counts"))
    return Algorithm("scan", drawn, Bound("p", lambda p, inputs, output: p))


@lowers(nodes.Union)
def _union(node: nodes.Union, context: Context, first: Relation, *others: Relation) -> Relation:
    schema = node.schema(first.schema, *(other.schema for other in others))
    return first.map_partitions(Union(schema), *others)


class Columns(Kernel):
    """Makes each of `outputs` from an input column, by name, or from an expression."""

    def __init__(self, name: str, outputs: Mapping[str, str | Evaluator]) -> None:
        self.name = name
        self._outputs = outputs

    @property
    def behaviour(self) -> Behaviour:
        return RowWise()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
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

    def properties(self, *inputs: Properties) -> Properties:
        copies = {old: new for new, old in self._outputs.items() if isinstance(old, str)}
        unchanged = {old: old for old in copies if self._outputs.get(old) == old}
        renamed, kept = inputs[0].carried(copies), inputs[0].carried(copies | unchanged)
        return replace(kept, hashed=kept.hashed | renamed.hashed)


class Filter(Kernel):
    """Keeps the rows for which all `conditions` are true. Columns in `spent` serve only those.

    A condition sees only the rows that have passed the earlier ones.
    """

    name = "filter"

    def __init__(self, conditions: Sequence[Evaluator], spent: Collection[str] = ()) -> None:
        self._conditions = conditions
        self._spent = spent

    @property
    def behaviour(self) -> Behaviour:
        return Filters()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return pa.schema([field for field in inputs[0] if field.name not in self._spent])

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        for table in parts[0]:
            if table.num_rows:
                rows = self._passing(table)
                kept = table.drop_columns(list(self._spent)) if self._spent else table
                yield kept if len(rows) == table.num_rows else take_in_order(kept, rows)

    def _passing(self, table: pa.Table) -> np.ndarray:
        first, *others = self._conditions
        rows = true_rows(cast(first(table), pa.bool_()))
        for condition in others:
            if len(rows):
                left = take_in_order(table.select(list(condition.columns)), rows)
                rows = rows[true_rows(cast(condition(left), pa.bool_()))]
        return rows

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        read = {name for condition in self._conditions for name in condition.columns}
        return Filter(self._conditions, read - set(wanted)), [{*wanted, *read}]

    def properties(self, *inputs: Properties) -> Properties:
        return Properties() if self._spent else inputs[0]


class Explode(Kernel):
    """Gives a row for each item of the lists in `column`, in batches of a bounded size."""

    name = "explode"

    def __init__(self, column: str, schema: pa.Schema) -> None:
        self._column = column
        self._others = [name for name in schema.names if name != column]

    @property
    def behaviour(self) -> Behaviour:
        return Expands(self._column)

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return nodes.Explode(column=self._column).schema(*inputs)

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        at = parts[0].schema.get_field_index(self._column)
        for table in parts[0]:
            if table[at].null_count == table.num_rows:
                continue
            lengths = pc.list_value_length(table[at]).fill_null(0).to_numpy()
            owners = np.repeat(np.arange(table.num_rows), lengths)
            items = pc.list_flatten(table[at])
            rest = table.set_column(at, self._column, pa.nulls(table.num_rows))
            rows = min(BATCH_ROWS, 1 + _BATCH_BYTES * rest.num_rows // max(1, table_bytes(rest)))
            for start in range(0, len(owners), rows):
                batch = take(rest, owners[start : start + rows])
                yield batch.set_column(at, self._column, items.slice(start, rows))

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return self, [{*wanted, self._column}]

    def properties(self, *inputs: Properties) -> Properties:
        return replace(inputs[0].carried({n: n for n in self._others}), unique=frozenset())


class Sample(Kernel):
    """Keeps the rows whose number hashes low, given every server's count of rows."""

    name = "sample"

    def __init__(self, fraction: float, seed: int) -> None:
        self._fraction = fraction
        self._seed = seed

    @property
    def behaviour(self) -> Behaviour:
        return Thins(self._fraction)

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return inputs[0]

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        start = parts[1].table()["rows"].to_numpy()[: server.index].sum()
        for table in parts[0]:
            # Negative, or a later hash of row numbers with this seed would be skewed.
            numbers = pa.table({"": ~np.arange(start, start + table.num_rows)})
            draws = hash_rows(numbers, self._seed) >> 11
            yield take(table, np.flatnonzero(draws < self._fraction * 2**53))
            start += table.num_rows

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return self, [wanted, inputs[1].names]

    def properties(self, *inputs: Properties) -> Properties:
        return inputs[0]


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

    def properties(self, *inputs: Properties) -> Properties:
        return Properties(hashed=frozenset.intersection(*(each.hashed for each in inputs)))


def _widened(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    widened = retype(column, field.type)
    if widened is None:
        raise MpcflowError(f"a value of column {field.name!r} does not fit {field.type}.")
    return widened
