"""The analyzer's loads for a job's partitions, in the bytes of pandas."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mpcflow.base.errors import MpcflowError
from mpcflow.base.limits import MAX_SERVERS
from mpcflow.dask_jobs.frames import Layout, fixed_width
from mpcflow.dask_jobs.model.merges import key_fields
from mpcflow.dask_jobs.model.rows import Rows
from mpcflow.dask_jobs.model.source import Reading
from mpcflow.dask_jobs.model.translation import Translation, sent_fields
from mpcflow.dask_jobs.plan.expressions import Expr, is_grouping_tree
from mpcflow.dask_jobs.plan.job import SIDES, Job, Operator, Stage
from mpcflow.dask_jobs.plan.lowering import lowered, with_stand_ins
from mpcflow.physical.nodes import Shuffle
from mpcflow.predict.analyzer import Analyzer
from mpcflow.predict.forecast import Forecast, HeavyKey, Load, whole_numbers
from mpcflow.predict.graph import Unpredictable
from mpcflow.predict.passes.footprint import TooLargeToRead
from mpcflow.predict.passes.scan import Scanner
from mpcflow.predict.rules.rule import USUAL_WIDTH
from mpcflow.predict.totals import peak, summed

# How far off a figure may be for a doubt that the analyzer does not know of.
_SLACK = 1.25
# pandas holds what it receives in pieces and then in one, and a merge has two indexers.
_COPIES, _INDEXER_BYTES = 2, 16


@dataclass(frozen=True)
class Side:
    """A merge's input: its bytes, and its rows with a null in each key column, where known."""

    bytes: float | None
    nulls: Sequence[int]


@dataclass(frozen=True)
class Work:
    """What each partition of an operator `receives`, and for a merge or a tree what it `gives`."""

    operator: Operator
    receives: Sequence[Load]
    gives: Load | None
    sides: Sequence[Side] = ()

    @property
    def loads(self) -> list[Load]:
        """Those that have figures."""
        loads = [*self.receives, *([self.gives] if self.gives else [])]
        return [load for load in loads if load.basis in ("exact", "estimate")]

    @property
    def is_known(self) -> bool:
        return len(self.loads) == len(self.receives) + bool(self.gives)

    @cached_property
    def rows(self) -> np.ndarray:
        """That each partition receives and gives."""
        total = summed(self.loads, "rows")
        assert total is not None
        return total

    @cached_property
    def need(self) -> np.ndarray:
        """About the bytes that each partition's task holds at once."""
        held = []
        for load in self.loads:
            assert load.rows is not None and load.bytes is not None
            is_merged = load is self.gives and self.operator.kind == "merge"
            indexers = load.rows * float(_INDEXER_BYTES)
            held.append(
                Load(rows=load.bytes + (indexers if is_merged else load.bytes * (_COPIES - 1)))
            )
        total = summed(held, "rows")
        assert total is not None
        return total

    @cached_property
    def top(self) -> tuple[Sequence[str], HeavyKey] | None:
        """The key with the most rows or pairs in the heaviest partition, and its columns."""
        keys = [
            (load.key_columns, key)
            for load in self.receives
            for key in [*load.heavy_keys, *([load.pairing.top] if load.pairing else [])]
            if key is not None and load.key_columns and key.server == self.need.argmax()
        ]
        return max(keys, key=lambda each: each[1].rows, default=None)


class Prediction:
    """The loads of the job that gives `frame`. `written` is that job, safe to look into."""

    def __init__(self, frame: Expr, reading: Reading, mode: str) -> None:
        self.reading, self.mode = reading, mode
        self.written = with_stand_ins(frame, may_scan=mode == "scan")
        self.job = job = Job(lowered(self.written))
        self.p = max(expr.npartitions for expr in job.exprs)
        if self.p > MAX_SERVERS:
            raise MpcflowError(
                f"the job has {self.p:,} partitions, but at most {MAX_SERVERS:,} are supported."
            )
        model = Translation(job, reading, mode)
        result = model.rows(job.root)
        givers = [
            each for each in job.operators if each.kind == "merge" or is_grouping_tree(each.expr)
        ]
        gives = {
            each: model.watched(model.rows(each.expr), f"{each.name} gives") for each in givers
        }
        stages = [rows.node for rows in [*model.stages.values(), *gives.values()]]
        self._forecast = self._analyzed(result, [n for n in stages if isinstance(n, Shuffle)])
        self.stages = {stage: self._of_stage(stage, rows) for stage, rows in model.stages.items()}
        self._drop_harmless_pairings()
        self.output = self._of_result(result, model.stages)
        self.work = [
            Work(
                each,
                [self.stages[stage] for stage in each.stages],
                self._held(each.expr, gives[each], self._found(gives[each]))
                if each in gives
                else None,
                self._sides(each, model.sides.get(each.expr._name, ())),
            )
            for each in job.operators
        ]

    @property
    def input(self) -> Mapping[str, np.ndarray | None]:
        """The rows and bytes of each source, by name."""
        return {name: self.reading.sizes.get(expr) for expr, name in self.job.sources.items()}

    def _analyzed(self, result: Rows, stages: Sequence[Shuffle]) -> Forecast:
        scanner = Scanner(self.reading.executor, self.p, 0)
        try:
            return Analyzer(scanner, self.mode).predict(result.node, stages)
        except TooLargeToRead:  # the sources' samples are there already
            self.mode = "sample"
            return Analyzer(scanner, self.mode).predict(result.node, stages)

    def _found(self, rows: Rows) -> Load:
        if isinstance(rows.node, Unpredictable):
            return Load(why=rows.node.why)
        assert isinstance(rows.node, Shuffle)
        return self._forecast.stages[rows.node.name]

    def _of_stage(self, stage: Stage, rows: Rows) -> Load:
        width = _width(stage.sender, sent_fields(stage), rows)
        load = _fitted(self._found(rows), stage.receiver.npartitions, width, rows.doubt)
        if stage.routed and rows.source and load.bytes is not None:
            load = replace(load, bytes=whole_numbers(rows.source.sent))
        return replace(load, key_columns=stage.keys if load.key_columns else ())

    def _drop_harmless_pairings(self) -> None:
        """A key that makes about as many pairs as it has rows is told of as a heavy key."""
        for operator in self.job.operators:
            loads = {stage: self.stages[stage] for stage in operator.stages}
            received = peak([loads.values()]) or 0
            for stage, load in loads.items():
                if load.pairing and load.pairing.top and load.pairing.top.rows < _SLACK * received:
                    self.stages[stage] = replace(load, pairing=None)

    def _of_result(self, result: Rows, stages: Mapping[Stage, Rows]) -> Load:
        root = self.job.root
        if not root.ndim:
            return Load("exact", np.ones(1, np.int64), "estimate", np.full(1, 8))
        if isinstance(result.node, Unpredictable):
            return Load(why=result.node.why)
        load = self._held(root, result, self._forecast.output)
        names = next((s.keys for s, rows in stages.items() if rows.node is result.node), None)
        return replace(load, key_columns=names or load.key_columns, pairing=None)

    def _held(self, expr: Expr, rows: Rows, load: Load) -> Load:
        layout = Layout(expr._meta)
        fields = [*layout.columns, *rows.known.intersection(layout.index)]
        return _fitted(load, expr.npartitions, _width(expr, fields, rows), rows.doubt)

    def _sides(self, merge: Operator, inputs: Sequence[Rows]) -> list[Side]:
        sides = []
        for side, rows in zip(SIDES, inputs, strict=False):
            expr, keys = getattr(merge.expr, side), key_fields(merge.expr, side)
            total = self._forecast.step_rows.get(rows.node.step)
            if isinstance(rows.node, Shuffle):
                total = self._forecast.step_rows.get(rows.node.data.step, total)
            heavy = self._forecast.stages.get(getattr(rows.node, "name", ""), Load()).heavy_keys
            nulls = [
                sum(k.rows for k in heavy if k.key[i : i + 1] == (None,)) for i in range(len(keys))
            ]
            if rows.source is not None:
                nulls = [
                    rows.source.nulls.get(key, seen) for key, seen in zip(keys, nulls, strict=True)
                ]
            sides.append(
                Side(total and total * _width(expr, Layout(expr._meta).columns, rows), nulls)
            )
        return sides


def _width(expr: Expr, fields: Collection[str], rows: Rows) -> float:
    dtypes = Layout(expr._meta).dtypes
    return sum(fixed_width(dtypes[name]) or rows.widths.get(name, USUAL_WIDTH) for name in fields)


def _fitted(load: Load, partitions: int, width: float, doubt: str) -> Load:
    """The analyzer's `load` without the servers that stand for no partition."""
    if load.rows is None or (load.basis == "bound" and doubt):
        return Load(why=load.why)
    rows = load.rows[:partitions]
    if load.basis == "bound":
        return Load("bound", rows, why=load.why)
    if 0 < rows.sum() < load.rows.sum():  # evening out noise has given those some rows
        rows = whole_numbers(rows * (load.rows.sum() / rows.sum()))
    heaviest = int(rows.max())
    load = replace(load, rows=rows, bytes_basis="estimate", bytes=whole_numbers(rows * width))
    if load.basis == "exact" and not doubt:
        return load
    slack = _SLACK if doubt else 1
    low = min(heaviest, heaviest if load.low is None else load.low) / slack
    high = max(heaviest, load.high or 0) * slack
    why, distinct = doubt or load.why, None if doubt else load.distinct_keys
    return replace(
        load, basis="estimate", low=int(low), high=math.ceil(high), why=why, distinct_keys=distinct
    )
