"""The sketch behind a local join, which is counted but not built."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.compute.key_types import cast_keys
from mpcflow.compute.tables import concat, take
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.behaviour import Pairs
from mpcflow.predict.estimators.heavy import heavy_keys
from mpcflow.predict.estimators.matching import (
    Match,
    Side,
    is_among,
    match,
    match_prefetched,
    with_costly_keys,
)
from mpcflow.predict.passes.reservoir import blank
from mpcflow.predict.properties.ancestry import LARGE
from mpcflow.predict.sketch.design import Cover
from mpcflow.predict.sketch.sketch import CAP, MOST_COPIES, Sketch, count_distinct
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade
from mpcflow.predict.sketch.union import together

LEFT, RIGHT = 0, 1
_KEEPS_UNMATCHED = {"left": [LEFT], "anti": [LEFT], "right": [RIGHT], "outer": [LEFT, RIGHT]}
# So few pairs are all drawn, as they are to find a schema.
_FEW_PAIRS = 1000
_ENOUGH_OVERLAP = 500
# The value error of columns that come from any row of the other side, not from the partner.
_STRANGERS = 0.3

# The column of each side that an output column comes from.
Origins = tuple[str | None, str | None]
# Narrows the match of a side's rows, for a join that asks for more than equal keys.
Refine = Callable[[int, Match], Match]


def joined(
    target: Target,
    behaviour: Pairs,
    left: Side,
    right: Side,
    *,
    refine: Refine = lambda side, found: found,
) -> Sketch:
    """Rows of one side, weighted by their partners; or, for columns of both, some of the pairs."""
    sides = [left, right]
    kept = [LEFT] if behaviour.how == "semi" else _KEEPS_UNMATCHED.get(behaviour.how, [])
    # Rows of the output lie where those of a kept side do, or of one that is not a broadcast.
    for side in kept or _copies_that_lead(sides):
        sides[side] = replace(sides[side], sketch=sides[side].sketch.on_every_server())
    join = _Join(target, behaviour, _on_the_same_servers(sides), refine)
    pieces = [] if behaviour.how == "anti" else [join.matched()]
    pieces += [join.unmatched(side) for side in _KEEPS_UNMATCHED.get(behaviour.how, [])]
    if len(pieces) == 1:
        return pieces[0]
    tables = [piece.table for piece in pieces]
    both = together(concat(tables, tables[0].schema), pieces)
    found = [piece.heavy for piece in pieces if piece.heavy is not None]
    heavy = max(found, key=lambda heavy: heavy.keys[0].rows, default=None)
    return replace(both, heavy=heavy).with_design(cover=pieces[0].design.cover)


def _copies_that_lead(sides: list[Side]) -> list[int]:
    """The side of an inner join, if any, that is best taken as a copy on each server.

    A sample finds its true partners in a whole side. The other way round they would be guessed.
    """
    for side in (LEFT, RIGHT):
        mine, other = sides[side].sketch, sides[1 - side].sketch
        guessed = mine.design.rate < 1 and sides[side].look_up is None and bool(sides[side].on)
        if mine.everywhere and guessed and other.complete and 0 < len(mine) * mine.p <= MOST_COPIES:
            return [side]
    return [LEFT] if sides[RIGHT].sketch.everywhere else []


def _on_the_same_servers(sides: list[Side]) -> list[Side]:
    """If a side has the rows of only some servers, the join is sketched on those."""
    covers = [side.sketch.design.cover for side in sides if side.sketch.design.cover is not None]
    if not covers:
        return sides
    covered = [cover.alone | cover.typical for cover in covers]
    if not np.array_equal(covered[0], covered[-1]):
        return [replace(side, sketch=side.sketch.even) for side in sides]
    return [_covered_like(side, covered[0], covers[0]) for side in sides]


def _covered_like(side: Side, covered: np.ndarray, cover: Cover) -> Side:
    sketch = side.sketch
    if sketch.everywhere or sketch.design.cover is not None:
        return side
    kept = sketch.pick(np.flatnonzero(covered[sketch.servers])).with_design(cover=cover)
    return replace(side, sketch=kept.estimated(0))


class _Join:
    def __init__(self, target: Target, behaviour: Pairs, sides: list[Side], refine: Refine) -> None:
        self._target, self._behaviour, self._sides = target, behaviour, sides
        self._refine = refine
        self._matches: dict[int, Match] = {}
        self._paired = {name: self._origins_in_a_pair(name) for name in target.wanted}
        origins = self._paired.values()
        self._gives = [
            any(origin[side] is not None and origin[1 - side] is None for origin in origins)
            for side in (LEFT, RIGHT)
        ]

    def matched(self) -> Sketch:
        """The pairs, or the left rows that are in one."""
        semi = self._behaviour.how == "semi"
        side = LEFT if semi else self._leading_side()
        if not semi:
            self._sides[side] = with_costly_keys(self._sides[side], self._sides[1 - side])
        found = self._match(side)
        factors = found.chances if semi else found.degrees
        weighted = self._weighted(side, factors)
        if semi or not self._gives[1 - side]:
            return replace(weighted, table=self._columns({side: weighted.table}, self._paired))
        return self._drawn(side, weighted, np.flatnonzero(factors))

    def unmatched(self, side: int) -> Sketch:
        """The rows of `side` that are in no pair."""
        weighted = self._weighted(side, 1 - self._match(side).likely)
        return replace(
            weighted, table=self._columns({side: weighted.table}, self._behaviour.columns)
        )

    def _origins_in_a_pair(self, name: str) -> Origins:
        """In a pair, one side's key will do for the other's, if equal values are the same."""
        origins, (left, right) = self._behaviour.columns[name], self._sides
        for keys in zip(left.on, right.on, strict=True):
            kinds = left.sketch.table[keys[LEFT]].type, right.sketch.table[keys[RIGHT]].type
            same = kinds[LEFT] == kinds[RIGHT] and not pa.types.is_floating(kinds[LEFT])
            if same and origins in ((keys[LEFT], None), (None, keys[RIGHT])):
                return keys
        return origins

    def _leading_side(self) -> int:
        """The side whose rows carry the weights: one whose partners can all be found."""

        def merit(side: int) -> tuple[object, ...]:
            mine, other = self._sides[side].sketch, self._sides[1 - side]
            findable = (
                other.sketch.design.rate >= 1,
                other.look_up is not None and other.sketch.design.rate < 1,
            )
            size = mine.total if mine.design.rate < 1 else 0
            prefetched = other.prefetched is not None
            return not mine.everywhere, findable, prefetched, size, self._gives[side], mine.total

        return max((LEFT, RIGHT), key=merit)

    def _match(self, side: int) -> Match:
        if side not in self._matches:
            mine, other = self._sides[side], self._sides[1 - side]
            spared = other.look_up is not None and self._overlap_will_do(side)
            find = match_prefetched if spared else match
            found = find(mine, other, self._behaviour.nulls_equal, self._target.rng)
            self._matches[side] = self._refine(side, found)
        return self._matches[side]

    def _overlap_will_do(self, side: int) -> bool:
        """Whether two samples share enough keys to spare a second pass over a large input."""
        mine, other = self._sides[side], self._sides[1 - side]
        return (
            self._behaviour.how == "inner"
            and sum(reader.estimated_rows for reader in mine.origins | other.origins) > LARGE
            and len(mine.sketch) * other.sketch.design.rate > _ENOUGH_OVERLAP
            and not mine.origins & other.origins
            and (
                (heavy := heavy_keys(mine.sketch, mine.on)) is None
                or bool(is_among(heavy.table, other.prefetched).all())
            )
        )

    def _weighted(self, side: int, factors: np.ndarray) -> Sketch:
        """The rows of `side`, each counted `factors` times. They still have their own columns."""
        found, other = self._match(side), self._sides[1 - side].sketch
        sketch = replace(found.rows, weights=found.rows.weights * factors)
        sketch = sketch if factors.all() else sketch.pick(np.flatnonzero(factors)).left_of(sketch)
        sketch = sketch.with_design(hits=None, whole=()).with_uncertainty(
            grade=min(sketch.uncertainty.grade, Grade.MULTISET)
        )
        if other.uncertainty.grade is Grade.ESTIMATE:
            why = sketch.uncertainty.why or other.uncertainty.why
            errors = sorted(
                [sketch.uncertainty.error, other.uncertainty.error]
            )  # both often come from one cause
            sketch = sketch.with_uncertainty(error=errors[1] + errors[0] / 4).estimated(
                found.error, why
            )
            if found.partners.design.rate < 1 <= sketch.design.rate:
                sketch = sketch.estimated(3 / np.sqrt(1 + count_distinct(found.codes)))
        sketch = sketch.recounted(found.rows.spread)
        return replace(sketch, heavy=heavy_keys(sketch, self._sides[side].on))

    def _drawn(self, side: int, weighted: Sketch, rows: np.ndarray) -> Sketch:
        """Pairs of `weighted`, which is those `rows` of the side.

        They are no more than the inputs' sketches have rows, or else a third of all.
        """
        found, rng = self._match(side), self._target.rng
        sizes, order = np.bincount(found.groups), np.argsort(found.groups, stable=True)
        codes = found.codes.take(rows)
        ends = np.cumsum(met := sizes.take(codes))
        count = int(ends[-1]) if len(ends) else 0
        given = sum(len(each.sketch) for each in self._sides)
        share = min(1, min(CAP, max(_FEW_PAIRS, given, weighted.total / 3)) / max(count, 1))
        pairs = _some_of(count, share, rng)
        if share >= 1:
            owners = np.arange(len(rows)).repeat(met)
        else:
            owners = np.searchsorted(ends, pairs, side="right")
        groups = codes.take(owners)
        partners = order.take(np.cumsum(sizes).take(groups) - (ends.take(owners) - pairs))
        parts = found.partners.weights.take(partners) / found.sizes.take(groups)
        weights = weighted.weights.take(owners) * parts / share
        exact = weighted.uncertainty.grade > Grade.ESTIMATE and share >= 1
        drawn = weighted.pick(owners, np.round(weights) if exact else weights)
        value_error = max(
            drawn.uncertainty.value_error,
            found.partners.uncertainty.value_error,
            _STRANGERS * found.guessed,
        )
        tables = {side: drawn.table, 1 - side: take(found.partners.table, partners)}
        drawn = replace(drawn, table=self._columns(tables, self._paired)).with_uncertainty(
            value_error=value_error
        )
        if weighted.design.rate < 1 and len(pairs) > 1.2 * count_distinct(owners):
            drawn = drawn.with_design(runs=True)
        if share >= 1:
            return drawn
        if weighted.design.rate >= 1:
            drawn = drawn.left_to_chance(rng)
        return drawn.with_design(rate=drawn.design.rate * share)

    def _columns(self, tables: dict[int, pa.Table], origins: Mapping[str, Origins]) -> pa.Table:
        """The wanted columns of the output, from these sides' rows. The rest are null."""
        rows = next(iter(tables.values())).num_rows
        if not self._target.wanted:
            return blank(rows)
        schema, columns = schema_of(self._target.node), []
        for name in self._target.wanted:
            origin, kind = origins[name], schema.field(name).type
            held = [tables[side][origin[side]] for side in tables if origin[side] is not None]
            columns.append(_as(held[0], kind) if held else pa.nulls(rows, kind))
        return pa.table(columns, names=list(self._target.wanted))


def _as(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_dictionary(kind) and column.type != kind:
        return cast_keys(column, kind.value_type).dictionary_encode().cast(kind)
    return cast_keys(column, kind)


def _some_of(count: int, share: float, rng: np.random.Generator) -> np.ndarray:
    """Each number below `count` with a chance of `share`, in order."""
    if share >= 1:
        return np.arange(count)
    chosen = np.cumsum(rng.geometric(share, int(count * share * 1.05) + 200)) - 1
    return chosen[chosen < count]
