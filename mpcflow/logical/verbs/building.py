"""Putting a new node on the flows that a verb was given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from mpcflow.base.user_code import calling_line
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Handle, node_of
from mpcflow.physical.nodes import Node

H = TypeVar("H", bound=Handle)
Columns = str | Sequence[str]


def apply(kind: type[nodes.Operator], first: H, /, *others: object, **fields: Any) -> H:
    """An operator of this kind on these inputs."""
    return derive(kind, kind.name, first, *others, **fields)


def derive(kind: type[Node], verb: str, first: H, /, *others: object, **fields: Any) -> H:
    inputs = tuple(node_of(flow, verb) for flow in (first, *others))
    return type(first)(kind(inputs=inputs, line=calling_line(), **fields))
