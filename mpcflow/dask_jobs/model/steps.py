"""Row-wise steps behind a shuffle or a merge. Dask's own tasks are run on a sketch's rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.dask_expr import _expr, _shuffle
from dask.dataframe.partitionquantiles import process_val_weights
from dask.dataframe.shuffle import set_partitions_pre
from dask.dataframe.utils import meta_nonempty
from dask.utils import funcname

from mpcflow.base.user_code import summary
from mpcflow.dask_jobs.frames import Layout
from mpcflow.dask_jobs.model.lineage import fields_read
from mpcflow.dask_jobs.plan.expressions import Expr, inputs_first
from mpcflow.dask_jobs.plan.lowering import Quantiles
from mpcflow.dask_jobs.plan.routing import MergeDestination
from mpcflow.predict.sketch.sketch import Unknown

_SORTS = (_shuffle.SortIndexBlockwise, _shuffle.SortValuesBlockwise)
_KEEP_ROWS = (
    *_SORTS,
    _expr.Elemwise,
    _expr.UFuncElemwise,
    _shuffle._SetIndexPost,
    _shuffle._SetPartitionsPreSetIndex,
    _shuffle.AssignPartitioningIndex,
    _shuffle.SetIndexBlockwise,
    MergeDestination,
    Quantiles,
)
_PICK_ROWS = (
    _expr.DropnaFrame,
    _expr.DropnaSeries,
    _expr.ExplodeSeries,
    _expr.Filter,
    _expr.MapPartitions,
    _expr.Query,
    _expr.Sample,
)
_PROBE_ROWS = 2000

# A frame, and for each of its rows the row of the input that it comes from.
_Traced = tuple[Any, np.ndarray]


def is_step(expr: Expr) -> bool:
    """Whether each row of `expr` comes from one row of its input, or may: functions are tried."""
    if isinstance(expr, _expr.MapPartitions) and expr._has_partition_info:
        return False
    return isinstance(expr, (*_KEEP_ROWS, *_PICK_ROWS)) and has_rows(expr)


def has_rows(expr: Expr) -> bool:
    return expr.ndim > 0 and isinstance(expr._meta, pd.DataFrame | pd.Series | pd.Index)


class Steps:
    """The steps that make `result` of `start`, the nearest expression that is no step.

    Operands that are `unshuffled` scalars, such as the list of an `isin`, are found by `compute`.
    """

    def __init__(
        self, result: Expr, unshuffled: Callable[[Expr], bool], compute: Callable[[Expr], Any]
    ) -> None:
        self.result, self._unshuffled, self._compute = result, unshuffled, compute
        self._chain, self.start = [], result
        while is_step(self.start):
            self._chain.append(self.start)
            self.start = self._main_input(self.start)
        self._exprs = inputs_first(result, lambda x: x.dependencies() if self._is_own(x) else ())
        self.layouts = {x._name: Layout(x._meta) for x in self._exprs if has_rows(x)}

    def _is_own(self, expr: Expr) -> bool:
        return is_step(expr) and not self._unshuffled(expr)

    def _main_input(self, expr: Expr) -> Expr:
        inputs = [each for each in expr.dependencies() if not self._unshuffled(each)]
        return next(filter(has_rows, inputs), inputs[0])

    @cached_property
    def keeps_count(self) -> bool:
        return all(isinstance(expr, _KEEP_ROWS) for expr in self._chain)

    @property
    def is_certain(self) -> bool:
        """Whether the rows are just those of `start`. Aligning with another frame may add some."""
        others = (x for x in self._exprs if has_rows(x) and not self._is_own(x))
        return self.keeps_count and all(each._name == self.start._name for each in others)

    @property
    def only_selects(self) -> bool:
        return all(isinstance(expr, _expr.Projection) for expr in self._chain)

    def reads(self, wanted: Collection[str]) -> set[str]:
        """The fields of `start` that decide the rows and their `wanted` fields."""
        if not wanted and self.keeps_count:
            return set()
        return self._needs(wanted)[self.start._name]

    def _needs(self, wanted: Collection[str]) -> dict[str, set[str]]:
        needs = {self.result._name: set(wanted)}
        for expr in reversed(self._exprs):
            if expr._name in needs and self._is_own(expr):
                for each, fields in fields_read(expr, needs[expr._name], self.layouts):
                    needs.setdefault(each._name, set()).update(fields)
        return needs

    def apply(self, table: pa.Table, weights: np.ndarray, wanted: Collection[str]) -> _Traced:
        """The `wanted` fields of the result, for rows of `start` that stand for `weights` rows."""
        needs = self._needs(wanted)
        try:
            frame = self.layouts[self.start._name].to_pandas(table)
            done: dict[str, _Traced] = {self.start._name: (frame, np.arange(len(weights)))}
            for expr in self._exprs:
                if expr._name in needs and self._is_own(expr):
                    done[expr._name] = self._step(expr, done, needs, weights)
            frame, rows = done[self.result._name]
            return self.layouts[self.result._name].to_arrow(frame, wanted), rows
        except Unknown:
            raise
        except Exception as error:  # made-up rows can fail where true ones will not
            raise Unknown(f"a try on a sample failed: {summary(error)}") from None

    def _step(
        self, expr: Expr, done: Mapping[str, _Traced], needs: Collection[str], weights: np.ndarray
    ) -> _Traced:
        main = self._main_input(expr)
        if main._name not in done:
            raise Unknown("it combines the columns of several frames")
        frame, rows = done[main._name]
        if isinstance(expr, _SORTS):  # a partition's order decides no load
            return frame, rows
        if isinstance(expr, Quantiles):
            return _by_quantiles(frame, weights[rows], expr.parts, expr.ascending), rows
        operands = dict(self._operands(expr, done, needs, frame, rows))

        def run(given: Any) -> Any:
            return expr._task((expr._name, 0), 0)(operands | {(main._name, 0): given})

        if isinstance(expr, _KEEP_ROWS):
            return run(frame), rows
        if isinstance(expr, _expr.Filter):
            numbers = pd.Series(rows, frame if isinstance(frame, pd.Index) else frame.index)
            return run(frame), run(numbers).to_numpy()
        if isinstance(expr, _expr.MapPartitions) and not _is_row_wise(run, frame):
            raise Unknown(
                f'"{funcname(expr.func)}" works on whole partitions, so only a run can tell'
            )
        result, picked = run(frame), run(frame.reset_index(drop=True)).index.to_numpy()
        if len(result) != len(picked):
            raise Unknown("its rows depend on the index")
        return result, rows[picked]

    def _operands(
        self,
        expr: Expr,
        done: Mapping[str, _Traced],
        needs: Collection[str],
        frame: Any,
        rows: np.ndarray,
    ) -> Iterator[tuple[tuple[str, int], Any]]:
        for each in expr.dependencies():
            if each._name in done and np.array_equal(done[each._name][1], rows):
                value = done[each._name][0]
            elif self._unshuffled(each) and not each.ndim:
                value = self._compute(each)
            elif each._name in needs:
                raise Unknown("it combines the columns of several frames, or needs their totals")
            else:  # a column that nothing reads
                example = meta_nonempty(each._meta)
                value = example.take(np.zeros(len(frame), np.intp)).array if each.ndim else example
            yield (each._name, 0), value


def _is_row_wise(run: Callable[[Any], Any], frame: Any) -> bool:
    """Whether a function gives the same for some rows alone as beside others and their copies."""
    some = frame.take(np.arange(0, len(frame), max(1, len(frame) // _PROBE_ROWS)))
    half = len(some) // 2
    doubled = pd.concat([some, some], ignore_index=True)
    pieces = doubled.iloc[:half], doubled.iloc[half : len(some)], doubled.iloc[len(some) :]
    apart = pd.concat([run(piece.copy()) for piece in pieces])
    together = run(doubled.copy())
    same = apart.sort_index(kind="stable").equals(together.sort_index(kind="stable"))
    return same and bool(together.index.isin(doubled.index).all())


def _by_quantiles(keys: pd.Series, weights: np.ndarray, parts: int, ascending: bool) -> pd.Series:
    """Each key's partition, by the divisions that Dask would pick if it knew just these keys."""
    ranks, distinct = pd.factorize(keys, sort=True)
    if not len(distinct):
        return pd.Series(0, keys.index)
    summary = list(range(len(distinct))), np.bincount(ranks + 1, weights)[1:].tolist()
    bounds = list(process_val_weights(summary, parts, (np.dtype(np.int64), None)))
    divisions = pd.Series([*dict.fromkeys(bounds[:-1]), bounds[-1]], dtype=float)
    ranked = pd.Series(np.where(ranks < 0, np.nan, ranks))
    return pd.Series(set_partitions_pre(ranked, divisions, ascending), keys.index)
