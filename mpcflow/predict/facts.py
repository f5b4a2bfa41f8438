"""What follows from metadata alone: row counts that no value can change, and bounds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

# Beyond this, a bound says nothing, and a sum of bounds could overflow.
LARGEST_BOUND = 1 << 44


@dataclass(frozen=True)
class Facts:
    """No server has more rows than its `caps`, and together they have no more than `most`.

    With `exact`, each has just its cap; with `full`, together they have just `most`.
    `guess` stands in for the total where only a scan could count it.
    """

    caps: np.ndarray | None = None
    most: int | None = None
    exact: bool = False
    full: bool = False
    guess: float | None = None

    @property
    def total(self) -> float | None:
        """The rows of all servers, as far as metadata tells."""
        return self.most if self.full else self.guess


def counted(rows: np.ndarray) -> Facts:
    """The facts of a node with just these rows on each server."""
    return Facts(rows, int(rows.sum()), exact=True, full=True)


def capped(facts: Facts, rows: int, p: int) -> Facts:
    """The facts of a node that keeps up to `rows` of each server's rows."""
    if facts.caps is None or facts.most is None:
        return Facts(np.full(p, rows), rows * p)
    caps = np.minimum(facts.caps, rows)
    return counted(caps) if facts.exact else Facts(caps, min(facts.most, int(caps.sum())))
