"""The verbs that pair the rows of two flows."""

from __future__ import annotations

from typing import Self

from mpcflow.base.errors import (
    flattened,
    require_choice,
)
from mpcflow.logical import nodes
from mpcflow.logical.join_terms import Request
from mpcflow.logical.verbs.building import Columns, apply
from mpcflow.logical.verbs.primitives import Primitives


class Joins(Primitives):
    """The primitives, and the joins."""

    def join(
        self,
        other: Primitives,
        on: Columns | None = None,
        *more: Columns,
        left_on: Columns | None = None,
        right_on: Columns | None = None,
        how: str = "inner",
        strategy: str = "auto",
        suffix: str = "_right",
        validate: str | None = None,
        nulls_equal: bool = False,
    ) -> Self:
        """Join with `other`, as SQL does.

        `how` is inner, left, right, outer, semi, anti or cross; `strategy` is auto, hash,
        broadcast or skew. `validate` ("1:1", "1:m", "m:1") refuses repeated keys on a "1" side.
        """
        require_choice(strategy, ("auto", "hash", "broadcast", "skew"), "join: strategy")
        keys = flattened(on, *more) if more else on
        request = Request.of(keys, left_on, right_on, how, suffix, validate, nulls_equal)
        return apply(nodes.Join, self, other, request=request, strategy=strategy)
