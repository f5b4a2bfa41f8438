"""The names and the bounds that the algorithms of joins have in common."""

from __future__ import annotations

import math

from mpcflow.logical.lowering import Bound

STAGES = ("join.left", "join.right")
SIDES = ("left", "right")
# So few rows are worth broadcasting even if the other side's size is unknown.
FEW_ROWS = 1000
# Nor is it worth a second stage to save less than this share of the whole flow's input.
NEGLIGIBLE = 0.01

HASH_BOUND = Bound("IN/p", lambda p, inputs, output: sum(inputs) / p)
CROSS_BOUND = Bound("2√(R·S/p)", lambda p, inputs, output: 2 * math.sqrt(math.prod(inputs) / p))


def broadcast_bound(small: int) -> Bound:
    """The rows of the `small` side."""
    return Bound(f"|{SIDES[small]}|", lambda p, inputs, output: inputs[small])


def is_small(rows: float | None, other: float | None, p: int) -> bool:
    """Whether a copy of `rows` is no more than a server's share of both sides."""
    return rows is not None and rows <= (FEW_ROWS if other is None else (rows + other) / p)
