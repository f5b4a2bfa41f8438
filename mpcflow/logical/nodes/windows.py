"""The operator that gives each row a value from the rows around it."""

from __future__ import annotations

from mpcflow.compute.ordering.order import Order
from mpcflow.logical.nodes.groups import Measure
from mpcflow.logical.nodes.operator import Operator, node


@node
class Window(Operator):
    """The input's columns, then `outputs`, each over the rows that share `keys`, in `order`."""

    name = "window"
    keys: tuple[str, ...]
    order: Order  # it may have no columns
    outputs: tuple[Measure, ...]

    def __str__(self) -> str:
        return ", ".join(output.name for output in self.outputs)
