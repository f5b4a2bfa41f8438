"""The rule for a local join with a condition, which is tried on a sample of the pairs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.physical.conditions import TestedPairs, Tried
from mpcflow.physical.nodes import Map
from mpcflow.predict.estimators.joins import joined
from mpcflow.predict.estimators.matching import Match, Side
from mpcflow.predict.rules.pairs import PairsRule
from mpcflow.predict.rules.rule import SideOf
from mpcflow.predict.sketch.design import SURE
from mpcflow.predict.sketch.sketch import CAP, Sketch
from mpcflow.predict.sketch.target import Target

_MOST_TRIED = 4 * CAP


class TestedPairsRule(PairsRule, of=TestedPairs):
    """Rows are matched by key as in any join, and the real condition then thins their partners."""

    behaviour: TestedPairs

    def columns_read(self, node: Map, wanted: set[str]) -> list[set[str]]:
        paired = super().columns_read(node, wanted - {self.behaviour.mark})
        return [{*own, *tested} for own, tested in zip(paired, self.behaviour.reads, strict=True)]

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        left, right = map(side_of, target.node.inputs, inputs, self.join_keys)
        refine = partial(self._passing, target.rng, (left, right))
        return joined(target, self.behaviour, left, right, refine)

    def _passing(
        self, rng: np.random.Generator, sides: tuple[Side, Side], side: int, found: Match
    ) -> Match:
        """`found`, with a group of its own for each row: the partners that it passes with."""
        behaviour, rows, partners = self.behaviour, found.rows, found.partners
        # Two samples of one source may be the same rows, which then meet far too often.
        twins = bool(sides[0].origins & sides[1].origins) and partners.design.rate < 1
        codes = _strangers(found, rng) if twins and found.guessed else found.codes
        index = behaviour.index(1 - side, partners.table, found.groups)
        tried = index.sample(rows.table, codes, _MOST_TRIED, rng)

        held = np.bincount(found.groups, minlength=len(found.sizes)).take(codes)
        stand_for = tried.strides * found.degrees / np.maximum(held, 1)
        scale = stand_for * held / np.maximum(found.sizes.take(codes), 1e-300)
        weights = partners.weights[tried.partners] * scale[tried.probes]
        counts = np.ones(len(weights), bool)
        if twins and not found.guessed and rows.design.rate < 1:
            folds = rows.design.folds[tried.probes]
            counts = (folds != partners.design.folds[tried.partners]) | (folds == SURE)
            fold_count = rows.design.fold_count
            weights *= np.where(counts, fold_count / (fold_count - 1), partners.design.rate)
        likely = found.likely * _chances(found, tried, stand_for, counts)
        if tried.strides.max(initial=0) > 1 or partners.design.rate < 1:
            error = min(2.5 / math.sqrt(len(weights) + 1), 1.5)
            rows = rows.estimated(error + 0.05, rows.uncertainty.why or "from a sample of pairs")
        rows, likely = self._alone(side, rows.acted_on(), likely, rng)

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


def _strangers(found: Match, rng: np.random.Generator) -> np.ndarray:
    """The codes, with those of keys that the sample hardly knows dealt out anew."""
    rare = np.flatnonzero((found.scale != 1) & (found.codes >= 0))
    codes = found.codes.copy()
    codes[rare] = rng.permutation(codes[rare])
    return codes


def _chances(found: Match, tried: Tried, stand_for: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The chance that each row passes with some partner, if it has any with its key.

    A row that passed with none of those tried may pass with others. The rows that passed just
    once tell how many do, and those that passed twice how many partners each of them has.
    """
    size, weights = len(found.rows), found.rows.weights * found.likely
    missed = np.maximum(stand_for / np.maximum(found.likely, 1e-9) - 1, 0)
    seen = np.bincount(tried.probes, minlength=size) > 0
    hits = np.bincount(tried.probes[counts], minlength=size)
    doubtful = ~seen & (missed > 1e-9)
    once, in_doubt = weights[hits == 1].sum(), weights[doubtful].sum()
    if not once or not in_doubt:
        return seen.astype(float)
    further = 2 * (weights * missed)[hits == 2].sum() / once
    rows_per_pair = -math.expm1(-further) / further if further else 1
    unseen = (weights * missed)[hits == 1].sum() * rows_per_pair
    return np.where(doubtful, min(1.0, unseen / in_doubt), seen)
