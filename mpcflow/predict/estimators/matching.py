"""Which rows of a join's other side each row of one side meets, though both may be samples."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from mpcflow.compute.grouping.keys import KeyIndex, null_keys
from mpcflow.compute.key_types import comparable
from mpcflow.compute.tables import concat, take
from mpcflow.physical.reader import Reader
from mpcflow.predict.estimators.distinct import is_sorted, sightings, unseen_groups
from mpcflow.predict.passes.reservoir import Finder
from mpcflow.predict.sketch.sketch import Sketch, keys_on_servers
from mpcflow.predict.sketch.union import together

# A sample that has met a key this often knows its rows well enough.
_WELL_KNOWN = 32
# Without a look-up, one that has met it this often is still better than an average.
_COMMON = 3

# Gives the sketch of all a side's rows that have one of the given keys.
LookUp = Callable[[pa.Table], Sketch]


@dataclass(frozen=True)
class Side:
    """One input of a join. `origins` tells whether two samples could share their rows.

    Looking up the keys that are `prefetched` takes no pass.
    """

    sketch: Sketch
    on: tuple[str, ...]
    origins: frozenset[Reader]
    look_up: LookUp | None = None
    prefetched: pa.Table | None = None

    @cached_property
    def keys(self) -> pa.Table:
        """The key of each row."""
        return keys_on_servers(self.sketch.table, self.on, None)


@dataclass(frozen=True)
class Match:
    """Row i of `rows` meets, with chance `likely[i]`, the rows of `partners` in group `codes[i]`.

    That is -1 for none. Their weights count `scale[i]` times. `groups` numbers the partners,
    and `sizes` has the weight of each group, then a 0.
    """

    rows: Sketch
    partners: Sketch
    groups: np.ndarray
    sizes: np.ndarray
    codes: np.ndarray
    likely: np.ndarray
    scale: np.ndarray | float = 1.0
    error: float = 0.0
    guessed: bool = False
    met: np.ndarray | None = None  # the rows that the guess covers, but whose partners were seen

    @property
    def chances(self) -> np.ndarray:
        """`likely`, with as much as it takes moved from the doubtful rows to those that `met`."""
        if self.met is None:
            return self.likely
        weighted = self.rows.weights * self.likely
        doubtful = ~self.met & (self.likely < 1)
        moved = (self.rows.weights - weighted)[self.met].sum()
        left = max(0, 1 - moved / max(weighted[doubtful].sum(), 1e-12))
        return np.where(self.met, 1, np.where(doubtful, self.likely * left, self.likely))

    @cached_property
    def degrees(self) -> np.ndarray:
        """How many true rows each row meets."""
        return self.sizes.take(self.codes) * self.scale


def match(side: Side, other: Side, nulls_equal: bool, rng: np.random.Generator) -> Match:
    """The partners of the rows of `side`."""
    if other.sketch.design.rate >= 1 or not side.on:
        return _among(side, other, nulls_equal)
    if other.look_up is None:
        return _guessed(side, other, nulls_equal, rng)
    found = _completed(other, side.keys)
    error = 0.0 if found.sketch.design.rate >= 1 else 0.05
    return replace(_among(side, found, nulls_equal), error=error)


def match_prefetched(side: Side, other: Side, nulls_equal: bool, rng: np.random.Generator) -> Match:
    """`match` with no pass over `other`: only the prefetched keys are looked up."""
    if other.prefetched is None or other.sketch.design.rate >= 1:
        return match(side, replace(other, look_up=None), nulls_equal, rng)
    other = _completed(other, other.prefetched, keep_rest=True)
    return _guessed(side, other, nulls_equal, rng, other.prefetched)


def is_among(keys: pa.Table, known: pa.Table | None) -> np.ndarray:
    """Which rows of `keys` are `known`, whatever the columns are called."""
    if known is None:
        return np.zeros(keys.num_rows, bool)
    return Finder(known)(keys.rename_columns(known.column_names)) >= 0


def with_costly_keys(side: Side, other: Side) -> Side:
    """`side` with all its rows of keys that are so heavy in `other` that one row matters."""
    sketch, partners = side.sketch, other.sketch
    if sketch.design.rate >= 1 or side.look_up is None or not side.on or not len(partners):
        return side
    index = partners.index(other.on)
    codes, first = index.codes, index.first
    matters = max(_WELL_KNOWN, sketch.design.rate * (sketch.total + partners.total) / sketch.p / 20)
    sure = partners.design.rate >= 1 or _met(partners, codes, len(first), 2 * _COMMON)
    if not np.any(sure):
        return side
    costly = first[sure & (np.bincount(codes, partners.weights) >= matters)]
    return _completed(side, take(other.keys, costly), keep_rest=True) if len(costly) else side


def _completed(side: Side, keys: pa.Table, *, keep_rest: bool = False) -> Side:
    """`side` with the rows that have `keys` looked up, unless its sample knows them well."""
    assert side.look_up is not None
    wanted, held = comparable(keys, side.keys)
    index = KeyIndex(wanted)
    codes = index.find(held, nulls_equal=True)
    known = _met(side.sketch, codes, len(index.first), _WELL_KNOWN)
    kept = side.sketch.pick(np.flatnonzero(np.append(known, keep_rest)[codes]))
    if known.all():
        return replace(side, sketch=kept)
    found = side.look_up(take(keys, index.first[~known]).rename_columns(side.on))
    both = together(concat([kept.table, found.table], kept.table.schema), [kept, found])
    rate = kept.design.rate if keep_rest else found.design.rate
    sketch = replace(both, spread=kept.spread, everywhere=kept.everywhere).with_design(rate=rate)
    return replace(side, sketch=sketch)


def _met(sketch: Sketch, codes: np.ndarray, keys: int, times: int) -> np.ndarray:
    """Which keys the sample has met so many times. Copies of one row, in one fold, are not."""
    often = np.bincount(codes + 1, minlength=keys + 1)[1:] >= times
    if not often.any():
        return often
    rows = np.flatnonzero(np.append(often, False).take(codes))
    folds = np.zeros((np.count_nonzero(often), sketch.design.fold_count + 1), bool)
    folds[np.cumsum(often)[codes[rows]] - 1, sketch.design.folds[rows]] = True
    often[often] = folds.sum(axis=1) >= min(times, sketch.design.fold_count) / 2
    return often


def _among(side: Side, other: Side, nulls_equal: bool) -> Match:
    """Rows meet if they have equal keys and, unless a side is everywhere, the same server."""
    mine, theirs = side.sketch, other.sketch
    my_keys, their_keys = comparable(side.keys, other.keys)
    same = their_keys.schema.equals(other.keys.schema)
    index = theirs.index(other.on) if same else KeyIndex(their_keys)
    groups, codes = index.codes, index.find(my_keys, nulls_equal=nulls_equal)
    if not (mine.everywhere or theirs.everywhere):
        homes = np.append(theirs.servers[index.first], -1)
        if np.array_equal(homes.take(groups), theirs.servers):
            codes = np.where(homes.take(codes) == mine.servers, codes, -1)
        else:
            index = KeyIndex(theirs.placed(groups))
            groups, codes = index.codes, index.find(mine.placed(codes), nulls_equal=True)
    sizes = np.bincount(groups, theirs.weights, len(index.first) + 1)
    return Match(mine, theirs, groups, sizes, codes, (codes >= 0).astype(float))


def _guessed(
    side: Side,
    other: Side,
    nulls_equal: bool,
    rng: np.random.Generator,
    known: pa.Table | None = None,
) -> Match:
    """A key that is `known`, or common in the other sample, meets its rows. Others, the average.

    That average is counted where the samples are independent and overlap enough. Otherwise the
    side with fewer keys is taken to have only keys of the other side.
    """
    seen, mine, theirs = _among(side, other, nulls_equal), side.sketch, other.sketch
    hits = sightings(theirs, seen.groups)
    hits[seen.groups[is_among(other.keys, known)]] = _WELL_KNOWN
    weights = seen.sizes
    rare_groups = np.flatnonzero(hits < _COMMON)
    rare = ~np.append(hits >= _COMMON, False).take(seen.codes) & ~is_among(side.keys, known)
    rare &= nulls_equal | ~null_keys(side.keys)
    if not rare.any() or not len(rare_groups):
        return replace(seen, error=0.1)
    their_keys = len(rare_groups) + unseen_groups(hits, theirs.design.rate)[0]
    index = mine.index(side.on)
    my_codes, my_first = (index.codes, index.first) if theirs.everywhere else mine.groups(side.on)
    my_hits = sightings(mine, my_codes)[rare.take(my_first)]
    my_keys = len(my_hits) + unseen_groups(my_hits, mine.design.rate)[0]
    degree = max(1.0, weights[rare_groups].sum() / their_keys)
    contained = degree * min(1, their_keys / my_keys)
    met = np.flatnonzero(rare & (seen.codes >= 0))
    # The other sample most likely misses a heavy key, so that must not outvote the light ones.
    say = np.minimum(1, _COMMON / sightings(mine, index.codes)).take(index.codes) * rare
    votes = say * mine.weights
    counted = float((weights[seen.codes[met]] * votes[met]).sum() / votes.sum())
    overlap = len(np.unique(seen.codes[met]))
    aligned = all(
        each.sketch.design.spaced and is_sorted(each.keys.column(0)) for each in (side, other)
    )
    independent = not side.origins & other.origins and not aligned
    expected = say.sum() * contained * theirs.design.rate
    if independent and max(overlap, expected) >= 30:
        average, error = counted, 2.5 / math.sqrt(overlap + 1)
    else:
        average, error = contained, 0.7
    strangers = rng.choice(rare_groups, len(index.first)).take(index.codes)
    codes = np.where(rare & (seen.codes < 0), strangers, seen.codes)
    scale = np.where(rare, average / np.append(weights[:-1], 1).take(codes), 1)
    likely = np.where(rare, min(1, average / degree), seen.likely)
    rare_pairs = np.bincount(my_codes, mine.weights * rare) * average
    pairs = rare_pairs.sum() + np.sum(seen.degrees * mine.weights, where=~rare)
    # A heavy key has its own partners, not the average, and one server feels the difference.
    largest = rare_pairs.max() / max(pairs / mine.p, 1)
    luck = min(largest, 1) * (0.3 + math.log(max(1, degree / max(average, 1e-3))))
    error = 0.05 + luck + error * rare_pairs.sum() / max(pairs, 1)
    guess = replace(seen, codes=codes, likely=likely, scale=scale, error=error, guessed=True)
    return replace(guess, met=rare & (seen.codes >= 0))
