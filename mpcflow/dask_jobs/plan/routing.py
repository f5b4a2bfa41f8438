"""The rows that a shuffle sends, with their keys and the partitions that Dask assigns them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dask.dataframe.dask_expr._expr import Assign, Blockwise, Filter, Projection
from dask.dataframe.dask_expr._merge import create_assign_index_merge_transfer
from dask.dataframe.dask_expr._repartition import RepartitionToFewer
from dask.dataframe.dask_expr._shuffle import AssignPartitioningIndex

from mpcflow.dask_jobs.frames import Layout
from mpcflow.dask_jobs.plan.expressions import DESTINATION, Expr, is_expr, listed


@dataclass(frozen=True, eq=False)
class Routed:
    """`frame` has a column of destinations. `keys` names its key fields as the user knows them."""

    frame: Expr
    keys: dict[str, str]
    ranged: bool = False


class MergeDestination(Blockwise):
    """Adds the destinations that a P2P merge assigns within its own tasks."""

    _parameters = ("frame", "on", "parts", "on_index")

    @cached_property
    def _meta(self) -> Any:
        return self.frame._meta.assign(**{DESTINATION: 0})

    @staticmethod
    def operation(frame: Any, on: Any, parts: int, on_index: bool) -> Any:
        # Dask's function hashes and then sends. This copy of it hands the rows back instead.
        transfer = create_assign_index_merge_transfer()
        cells = dict(zip(transfer.__code__.co_freevars, transfer.__closure__ or (), strict=True))
        if "merge_transfer" not in cells:
            raise AttributeError("its P2P merge sends rows in another way")
        cells["merge_transfer"].cell_contents = lambda assigned, *_: assigned
        return transfer(frame, on, DESTINATION, parts, None, 0, on_index)


def routed_for_merge(merge: Expr, side: str) -> Routed:
    """One side of a P2P merge."""
    frame, on_index = getattr(merge, side), getattr(merge, f"{side}_index")
    on = getattr(merge, f"shuffle_{side}_on")
    assigned = MergeDestination(frame, on, merge.npartitions, on_index)
    assigned.operation(frame._meta, on, 1, on_index)  # a Dask that does not fit fails here
    layout = Layout(assigned._meta)
    keys = layout.index if on_index else layout.fields_of(listed(on))
    return Routed(assigned, {key: key for key in keys})


def routed_for_shuffle(shuffle: Expr) -> Routed:
    """Dask's optimizer may have put filters behind the assignment, and dropped the keys."""
    later, assignment = [], shuffle.frame
    while isinstance(assignment, Projection | Filter | RepartitionToFewer):
        if isinstance(assignment, RepartitionToFewer):  # which changes no row's destination
            return routed_for_shuffle(shuffle.substitute(assignment, assignment.frame))
        later.append(assignment)
        assignment = assignment.frame
    routed = _with_keys(assignment)
    if routed is None:
        return Routed(shuffle.frame, {})
    frame, layout = routed.frame, Layout(routed.frame._meta)
    labels = [layout.labels[key] for key in routed.keys if key in layout.columns]
    for step in reversed(later):
        if isinstance(step, Projection):
            frame = Projection(frame, list(dict.fromkeys([*step.columns, *labels])))
        else:
            frame = Filter(frame, step.predicate)
    return Routed(frame, routed.keys, routed.ranged)


def _with_keys(assignment: Expr) -> Routed | None:
    if isinstance(assignment, Assign) and DESTINATION in assignment.keys:
        ranges = dict(zip(assignment.keys, assignment.vals, strict=True))[DESTINATION]
        return _computed_keys(assignment, [ranges.frame], ranged=True)
    if not isinstance(assignment, AssignPartitioningIndex):
        return None
    on, layout = assignment.partitioning_index, Layout(assignment._meta)
    if is_expr(on):
        return _computed_keys(assignment, [on] if on.ndim == 1 else [on[c] for c in on.columns])
    keys = layout.index if assignment.index_shuffle else layout.fields_of(listed(on))
    return Routed(assignment, {key: _as_written(assignment.frame, key) for key in keys})


def _computed_keys(assignment: Expr, keys: list[Expr], *, ranged: bool = False) -> Routed:
    names = {f"_key_{i}": str(key._meta.name or "key") for i, key in enumerate(keys)}
    pairs = (each for pair in zip(names, keys, strict=True) for each in pair)
    return Routed(Assign(assignment, *pairs), names, ranged)


def _as_written(frame: Expr, key: str) -> str:
    """Dask copies a key that is no column into one with a name of its own."""
    if key.startswith(("_by_", DESTINATION)) and isinstance(frame, Assign) and key in frame.keys:
        return str(frame.vals[frame.keys.index(key)]._meta.name or "key")
    return key
