"""The kernels and routers of a job's model, and the analyzer's rules for two of them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.shuffle import set_partitions_pre

from mpcflow.base.errors import MpcflowError
from mpcflow.base.user_code import summary
from mpcflow.compute.grouping.keys import factorize
from mpcflow.compute.tables import concat, project, take
from mpcflow.dask_jobs.frames import Layout
from mpcflow.dask_jobs.model.rows import unknown_values
from mpcflow.dask_jobs.model.steps import Steps
from mpcflow.dask_jobs.plan.expressions import DESTINATION
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.behaviour import Behaviour, Concatenates, Groups, Pairs, RowWise
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.nodes import Map
from mpcflow.physical.routers import Router, Routes, Traits
from mpcflow.physical.server import Server
from mpcflow.predict.rules.groups import GroupsRule
from mpcflow.predict.rules.row_wise import RowWiseRule
from mpcflow.predict.rules.rule import USUAL_WIDTH, Rule, SideOf, Widths
from mpcflow.predict.sketch.sketch import Sketch, Unknown
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade


class Declared(Kernel):
    """A kernel that is only predicted. It cannot run, so no merge is ever built."""

    def __init__(self, name: str, behaviour: Pairs | InPandas, schema: pa.Schema) -> None:
        self.name, self._behaviour, self._schema = name, behaviour, schema

    @property
    def behaviour(self) -> Behaviour:
        return self._behaviour

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self._schema

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        raise MpcflowError(f"a {self.name} of Dask's is predicted, and not run.")


@dataclass(frozen=True)
class InPandas(Behaviour):
    """Row-wise `steps` of Dask's."""

    steps: Steps


class InPandasRule(Rule[InPandas], of=InPandas):
    """The steps run once, on the whole sketch, and tell which rows they keep."""

    def __init__(self, behaviour: InPandas) -> None:
        super().__init__(behaviour)
        self.keeps_count = behaviour.steps.keeps_count

    def columns_read(self, node: Map, wanted: set[str]) -> list[set[str]]:
        return [self.behaviour.steps.reads(wanted)]

    def width(self, node: Map, name: str, *inputs: Widths) -> float:
        return inputs[0].get(name, USUAL_WIDTH)

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        (sketch,) = inputs
        if not target.wanted and self.keeps_count:
            return sketch.select(())
        table, rows = self.behaviour.steps.apply(sketch.table, sketch.weights, target.wanted)
        if target.wanted:
            table = table.cast(project(schema_of(target.node), target.wanted))
        whole = list(sketch.design.whole)
        held = all(set(whole) <= set(each.column_names) for each in (table, sketch.table))
        if not (held and table.select(whole).equals(take(sketch.table.select(whole), rows))):
            sketch = sketch.with_design(whole=())
        if self.keeps_count:
            return replace(sketch, table=table)
        order = np.argsort(rows, stable=True)
        kept = replace(sketch.acted_on().pick(rows[order]), table=take(table, order), heavy=None)
        return kept.left_of(sketch).recounted(sketch.spread)


@dataclass(frozen=True)
class Reduces(Groups):
    """Groups whose other columns are computed from all their rows, as totals are."""


class ReducesRule(GroupsRule, of=Reduces):
    """pandas knows no weights, so totals are known only where a sketch has whole groups."""

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        (sketch,), keys = inputs, set(self.behaviour.keys)
        every_row = sketch.uncertainty.grade > Grade.ESTIMATE and (sketch.weights == 1).all()
        whole_groups = sketch.design.whole and set(sketch.design.whole) <= keys
        if (totals := set(target.wanted) - keys) and not (every_row or whole_groups):
            raise Unknown(unknown_values(min(totals)))
        return super().sketch(target, inputs, side_of)


class Grouping(Kernel):
    """A row for each group. If more than the keys are wanted, Dask's `reduce` makes it."""

    name = "groups"

    def __init__(
        self,
        behaviour: Groups,
        schema: pa.Schema,
        reduce: tuple[Layout, Callable[[Any], Any], Layout] | None,
    ) -> None:
        self._behaviour, self._schema, self._reduce = behaviour, schema, reduce

    @property
    def behaviour(self) -> Behaviour:
        return self._behaviour

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self._schema

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        keys = self._behaviour.keys
        if self._reduce is None or set(wanted) <= set(keys):
            return Grouping(self._behaviour, project(self._schema, keys), None), [keys]
        return self, [{*keys, *self._reduce[0].columns}]

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        table = parts[0].table()
        if self._reduce is None or not len(table):
            keys = table.select(self._behaviour.keys)
            yield from [take(keys, factorize(keys)[1]).cast(self._schema)] if len(table) else []
            return
        given, reduce, own = self._reduce
        try:
            result = own.to_arrow(reduce(given.to_pandas(table)), self._schema.names)
        except Exception as error:  # made-up rows can fail where true ones will not
            raise MpcflowError(summary(error)) from error
        yield result.cast(self._schema)


@dataclass(frozen=True)
class Combined(RowWise):
    """Passes on the output of a combiner, which has one row for each of its `keys`."""

    keys: tuple[str, ...]


class CombinedRule(RowWiseRule, of=Combined):
    """The rows are sampled by key, so that the groups are whole."""

    survives_rewrites = True
    combines = True

    @property
    def sample_by(self) -> tuple[str, ...]:
        assert isinstance(self.behaviour, Combined)
        return self.behaviour.keys


class Passing(Kernel):
    """Gives these columns of each input in turn."""

    name = "concat"

    def __init__(self, behaviour: Combined | Concatenates, schema: pa.Schema) -> None:
        self._behaviour, self._schema = behaviour, schema

    @property
    def behaviour(self) -> Behaviour:
        return self._behaviour

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self._schema

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        names = [name for name in self._schema.names if name in wanted]
        return Passing(self._behaviour, project(self._schema, names)), [names] * len(inputs)

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        tables = [part.table().select(self._schema.names).cast(self._schema) for part in parts]
        yield concat(tables, self._schema)


class Assigned(Router):
    """Sends each row to the partition that Dask's own code has assigned it, by its `keys`."""

    columns = (DESTINATION,)

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = tuple(keys)

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        return part[DESTINATION].to_numpy()

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, by_value=True, keys=self._keys, copies=1)


class ByDivisions(Router):
    """Sends each row to the partition whose divisions have its `index` between them."""

    def __init__(self, index: str, divisions: Sequence[Any]) -> None:
        self.columns, self._divisions = (index,), pd.Series(divisions)

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        return set_partitions_pre(part[0].to_pandas(), self._divisions)

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, by_value=True, copies=1)


class Renumbered(Router):
    """Cuts partition i into even runs, for the partitions `targets[i]`."""

    columns = ()

    def __init__(self, targets: Sequence[range]) -> None:
        self._targets = targets

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        # A sample may place a few rows on servers that stand for no partition.
        targets = self._targets[min(server.index, len(self._targets) - 1)]
        return targets.start + np.arange(len(part)) * len(targets) // max(1, len(part))

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, copies=1)
