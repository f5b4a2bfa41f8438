"""The verbs that pair the rows of two flows."""

from __future__ import annotations

from datetime import timedelta
from decimal import Decimal
from typing import Self

from mpcflow.base.errors import (
    MpcflowError,
    column_names,
    flattened,
    require_choice,
)
from mpcflow.expr.builder import Expr
from mpcflow.expr.nodes import Term
from mpcflow.expr.reductions import Over, Reduction
from mpcflow.expr.trees import bottom_up
from mpcflow.logical import nodes
from mpcflow.logical.join_terms import LEFT, RIGHT, Keys, Request
from mpcflow.logical.nodes.joins import AsOfJoin
from mpcflow.logical.verbs.building import Columns, apply
from mpcflow.logical.verbs.primitives import Primitives

_STRATEGIES = ("auto", "hash", "broadcast", "skew", "ranges", "grid")


class Joins(Primitives):
    """The primitives, and the joins."""

    def join(
        self,
        other: Primitives,
        on: Columns | None = None,
        *more: Columns,
        left_on: Columns | None = None,
        right_on: Columns | None = None,
        condition: Expr | None = None,
        how: str = "inner",
        strategy: str = "auto",
        suffix: str = "_right",
        validate: str | None = None,
        nulls_equal: bool = False,
        name: str | None = None,
    ) -> Self:
        """Join with `other`, as SQL does.

        `how` is inner, left, right, outer, semi, anti or cross; `strategy` is auto, hash,
        broadcast, skew, ranges or grid. Rows match only if `condition` is true, which reads the
        columns that an inner join would give; with it, keys are optional. `validate` ("1:1",
        "1:m", "m:1") refuses repeated keys on a "1" side. `name` names the join's stages.
        """
        require_choice(strategy, _STRATEGIES, "join: strategy")
        keys = flattened(on, *more) if more else on
        term = None if condition is None else _condition(condition)
        request = Request.of(
            keys, left_on, right_on, how, suffix, validate, nulls_equal, term is not None
        )
        label = None if name is None else str(name)
        return apply(
            nodes.Join, self, other, request=request, strategy=strategy, condition=term, label=label
        )

    def join_asof(
        self,
        other: Primitives,
        on: str | None = None,
        *,
        left_on: str | None = None,
        right_on: str | None = None,
        by: Columns | None = None,
        by_left: Columns | None = None,
        by_right: Columns | None = None,
        direction: str = "backward",
        tolerance: float | Decimal | timedelta | None = None,
        how: str = "left",
        strategy: str = "auto",
        suffix: str = "_right",
    ) -> Self:
        """Give each row the row of `other` with equal keys `by` that is closest in the column `on`.

        `direction` is backward (at or before), forward or nearest, and no further than `tolerance`.
        `how` is left or inner; `strategy` is auto, broadcast, hash or sort. No side need be sorted.
        """
        require_choice(direction, ("backward", "forward", "nearest"), "join_asof: direction")
        require_choice(how, ("left", "inner"), "join_asof: how")
        require_choice(strategy, ("auto", "broadcast", "hash", "sort"), "join_asof: strategy")
        if not isinstance(suffix, str):
            raise MpcflowError(f"join_asof: suffix must be a string, not {suffix!r}.")
        times = _by_side(on, left_on, right_on, "on=, or both left_on= and right_on=")
        if len(times[LEFT]) != 1:
            raise MpcflowError(
                "join_asof: name one column to be close in, with on=, or both left_on= and "
                "right_on=. Columns that must be equal go in by=."
            )
        keys = _by_side(by, by_left, by_right, "by=, or both by_left= and by_right=")
        if strategy == "hash" and not keys[LEFT]:
            raise MpcflowError('join_asof: strategy="hash" needs keys. Name them with by=.')
        return apply(
            AsOfJoin,
            self,
            other,
            times=(*times[LEFT], *times[RIGHT]),
            by=keys,
            shared=(*(() if on is None else times[LEFT]), *(() if by is None else keys[LEFT])),
            direction=direction,
            tolerance=tolerance,
            how=how,
            suffix=suffix,
            strategy=strategy,
        )


def _by_side(both: object, left: object, right: object, options: str) -> Keys:
    """The columns of an as-of join that are named for `both` sides, or for each."""
    if (left is None) != (right is None) or (both is not None and left is not None):
        raise MpcflowError(f"join_asof: give either {options}.")
    given = (left, right) if both is None else (both, both)
    a, b = (() if each in (None, [], ()) else column_names(each, "join_asof") for each in given)
    if len(a) != len(b):
        raise MpcflowError(
            f"join_asof: the left side has {list(a)} and the right {list(b)}. Name as many on each."
        )
    return a, b


def _condition(given: object) -> Term:
    if not isinstance(given, Expr):
        raise MpcflowError(
            f'join: condition must be an expression such as mf.col("a") < mf.col("b"), '
            f"not {given!r}."
        )
    if any(isinstance(term, Reduction | Over) for term in bottom_up(given._node)):
        raise MpcflowError(
            f"join: the condition {given._node} has an aggregate or a window, but sees one pair "
            "of rows at a time. Compute that first, with with_columns."
        )
    return given._node
