"""The limits of a rehearsal. They are in rows and bytes, never in seconds, so that plans repeat."""

from __future__ import annotations

from dataclasses import dataclass

from mpcflow.physical.nodes import Node
from mpcflow.predict.rules.rule import declaration_for

# The rows that one node may give on all servers together.
MOST_ROWS = 1 << 25
MOST_TURNS = 1000
MOST_BYTES = 3 << 28
# A call of a kernel or a router on no rows costs about as much as so many rows.
CALL_ROWS = 1 << 10


class Stop(Exception):
    """A node has no rows in a rehearsal. The message says why."""


class Exploded(Stop):
    """`node` gives more rows than a rehearsal holds: `growth` for each row that it was given."""

    def __init__(self, node: Node, name: str, growth: float) -> None:
        super().__init__(f'"{name}" gives too many rows to rehearse{declaration_for(node)}')
        self.node, self.growth = node, growth


class Failed(Stop):
    """A kernel or a router raised an error."""


@dataclass
class Work:
    """The rows that may still be handled, and the bytes that may be held at once."""

    rows: float
    room: float

    def spend(self, rows: float) -> None:
        self.rows -= rows
        if self.rows < 0:
            raise Stop("it lies beyond the work that planning may do")
