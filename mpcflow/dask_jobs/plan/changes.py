"""Changes that a user could make to a job, each as Dask's code and as the changed expression."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._groupby import GroupByApply, GroupByBase
from dask.dataframe.dask_expr._merge import Merge
from dask.dataframe.dask_expr._reductions import ApplyConcatApply
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr._shuffle import RearrangeByColumn, SetIndex, SortValues

from mpcflow.dask_jobs.plan.expressions import Expr, inputs_first, is_expr, listed
from mpcflow.dask_jobs.plan.job import SIDES, Job, Operator, merge_keys, reduction_kind


@dataclass(frozen=True, eq=False)
class Change:
    """`text` says what to write so that a call gives `expr`."""

    text: str
    expr: Expr


def call_of(operator: Operator, job: Job, written: Expr) -> Expr | None:
    """The expression of the `written` job that Dask has lowered to `operator`, if that is clear."""
    calls = [expr for expr in inputs_first(written) if _is_like(expr, operator)]
    peers = [o for o in job.operators if (o.kind, o.keys) == (operator.kind, operator.keys)]
    return calls[peers.index(operator)] if len(calls) == len(peers) else None


def _is_like(call: Expr, operator: Operator) -> bool:
    if isinstance(call, Merge):
        return (operator.kind, operator.keys) == ("merge", merge_keys(call, "left"))
    if isinstance(call, GroupByApply | ApplyConcatApply):
        kind = reduction_kind(type(call))
        labels = call.by if isinstance(call, GroupByBase) else listed(getattr(call, "subset", None))
    elif isinstance(call, RearrangeByColumn):
        kind, labels = "shuffle", listed(call.partitioning_index)
    elif isinstance(call, SortValues):
        kind, labels = "sort_values", call.by
    elif isinstance(call, SetIndex):
        kind, labels = "set_index", [call._other]
    else:
        return False
    names = {str(label) for label in labels if not is_expr(label)}
    return kind == operator.kind and (not names or not names.isdisjoint(operator.keys))


def broadcast(merge: Expr, partitions: int | None = None) -> Change:
    """Dask broadcasts the side with fewer partitions. The other may be cut into more."""
    more = f", npartitions={partitions}" if partitions else ""
    options = {"broadcast": True} | ({"_npartitions": partitions} if partitions else {})
    return Change(f"broadcast=True{more}", merge.substitute_parameters(options))


def repartitioned(merge: Expr, side: str, partitions: int) -> Change:
    """A side in one partition is broadcast, whatever the other has."""
    changed = merge.substitute_parameters({side: Repartition(getattr(merge, side), partitions)})
    return Change(f".repartition(npartitions={partitions}) on the {side} side", changed)


def with_partitions(call: Expr, partitions: int) -> Iterator[Change]:
    """The call with so many partitions, if it can be told."""
    if isinstance(call, GroupByApply):
        changed = call.substitute_parameters({"frame": Repartition(call.frame, partitions)})
        if not any(map(is_expr, call.by)):
            yield Change(f".repartition(npartitions={partitions}) first", changed)
        return
    for name in ("_npartitions", "npartitions_out", "npartitions", "split_out"):
        if name in call._parameters and getattr(call, "user_divisions", None) is None:
            option = name if name == "split_out" else "npartitions"
            yield Change(f"{option}={partitions}", call.substitute_parameters({name: partitions}))


def without_nulls(call: Expr, keys: tuple[str, ...]) -> Iterator[Change]:
    """The call on only the rows that have keys. An outer side of a merge keeps all its rows."""
    inputs = {"frame": list(keys)}
    if isinstance(call, Merge):
        sides = {"left": ["right"], "right": ["left"], "outer": ["right"]}.get(call.how, SIDES)
        inputs = {side: listed(getattr(call, f"{side}_on")) for side in sides}
    frames = {name: getattr(call, name) for name in inputs}
    if any(
        f.ndim < 2 or not inputs[n] or set(inputs[n]) - set(f.columns) for n, f in frames.items()
    ):
        return
    if isinstance(call, GroupByBase) and any(map(is_expr, call.by)):
        return
    dropped = {n: new_collection(f).dropna(subset=inputs[n]).expr for n, f in frames.items()}
    texts = {name: f".dropna(subset={labels!r})" for name, labels in inputs.items()}
    text = " and ".join(f"{code} on the {name} side" for name, code in texts.items())
    if "frame" in texts or (len(texts) == 2 and len(set(texts.values())) == 1):
        text = f"{next(iter(texts.values()))} {'first' if 'frame' in texts else 'on both sides'}"
    yield Change(text, call.substitute_parameters(dropped))
