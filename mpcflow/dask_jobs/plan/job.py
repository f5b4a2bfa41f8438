"""A job's shuffles and broadcasts as stages, with the operators that they serve."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from dask.dataframe.dask_expr import _expr, _groupby, _merge, _reductions, _shuffle
from dask.dataframe.dask_expr.io.io import IO, FusedIO
from dask.utils import key_split

from mpcflow.dask_jobs.plan.expressions import (
    Expr,
    inputs_first,
    is_grouping_tree,
    listed,
    readers_of,
)
from mpcflow.dask_jobs.plan.lowering import Quantiles, Unplanned
from mpcflow.dask_jobs.plan.routing import Routed, routed_for_merge, routed_for_shuffle

SIDES = ("left", "right")
MERGES = (_merge.BlockwiseMerge, _merge.HashJoinP2P, _merge.BroadcastJoin)
_METHODS = {
    _shuffle.TaskShuffle: "tasks",
    _shuffle.SimpleShuffle: "tasks",
    _shuffle.P2PShuffle: "p2p",
    _shuffle.DiskShuffle: "disk",
    _merge.HashJoinP2P: "p2p",
}
# What Dask puts between a shuffle and the operator that it is for.
_GLUE = (
    _expr.Projection,
    _expr.Filter,
    _expr.Index,
    _expr.RenameFrame,
    _expr.RenameSeries,
    _shuffle.SetIndexBlockwise,
)


@dataclass(eq=False)
class Stage:
    """The rows of `sender` on their way to the partitions of `receiver`.

    That is a shuffle, or a merge that fetches its `side` itself. A broadcast is not `routed`.
    """

    name: str
    sender: Expr
    receiver: Expr
    routed: Routed | None
    side: str | None = None
    round: int = 0

    @property
    def router(self) -> str:
        if self.routed is None:
            return "Broadcast()"
        return f"{'Range' if self.routed.ranged else 'Hash'}({', '.join(self.keys)})"

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(self.routed.keys.values()) if self.routed else ()


@dataclass(eq=False)
class Operator:
    """A call of the user's, of some `kind` such as "merge". `stages` are those that it receives."""

    name: str
    kind: str
    expr: Expr
    keys: tuple[str, ...] = ()
    stages: list[Stage] = field(default_factory=list)

    @property
    def broadcasts(self) -> bool:
        return any(stage.routed is None for stage in self.stages)


class Job:
    """The outline of a lowered plan. `unplanned` says why Dask cannot yet plan some expressions."""

    def __init__(self, root: Expr) -> None:
        self.root, self.exprs = root, inputs_first(root)
        self.operators: list[Operator] = []
        self.stages: dict[tuple[str, str | None], Stage] = {}  # by receiver and side
        self._uses: Counter[str] = Counter()
        claimed = {s._name for e in self.exprs if _kind(e) for _, s in _shuffles_into(e)}
        for expr in self.exprs:
            if kind := _kind(expr):
                self._add(kind, expr, list(_shuffles_into(expr)))
            elif is_shuffle(expr) and expr._name not in claimed:
                self._add("shuffle", expr, [(None, expr)])
        self.sources = _source_names(root)
        self.unplanned = self._unplanned()
        self._number_rounds()

    @property
    def methods(self) -> list[str]:
        """Dask's names for the ways in which it shuffles here."""
        return sorted({_METHODS[type(expr)] for expr in self.exprs if type(expr) in _METHODS})

    @property
    def rounds(self) -> list[list[Stage]]:
        numbers = sorted({stage.round for stage in self.stages.values()})
        return [[s for s in self.stages.values() if s.round == number] for number in numbers]

    def feeders(self, root: Expr) -> list[str]:
        """The nearest stages and sources that `root` is made from."""

        def inputs(expr: Expr) -> list[Expr]:
            if isinstance(expr, IO):
                return []
            sent = {stage.sender._name for stage in self._into(expr)}
            return [each for each in expr.dependencies() if each._name not in sent]

        nearest = inputs_first(root, inputs)
        sources = [self.sources[expr._name] for expr in nearest if expr._name in self.sources]
        return [*sources, *(stage.name for expr in nearest for stage in self._into(expr))]

    def _into(self, expr: Expr) -> list[Stage]:
        places = ((expr._name, side) for side in (None, *SIDES))
        return [self.stages[place] for place in places if place in self.stages]

    def _add(self, kind: str, expr: Expr, shuffles: list[tuple[str | None, Expr]]) -> None:
        if not (shuffles or kind == "merge" or is_grouping_tree(expr)):
            return
        self._uses[kind] += 1
        name = kind if self._uses[kind] == 1 else f"{kind}#{self._uses[kind]}"
        stages: dict[str | None, Stage] = {}
        for side, shuffle in shuffles:
            own = f"{name}.{side}" if side else name
            stage = Stage(own, shuffle.frame, shuffle, routed_for_shuffle(shuffle))
            stages[side] = self.stages.setdefault((shuffle._name, None), stage)
        for stage in _fetched_by(expr, name):
            stages[stage.side] = self.stages[expr._name, stage.side] = stage
        received = list(stages.values())
        if kind == "merge":
            keys = merge_keys(expr, "left")
        else:
            keys = received[0].keys if received else tuple(map(str, expr.frame._meta.index.names))
        self.operators.append(Operator(name, kind, expr, keys, received))

    def _unplanned(self) -> dict[str, str]:
        """How Dask shuffles for an operator depends on the partitions of all its inputs."""
        behind: dict[str, str] = {}
        for expr in self.exprs:
            if why := next(filter(None, (behind.get(e._name) for e in expr.dependencies())), None):
                behind[expr._name] = why
            elif isinstance(expr, Unplanned):
                behind[expr._name] = f"Dask plans {expr.what} only once it has computed its input"
            elif is_shuffle(expr) and any(isinstance(each, Quantiles) for each in expr.walk()):
                behind[expr._name] = "Dask plans it only once it has the divisions of a sort"
        found = {expr._name: behind[expr._name] for expr in self.exprs if type(expr) is Unplanned}
        for operator in self.operators:
            senders = [stage.sender for stage in operator.stages]
            inputs = operator.expr.dependencies() if operator.kind == "merge" else senders
            if why := next(filter(None, (behind.get(each._name) for each in inputs)), None):
                receivers = [operator.expr, *(stage.receiver for stage in operator.stages)]
                found |= {each._name: why for each in receivers}
        return found

    def _number_rounds(self) -> None:
        """A partition needs both sides of a merge at once, so they share a round."""
        after: dict[str, int] = {}
        merges = {each.expr._name: each for each in self.operators if each.kind == "merge"}
        for expr in self.exprs:
            own = self._into(expr)
            rounds = max((after[each._name] for each in expr.dependencies()), default=0)
            after[expr._name] = rounds + bool(own)
            for stage in own:
                stage.round = rounds + 1
            if expr._name in merges and not own:
                for stage in merges[expr._name].stages:
                    stage.round = rounds


def is_shuffle(expr: Expr) -> bool:
    return type(expr) in _METHODS and not isinstance(expr, MERGES)


def merge_keys(merge: Expr, side: str) -> tuple[str, ...]:
    """The names of a side's keys."""
    if getattr(merge, f"{side}_index"):
        return tuple(str(name or "index") for name in getattr(merge, side)._meta.index.names)
    return tuple(map(str, listed(getattr(merge, f"{side}_on"))))


def _kind(expr: Expr) -> str | None:
    """The call that `expr` finishes, if it is one that may shuffle."""
    if type(expr) in MERGES:
        return "merge"
    if isinstance(expr, _groupby.GroupByUDFBlockwise) or is_grouping_tree(expr):
        return "groupby"
    if isinstance(expr, _reductions.Aggregate):
        return reduction_kind(expr.kind)
    if isinstance(expr, _shuffle.SortValuesBlockwise):
        return "sort_values"
    return "set_index" if isinstance(expr, _shuffle.SortIndexBlockwise) else None


def reduction_kind(reduction: type) -> str:
    """The call that makes a reduction of this class."""
    calls = {
        _groupby.GroupByBase: "groupby",
        _reductions.DropDuplicates: "drop_duplicates",
        _reductions.Unique: "unique",
        _reductions.ValueCounts: "value_counts",
    }
    return next((call for kind, call in calls.items() if issubclass(reduction, kind)), "reduction")


def _shuffles_into(expr: Expr) -> Iterator[tuple[str | None, Expr]]:
    if isinstance(expr, _merge.HashJoinP2P) or is_grouping_tree(expr):
        return
    for side in SIDES if isinstance(expr, MERGES) else (None,):
        frame = getattr(expr, side or "frame")
        while isinstance(frame, (*_GLUE, _shuffle._SetIndexPost)):
            frame = frame.frame
        if is_shuffle(frame):
            yield side, frame


def _fetched_by(expr: Expr, name: str) -> Iterator[Stage]:
    """The stages that are part of a merge's own tasks."""
    if isinstance(expr, _merge.HashJoinP2P):
        for side in SIDES:
            routed = routed_for_merge(expr, side)
            yield Stage(f"{name}.{side}", getattr(expr, side), expr, routed, side)
    elif (isinstance(expr, MERGES) and expr.left.npartitions != expr.right.npartitions) or (
        isinstance(expr, _merge.BroadcastJoin)
    ):
        side = expr.broadcast_side
        yield Stage(f"{name}.broadcast", getattr(expr, side), expr, None, side)


def _source_names(root: Expr) -> dict[str, str]:
    """By expression: the last part of its path, or else Dask's word for it."""
    names = {}
    uses: Counter[str] = Counter()
    for expr in readers_of(root):
        reader = expr.operand("_expr") if isinstance(expr, FusedIO) else expr
        path = reader.operand("path") if "path" in reader._parameters else None
        name = PurePosixPath(path).name if isinstance(path, str) else key_split(reader._name)
        name = {"frompandas": "from_pandas", "read-csv": "read_csv"}.get(name, name)
        uses[name] += 1
        names[expr._name] = name if uses[name] == 1 else f"{name}#{uses[name]}"
    return names
