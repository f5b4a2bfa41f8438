"""A sketch: a bounded table of weighted rows that stands for a node's rows on all servers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.compute.grouping.keys import KeyIndex, factorize
from mpcflow.compute.tables import take
from mpcflow.predict.forecast import HeavyKey
from mpcflow.predict.passes.reservoir import Drawn, only
from mpcflow.predict.sketch.design import FOLDS, SURE, Design
from mpcflow.predict.sketch.spread import Spread, from_folds, from_servers
from mpcflow.predict.sketch.uncertainty import Grade, Uncertainty

# The most rows that a sketch keeps.
CAP = 1 << 18
# The most that it has with a copy of a broadcast on each server.
MOST_COPIES = 4 * CAP


class Unknown(Exception):
    """A node cannot be sketched. The message says why."""


@dataclass(frozen=True)
class Heavy:
    """The keys that matter, the heaviest first. `table` has their values."""

    table: pa.Table
    keys: Sequence[HeavyKey]

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the key's columns."""
        return tuple(self.table.column_names)


@dataclass(frozen=True)
class Sketch:
    """Row i of `table` lies on `servers[i]` and stands for `weights[i]` rows. Servers ascend."""

    table: pa.Table
    servers: np.ndarray
    weights: np.ndarray
    spread: Spread
    design: Design
    uncertainty: Uncertainty
    everywhere: bool = False  # every server holds the rows that server 0 does
    heavy: Heavy | None = None  # a join's keys with the most output
    _indexes: dict[tuple[str, ...], tuple[pa.Table, KeyIndex]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.servers)

    @property
    def p(self) -> int:
        """The number of servers."""
        return len(self.spread.rows)

    @property
    def total(self) -> float:
        """The rows of all servers."""
        return float(self.spread.rows.sum())

    @property
    def complete(self) -> bool:
        """Whether no row was left out."""
        return self.design.rate >= 1 and self.design.cover is None

    def with_design(self, **changes: Any) -> Sketch:
        """With those fields of its `Design` changed."""
        return replace(self, design=replace(self.design, **changes))

    def with_uncertainty(self, **changes: Any) -> Sketch:
        """With those fields of its `Uncertainty` changed."""
        return replace(self, uncertainty=replace(self.uncertainty, **changes))

    def index(self, columns: Sequence[str]) -> KeyIndex:
        """The keys in `columns`. Versions of a sketch share it for as long as they have those."""
        keys = keys_on_servers(self.table, columns, None)
        held = self._indexes.get(tuple(columns))
        if held is None or not held[0].equals(keys):
            held = self._indexes[tuple(columns)] = keys, KeyIndex(keys)
        return held[1]

    def groups(self, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """`(codes, first)`, as in `KeyIndex`, of the rows that have one key on one server."""
        index = self.index(columns)
        if np.array_equal(self.servers[index.first].take(index.codes), self.servers):
            return index.codes, index.first
        return factorize(self.placed(index.codes))

    def placed(self, codes: np.ndarray) -> pa.Table:
        """One number for each row's code and server together."""
        return pa.table({"": codes.astype(np.int64) * self.p + self.servers})

    def select(self, columns: Sequence[str]) -> Sketch:
        """The same rows with only these columns."""
        if list(columns) == [name for name in self.table.column_names if name]:
            return self
        return replace(self, table=only(self.table, columns))

    def pick(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Sketch:
        """Those rows, maybe with new weights. The spread is left as it was."""
        return replace(
            self,
            table=take(self.table, rows),
            servers=self.servers.take(rows),
            weights=self.weights.take(rows) if weights is None else weights,
            design=self.design.pick(rows),
            _indexes={},
        )

    def moved(self, servers: np.ndarray, rows: np.ndarray | None = None) -> Sketch:
        """With the rows, or the given `rows`, on other servers, in order of arrival."""
        order = np.argsort(servers.astype(np.uint16) if self.p <= 1 << 16 else servers, stable=True)
        picked = self.pick(order if rows is None else rows[order])
        servers = servers.astype(np.int32, copy=False).take(order)
        return replace(picked, servers=servers, everywhere=False)

    def estimated(self, error: float, why: str = "") -> Sketch:
        """As an estimate that rests on one more assumption."""
        error = math.hypot(self.uncertainty.error, error)
        return self.with_uncertainty(
            grade=Grade.ESTIMATE, error=error, why=why or self.uncertainty.why
        )

    def left_of(self, before: Sketch) -> Sketch:
        """As the rows that a step has kept of `before`: it may keep others that went unsampled."""
        left, had = self.design.clusters, before.design.clusters
        if left is None or had is None:
            return self
        return self.with_uncertainty(missed=max(self.uncertainty.missed, left.missed(had)))

    def acted_on(self) -> Sketch:
        """For a step whose rows depend on the values."""
        return (
            self.estimated(self.uncertainty.value_error).with_uncertainty(value_error=0.0)
            if self.uncertainty.value_error
            else self
        )

    def recounted(self, before: Spread | None = None) -> Sketch:
        """With the spread that its rows point to. It was `before`, if they have not moved."""
        p, exact = self.p, self.uncertainty.grade > Grade.ESTIMATE
        own, filled = np.zeros(p), np.flatnonzero(np.diff(self.starts))
        own[filled] = np.add.reduceat(self.weights, self.starts[filled])
        if self.design.cover is not None and before is not None:
            spread, boosts = from_servers(
                own, self.design.cover.alone, self.design.cover.typical, before
            )
            return (
                replace(self, spread=spread)
                .with_design(cover=replace(self.design.cover, boosts=boosts))
                .with_uncertainty(counted=False)
            )
        if exact or self.design.rate >= 1:
            spread = Spread.certain(own)
        else:
            cells = (self.design.folds.astype(np.int64) + 1) * p + self.servers
            table = np.bincount(cells, self.weights, (self.design.fold_count + 1) * p).reshape(
                -1, p
            )
            shape = np.ones(p) if before is None or self.everywhere else before.rows
            spread = from_folds(table[0].astype(float), table[1:], self.design.rate, shape)
            spread = replace(spread, high=spread.high + self.unseen)
        if self.everywhere:
            spread = replace(spread, rows=np.full(p, own[0]))
        return replace(self, spread=spread).with_uncertainty(counted=exact and own.max() < 2**53)

    @property
    def unseen(self) -> float:
        """The weight of a few more sampled rows, or of any at all, which could have come up."""
        if self.design.rate >= 1:
            return 0.0
        return 3 * float(self.weights.mean() if len(self) else 1 / max(self.design.rate, 1e-12))

    def parts(self) -> Iterator[tuple[int, pa.Table]]:
        """Each server with its rows."""
        return ((server, self.part(server)) for server in range(self.p))

    def part(self, server: int) -> pa.Table:
        """The rows on one server."""
        if self.everywhere:
            return self.table
        start, end = self.starts[server : server + 2]
        return self.table.slice(start, end - start)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each server's rows start, and where the last one's end."""
        return np.searchsorted(self.servers, np.arange(self.p + 1, dtype=self.servers.dtype))

    def thinned(self, rng: np.random.Generator, cap: int = CAP) -> Sketch:
        """A sample of about `cap` of the rows, if there are more. The spread stays."""
        if len(self) <= cap:
            return self
        share = cap / len(self)
        rows = np.flatnonzero(rng.random(len(self)) < share)
        kept = self.pick(rows, self.weights[rows] / share)
        return kept.left_to_chance(rng).with_design(rate=self.design.rate * share, whole=())

    def left_to_chance(self, rng: np.random.Generator) -> Sketch:
        """With a fold for each row that was sure."""
        chance = rng.integers(self.design.fold_count, size=len(self), dtype=np.int16)
        folds = np.where(self.design.folds == SURE, chance, self.design.folds)
        return self.estimated(0, self.uncertainty.why or "from a sample").with_design(folds=folds)

    def uncovered(self) -> Sketch:
        """With the covered servers' rows weighted to stand for those of all servers."""
        if self.design.cover is None or self.design.cover.boosts is None:
            return self
        typical, count = self.design.cover.typical, int(self.design.cover.typical.sum())
        stands_in = typical[self.servers]
        weights = self.weights * self.design.cover.boosts[self.servers]
        # Each server is a fold. A lone one is cut into folds of rows, which understates the noise.
        ranks = (np.cumsum(typical) - 1)[self.servers] if count > 1 else np.arange(len(self))
        fold_count = min(count, FOLDS) if count > 1 else FOLDS
        return replace(self.estimated(0 if count > 1 else 0.7), weights=weights).with_design(
            folds=np.where(stands_in, ranks % fold_count, SURE).astype(np.int16),
            fold_count=fold_count,
            rate=self.design.rate * count / (self.p - int(self.design.cover.alone.sum())),
            by_servers=True,
            cover=None,
            hits=None,
        )

    def on_every_server(self) -> Sketch:
        """With a copy of the rows for each server that holds them."""
        if not self.everywhere:
            return self
        kept = self.thinned(np.random.default_rng(0), max(1, MOST_COPIES // self.p))
        copies = kept.pick(np.tile(np.arange(len(kept)), self.p))
        servers = np.arange(self.p, dtype=np.int32).repeat(len(kept))
        return replace(copies, servers=servers, everywhere=False)

    @cached_property
    def even(self) -> Sketch:
        """A version with rows on all servers that have any, and one weight on each server."""
        sketch = self.uncovered().levelled()
        sparse = (
            sketch.design.rate < 1 and (np.diff(sketch.starts) == 0)[sketch.spread.rows >= 1].any()
        )
        if sketch.everywhere or not len(sketch) or not (sparse or self.design.cover is not None):
            return sketch
        servers = dealt((np.arange(len(sketch)) + 0.5) / len(sketch), sketch.spread.rows)
        if self.design.cover is not None:
            servers = np.random.default_rng(0).permutation(servers)
        return sketch.moved(servers)

    def levelled(self) -> Sketch:
        """The same servers, with one weight for all rows."""
        if not len(self) or self.weights.min() == self.weights.max():
            return self
        ends = np.cumsum(self.weights)
        if self.uncertainty.grade > Grade.ESTIMATE and ends[-1] <= CAP:
            rows = np.arange(len(self)).repeat(self.weights.astype(np.int64))
            return self.pick(rows, np.ones(len(rows)))
        count = max(1, min(round(ends[-1]), max(len(self), CAP // 4)))
        rows = np.searchsorted(ends, (np.arange(count) + 0.5) * (ends[-1] / count))
        picked = self.pick(rows, np.full(count, ends[-1] / count))
        if picked.weights[0] <= self.weights.min():
            # The copies of a sampled row are one sighting of its values.
            return picked.estimated(0.02).with_design(runs=self.design.runs or self.design.rate < 1)
        picked = picked.left_to_chance(np.random.default_rng(0))
        return picked.with_design(
            rate=self.design.rate * count_distinct(rows) / len(self), runs=True
        )


def are_literal(sketches: Sequence[Sketch]) -> bool:
    """Whether all `sketches` have the very rows of their nodes."""
    return all(sketch.uncertainty.grade is Grade.LITERAL for sketch in sketches)


def keys_on_servers(table: pa.Table, keys: Sequence[str], servers: np.ndarray | None) -> pa.Table:
    """The key columns under numbers for names, and then the servers if given."""
    columns = [*(table[key] for key in keys), *([] if servers is None else [servers])]
    columns = columns or [np.zeros(table.num_rows, np.int8)]
    return pa.table(columns, names=[str(i) for i in range(len(columns))])


def dealt(positions: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The servers of ascending `positions` from 0 to 1, if rows lie in runs of `counts`."""
    ends = np.cumsum(counts, dtype=float)
    cuts = np.searchsorted(positions * ends[-1], ends[:-1])
    return np.arange(len(counts), dtype=np.int32).repeat(np.diff([0, *cuts, len(positions)]))


def of_rows(table: pa.Table, servers: np.ndarray, p: int, grade: Grade) -> Sketch:
    """A sketch in which each row stands for itself."""
    count = len(servers)
    blank = Spread.certain(np.zeros(p))
    sure = np.full(count, SURE, np.int16)
    return Sketch(
        table, servers, np.ones(count), blank, Design(sure), Uncertainty(grade)
    ).recounted()


def of_drawn(drawn: Drawn, rng: np.random.Generator) -> Sketch:
    """A sketch of rows that a scan has drawn, and counted."""
    sketch = of_rows(drawn.table, drawn.servers, len(drawn.counts), Grade.LITERAL)
    if drawn.rate >= 1:
        return sketch
    return (
        replace(
            sketch.left_to_chance(rng),
            weights=sketch.weights / drawn.rate,
            spread=Spread.certain(drawn.counts),
        )
        .with_design(rate=drawn.rate)
        .with_uncertainty(counted=True)
    )


def count_distinct(numbers: np.ndarray) -> int:
    """How many different row or group numbers there are, -1 among them."""
    return int(np.count_nonzero(np.bincount(numbers + 1)))
