"""Heavy keys: counting the keys of a sample, on one server or spread over all by their hash."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from mpcflow.compute.buffers import list_lengths
from mpcflow.compute.grouping.keys import factorize
from mpcflow.compute.hashing import hash_to_servers
from mpcflow.compute.tables import empty, take
from mpcflow.logical.verbs.relation import Relation
from mpcflow.operators.summaries import summary
from mpcflow.operators.vectorised import earlier_equals, lists_of, stable_order
from mpcflow.physical.kernel import Local
from mpcflow.physical.routers import Broadcast, Gather, Router, Routes, Traits
from mpcflow.physical.server import Server, once, seed_of

# A sample has key columns, then these. A row is of `side` 0 or 1, and stands for `weight` rows.
# Only a `usable` key is counted, but every row adds to the totals.
SAMPLED = pa.schema(
    {"side": pa.int8(), "sender": pa.int32(), "weight": pa.float32(), "usable": pa.bool_()}
)
# A tally is a row of a sample, and how often its sender drew it.
_DRAWN = pa.field("drawn", pa.int32())
_SIDES = (0, 1)
_SUMS = pa.schema(dict.fromkeys(("rows0", "rows1", "squares0", "squares1", "pairs"), pa.float64()))
_COUNTED = pa.schema(
    (f"{name}{side}", kind)
    for name, kind in (("seen", pa.int64()), ("rows", pa.float64()), ("by", pa.list_(pa.int32())))
    for side in _SIDES
)


@dataclass(frozen=True)
class Totals:
    """What a whole sample says: each side's `rows`, and the `pairs` of rows with equal keys.

    `unit` rows of a side may well have gone unseen.
    """

    rows: np.ndarray
    unit: np.ndarray
    pairs: float

    @classmethod
    def of(cls, sums: pa.Table) -> Totals:
        """From the sums of the sample's parts."""
        added = np.array([column.to_numpy().sum() for column in sums.columns])
        # The weight of the sample that a row would most likely have been counted by.
        return cls(added[:2], added[2:4] / np.maximum(added[:2], 1), float(added[4]))


@dataclass(frozen=True)
class Census:
    """Some keys of a sample. `seen` sampled rows stand for `rows`, by key and then side.

    Sampled row i came from `senders[i]`, and `lines[i]` is twice its key's number plus its side.
    """

    keys: pa.Table
    seen: np.ndarray
    rows: np.ndarray
    lines: np.ndarray
    senders: np.ndarray

    @cached_property
    def listed(self) -> np.ndarray:
        """How many senders are known, by key and then side."""
        return np.bincount(self.lines, minlength=self.seen.size).reshape(-1, 2)

    def take(self, keys: np.ndarray, most: np.ndarray | None = None) -> Census:
        """These `keys`, each with at `most` so many senders a side, in order of line."""
        numbers = np.full(len(self.seen), -1)
        numbers[keys] = np.arange(len(keys))
        lines = 2 * numbers[self.lines // 2] + self.lines % 2
        kept = np.flatnonzero(lines >= 0)
        if most is not None:
            kept = kept[earlier_equals(lines[kept]) < most[lines[kept] // 2]]
        kept = kept[stable_order(lines[kept])]
        counts = self.seen[keys], self.rows[keys]
        return Census(take(self.keys, keys), *counts, lines[kept], self.senders[kept])

    @classmethod
    def of(cls, candidates: pa.Table) -> Census:
        """From what `candidates` gives."""
        seen, rows = (
            np.stack([candidates[f"{name}{side}"].to_numpy() for side in _SIDES], axis=1)
            for name in ("seen", "rows")
        )
        lists = [candidates[f"by{side}"].combine_chunks() for side in _SIDES]
        lines = [np.repeat(2 * np.arange(len(seen)) + i, list_lengths(lists[i])) for i in _SIDES]
        senders = np.concatenate([each.flatten().to_numpy() for each in lists])
        keys = candidates.drop_columns(_COUNTED.names)
        return cls(keys, seen, rows, np.concatenate(lines), senders)


# Of the keys that one of p servers has counted, those that may be heavy: `pick(census, totals, p)`.
Pick = Callable[[Census, Totals, int], Census]


def count(samples: pa.Table) -> tuple[Census, pa.Table]:
    """The census of a sample or of tallies, and their sums for `Totals.of`."""
    keys = samples.select(_key_names(samples.schema))
    sides, senders, weights, usable = (samples[name].to_numpy() for name in SAMPLED.names)
    codes, first = factorize(keys)
    lines, weights = 2 * codes.astype(np.int64) + sides, weights.astype(float)
    if _DRAWN.name in samples.column_names:
        again = np.repeat(np.arange(samples.num_rows), samples[_DRAWN.name].to_numpy())
        lines, senders, weights, usable = (x[again] for x in (lines, senders, weights, usable))
    seen = np.bincount(lines[usable], minlength=2 * len(first)).reshape(-1, 2)
    rows = np.bincount(lines[usable], weights[usable], 2 * len(first)).astype(float).reshape(-1, 2)
    sums = [
        *np.bincount(lines % 2, weights, 2),
        *np.bincount(lines % 2, weights * (weights - 1), 2),
        np.sum(rows[:, 0] * rows[:, 1]),  # not `@`: BLAS would start threads that spin
    ]
    census = Census(take(keys, first), seen, rows, lines[usable], senders[usable])
    return census, pa.table([np.array([each], float) for each in sums], schema=_SUMS)


def candidates(samples: Relation, pick: Pick, name: str) -> tuple[Relation, Relation]:
    """On server 0, the input of `Census.of` for the keys that are picked; on all, `Totals.of`'s.

    Three control rounds: samples are hashed by key, the servers share their sums, and each sends
    what it picks. A sender names a key once a side, so L = O(p + samples/p + candidates).
    """
    tally = summary(f"{name}.tally", _tallies, samples.schema.append(_DRAWN), samples.schema.names)
    keys = _key_names(samples.schema)
    tallies = samples.map_partitions(tally)
    tallies = tallies.shuffle(_ByKey(keys), name=f"{name}.sample", control=True)
    sums = tallies.map_partitions(Local(f"{name}.sum", _sums, _SUMS))
    sums = sums.shuffle(Broadcast(), name=f"{name}.totals", control=True)
    schema = pa.schema([*map(samples.schema.field, keys), *_COUNTED])
    picked = tallies.map_partitions(
        Local(f"{name}.pick", partial(_pick, pick, schema), schema), sums
    )
    return picked.shuffle(Gather(), name=f"{name}.candidates", control=True), sums


def heaviest(weights: np.ndarray, least: float, most: float = math.inf) -> np.ndarray:
    """The keys that weigh over `least`, heaviest first, and at `most` so many."""
    heavy = np.flatnonzero(weights > least)
    return heavy[np.argsort(-weights[heavy], kind="stable")][: round(min(most, len(heavy)))]


def _key_names(samples: pa.Schema) -> list[str]:
    return samples.names[: samples.names.index(SAMPLED.names[0])]


def _tallies(server: Server, samples: pa.Table, rows: int) -> pa.Table:
    """Each usable row once, with how often it was drawn. The others stay apart, and stay here."""
    usable = samples["usable"].to_numpy()
    apart = np.where(usable, -1, np.arange(samples.num_rows))
    codes, first = factorize(samples.append_column(_DRAWN.name, pa.array(apart)))
    drawn = np.bincount(codes, minlength=len(first)).astype(np.int32)
    return take(samples, first).append_column(_DRAWN, pa.array(drawn))


class _ByKey(Router):
    """Sends usable keys to their servers, and keeps the rest."""

    columns: tuple[str, ...]

    def __init__(self, keys: list[str]) -> None:
        self.columns = (*keys, "usable")

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        # Not the data's hash: the keys that a server has no room to pick would all meet again.
        hashed = hash_to_servers(part.select(self.columns[:-1]), seed_of(server) + 1, server.count)
        return np.where(part["usable"].to_numpy(), hashed, server.index)

    def __repr__(self) -> str:
        return "Hash(key)"

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, copies=1)


def _sums(server: Server, tallies: pa.Table) -> pa.Table:
    return count(tallies)[1]


def _pick(
    pick: Pick, schema: pa.Schema, server: Server, tallies: pa.Table, sums: pa.Table
) -> pa.Table:
    if not tallies.num_rows:
        return empty(schema)
    picked = pick(count(tallies)[0], once(server, sums, lambda: Totals.of(sums)), server.count)
    if not picked.keys.num_rows:
        return empty(schema)
    senders = [lists_of(picked.senders[picked.lines % 2 == i], picked.listed[:, i]) for i in _SIDES]
    counts = [*picked.seen.T.copy(), *picked.rows.T.copy()]
    return pa.Table.from_arrays([*picked.keys.columns, *counts, *senders], schema=schema)
