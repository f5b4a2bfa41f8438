"""Sketches of sources that are too large to scan, from their readers' own samples."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Source
from mpcflow.physical.reader import Reader, Sample
from mpcflow.predict.front import LARGE
from mpcflow.predict.passes.reservoir import blank
from mpcflow.predict.passes.scan import Scanner, varying
from mpcflow.predict.rules.step import Step
from mpcflow.predict.sketch.clusters import Clusters
from mpcflow.predict.sketch.sketch import CAP, FOLDS, Grade, Sketch, dealt, of_rows
from mpcflow.predict.sketch.spread import Spread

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

    def sketch(self, step: Step) -> Sketch:
        """The sketch of a source."""
        assert isinstance(step.node, Source)
        reader, p = step.node.reader, step.p
        counts = reader.counts(p)
        counts = np.full(p, reader.estimated_rows / p) if counts is None else counts
        if step.wanted:
            sample = self._sample(reader, step, self._rows)
            table, positions = sample.table.select(step.wanted), sample.positions
        else:
            table, positions = blank(self._rows), (np.arange(self._rows) + 0.5) / self._rows
        rows = max(1, len(positions))
        ranks = (np.arange(len(positions)) + 0.5) / rows
        # Rows from a few stretches stand for all servers', unless their keys tie them to one.
        placed = positions if reader.properties(p, step.seed).hashed else ranks
        rate = min(1.0, rows / max(counts.sum(), 1))
        return replace(
            of_rows(table, dealt(placed, counts), p, Grade.ESTIMATE),
            weights=np.full(len(positions), 1 / rate),
            folds=(ranks * _STRETCHES).astype(np.int16) % FOLDS,
            spread=Spread.certain(counts),
            rate=rate,
            doubt=0.02 if reader.rows is not None else 0.15,
            spaced=True,
            clusters=Clusters.of(positions),
            why="from a sample",
            runs=rows > 1 and bool(np.mean(np.diff(positions) < 0.5 / rows) > 0.5),
        )

    def whole(self, step: Step) -> Sketch:
        """The sketch of a small source with all its rows, if its reader can count them."""
        assert isinstance(step.node, Source)
        reader, counts = step.node.reader, step.node.reader.counts(step.p)
        if counts is None:
            return self.sketch(step)
        table = blank(int(counts.sum()))
        if step.wanted:
            table = self._sample(reader, step, CAP).table.select(step.wanted)
        if table.num_rows != counts.sum():
            return self.sketch(step)
        servers = np.arange(step.p, dtype=np.int32).repeat(counts)
        return of_rows(table, servers, step.p, Grade.LITERAL)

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

    def _sample(self, reader: Reader, step: Step, rows: int) -> Sample:
        read = self._cache.setdefault(rows, {})
        held = read.get(reader)
        missing = [n for n in step.wanted if held is None or n not in held.table.column_names]
        if missing:
            # A seed for each reader, or tables in the same order would give the same rows.
            number = list(read).index(reader) if held else len(read)
            sample = reader.sample(missing, rows, step.seed + number)
            if held is None:
                self._scanner.rows_read += sample.rows_read
            else:
                columns = [*held.table.columns, *sample.table.columns]
                names = [*held.table.column_names, *sample.table.column_names]
                sample = replace(held, table=pa.table(columns, names=names))
            read[reader] = sample
        return read[reader]
