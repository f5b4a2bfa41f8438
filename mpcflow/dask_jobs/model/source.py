"""A source that keeps Dask's partitions: all of a job up to a shuffle or a merge.

Dask computes it, with the user's own readers and functions. Only counts and samples come back.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed
from dask.optimization import cull

from mpcflow.compute.sizes import table_bytes
from mpcflow.compute.tables import concat, empty, project, take
from mpcflow.dask_jobs.frames import Layout, size_of, value_bytes
from mpcflow.dask_jobs.graphs import Graph, partitions_of
from mpcflow.dask_jobs.plan.expressions import DESTINATION, Expr, readers_of
from mpcflow.io.dealing import spread
from mpcflow.physical.reader import Conditions, Reader, Sample, Scan
from mpcflow.predict.sketching.statistics import WHOLE_SAMPLE
from mpcflow.runtime.executors.executor import Executor

_SAMPLE_ROWS, _SAMPLE_BYTES, _LEAST_SAMPLE = 65_536, 32e6, 16
_SAMPLED_PARTITIONS = 8
# The share of the workers' memory in which a source is kept, so that it is computed only once.
_KEPT_SHARE = 1 / 32


@dataclass(frozen=True)
class Sent:
    """What a source's shuffle sends: these `fields`, to so many `receivers`."""

    fields: tuple[str, ...]
    receivers: int


@dataclass
class Reading:
    """What the sources of one job share. `sizes` has the rows and bytes of Dask's readers."""

    executor: Executor
    sizes: dict[str, np.ndarray] = field(default_factory=dict)
    rows_read: int = 0
    sources: dict[tuple[object, ...], Partitions] = field(default_factory=dict)

    def source(self, frame: Expr, keys: Sequence[str], sent: Sent | None, scan: bool) -> Partitions:
        """The source for `frame`. One that was read for another version of the job will do."""
        known = frame._name, tuple(keys), sent
        if known not in self.sources:
            self.sources[known] = Partitions(self, frame, keys, sent, scan)
        return self.sources[known]


@dataclass(frozen=True)
class _Summary:
    """Of one partition. `sent` has the bytes for each receiver; `kept` names what was kept."""

    rows: int
    bytes: Mapping[str, float]
    nulls: Mapping[str, int]
    sent: np.ndarray
    sample: pa.Table
    kept: Sequence[str]


class Partitions(Reader):
    """Server i has partition i of `frame`. Unless it is to `scan`, only some are looked at.

    `widths` and `nulls` are by field, and `sent` has the pandas bytes that each receiver gets.
    """

    name = "dask"
    rows: int

    def __init__(
        self, reading: Reading, frame: Expr, keys: Sequence[str], sent: Sent | None, scan: bool
    ) -> None:
        self._reading, self._frame, self._layout = reading, frame, Layout(frame._meta)
        self._summaries: dict[int, _Summary] = {}
        self._kept: dict[int, Any] = {}
        self._recomputed: dict[tuple[str, ...], list[Delayed]] = {}
        resources, count = reading.executor.resources, frame.npartitions
        room = resources.memory * resources.workers * _KEPT_SHARE / count
        visits = count if scan else min(count, _SAMPLED_PARTITIONS)
        summarise = partial(_summarise, self._layout, tuple(keys), sent, room, visits)
        self._visit(summarise, spread(count, visits, 0).tolist())
        if self._counts().sum() <= WHOLE_SAMPLE:
            self._visit(summarise, [i for i in range(count) if i not in self._summaries])
        seen = list(self._summaries.values())
        self.is_counted = len(seen) == count
        self.rows, rows_seen = int(self._counts().sum()), max(1, sum(each.rows for each in seen))
        fields, scale = self._layout.fields, self.rows / rows_seen
        self.widths = {name: sum(each.bytes[name] for each in seen) / rows_seen for name in fields}
        self.nulls = {name: round(sum(each.nulls[name] for each in seen) * scale) for name in keys}
        self.sent = np.sum([each.sent for each in seen], axis=0) * scale
        self.schema = pa.schema((name, self._type_of(name)) for name in fields)

    def _visit(self, summarise: Any, chosen: list[int]) -> None:
        if not chosen:
            return
        graph, keys = Graph(self._frame), partitions_of(self._frame)
        both = graph.apply(summarise, (keys[i] for i in chosen))
        summaries, tables = graph.apply(itemgetter(0), both), graph.apply(itemgetter(1), both)
        needed, _ = cull(graph.tasks, both)
        readers = {
            expr: graph.apply(size_of, (key for key in partitions_of(expr) if key in needed))
            for expr in readers_of(self._frame)
        }
        sizes = [key for each in readers.values() for key in each]
        found, kept = graph.run(self._reading.executor, [*summaries, *sizes], tables)
        self._summaries.update(zip(chosen, map(found.__getitem__, summaries), strict=True))
        self._kept.update(zip(chosen, map(kept.__getitem__, tables), strict=True))
        for expr, each in readers.items():
            if read := [found[key] for key in each]:
                self._reading.rows_read += sum(rows for rows, _ in read)
                whole = np.sum(read, axis=0) * expr.npartitions // len(read)
                self._reading.sizes.setdefault(expr._name, whole)

    def _counts(self) -> np.ndarray:
        rows = [each.rows for each in self._summaries.values()]
        counts = np.full(self._frame.npartitions, round(float(np.mean(rows))))
        counts[list(self._summaries)] = rows
        return counts

    def _type_of(self, name: str) -> pa.DataType:
        """That of the values: a `meta` that a user gave may be wrong, and the job still run."""
        schemas = [
            project(each.sample.schema, [name]) for each in self._summaries.values() if each.rows
        ]
        try:
            kind = (
                pa.unify_schemas(schemas, promote_options="permissive")[0].type
                if schemas
                else pa.null()
            )
        except pa.ArrowException:
            return pa.large_string()
        return self._layout.arrow_type(name) if pa.types.is_null(kind) else kind

    def counts(self, p: int) -> np.ndarray:
        return np.pad(self._counts(), (0, p - self._frame.npartitions))

    def column_bytes(self, column: str) -> float:
        samples = [each.sample.select([column]) for each in self._summaries.values()]
        return sum(map(table_bytes, samples)) / max(1, sum(map(len, samples)))

    def head(self, rows: int) -> pa.Table:
        return self.sample(self.schema.names, rows, 0).table

    def sample(self, columns: Sequence[str], rows: int, seed: int) -> Sample:
        schema, starts = project(self.schema, columns), np.cumsum([0, *self._counts()])
        filled = {i: each for i, each in sorted(self._summaries.items()) if each.rows}
        rates = (len(each.sample) / each.rows for each in filled.values())
        rate = min([rows / max(1, sum(each.rows for each in filled.values())), *rates])
        tables, places = [], [np.zeros(0)]
        for i, each in filled.items():
            chosen = spread(len(each.sample), max(1, round(each.rows * rate)), seed + i)
            tables.append(_conformed(take(each.sample, chosen), schema))
            places.append(starts[i] + chosen * (each.rows / len(each.sample)))
        return Sample(concat(tables, schema), np.concatenate(places) / max(1, self.rows), 0)

    def scan(self, columns: Sequence[str], p: int, servers: range, conditions: Conditions) -> Scan:
        tables = [self._table(i, tuple(columns)) for i in servers if i < self._frame.npartitions]
        return Scan(partial(_dealt, project(self.schema, columns), len(servers)), tuple(tables))

    def _table(self, i: int, columns: tuple[str, ...]) -> Any:
        """A handle of a partition's table if that was kept, or else tasks that make it again."""
        if i in self._summaries and set(columns) <= set(self._summaries[i].kept):
            return self._kept[i]
        if columns not in self._recomputed:
            graph, convert = Graph(self._frame), partial(self._layout.to_arrow, names=columns)
            keys = graph.apply(convert, partitions_of(self._frame))
            self._recomputed[columns] = [Delayed(key, graph.tasks) for key in keys]
        self._reading.rows_read += self._summaries[i].rows if i in self._summaries else 0
        return self._recomputed[columns][i]


def _summarise(
    layout: Layout, keys: tuple[str, ...], sent: Sent | None, room: float, visits: int, frame: Any
) -> tuple[_Summary, pa.Table]:
    """A partition's summary, and as much of it as has `room`: all, what routing reads, or none."""
    sizes, received = {}, np.zeros(sent.receivers if sent else 0)
    for name in layout.fields:
        each = value_bytes(layout.values(frame, name))
        sizes[name] = float(each.sum())
        if sent and name in sent.fields:
            received += np.bincount(frame[DESTINATION].to_numpy(np.intp), each, sent.receivers)
    width = max(1, sum(sizes.values()) / max(1, len(frame)))
    quota = max(_LEAST_SAMPLE, int(min(_SAMPLE_ROWS, _SAMPLE_BYTES / width) / visits))
    sample = layout.to_arrow(frame.take(spread(len(frame), quota, len(frame))), layout.fields)
    choices = layout.fields, (*keys, DESTINATION) if sent else keys
    kept = next((names for names in choices if sum(sizes[name] for name in names) <= room), ())
    nulls = {name: int(np.sum(pd.isna(layout.values(frame, name)))) for name in keys}
    return _Summary(len(frame), sizes, nulls, received, sample, kept), layout.to_arrow(frame, kept)


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    return table.select(schema.names).cast(schema, safe=False) if len(table) else empty(schema)


def _dealt(schema: pa.Schema, servers: int, *tables: pa.Table) -> Iterator[pa.Table]:
    yield from (_conformed(table, schema) for table in tables)
    yield from [empty(schema)] * (servers - len(tables))
