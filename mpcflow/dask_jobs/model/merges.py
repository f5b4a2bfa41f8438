"""A pandas merge as the behaviour of a join."""

from __future__ import annotations

from typing import Any

import pandas as pd

from mpcflow.dask_jobs.frames import Layout
from mpcflow.dask_jobs.plan.expressions import Expr, is_expr, listed
from mpcflow.dask_jobs.plan.job import SIDES
from mpcflow.physical.behaviour import Pairs
from mpcflow.predict.sketch.sketch import Unknown


def key_fields(merge: Expr, side: str) -> tuple[str, ...]:
    """The fields that one side is merged on."""
    layout, labels = Layout(getattr(merge, side)._meta), listed(getattr(merge, f"{side}_on"))
    if getattr(merge, f"{side}_index"):
        return layout.index
    if any(map(is_expr, labels)) or len(fields := layout.fields_of(labels)) < max(1, len(labels)):
        raise Unknown("the keys of its merge are not columns")
    return fields


def pairs_of(merge: Expr) -> Pairs:
    """Where the fields come from is found by merging two rows that hold their fields' names.

    Fields that the merge makes up, such as its indicator or a new index, are left out.
    """
    sides = [_named_row(Layout(getattr(merge, side)._meta), side) for side in SIDES]
    options = merge.kwargs | {"how": "outer", "indicator": False}
    merged, own = sides[0].merge(sides[1], **options), Layout(merge._meta)
    found, columns = Layout(merged), {}
    places = [
        *zip(own.index, found.index, strict=False),
        *zip(own.columns, found.columns, strict=False),
    ]
    for name, place in places:
        tags = dict(x.split(":", 1) for x in found.values(merged, place) if isinstance(x, str))
        if merge.how == "leftsemi":
            tags.pop("right", None)
        if tags:
            columns[name] = tags.get("left"), tags.get("right")
    left_on, right_on = (key_fields(merge, side) for side in SIDES)
    how = "semi" if merge.how == "leftsemi" else merge.how
    return Pairs(left_on, right_on, how, nulls_equal=True, columns=columns)


def _named_row(layout: Layout, side: str) -> Any:
    levels = [pd.Index([f"{side}:{name}"], name=layout.labels[name]) for name in layout.index]
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    labels = [layout.labels[name] for name in layout.columns]
    columns = layout.meta.columns if layout.meta.ndim == 2 else labels
    return pd.DataFrame([[f"{side}:{name}" for name in layout.columns]], index, columns)
