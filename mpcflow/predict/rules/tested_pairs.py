"""The rule for a local join with a condition, which is tried on a sample of the pairs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.physical.conditions import Samples, TestedPairs, Tried
from mpcflow.physical.nodes import Map
from mpcflow.predict.estimators.joins import joined
from mpcflow.predict.estimators.matching import Match, Side, is_among
from mpcflow.predict.rules.pairs import PairsRule
from mpcflow.predict.rules.rule import SideOf
from mpcflow.predict.sketch.design import SURE
from mpcflow.predict.sketch.sketch import CAP, Sketch, keys_on_servers
from mpcflow.predict.sketch.target import Target

_MOST_TRIED = 4 * CAP
_MOST_ERROR = 1.5
_TINY = 1e-9


class TestedPairsRule(PairsRule, of=TestedPairs):
    """Rows are matched by key as in any join, and the real condition then thins their partners."""

    behaviour: TestedPairs

    def columns_read(self, node: Map, wanted: set[str]) -> list[set[str]]:
        paired = super().columns_read(node, wanted - {self.behaviour.mark})
        return [{*own, *tested} for own, tested in zip(paired, self.behaviour.reads, strict=True)]

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        left, right = map(side_of, target.node.inputs, inputs, self.join_keys)
        refine = partial(self._passing, target.rng, (left, right))
        return joined(target, self.behaviour, left, right, refine=refine)

    def _passing(
        self, rng: np.random.Generator, sides: tuple[Side, Side], side: int, found: Match
    ) -> Match:
        """`found`, with a group of its own for each row: the partners that it passes with."""
        partners = found.partners
        index = self.behaviour.index(1 - side, partners.table, found.groups)
        # Two samples of one source may be the same rows, and no row is its own typical partner.
        twins = bool(sides[0].origins & sides[1].origins) and partners.design.rate < 1
        if twins and found.guessed:
            found = _with_strangers(found, index, sides[side].on, sides[1 - side].keys, rng)
        tried = index.sample(found.rows.table, found.codes, _MOST_TRIED, rng)

        weights = partners.weights[tried.partners] * (tried.strides * found.scale)[tried.probes]
        typical = np.ones(len(weights), bool)
        if twins and not found.guessed and found.rows.design.rate < 1:
            typical, factors = _across_folds(found, tried)
            weights *= factors
        likely = found.likely * _chances(found, tried, typical)
        rows = found.rows.acted_on()
        if tried.strides.max(initial=0) > 1 or partners.design.rate < 1:
            error = 0.05 + min(2.5 / math.sqrt(len(weights) + 1), _MOST_ERROR)
            rows = rows.estimated(error, rows.uncertainty.why or "from a sample of pairs")
        rows, likely = self._alone(side, rows, likely, rng)

        sizes = np.bincount(tried.probes, weights, len(rows) + 1).astype(float)
        own = np.where(sizes[:-1] > 0, np.arange(len(rows)), -1)
        passing = partners.pick(tried.partners, weights)
        return Match(
            rows, passing, tried.probes, sizes, own, likely, 1.0, found.error, found.guessed
        )

    def _alone(
        self, side: int, rows: Sketch, likely: np.ndarray, rng: np.random.Generator
    ) -> tuple[Sketch, np.ndarray]:
        """The rows and their chances, as `joined` must see them to give the right lone rows."""
        behaviour = self.behaviour
        if behaviour.mark is not None:
            marks = pa.array(rng.random(len(rows)) < likely)
            table = rows.table.append_column(behaviour.mark, marks)
            return replace(rows, table=table), np.ones(len(rows))
        if (number := behaviour.numbers[side]) is not None:
            copied = rows.table[number].is_valid().to_numpy()
            likely = np.where(copied, float(behaviour.how != "semi"), likely)
        return rows, likely


def _with_strangers(
    found: Match, index: Samples, on: Sequence[str], keys: pa.Table, rng: np.random.Generator
) -> Match:
    """`found`, where a row that seems to have met only itself, and failed, meets other rows.

    Those stand for its further partners, which are one fewer, and which it need not have.
    """
    rows, degrees = found.rows, found.degrees
    itself = (found.scale != 1) & is_among(keys_on_servers(rows.table, on, None), keys)
    itself &= degrees > 0
    itself[index.sample(rows.table, found.codes, _MOST_TRIED, rng).probes] = False
    codes, further = found.codes.copy(), np.maximum(degrees - 1, 0)
    codes[itself] = rng.permutation(codes[itself])
    return replace(
        found,
        codes=codes,
        likely=np.where(itself, -np.expm1(-further), found.likely),
        scale=np.where(itself, further / np.maximum(found.sizes.take(codes), _TINY), found.scale),
    )


def _across_folds(found: Match, tried: Tried) -> tuple[np.ndarray, np.ndarray]:
    """Which pairs are of two folds, so surely of two rows; and a factor for each pair's weight."""
    mine, theirs = found.rows.design, found.partners.design
    folds = mine.folds[tried.probes]
    apart = (folds != theirs.folds[tried.partners]) | (folds == SURE)
    return apart, np.where(apart, mine.fold_count / max(1, mine.fold_count - 1), theirs.rate)


def _chances(found: Match, tried: Tried, typical: np.ndarray) -> np.ndarray:
    """The chance that each row passes with some partner, if it has any with its key.

    A row that passed with none of those tried may pass with others. The rows that passed just
    once tell how many do, and those that passed twice how many partners each of them has.
    """
    size, weights = len(found.rows), found.rows.weights * found.likely
    held = np.bincount(found.groups, minlength=len(found.sizes)).take(found.codes)
    # For each partner that was tried, so many were not.
    missed = np.maximum(
        tried.strides * found.degrees / np.maximum(held * found.likely, _TINY) - 1, 0
    )
    seen = np.bincount(tried.probes, minlength=size) > 0
    hits = np.bincount(tried.probes[typical], minlength=size)
    doubtful = ~seen & (missed > _TINY)
    once, in_doubt = weights[hits == 1].sum(), weights[doubtful].sum()
    if not once or not in_doubt:
        return seen.astype(float)
    further = 2 * (weights * missed)[hits == 2].sum() / once
    rows_per_pair = -math.expm1(-further) / further if further else 1
    unseen = (weights * missed)[hits == 1].sum() * rows_per_pair
    return np.where(doubtful, min(1.0, unseen / in_doubt), seen)
