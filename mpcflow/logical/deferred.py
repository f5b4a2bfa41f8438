"""The nodes whose flow a user's function builds at plan time: `defer` and `iterate`."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

from mpcflow.logical.lowering import Handle, node_of
from mpcflow.logical.nodes import node
from mpcflow.physical.nodes import Node


@node
class Deferred(Node):
    """Stands for a flow that is built once `p` and the inputs' schemas are known."""

    def expanded(self, p: int, *inputs: pa.Schema) -> Node:
        """That flow. The user's code may open files, so it is called once for each `p`."""
        key = f"expanded {p}"
        if key not in self.memo:
            self.memo[key] = self._build(p, *inputs)
        return self.memo[key]

    def _build(self, p: int, *inputs: pa.Schema) -> Node:
        raise NotImplementedError


@node
class Defer(Deferred):
    build: Callable[[int], Handle]

    def _build(self, p: int, *inputs: pa.Schema) -> Node:
        return node_of(self.build(p), "the function given to defer")
