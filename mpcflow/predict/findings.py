"""What a method that follows a program's turns has found."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from mpcflow.physical.nodes import Node, Shuffle
from mpcflow.predict.forecast import Load
from mpcflow.predict.rehearsal.seen import Place, Turns


@dataclass(frozen=True)
class Findings:
    """The `loads` of stages and the `totals` of nodes, for each time that they are computed.

    A `firm` node has no more rows in any turn than in those of `totals`. `cut` says why turns are
    left out of `rounds`, if any are, and `failure` is an error that true rows raised.
    """

    rounds: Sequence[tuple[Sequence[Shuffle], Turns]]
    loads: Mapping[Place, Load]
    output: Load
    totals: Mapping[Place, float]
    firm: Collection[Node] = ()
    cut: str | None = None
    failure: str | None = None
