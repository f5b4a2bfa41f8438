"""The steps of Dask's groupbys and `drop_duplicates` that give one row for each key."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd
from dask.dataframe.dask_expr import _expr, _groupby, _reductions

from mpcflow.dask_jobs.frames import Layout
from mpcflow.dask_jobs.plan.expressions import Expr, is_expr, listed
from mpcflow.predict.sketch.sketch import Unknown

# Each partition is first combined to a row for each group.
_COMBINED = (
    _groupby.Count,
    _groupby.DecomposableGroupbyAggregation,
    _groupby.First,
    _groupby.IdxMin,
    _groupby.Last,
    _groupby.Max,
    _groupby.Mean,
    _groupby.Min,
    _groupby.Prod,
    _groupby.Size,
    _groupby.Sum,
    _groupby.Var,
    _reductions.ValueCounts,
)
# Only the last step gives a row for each group.
_UNCOMBINED = (_groupby.HolisticGroupbyAggregation, _groupby.NUnique, _groupby.Unique)


@dataclass(frozen=True, eq=False)
class Reduction:
    """A row for each value of the fields `keys` in `frame`. They have the same names in the result.

    `reduce` makes it of one partition, if more than the keys can be known. If it `picks`, a group's
    row is one of its own.
    """

    frame: Expr
    keys: tuple[str, ...]
    reduce: Callable[[Any], Any] | None
    picks: bool = False


def reduction_of(expr: Expr) -> Reduction | None:
    """What `expr` does, if it is a known step that groups."""
    if isinstance(expr, _expr.DropDuplicatesBlockwise):
        return _distinct(expr, None)
    if isinstance(expr, _groupby.GroupByUDFBlockwise):
        is_median = _function_of(expr) is _groupby._median_groupby_aggregate
        return _by_groups(expr, expr.by, expr.dropna, expr.observed) if is_median else None
    if not isinstance(expr, _reductions.Chunk | _reductions.TreeReduce):
        return None
    is_last = isinstance(expr, _reductions.Aggregate | _reductions.TreeReduce)
    options = (expr.aggregate_kwargs if is_last else expr.chunk_kwargs) or {}
    if issubclass(expr.kind, _reductions.Unique):
        return _distinct(expr, options.get("subset"))
    if is_last and issubclass(expr.kind, (*_COMBINED, *_UNCOMBINED)):
        keys = Layout(expr.frame._meta).index
        return (
            Reduction(expr.frame, keys, _task_of(expr))
            if keys == Layout(expr._meta).index
            else None
        )
    if issubclass(expr.kind, _groupby.NUnique):  # its combiner keeps each distinct value
        groups = _by_groups(expr, expr.by, options.get("dropna"), options.get("observed"))
        return Reduction(groups.frame, (*groups.keys, *Layout(expr._meta).columns), None)
    if not issubclass(expr.kind, _COMBINED):
        return None
    by = expr.by if isinstance(expr, _groupby.GroupByChunk) else [expr.frame]
    return _by_groups(expr, by, options.get("dropna"), options.get("observed"))


def is_combiner(expr: Expr) -> bool:
    """Whether `expr` leaves one row for each key in each partition, ahead of a shuffle."""
    is_first = isinstance(expr, _reductions.Chunk) and not isinstance(expr, _reductions.Aggregate)
    return is_first and issubclass(expr.kind, (*_COMBINED, _reductions.Unique))


def keeps_rows(expr: Expr) -> bool:
    """Whether `expr` is a `transform` or its like, which gives a row for each row."""
    kept = _groupby.groupby_slice_transform, _groupby.groupby_slice_shift
    return isinstance(expr, _groupby.GroupByUDFBlockwise) and _function_of(expr) in kept


def _function_of(expr: Expr) -> Any:
    return getattr(expr.dask_func, "func", expr.dask_func)


def _distinct(expr: Expr, subset: Any) -> Reduction | None:
    layout = Layout(expr.frame._meta)
    keys = (
        layout.fields_of(listed(subset)) if subset is not None else layout.columns or layout.index
    )
    if not keys or not set(keys) <= set(Layout(expr._meta).fields):
        return None
    return Reduction(expr.frame, keys, _task_of(expr), picks=True)


def _by_groups(expr: Expr, by: list[Any], dropna: Any, observed: Any) -> Reduction:
    """The keys become the index. Those that are not yet fields of that name are made so."""
    frame, own = expr.frame, Layout(expr._meta)
    keys, layout = own.index, Layout(frame._meta)
    if observed is False and any(isinstance(own.dtypes[k], pd.CategoricalDtype) for k in keys):
        raise Unknown("its groupby has observed=False, and gives groups that have no rows")
    if len(by) != len(keys) or not all(is_expr(each) or layout.fields_of([each]) for each in by):
        raise Unknown("the keys of its groupby are not columns")
    reduce = None if any(map(is_expr, by)) else _task_of(expr)
    frame = _expr.ToFrame(frame) if frame.ndim == 1 else frame
    for key, each in zip(keys, by, strict=True):
        frame = _expr.Assign(frame, key, each) if is_expr(each) else frame
    layout = Layout(frame._meta)
    columns = [layout.labels[key] for key in keys if key in layout.columns]
    if columns and dropna is not False:
        frame = _expr.DropnaFrame(frame, subset=columns)
    return Reduction(frame, keys, reduce if expr.frame.ndim == 2 else None)


def _task_of(expr: Expr) -> Callable[[Any], Any]:
    if isinstance(expr, _reductions.TreeReduce):
        return lambda frame: expr.aggregate([frame], **(expr.aggregate_kwargs or {}))
    return lambda frame: expr._task((expr._name, 0), 0)({(expr.frame._name, 0): frame})
