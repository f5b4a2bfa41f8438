"""A Dask DataFrame as a source. Only counts and samples of its partitions reach the client."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.sizes import table_bytes
from mpcflow.compute.tables import concat, project, take
from mpcflow.formats.tables import to_arrow
from mpcflow.io.dealing import (
    bounds,
    checked,
    deal,
    overlapping,
    quotas,
    spread,
)
from mpcflow.io.schemas import common_schema, widen
from mpcflow.physical.reader import Conditions, Reader, Sample, Scan

_SAMPLE_VISITS = 32


class DaskReader(Reader):
    """The frame's partitions are computed once to count their rows, and again for each use."""

    name = "from_dask"
    rows: int

    def __init__(self, frame: Any) -> None:
        if not all(hasattr(frame, name) for name in ("to_delayed", "npartitions", "dtypes")):
            raise MpcflowError(
                f"from_dask: expected a Dask DataFrame, not {type(frame).__name__}. "
                "For data in memory, use from_data."
            )
        self._partitions = list(frame.to_delayed())
        self._client = _holder(self._partitions)
        counts, schemas, sizes = zip(
            *self._compute([dask.delayed(_describe)(each) for each in self._partitions]),
            strict=True,
        )
        # An empty partition of Python objects has lost its types, and often its index's name.
        telling = [i for i, count in enumerate(counts) if count] or [0]
        schema = common_schema([(f"partition {i}", schemas[i]) for i in telling])
        self.schema = checked(schema, "from_dask: the frame")
        self._starts = np.cumsum([0, *counts])
        self.rows = int(self._starts[-1])
        self._bytes = {n: sum(size.get(n, 0) for size in sizes) for n in self.schema.names}

    def column_bytes(self, column: str) -> float:
        return self._bytes[column] / max(1, self.rows)

    def head(self, rows: int) -> pa.Table:
        wanted = self._ranges(self.schema, 0, rows)
        return concat(self._compute(list(wanted.values())), self.schema)

    def sample(self, columns: Sequence[str], rows: int, seed: int) -> Sample:
        schema, sizes = project(self.schema, columns), np.diff(self._starts)
        shares = quotas(self._starts, rows, _SAMPLE_VISITS, seed)
        chosen = {i: spread(int(sizes[i]), share, seed + i) for i, share in shares.items()}
        tables = self._compute([self._rows(i, schema, among) for i, among in chosen.items()])
        places = np.concatenate([[], *(self._starts[i] + among for i, among in chosen.items())])
        return Sample(concat(tables, schema), places / max(1, self.rows), len(places))

    def scan(self, columns: Sequence[str], p: int, servers: range, conditions: Conditions) -> Scan:
        cuts, schema = bounds(self.rows, p, servers), project(self.schema, columns)
        wanted = self._ranges(schema, cuts[0], cuts[-1])
        return Scan(partial(_deal, list(wanted), cuts, schema), tuple(wanted.values()))

    def _ranges(self, schema: pa.Schema, start: int, stop: int) -> dict[int, Any]:
        """The rows from `start` to `stop`, in one delayed table for each partition's first."""
        found = {}
        for i in overlapping(self._starts, start, stop):
            base = int(self._starts[i])
            first = max(start, base)
            found[first] = self._rows(i, schema, range(first - base, stop - base))
        return found

    def _rows(self, i: int, schema: pa.Schema, rows: range | np.ndarray) -> Any:
        count = int(self._starts[i + 1] - self._starts[i])
        return dask.delayed(partial(_cut, i, count, schema, rows), "from_dask")(self._partitions[i])

    def _compute(self, delayed: list[Any]) -> list[Any]:
        return list(dask.compute(*delayed, scheduler=self._client))


def _holder(partitions: list[Any]) -> Any:
    """The client on which the frame is persisted, if it is."""
    from distributed import futures_of

    return next((future.client for future in futures_of(partitions[:1])), None)


def _describe(partition: Any) -> tuple[int, pa.Schema, dict[str, int]]:
    table = to_arrow(partition)
    sizes = {name: table_bytes(table.select([name])) for name in table.column_names}
    return len(partition), table.schema, sizes


def _cut(i: int, count: int, schema: pa.Schema, rows: range | np.ndarray, frame: Any) -> pa.Table:
    if len(frame) != count:
        raise MpcflowError(
            f"from_dask: partition {i} had {count} rows, and now has {len(frame)}. "
            "Persist a frame that changes each time it is computed."
        )
    if isinstance(rows, range):
        table = to_arrow(frame.iloc[rows.start : rows.stop], like=schema)
    else:
        table = take(to_arrow(frame, like=schema), rows)
    return widen(table, schema, f"partition {i}")


def _deal(
    starts: list[int], cuts: list[int], schema: pa.Schema, *tables: pa.Table
) -> Iterator[pa.Table]:
    return deal(zip(starts, tables, strict=True), cuts, schema)
