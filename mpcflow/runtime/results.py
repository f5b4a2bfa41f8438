"""A result that lies on the cluster: fetching it, and reading it as the source of another flow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.compute.sizes import fixed_width
from mpcflow.compute.tables import concat, project, take
from mpcflow.physical.properties import Properties
from mpcflow.physical.reader import Conditions, Reader, Sample, Scan, run_starts
from mpcflow.runtime.deployment import Deployment, Held
from mpcflow.runtime.exchange.blocks import Tables
from mpcflow.runtime.executors.executor import Executor
from mpcflow.runtime.metering.ledger import not_deterministic
from mpcflow.runtime.metering.meter import Counts, Output


def payload_of(output: Output, stamp: int) -> Any:
    """What a task gave, if it is what the run measured, and not a retry that differs."""
    if output.receipt.stamp != stamp:
        raise not_deterministic()
    return output.payload


def payloads(executor: Executor, held: Held) -> list[Any]:
    """What each group's task gave, brought to the client."""
    return list(map(payload_of, executor.gather(held.outputs), held.stamps))


def fetch_parts(executor: Executor, held: Held) -> list[pa.Table]:
    """Each server's rows, brought to the client."""
    return [part for each in payloads(executor, held) for part in each.tables]


@dataclass(eq=False)
class Result(Reader):
    """A run's result. At the same `p` it is read where it lies; at another it is dealt anew."""

    deployment: Deployment
    held: Held
    schema: pa.Schema
    measured: Counts
    known: Properties
    name = "run.flow"

    def __post_init__(self) -> None:
        self._starts = np.concatenate([[0], np.cumsum(self.measured.rows)])
        self._group_starts = self._starts[list(self.deployment.layout.bounds)]
        self.rows = int(self._starts[-1])

    def counts(self, p: int) -> np.ndarray | None:
        return self.measured.rows if p == self.deployment.p else super().counts(p)

    def properties(self, p: int, seed: int) -> Properties:
        in_place = (p, seed) == (self.deployment.p, self.deployment.seed)
        return self.known if in_place else Properties()

    def column_bytes(self, column: str) -> float:
        widths = {field.name: fixed_width(field.type) for field in self.schema}
        if (width := widths[column]) is not None:
            return width
        varying = self.measured.bytes.sum() / max(1, self.rows or 0)
        varying -= sum(filter(None, widths.values()))
        return max(4.0, float(varying) / list(widths.values()).count(None))

    def head(self, rows: int) -> pa.Table:
        return self._rows_at(np.arange(min(rows, self.rows or 0)), self.schema.names)

    def sample(self, columns: Sequence[str], rows: int, seed: int) -> Sample:
        total = self.rows or 0
        picked = np.sort(np.random.default_rng(seed).choice(total, min(rows, total), replace=False))
        return Sample(self._rows_at(picked, columns), picked / max(1, total), len(picked))

    def _rows_at(self, rows: np.ndarray, columns: Sequence[str]) -> pa.Table:
        schema = project(self.schema, columns)
        cuts = np.searchsorted(rows, self._group_starts)
        calls = [
            (partial(_take, schema, rows[cuts[g] : cuts[g + 1]] - self._group_starts[g]), output)
            for g, output in enumerate(self.held.outputs)
            if cuts[g] < cuts[g + 1]
        ]
        return concat([each.tables[0] for each in self.deployment.executor.call(calls)], schema)

    def scan(self, columns: Sequence[str], p: int, servers: range, conditions: Conditions) -> Scan:
        in_place = self._starts[servers.start : servers.stop + 1]
        cuts = in_place if p == self.deployment.p else run_starts(self.rows or 0, p, servers)
        edges = self._group_starts
        overlaps = np.maximum(edges[:-1], cuts[0]) < np.minimum(edges[1:], cuts[-1])
        groups = np.flatnonzero(overlaps).tolist()
        first = edges[groups[0]] if groups else cuts[0]
        stamps = [self.held.stamps[group] for group in groups]
        read = partial(_deal, project(self.schema, columns), cuts - first, stamps)
        return Scan(read, tuple(self.held.outputs[group] for group in groups))


def _take(schema: pa.Schema, rows: np.ndarray, output: Output) -> Tables:
    parts = [part.select(schema.names) for part in output.payload.tables]
    return Tables([take(concat(parts, schema), rows)])


def _deal(
    schema: pa.Schema, cuts: np.ndarray, stamps: Sequence[int], *outputs: Any
) -> Iterator[pa.Table]:
    parts = [part for each in map(payload_of, outputs, stamps) for part in each.tables]
    whole = concat([part.select(schema.names) for part in parts], schema)
    for start, end in zip(cuts[:-1].tolist(), cuts[1:].tolist(), strict=True):
        yield whole.slice(start, end - start)
