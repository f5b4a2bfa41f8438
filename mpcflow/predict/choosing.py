"""Picking one of an operator's algorithms by the loads that samples predict."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from mpcflow.compiler.lowering import Candidate
from mpcflow.logical.schemas import traits_of
from mpcflow.physical.nodes import Node, Shuffle, upstream
from mpcflow.predict.graph import inputs_of, sent_by
from mpcflow.predict.properties.columns import united
from mpcflow.predict.rules.rule import rule_of
from mpcflow.predict.sizes import high_total
from mpcflow.predict.sketch.sketch import Sketch
from mpcflow.predict.sketching.sketcher import Sketcher

# A load within this factor of the mean is even.
_EVEN = 1.3
# One side of a join may be less even than both together, unless it has only a few rows.
_EVEN_STAGE, _FEW_ROWS = 1.6, 5000
# A later algorithm must cost less than this share of an earlier one's.
_CLEARLY_LESS = 0.8
# Estimates that may be off by more than this factor decide nothing.
_MOST_ERROR = math.log(2.5)
# Behind built-in operators it is mostly the number of rows that is off, and a hash suits any.
_MOST_ERROR_TO_HASH = math.log(4)
# By bad luck, a sample may have met a key this many times too few.
_UNSEEN = 2
# A join of two samples gives rows random partners, so one's values come up this often by chance.
_CHANCE_COPIES = 8
# A key that the samples could have missed may make this many servers' shares of a join.
_MOST_HIDDEN = 2


@dataclass(frozen=True)
class _Trial:
    """One algorithm's predicted loads, summed over its data rounds, and its output."""

    strategy: str
    load: float
    mean: float
    output: Sketch
    share: float  # (IN + OUT)/p
    risky: bool  # the samples are too small to rule out skew
    stages: int
    lopsided: bool  # one of the stages is uneven by itself

    @property
    def excess(self) -> float:
        """The rows by which the fullest server's output is above the mean."""
        return float(self.output.spread.rows.max() - self.output.spread.rows.mean())

    @property
    def cost(self) -> float:
        return self.load + max(0.0, self.excess - (_EVEN - 1) * self.share)

    @property
    def is_even(self) -> bool:
        # A key's rows of all stages go to one server, so chance adds them together.
        chance = 3 * math.sqrt(self.stages * self.mean) + 3
        allowed = (_EVEN - 1) * self.share + chance
        together = self.load <= _EVEN * self.mean + chance and self.excess <= allowed
        return together and not self.lopsided

    @property
    def objection(self) -> str:
        return f"{self.strategy} would be uneven: {self}"

    def __str__(self) -> str:
        output = self.output.spread.rows
        text = f"L ≈ {self.load:,.0f} rows (mean {self.mean:,.0f})"
        if output.max() > _EVEN * output.mean():
            text += f", up to {output.max():,.0f} of the result (mean {output.mean():,.0f})"
        return text


def choose(
    sketcher: Sketcher,
    candidates: Sequence[Candidate],
    inputs: Sequence[Node],
    first_even: bool,
) -> tuple[int, str] | None:
    """The index of the best candidate and why, or None if the samples cannot tell."""
    trials = (_try(sketcher, strategy, lower(), inputs) for strategy, lower in candidates)
    return _first_even(trials, len(candidates) - 1) if first_even else _cheapest(trials)


def first_not_uneven(
    sketcher: Sketcher, candidates: Sequence[Candidate], inputs: Sequence[Node]
) -> tuple[int, str]:
    """The first candidate that samples do not rule out, and why the earlier ones are."""
    uneven = []
    for strategy, lower in candidates[:-1]:
        trial = _try(sketcher, strategy, lower(), inputs)
        if trial is None or trial.is_even:
            break
        uneven.append(trial.objection)
    return len(uneven), "; ".join(uneven)


def can_rule_out_skew(inputs: Sequence[int], drawn: int, p: int) -> bool:
    """Whether `drawn` rows of inputs with so many rows would show that even keys are no risk.

    Such a sample meets some key about three times, and the output is about as large as the input.
    """
    hidden = math.prod((3 + _UNSEEN) * rows / drawn for rows in inputs)
    return hidden <= _MOST_HIDDEN * 2 * sum(inputs) / p


def _first_even(trials: Iterator[_Trial | None], last: int) -> tuple[int, str] | None:
    """The last candidate is the one for any input, so it needs no trial."""
    uneven: list[str] = []
    for i, trial in enumerate(islice(trials, last)):
        if trial is not None and not trial.is_even:
            uneven.append(trial.objection)
        elif trial is not None and not trial.risky:
            return i, "; ".join([*uneven, f"{trial.strategy} spreads evenly: {trial}"])
    return (last, "; ".join(uneven)) if uneven else None


def _cheapest(trials: Iterator[_Trial | None]) -> tuple[int, str] | None:
    made: list[_Trial] = []
    best = 0
    for i, trial in enumerate(trials):
        if trial is None or trial.risky:
            return None
        made.append(trial)
        if trial.cost < _CLEARLY_LESS * made[best].cost:
            best = i
    return best, "; ".join(f"{trial.strategy}: {trial}" for trial in made)


def _try(sketcher: Sketcher, strategy: str, root: Node, inputs: Sequence[Node]) -> _Trial | None:
    own = [
        n for n in upstream([root], lambda n: () if n in inputs else n.inputs) if n not in inputs
    ]
    rounds: dict[Node, int] = {}
    for node in own:
        before = max((rounds.get(parent, 0) for parent in node.inputs), default=0)
        rounds[node] = before + isinstance(node, Shuffle)
    stages = [node for node in own if isinstance(node, Shuffle) and not node.control]
    sketcher.sketch(dict.fromkeys([*inputs, *stages, root], ()))
    if any(node not in sketcher.made for node in [*inputs, *stages, root]):
        return None
    loads: dict[int, np.ndarray | float] = defaultdict(float)
    for stage in stages:
        loads[rounds[stage]] = loads[rounds[stage]] + sketcher.made[stage].spread.rows
    load = sum(float(np.max(rows)) for rows in loads.values())
    mean = sum(float(np.mean(rows)) for rows in loads.values())
    output = sketcher.made[root]
    share = sum(sketcher.made[node].total for node in [*inputs, root]) / output.p
    # Behind a filter, a load that is still below what each server has read is no risk.
    dealt = sketcher.ancestry(root).source_rows / output.p
    risky = any(_is_too_uncertain(sketcher, stage, dealt) for stage in stages) or any(
        _hidden_pairs(sketcher, node) > _MOST_HIDDEN * max(share, dealt) for node in own
    )
    lopsided = any(_is_lopsided(sketcher.made[stage].spread.rows) for stage in stages)
    return _Trial(strategy, load, mean, output, share, risky, len(stages), lopsided)


def _is_lopsided(rows: np.ndarray) -> bool:
    mean = rows.mean()
    return bool(rows.sum() > _FEW_ROWS and rows.max() > _EVEN_STAGE * mean + 3 * math.sqrt(mean))


def _is_too_uncertain(sketcher: Sketcher, stage: Shuffle, dealt: float) -> bool:
    sketch = sketcher.made[stage]
    if not sketcher.ancestry(stage).functions and high_total(sketch, 0) <= dealt:
        return False
    shows_keys = len(sketch) > sketch.p and not sketcher.ancestry(stage).functions
    lenient = shows_keys and traits_of(stage, sketch.p).hashed
    return sketch.uncertainty.error > (_MOST_ERROR_TO_HASH if lenient else _MOST_ERROR)


def _hidden_pairs(sketcher: Sketcher, node: Node) -> float:
    """The most rows that one key could give a server in a join, and not show in the samples."""
    rule = rule_of(node)
    if not rule.pairs_rows or any(parent not in sketcher.made for parent in inputs_of(node)):
        return 0
    sides = [sketcher.made[parent] for parent in node.inputs]
    spread_out = any(
        isinstance(parent, Shuffle) and not traits_of(parent, sides[0].p).keys
        for parent in node.inputs
    )
    if spread_out or all(side.complete for side in sides):
        return 0
    keys = rule.join_keys
    sketcher.sketch(united(zip(node.inputs, map(set, keys), strict=True)))
    if any(parent not in sketcher.made for parent in node.inputs):
        return math.inf
    return math.prod(map(partial(_largest_unseen, sketcher), node.inputs, keys))


def _largest_unseen(sketcher: Sketcher, node: Node, keys: Sequence[str]) -> float:
    """The most rows that a key may have, given how often the sample has met any."""
    flat = sketcher.made[node].uncovered()
    largest = float(np.bincount(flat.index(keys).codes, flat.weights).max(initial=0))
    if flat.design.rate >= 1:
        return largest
    if sketcher.made.get(sent_by(node), flat).uncertainty.value_error:
        largest = max(
            min(largest, 1 / flat.design.rate), largest - _CHANCE_COPIES / flat.design.rate
        )
    return largest + _UNSEEN / flat.design.rate
