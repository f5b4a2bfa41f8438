"""What a rehearsal has seen of a node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa

from mpcflow.physical.nodes import Node
from mpcflow.predict.forecast import Pairing

# The turn of each loop around a node, from 0, the outermost first.
Turns = tuple[int, ...]
# One of the times that a node is computed.
Place = tuple[Node, Turns]


class Trust(IntEnum):
    """How sure it is that the run will have the same rows."""

    VARIES = 0  # a user's code gave other rows when it was called again
    REPEATS = 1  # it will if the user's code is deterministic
    EXACT = 2


@dataclass(eq=False)
class Seen:
    """Each server's rows of `node`, and their bytes if they were sent or kept."""

    node: Node
    turns: Turns
    inputs: Sequence[Seen]
    rows: np.ndarray
    bytes: np.ndarray | None = None
    trust: Trust = Trust.EXACT
    behind_data: bool = False  # it is a data stage, or follows one
    pairing: Pairing | None = None  # of the join that it goes into

    @property
    def place(self) -> Place:
        return self.node, self.turns


@dataclass(frozen=True)
class Held:
    """A table for each server. Those of a broadcast are one object."""

    seen: Seen
    parts: Sequence[pa.Table]

    @property
    def is_copied(self) -> bool:
        return len(self.parts) > 1 and self.parts[0].num_rows > 0 and self.parts[0] is self.parts[1]

    @property
    def size(self) -> int:
        """The bytes that it takes here."""
        assert self.seen.bytes is not None
        return int(self.seen.bytes[0] if self.is_copied else self.seen.bytes.sum())
