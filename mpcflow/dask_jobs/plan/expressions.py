"""Walking Dask's expressions, and telling those that may be computed from those that may not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dask.dataframe.dask_expr import _concat, _cumulative, _expr, _groupby, _merge, _quantile
from dask.dataframe.dask_expr._reductions import TreeReduce
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr.io.io import IO

Expr = Any

# The column in which Dask notes the partition that each row goes to.
DESTINATION = "_partitions"

# Besides the blockwise ones, these neither shuffle nor join.
_HARMLESS = (
    IO,
    Repartition,
    TreeReduce,
    _concat.StackPartition,
    _cumulative.CumulativeFinalize,
    _expr._DelayedExpr,
    _expr.CreateOverlappingPartitions,
    _expr.DelayedsExpr,
    _expr.Lengths,
    _expr.Literal,
    _expr.Partitions,
    _expr.ResolveOverlappingDivisions,
    _groupby.GroupByCumulativeFinalizer,
    _quantile.SeriesQuantile,
)


def inputs_first(
    root: Expr, inputs: Callable[[Expr], Sequence[Expr]] = lambda expr: expr.dependencies()
) -> list[Expr]:
    """`root` and all that it depends on, each once. A long job needs no deep stack."""
    order: list[Expr] = []
    seen: set[str] = set()
    stack = [(root, False)]
    while stack:
        expr, ready = stack.pop()
        if ready:
            order.append(expr)
        elif expr._name not in seen:
            seen.add(expr._name)
            stack.append((expr, True))
            stack.extend((each, False) for each in reversed(inputs(expr)))
    return order


def rewritten(root: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """`root` rebuilt inputs first, with each expression put to `rule`."""
    done: dict[str, Expr] = {}
    for expr in inputs_first(root):
        changed = any(done[each._name]._name != each._name for each in expr.dependencies())
        operands = (done.get(x._name, x) if is_expr(x) else x for x in expr.operands)
        done[expr._name] = rule(type(expr)(*operands) if changed else expr)
    return done[root._name]


def unshuffled(root: Expr) -> set[str]:
    """The names of the lowered expressions that Dask can compute with no shuffle and no join."""
    found: set[str] = set()
    for expr in inputs_first(root):
        joins_or_groups = isinstance(expr, _merge.Merge) or is_grouping_tree(expr)
        harmless = isinstance(expr, (_expr.Blockwise, *_HARMLESS)) and not joins_or_groups
        if harmless and all(each._name in found for each in expr.dependencies()):
            found.add(expr._name)
    return found


def is_grouping_tree(expr: Expr) -> bool:
    """Whether `expr` gathers the groups of a `groupby` in one partition, however many there are."""
    return isinstance(expr, TreeReduce) and issubclass(expr.kind, _groupby.GroupByBase)


def readers_of(root: Expr) -> list[Expr]:
    """The expressions that bring in the rows of `root`."""
    found = inputs_first(root, lambda expr: () if isinstance(expr, IO) else expr.dependencies())
    return [expr for expr in found if isinstance(expr, IO) and expr.ndim]


def is_expr(value: object) -> bool:
    return isinstance(value, _expr.Expr)


def listed(labels: Any) -> list[Any]:
    """One label or a list of them, as a list. A tuple is one label."""
    return [] if labels is None else list(labels) if isinstance(labels, list) else [labels]
