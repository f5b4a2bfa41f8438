"""Translating each of Dask's expressions to a physical node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from dask.dataframe.dask_expr import _concat, _groupby, _reductions, _repartition

from mpcflow.base.coercion import common_type
from mpcflow.dask_jobs.frames import Layout, fixed_width
from mpcflow.dask_jobs.graphs import Graph, partitions_of
from mpcflow.dask_jobs.model import kernels
from mpcflow.dask_jobs.model.merges import key_fields, pairs_of
from mpcflow.dask_jobs.model.reductions import Reduction, is_combiner, keeps_rows, reduction_of
from mpcflow.dask_jobs.model.rows import Rows
from mpcflow.dask_jobs.model.source import Reading, Sent
from mpcflow.dask_jobs.model.steps import Steps, has_rows, is_step
from mpcflow.dask_jobs.plan.expressions import DESTINATION, Expr, unshuffled
from mpcflow.dask_jobs.plan.job import MERGES, SIDES, Job, Stage, is_shuffle
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.behaviour import Concatenates, Groups
from mpcflow.physical.kernel import Kernel
from mpcflow.physical.nodes import Map, Node, Shuffle, Source
from mpcflow.physical.routers import Broadcast, Gather, Router, Stay
from mpcflow.predict.graph import Unpredictable
from mpcflow.predict.rules.rule import USUAL_WIDTH
from mpcflow.predict.sketch.sketch import CAP, Unknown

# So that a table has a column even where no value is known.
_NOTHING = pa.schema([("_nothing", pa.null())])
_IN_PANDAS = "from Dask's steps, tried on the rows of an earlier stage"


class Translation:
    """The nodes of a job. Those of its sources are read as they are made, as `mode` allows."""

    def __init__(self, job: Job, reading: Reading, mode: str) -> None:
        self._job, self._reading, self._mode = job, reading, mode
        self._steps = count(1)
        self._rows: dict[tuple[object, ...], Rows] = {}
        self._unshuffled: dict[str, bool] = {}
        self._constants: dict[str, Any] = {}
        self.stages: dict[Stage, Rows] = {}
        self.sides: dict[str, list[Rows]] = {}  # of each merge
        for operator in job.operators:  # inputs first, so that a long job needs no deep stack
            self.rows(operator.expr)
        for stage in job.stages.values():
            self._stage(stage)

    def rows(self, expr: Expr, keys: Sequence[str] = (), sent: Sent | None = None) -> Rows:
        """The node of `expr`. A source counts the nulls of `keys`, and weighs what is `sent`."""
        is_source = self._is_unshuffled(expr)
        place = (expr._name, tuple(keys), sent) if is_source else (expr._name,)
        if place not in self._rows:
            try:
                if not has_rows(expr):
                    raise Unknown("it is not a frame")
                self._rows[place] = (
                    self._source(expr, keys, sent) if is_source else self._derived(expr)
                )
            except Unknown as error:
                self._rows[place] = self._unknown(str(error))
        return self._rows[place]

    def watched(self, rows: Rows, name: str) -> Rows:
        """A stage that moves nothing, by which the analyzer tells what each partition holds."""
        return rows if isinstance(rows.node, Unpredictable) else self._moved(rows, Stay(), name)

    def _is_unshuffled(self, expr: Expr) -> bool:
        if expr._name not in self._unshuffled:
            found = unshuffled(expr)
            self._unshuffled |= {each._name: each._name in found for each in expr.walk()}
        return self._unshuffled[expr._name]

    def _unknown(self, why: str) -> Rows:
        return Rows(Unpredictable(schema=_NOTHING, why=why, step=next(self._steps)))

    def _map(self, kernel: Kernel, *inputs: Rows) -> Node:
        return Map(kernel=kernel, inputs=tuple(x.node for x in inputs), step=next(self._steps))

    def _moved(self, rows: Rows, router: Router, name: str | None = None) -> Rows:
        step = next(self._steps)
        node = Shuffle(inputs=(rows.node,), router=router, name=name or str(step), step=step)
        return replace(rows, node=node)

    def _source(self, expr: Expr, keys: Sequence[str], sent: Sent | None) -> Rows:
        if self._mode == "metadata":
            raise Unknown("no rows were read")
        source = self._reading.source(expr, keys, sent, self._mode == "scan")
        node = Source(reader=source, step=next(self._steps))
        doubt = "" if source.is_counted else "from a sample of the partitions"
        known, whole = frozenset(source.schema.names), source.is_counted and source.rows <= CAP
        return Rows(node, known, source.widths, doubt, source, whole)

    def _derived(self, expr: Expr) -> Rows:
        if why := self._job.unplanned.get(expr._name):
            raise Unknown(why)
        if is_shuffle(expr):
            return self._arrived(self._job.stages[expr._name, None])
        if type(expr) in MERGES:
            return self._merged(expr)
        if is_step(expr):
            return self._stepped(expr)
        if reduction := reduction_of(expr):
            return self._reduced(expr, reduction)
        if keeps_rows(expr):
            rows = self.rows(expr.frame)
            rows.require(())
            index = rows.known.intersection(Layout(expr._meta).index)
            return replace(rows, known=index, doubt=_IN_PANDAS, source=None)
        if isinstance(expr, _groupby.GroupByUDFBlockwise):
            raise Unknown("only a run can tell what the function of its groupby gives")
        if isinstance(expr, _repartition.Repartition):
            return self._repartitioned(expr)
        if type(expr) is _concat.StackPartition:
            return self._stacked(expr)
        for each in expr.dependencies():  # the first reason is the most useful
            if has_rows(each) and not self._is_unshuffled(each):
                self.rows(each).require(())
        raise _unknown_expression(expr)

    def _stage(self, stage: Stage) -> Rows:
        if stage not in self.stages:
            try:
                self.stages[stage] = self._sent(stage)
            except Unknown as error:
                self.stages[stage] = self._unknown(str(error))
        return self.stages[stage]

    def _arrived(self, stage: Stage) -> Rows:
        rows = self._stage(stage)
        if stage.side is None and stage.receiver.ignore_index:
            lost = Layout(stage.receiver._meta).index
            return replace(rows, known=rows.known.difference(lost))
        return rows

    def _sent(self, stage: Stage) -> Rows:
        receiver = stage.receiver
        if why := self._job.unplanned.get(receiver._name):
            raise Unknown(why)
        if getattr(receiver, "_filtered", False):
            raise Unknown("only some of its partitions are computed")
        if stage.routed is None:
            rows = self.rows(stage.sender, key_fields(receiver, stage.side or ""))
            rows.require(())
            return self._moved(rows, Broadcast(), stage.name)
        keys = tuple(stage.routed.keys)
        rows = self.rows(stage.routed.frame, keys, Sent(sent_fields(stage), receiver.npartitions))
        rows.require([*keys, DESTINATION])
        if rows.source is None:
            rows = replace(rows, doubt=rows.doubt or _IN_PANDAS)
        elif keys and _follows_combiner(stage.sender):
            rows = self._combined(rows, keys)
        return self._moved(rows, kernels.Assigned(keys), stage.name)

    def _combined(self, rows: Rows, keys: tuple[str, ...]) -> Rows:
        kernel = kernels.Passing(kernels.Combined(keys), schema_of(rows.node))
        whole = rows.whole_groups or self._mode == "scan"
        return replace(rows, node=self._map(kernel, rows), whole_groups=whole)

    def _stepped(self, expr: Expr) -> Rows:
        steps = Steps(expr, self._is_unshuffled, self._constant)
        given, own = self.rows(steps.start), Layout(expr._meta)
        given.require(())
        if steps.only_selects and set(own.fields) <= set(steps.layouts[steps.start._name].fields):
            return replace(given, known=given.known.intersection(own.fields))
        given.require(steps.reads(()))
        reasons = _unknown_fields(steps, given)
        known = [name for name in own.fields if name not in reasons]
        schema = _schema(own, known, given, steps.layouts[steps.start._name])
        varying = (name for name in own.fields if fixed_width(own.dtypes[name]) is None)
        return replace(
            given,
            node=self._map(kernels.Declared("step", kernels.InPandas(steps), schema), given),
            known=frozenset(known),
            reasons=reasons,
            widths={name: _width_after(steps, name, given.widths) for name in varying},
            doubt=given.doubt or ("" if steps.is_certain else _IN_PANDAS),
            source=None,
        )

    def _constant(self, expr: Expr) -> Any:
        if expr._name not in self._constants:
            (key,) = partitions_of(expr)
            self._constants[expr._name] = Graph(expr).run(self._reading.executor, [key])[0][key]
        return self._constants[expr._name]

    def _merged(self, merge: Expr) -> Rows:
        pairs, sides = pairs_of(merge), []
        for side, keys in zip(SIDES, (pairs.left_on, pairs.right_on), strict=True):
            stage = self._job.stages.get((merge._name, side))
            sides.append(self._arrived(stage) if stage else self.rows(getattr(merge, side), keys))
            sides[-1].require(keys)
        self.sides[merge._name] = sides
        columns, types, widths = {}, {}, {}
        for name, origins in pairs.columns.items():
            used = [(rows, origin) for rows, origin in zip(sides, origins, strict=True) if origin]
            widths[name] = max(rows.widths.get(origin, USUAL_WIDTH) for rows, origin in used)
            if all(origin in rows.known for rows, origin in used):
                kinds = [schema_of(rows.node).field(origin).type for rows, origin in used]
                columns[name], types[name] = origins, common_type(kinds[0], kinds[-1]) or kinds[0]
        schema = pa.schema(types) if types else _NOTHING
        kernel = kernels.Declared("merge", replace(pairs, columns=columns), schema)
        doubt = sides[0].doubt or sides[1].doubt
        if any(map(Layout(merge.left._meta).is_opaque, pairs.left_on)):
            doubt = doubt or "its keys are Python objects, which were compared as text"
        return Rows(self._map(kernel, *sides), frozenset(columns), widths, doubt)

    def _reduced(self, expr: Expr, reduction: Reduction) -> Rows:
        given, keys = self.rows(reduction.frame, reduction.keys), reduction.keys
        given.require(keys)
        if isinstance(expr, _reductions.TreeReduce):
            if given.source is not None and is_combiner(reduction.frame):
                given = self._combined(given, keys)
            given = self._moved(given, Gather())
        before, own = Layout(reduction.frame._meta), Layout(expr._meta)
        computable = not any(before.is_opaque(n) for n in before.columns if n not in keys)
        has_values = given.known >= set(before.columns) and (
            reduction.picks or (computable and given.whole_groups)
        )
        reduce = (before, reduction.reduce, own) if reduction.reduce and has_values else None
        known = tuple(dict.fromkeys([*keys, *(own.columns if reduce else ())]))
        behaviour = Groups(keys) if reduction.picks else kernels.Reduces(keys)
        kernel = kernels.Grouping(behaviour, _schema(own, known, given, before), reduce)
        node, doubt = self._map(kernel, given), given.doubt or _IN_PANDAS
        return Rows(node, frozenset(known), given.widths, doubt, whole_groups=given.whole_groups)

    def _repartitioned(self, expr: Expr) -> Rows:
        given, index = self.rows(expr.frame), Layout(expr._meta).index
        given.require(())
        router: Router
        if type(expr) is _repartition.RepartitionDivisions:
            given.require(index)
            router = kernels.ByDivisions(index[0], expr.divisions)
        elif type(expr) is _repartition.RepartitionToFewer:
            runs = enumerate(np.diff(expr._partitions_boundaries))
            router = kernels.Renumbered([range(i, i + 1) for i, n in runs for _ in range(n)])
        elif type(expr) is _repartition.RepartitionToMore:
            starts = np.cumsum([0, *expr._nsplits]).tolist()
            router = kernels.Renumbered([range(*ends) for ends in pairwise(starts)])
        else:
            raise _unknown_expression(expr)
        return replace(self._moved(given, router), doubt=given.doubt or _IN_PANDAS, source=None)

    def _stacked(self, expr: Expr) -> Rows:
        pieces, first = [], 0
        for frame in expr._frames:
            self.rows(frame).require(())
            targets = [range(first + i, first + i + 1) for i in range(frame.npartitions)]
            pieces.append(self._moved(self.rows(frame), kernels.Renumbered(targets)))
            first += frame.npartitions
        own = Layout(expr._meta)
        known = [name for name in own.fields if all(name in each.known for each in pieces)]
        if not known:
            raise Unknown("the frames of its concat have no column in common")
        schema = _schema(own, known, pieces[0], Layout(expr._frames[0]._meta))
        node = self._map(kernels.Passing(Concatenates(), schema), *pieces)
        widths = {name: width for each in pieces for name, width in each.widths.items()}
        return Rows(node, frozenset(known), widths, max(x.doubt for x in pieces) or _IN_PANDAS)


def sent_fields(stage: Stage) -> tuple[str, ...]:
    """The fields that a partition holds of a stage's rows."""
    return tuple(name for name in Layout(stage.sender._meta).fields if name != DESTINATION)


def _schema(own: Layout, fields: Sequence[str], given: Rows, before: Layout) -> pa.Schema:
    """A field that passes through keeps its true type, which `meta` may have wrong."""
    types = schema_of(given.node)

    def kind(name: str) -> pa.DataType:
        same = (
            name in given.known
            and name in before.fields
            and before.dtypes[name] == own.dtypes[name]
        )
        return types.field(name).type if same else own.arrow_type(name)

    return pa.schema((name, kind(name)) for name in fields) if fields else _NOTHING


def _unknown_fields(steps: Steps, given: Rows) -> dict[str, str]:
    """The fields of the result whose values cannot be found, each with the reason."""

    def reason(fields: Sequence[str]) -> str | None:
        try:
            given.require(steps.reads(fields))
        except Unknown as error:
            return str(error)
        return None

    layout = steps.layouts[steps.result._name]
    suspects = layout.fields if reason(layout.columns) else layout.index
    return {name: why for name in suspects if (why := reason([name]))}


def _width_after(steps: Steps, name: str, widths: Mapping[str, float]) -> float:
    """That of the field with this name, or else of those that it is made from."""
    if name in widths:
        return widths[name]
    try:
        origins = steps.reads([name]) - steps.reads([])
    except Unknown:
        return USUAL_WIDTH
    return max((widths[each] for each in origins if each in widths), default=USUAL_WIDTH)


def _follows_combiner(frame: Expr) -> bool:
    """Whether a shuffle's rows come straight from a combiner."""
    while is_step(frame) or isinstance(frame, _repartition.RepartitionToFewer):
        frame = frame.dependencies()[0] if frame.dependencies() else None
        if frame is None:
            return False
    return is_combiner(frame)


def _unknown_expression(expr: Expr) -> Unknown:
    return Unknown(f"it follows Dask's {type(expr).__name__}, which mpcflow cannot predict")
