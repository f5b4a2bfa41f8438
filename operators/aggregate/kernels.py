"""The local steps of an aggregation: rows to states, and states to values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from mpcflow.compute.tables import project, take
from mpcflow.operators.aggregate.functions import Aggregate
from mpcflow.operators.aggregate.states import Count, ExactSum, FloatSum, State
from mpcflow.operators.combining import ByGroup, Combiner, Grouping
from mpcflow.physical.behaviour import Behaviour, Groups, KeepsRows
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.server import Server


class Combine(Combiner):
    """Turns rows into the keys and the states of their groups."""

    name = "combine"

    def __init__(self, keys: tuple[str, ...], states: Iterable[State]) -> None:
        super().__init__(keys)
        mark = "#"
        while any(key.startswith(mark) for key in keys):
            mark += "#"
        self.columns = {
            state: [f"{mark}{field} {(*state.columns, state.where)}" for field in state.fields]
            for state in states
        }
        self.state_names = [name for names in self.columns.values() for name in names]

    @classmethod
    def of(cls, keys: tuple[str, ...], aggregates: Iterable[Aggregate]) -> Combine:
        """The combiner for `aggregates`. A state that several need is kept once."""
        return cls(keys, [state for each in aggregates for state in each.states])

    @property
    def behaviour(self) -> Behaviour:
        growing = [s for s in self.columns if isinstance(s, Count | FloatSum | ExactSum)]
        return Groups(self.keys, tuple(self.columns[s][0] for s in growing), combiner=True)

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        kinds = [kind for state in self.columns for kind in state.fields.values()]
        return pa.schema([*project(inputs[0], self.keys), *map(pa.field, self.state_names, kinds)])

    def lift(self, rows: pa.Table) -> pa.Table:
        columns = rows.select(self.keys).columns
        for state in self.columns:
            columns += state.lift(rows)
        return pa.table(columns, names=[*self.keys, *self.state_names])

    def merge(self, states: pa.Table) -> pa.Table:
        groups = Grouping.of(states, self.keys)
        if len(groups) == states.num_rows:
            return states
        columns = take(states.select(self.keys), groups.first).columns
        for state, names in self.columns.items():
            columns += state.merge(groups, *map(states.column, names))
        return pa.table(columns, names=[*self.keys, *self.state_names])

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        asked = set(wanted)
        kept = [state for state, names in self.columns.items() if asked.intersection(names)]
        read = [name for state in kept for name in state.reads]
        return Combine(self.keys, kept), [{*self.keys, *read}]


class Finish(ByGroup):
    """Merges the states of each group, which are all here, and computes the aggregates."""

    name = "aggregate"

    def __init__(self, keys: tuple[str, ...], aggregates: Sequence[Aggregate]) -> None:
        super().__init__(keys)
        self._aggregates = aggregates
        self._combine = Combine.of(keys, aggregates)

    @property
    def behaviour(self) -> Behaviour:
        return Groups(self.keys, tuple(a.field.name for a in self._aggregates if a.additive))

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return pa.schema([*project(inputs[0], self.keys), *(a.field for a in self._aggregates)])

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        states = parts[0].table()
        if states.num_rows:
            yield self._values(self._combine.merge(states))
        elif not self.keys and server.index == 0:
            yield self._values(pa.table({f.name: pa.nulls(1, f.type) for f in states.schema}))

    def _values(self, states: pa.Table) -> pa.Table:
        columns = {key: states[key] for key in self.keys}
        for each in self._aggregates:
            names = [name for state in each.states for name in self._combine.columns[state]]
            columns[each.field.name] = each.finish(*map(states.column, names))
        return pa.table(columns)

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        kernel = Finish(self.keys, [a for a in self._aggregates if a.field.name in wanted])
        return kernel, [[*self.keys, *kernel._combine.state_names]]


class SideBySide(ByGroup):
    """Puts the aggregates of inputs that hold the same groups in one table, ordered as `names`."""

    name = "aggregate"

    def __init__(self, keys: tuple[str, ...], names: Sequence[str]) -> None:
        super().__init__(keys)
        self._names = [*keys, *names]

    @property
    def behaviour(self) -> Behaviour:
        return KeepsRows()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        fields = {field.name: field for schema in inputs for field in schema}
        return pa.schema([fields[name] for name in self._names])

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        first, *others = (part.table() for part in parts)
        if first.num_rows:
            tables = [*(self._aligned(other, first) for other in others), first]
            columns = {name: table[name] for table in tables for name in table.column_names}
            yield pa.table({name: columns[name] for name in self._names})

    def _aligned(self, other: pa.Table, first: pa.Table) -> pa.Table:
        if not self.keys:
            return other
        both = pa.concat_tables([other.select(self.keys), first.select(self.keys)])
        groups = Grouping.of(both, self.keys)
        assert len(groups) == other.num_rows == first.num_rows, "the inputs' groups lie apart"
        return take(other.drop_columns(list(self.keys)), groups.codes[other.num_rows :])

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        kept = [name for name in self._names[len(self.keys) :] if name in wanted]
        needs = [{*self.keys, *kept} & set(schema.names) for schema in inputs]
        return SideBySide(self.keys, kept), needs
