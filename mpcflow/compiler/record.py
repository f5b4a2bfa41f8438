"""What lowering decided, kept for the report and for lowering the same plan again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from mpcflow.logical.lowering import Algorithm, Size
from mpcflow.physical.nodes import Shuffle

# A (strategy, reason) for each operator's step.
Picks = Mapping[int, tuple[str, str]]


@dataclass(frozen=True)
class Decision:
    """The algorithm that an operator got. `inputs`, `output` and `stages` are steps."""

    name: str
    step: int
    algorithm: Algorithm
    reason: str
    forced: bool
    others: tuple[str, ...]
    inputs: tuple[int, ...]
    output: int
    stages: tuple[int, ...]


@dataclass
class Record:
    """All decisions of one lowering."""

    operators: list[Decision] = field(default_factory=list)
    dropped: list[Shuffle] = field(default_factory=list)
    owners: dict[int, int] = field(default_factory=dict)  # the operator of each stage, by steps
    picks: dict[int, tuple[str, str]] = field(default_factory=dict)
    sizes: dict[bytes, Size] = field(default_factory=dict)  # of logical nodes, by fingerprint
    outputs: dict[int, int] = field(default_factory=dict)  # each logical step's physical one

    @property
    def decisions(self) -> list[object]:
        """The picks without their reasons, their sides and shares, and the number of stages."""
        strategies = {step: strategy for step, (strategy, _) in self.picks.items()}
        details = (operator.algorithm.details for operator in self.operators)
        return [strategies, *details, len(self.owners)]

    def operator(self, step: int, strategy: str) -> Decision | None:
        """The operator of that step, if it was compiled with that strategy."""
        found = (each for each in self.operators if each.step == step)
        return next((each for each in found if each.algorithm.strategy == strategy), None)

    def with_reasons_of(self, other: Record) -> Record:
        """This record, with the reasons of another that came to the same decisions."""
        operators = [replace(each, reason=other.picks[each.step][1]) for each in self.operators]
        return replace(self, operators=operators, picks=other.picks)

    def decide(self, decision: Decision) -> None:
        self.operators.append(decision)
        self.picks[decision.step] = decision.algorithm.strategy, decision.reason

    def add(self, other: Record) -> None:
        self.operators += other.operators
        self.dropped += other.dropped
        self.owners |= other.owners
        self.picks |= other.picks
