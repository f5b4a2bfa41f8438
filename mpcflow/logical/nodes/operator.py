"""What all operators have in common."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar, dataclass_transform

import pyarrow as pa

from mpcflow.physical.nodes import Node

T = TypeVar("T")


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
def node(kind: type[T]) -> type[T]:
    """Make a class's annotations the fields of an immutable node."""
    return dataclass(frozen=True, eq=False, repr=False, kw_only=True)(kind)


@node
class Operator(Node):
    """Its fields are plain values, so that it can be printed and compared by content."""

    name: ClassVar[str]

    def schema(self, *inputs: pa.Schema) -> pa.Schema | None:
        """The output's schema, or an error if the inputs do not fit. None: its lowering's."""
        return None

    def arguments(self) -> Iterator[tuple[str, Any]]:
        """The fields that say what it computes."""
        own = fields(self)[len(fields(Node)) :]
        return ((field.name, getattr(self, field.name)) for field in own)

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.arguments())
