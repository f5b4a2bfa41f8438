"""The rows that a rehearsal had reached when it stopped, as sources for the estimators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.compute.tables import concat
from mpcflow.io.memory import MemoryReader
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Node, Shuffle, Source, derived_step
from mpcflow.physical.routers import Broadcast
from mpcflow.predict.rehearsal.seen import Held


class _Parts(MemoryReader):
    """Deals each server the part that it has."""

    def __init__(self, parts: Sequence[pa.Table], schema: pa.Schema) -> None:
        super().__init__(concat(parts, schema))
        self._starts = np.cumsum([0, *map(len, parts)])

    def counts(self, p: int) -> np.ndarray:
        return np.diff(self._starts)

    def _bounds(self, p: int, servers: range) -> list[int]:
        return self._starts[servers.start : servers.stop + 1].tolist()


def as_node(held: Held) -> Node:
    """A node with just the rows of `held` on each server."""
    node = held.seen.node
    schema, step = schema_of(node), derived_step(node.step, "reached")
    if not held.is_copied:
        return Source(reader=_Parts(held.parts, schema), step=step)
    once = [part if index == 0 else part[:0] for index, part in enumerate(held.parts)]
    source = as_node(replace(held, parts=once))
    step = derived_step(step, "copied")
    return Shuffle(router=Broadcast(), name="", control=True, inputs=(source,), step=step)
