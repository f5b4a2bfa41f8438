"""Sketches of sources that are too large to scan, from their readers' own samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Source
from mpcflow.physical.reader import Reader, Sample
from mpcflow.predict.passes.reservoir import blank
from mpcflow.predict.passes.scan import Scanner
from mpcflow.predict.properties.ancestry import LARGE
from mpcflow.predict.properties.widths import varying
from mpcflow.predict.sketch.clusters import Clusters
from mpcflow.predict.sketch.design import FOLDS
from mpcflow.predict.sketch.sketch import CAP, Sketch, dealt, of_rows
from mpcflow.predict.sketch.spread import Spread
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade

# The samples that have been read, by their size and reader. They depend on the seed, and not on p.
SampleCache = dict[int, dict[Reader, Sample]]

_SPECIMEN_ROWS = 1000
# The sample is cut into this many stretches, which are dealt to the folds.
_STRETCHES = 4 * FOLDS


class Samples:
    """Reads each column of each reader's sample, of about `rows` rows, once for each `cache`."""

    def __init__(self, scanner: Scanner, rows: int, cache: SampleCache) -> None:
        self._scanner, self._rows = scanner, rows
        self._cache = cache
        self._specimens: dict[tuple[Reader, tuple[str, ...]], pa.Table] = {}

    def sketch(self, target: Target) -> Sketch:
        """The sketch of a source."""
        assert isinstance(target.node, Source)
        reader, p = target.node.reader, target.p
        counts = reader.counts(p)
        counts = np.full(p, reader.estimated_rows / p) if counts is None else counts
        if target.wanted:
            sample = self._sample(reader, target.wanted, self._rows)
            table, positions = sample.table.select(target.wanted), sample.positions
        else:
            table, positions = blank(self._rows), (np.arange(self._rows) + 0.5) / self._rows
        rows = max(1, len(positions))
        ranks = (np.arange(len(positions)) + 0.5) / rows
        # Rows from a few stretches stand for all servers', unless their keys tie them to one.
        placed = positions if reader.properties(p, target.seed).hashed else ranks
        rate = min(1.0, rows / max(counts.sum(), 1))
        return (
            replace(
                of_rows(table, dealt(placed, counts), p, Grade.ESTIMATE),
                weights=np.full(len(positions), 1 / rate),
                spread=Spread.certain(counts),
            )
            .with_design(
                folds=(ranks * _STRETCHES).astype(np.int16) % FOLDS,
                rate=rate,
                spaced=True,
                clusters=Clusters.of(positions),
                runs=rows > 1 and bool(np.mean(np.diff(positions) < 0.5 / rows) > 0.5),
            )
            .with_uncertainty(error=0.02 if reader.rows is not None else 0.15, why="from a sample")
        )

    def whole(self, target: Target) -> Sketch:
        """The sketch of a small source with all its rows, if its reader can count them."""
        assert isinstance(target.node, Source)
        reader, counts = target.node.reader, target.node.reader.counts(target.p)
        if counts is None:
            return self.sketch(target)
        table = blank(int(counts.sum()))
        if target.wanted:
            table = self._sample(reader, target.wanted, CAP).table.select(target.wanted)
        if table.num_rows != counts.sum():
            return self.sketch(target)
        servers = np.arange(target.p, dtype=np.int32).repeat(counts)
        return of_rows(table, servers, target.p, Grade.LITERAL)

    def specimen(self, source: Source, seen: pa.Table | None) -> pa.Table:
        """A few values of each varying column: a Parquet footer can understate them by far."""
        reader, names = source.reader, varying(schema_of(source))
        if seen is not None and set(names) <= set(seen.column_names):
            return seen
        key = reader, tuple(names)
        if key not in self._specimens:
            self._specimens[key] = self._few_rows(reader, names)
        return self._specimens[key]

    def _few_rows(self, reader: Reader, names: list[str]) -> pa.Table:
        if reader.estimated_rows > LARGE:  # one place to read, not a few dozen
            self._scanner.rows_read += _SPECIMEN_ROWS
            return reader.head(_SPECIMEN_ROWS).select(names)
        sample = reader.sample(names, _SPECIMEN_ROWS, self._scanner.seed)
        self._scanner.rows_read += sample.rows_read
        return sample.table

    def columns(self, reader: Reader, names: Sequence[str]) -> Sample:
        """These columns of the reader's sample."""
        sample = self._sample(reader, names, self._rows)
        return replace(sample, table=sample.table.select(names))

    def _sample(self, reader: Reader, names: Sequence[str], rows: int) -> Sample:
        read = self._cache.setdefault(rows, {})
        held = read.get(reader)
        missing = [n for n in names if held is None or n not in held.table.column_names]
        if missing:
            # A seed for each reader, or tables in the same order would give the same rows.
            number = list(read).index(reader) if held else len(read)
            sample = reader.sample(missing, rows, self._scanner.seed + number)
            if held is None:
                self._scanner.rows_read += sample.rows_read
            read[reader] = sample.beside(held)
        return read[reader]
