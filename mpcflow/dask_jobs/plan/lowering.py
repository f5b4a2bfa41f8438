"""Having Dask plan a job, but without the shuffles and joins that it would run to do so.

To plan a sort, Dask computes quantiles of its input, and with them all that comes before it.
Such steps get stand-ins, which are planned without a look at the data.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

from dask.dataframe.dask_expr._expr import Assign, Blockwise, Projection
from dask.dataframe.dask_expr._expr import Expr as DaskExpr
from dask.dataframe.dask_expr._groupby import GroupbyAggregation
from dask.dataframe.dask_expr._merge_asof import MergeAsof
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr._shuffle import (
    BaseSetIndexSortValues,
    SetIndex,
    SetIndexBlockwise,
    Shuffle,
    SortIndexBlockwise,
    SortValues,
    SortValuesBlockwise,
)

from mpcflow.base.errors import MpcflowError
from mpcflow.base.user_code import summary
from mpcflow.dask_jobs.plan.expressions import DESTINATION, Expr, is_expr, rewritten, unshuffled


class Quantiles(Blockwise):
    """Each value's partition in a sort whose divisions Dask has yet to compute."""

    _parameters = ("frame", "parts", "ascending")

    @cached_property
    def _meta(self) -> Any:
        return self.frame._meta._constructor([], dtype="int64")


class Unplanned(DaskExpr):
    """Stands for a step of which not even the number of partitions is known before it runs."""

    _parameters = ("meta", "what", "token")

    @property
    def _meta(self) -> Any:
        return self.operand("meta")

    def _divisions(self) -> tuple[None, ...]:
        return (None,) * (max(each.npartitions for each in self.dependencies()) + 1)


class _LateSortValues(SortValues):
    def _divisions(self) -> tuple[None, ...]:
        return (None,) * (self._npartitions_input + 1)

    def _lower(self) -> Expr:
        frame = self.frame
        if frame.npartitions > 1:
            key = frame[self.by[0]]
            frame = _by_quantiles(self, frame, key, self._divisions_ascending, self.ignore_index)
        return SortValuesBlockwise(frame, self.sort_function, self.sort_function_kwargs)


class _LateSetIndex(SetIndex):
    def _divisions(self) -> tuple[None, ...]:
        return (None,) * (self._npartitions_input + 1)

    def _lower(self) -> Expr:
        if self._npartitions_input == 1:
            return super()._lower()
        frame, label = self.frame, self._other
        if is_expr(label):
            frame, label = Assign(frame, "_index", label), "_index"
        frame = _by_quantiles(self, frame, self.other, True, True)
        indexed = SetIndexBlockwise(frame, label, self.drop or is_expr(self._other), None)
        return SortIndexBlockwise(indexed)


def _by_quantiles(sort: Expr, frame: Expr, key: Expr, ascending: bool, ignore_index: bool) -> Expr:
    parts = sort._npartitions_input
    assigned = Assign(frame, DESTINATION, Quantiles(key, parts, ascending))
    shuffled = Shuffle(assigned, DESTINATION, parts, ignore_index, sort.shuffle_method)
    return Projection(shuffled, frame.columns)


_LATE = {SortValues: _LateSortValues, SetIndex: _LateSetIndex}


def with_stand_ins(root: Expr, *, may_scan: bool) -> Expr:
    """The job as written, but safe to optimize. If it `may_scan`, Dask may still read sources."""

    def may_compute(expr: Expr) -> bool:
        if not may_scan:
            return False
        inputs = expr.dependencies()
        if any(isinstance(x, BaseSetIndexSortValues) for each in inputs for x in each.walk()):
            return False
        return all((low := lowered(each))._name in unshuffled(low) for each in inputs)

    def stand_in(expr: Expr) -> Expr:
        if type(expr) in _LATE and getattr(expr, "user_divisions", None) is None:
            return expr if may_compute(expr) else _LATE[type(expr)](*expr.operands)
        if (what := _computes_to_plan(expr)) and not may_compute(expr):
            return Unplanned(expr._meta, what, expr._name, *expr.dependencies())
        return expr

    return rewritten(root, stand_in)


def _computes_to_plan(expr: Expr) -> str | None:
    if type(expr) is Repartition and expr.partition_size is not None:
        return "repartition(partition_size=)"
    if isinstance(expr, MergeAsof):
        return "merge_asof"
    if isinstance(expr, GroupbyAggregation) and expr.sort and not expr._is_decomposable:
        return "a sorted groupby with a median"
    return None


def lowered(root: Expr) -> Expr:
    """The plan that `persist` or a write would run, with its steps not yet fused."""
    try:
        return root.optimize(fuse=False)
    except Exception as error:  # a sort's divisions are computed with the job's own code
        raise MpcflowError(f"Dask cannot plan the job: {summary(error)}") from error
