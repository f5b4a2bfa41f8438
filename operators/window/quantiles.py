"""Exact quantiles, by group or over all rows."""

from __future__ import annotations

from collections.abc import Sequence

from mpcflow.logical.lowering import Context
from mpcflow.logical.nodes import Measure
from mpcflow.logical.verbs.relation import Relation


def quantiles(
    flow: Relation, context: Context, keys: tuple[str, ...], measures: Sequence[Measure], stage: str
) -> Relation:
    """The keys and the `measures`, one row for each group. `flow` is the operator's own input."""
    raise NotImplementedError
