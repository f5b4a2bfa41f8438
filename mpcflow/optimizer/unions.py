"""Making one union of a chain of them, so that a row passes one kernel and not a thousand."""

from __future__ import annotations

from collections.abc import Callable

from mpcflow.base.errors import MpcflowError
from mpcflow.logical.nodes import Union
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Node


def merge_unions(node: Node, shared: Callable[[Node], bool]) -> Node | None:
    """Union(Union(a, b), c)  ->  Union(a, b, c)"""
    if not isinstance(node, Union):
        return None
    branches, pending = [], list(reversed(node.inputs))
    while pending:
        branch = pending.pop()
        if (
            isinstance(branch, Union)
            and not shared(branch)
            and schema_of(branch) == schema_of(node)
        ):
            pending += reversed(branch.inputs)
        else:
            branches.append(branch)
    if len(branches) == len(node.inputs):
        return None
    merged = node.on(branches)
    return merged if _widens_alike(merged, node) else None


def _widens_alike(merged: Union, nested: Union) -> bool:
    """Types that meet two at a time, in another order, may meet in another type or in none."""
    try:
        return schema_of(merged) == schema_of(nested)
    except MpcflowError:
        return False
