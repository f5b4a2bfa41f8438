"""A draft: a flow compiled and predicted for one `p` and one choice of strategies."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mpcflow.compiler.program import Program
from mpcflow.compiler.record import Decision, Picks
from mpcflow.logical.schemas import source_bytes
from mpcflow.physical.nodes import Node, Shuffle
from mpcflow.predict.forecast import Forecast, Load
from mpcflow.predict.totals import summed


@dataclass(frozen=True)
class Draft:
    """`written` and `optimized` are logical plans.

    `program` is what would run. `stateful` is the same before any stateless rewrite.
    """

    p: int
    written: Node
    optimized: Node
    program: Program
    stateful: Program
    forecast: Forecast

    def rounds(self) -> list[list[Load]]:
        """The loads of each predicted round, in every predicted turn."""
        return [list(each.stages.values()) for each in self.forecast.rounds]

    def repicked(self, operator: Decision, strategy: str) -> Picks:
        """The draft's strategies, but `strategy` for `operator`."""
        return {**self.stateful.record.picks, operator.step: (strategy, "")}

    @property
    def rows(self) -> float:
        """The most rows that an operator is predicted to give, or to send in copies."""
        operators, known = self.program.record.operators, self.forecast.step_rows
        return max((max(known.get(o.output, 0), o.algorithm.sends) for o in operators), default=0)

    @property
    def bytes(self) -> float:
        """About the most that the servers have to deal with at once."""
        rounds = (summed(loads, "bytes") for loads in self.rounds() if _is_firm(loads))
        moved = (float(each.sum()) for each in rounds if each is not None)
        return max(source_bytes(self.program.sources), *moved, 0)


def _is_firm(loads: Sequence[Load]) -> bool:
    return all(load.basis != "bound" for load in loads)


def loads_by_round(
    program: Program, forecast: Forecast, stages: Iterable[Shuffle] | None = None
) -> list[list[Load]]:
    """The loads that `forecast` gives for `stages` of `program` (all, if None), by round.

    A loop has its first turn only.
    """
    names = forecast.stages.keys() if stages is None else {stage.name for stage in stages}
    return [
        [forecast.stages[stage.name] for stage in each.stages if stage.name in names]
        for each in program.outline.rounds
    ]
