"""A window's frame. GROUPS and EXCLUDE are made of the frames that the window operator has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.builder import Expr
from mpcflow.expr.nodes import Call, Term
from mpcflow.expr.reductions import POSITIONAL, Frame, Reduction
from mpcflow.query.ordering import Ordering, numbers
from mpcflow.query.rows import Rows
from mpcflow.query.scope import Scope
from mpcflow.query.text import mistake

WHOLE = Frame("rows", None, None)
_OWN_ROW = Frame("rows", 0, 0)


@dataclass(frozen=True)
class Window:
    """The rows that a function reads. Its frame may be in "groups"."""

    partition: Sequence[Term]
    order: Ordering
    frame: Frame | None
    excluded: str = ""

    @classmethod
    def of(
        cls, partition: Sequence[Term], order: Ordering, spec: exp.Expr | None, scope: Scope
    ) -> Window:
        if spec is None:
            return cls(partition, order, None)
        unit, excluded = spec.text("kind").lower(), spec.text("exclude").upper()
        frame = Frame(unit, *(_end(spec, end, unit, scope) for end in ("start", "end")))
        return cls(partition, order, frame, excluded.replace("NO OTHERS", ""))

    @property
    def is_whole(self) -> bool:
        """Whether every row's frame is its whole partition."""
        if self.frame is None:
            return not self.order.terms
        return self.frame.start is None and self.frame.end is None and not self.excluded

    def over(self, what: Reduction, rows: Rows) -> Term:
        """The value of `what` in each row's frame."""
        if self.excluded and what.function not in POSITIONAL[:-1]:
            return _merged(what, self._pieces(), rows)
        if self.frame is None or self.frame.unit != "groups":
            return self.order.over(what, self.partition, self.frame)
        groups = numbers(rows, self.order, self.partition, "dense_rank")._node
        by_groups = Ordering((groups,), (False,))
        return by_groups.over(what, self.partition, replace(self.frame, unit="range"))

    def _pieces(self) -> list[Window]:
        """Windows without EXCLUDE that have, between them, each row of this one once."""
        assert self.frame is not None
        unit, start, end = self.frame.unit, self.frame.start, self.frame.end
        plain = replace(self, excluded="")
        if unit == "rows" and self.excluded == "CURRENT ROW":
            return plain._around(unit, start, end)
        if unit != "groups" and not {start, end} <= ({None} if unit == "rows" else {None, 0}):
            raise MpcflowError(f"EXCLUDE {self.excluded} is not supported in this frame.")
        pieces = plain._around("groups", start, end)
        if self.excluded == "GROUP" or not (start or 0) <= 0 <= (end or 0):  # type: ignore[operator]
            return pieces
        if self.excluded == "TIES":
            return [*pieces, replace(plain, frame=_OWN_ROW)]
        peers = Window([*self.partition, *self.order.terms], Ordering(), None)
        return [*pieces, *peers._around("rows", None, None)]

    def _around(self, unit: str, start: Any, end: Any) -> list[Window]:
        """The parts of a frame before and after the place 0. Either may be empty."""
        before = Frame(unit, start, -1 if end is None else min(end, -1))
        after = Frame(unit, 1 if start is None else max(start, 1), end)
        return [replace(self, frame=before), replace(self, frame=after)]


def _merged(what: Reduction, pieces: Sequence[Window], rows: Rows) -> Term:
    if what.distinct or what.function not in ("count", "sum", "mean", "min", "max"):
        raise MpcflowError("EXCLUDE is supported only with count, sum, avg, min and max.")
    if what.function == "mean":
        total, n = (_merged(replace(what, function=f), pieces, rows) for f in ("sum", "count"))
        return (Expr(total) / Expr(n))._node
    parts = tuple(piece.over(what, rows) for piece in pieces)
    if what.function in ("min", "max"):
        return Call("least" if what.function == "min" else "greatest", parts)
    return reduce(lambda a, b: Call("coalesce", (Call("+", (a, b)), a, b)), parts)


def _end(spec: exp.Expr, end: str, unit: str, scope: Scope) -> object:
    value, before = spec.args.get(end), spec.text(f"{end}_side").upper() == "PRECEDING"
    if not isinstance(value, exp.Expr):
        if str(value).upper() != "UNBOUNDED":
            return 0
        if before != (end == "start"):
            raise MpcflowError("a frame cannot start after the last row or end before the first.")
        return None
    if unit != "range":
        return scope.whole_number(value) * (-1 if before else 1)
    if (distance := scope.constant(exp.Neg(this=value.copy()) if before else value)) is None:
        raise mistake(value, "the end of a frame cannot be null.")
    return distance
