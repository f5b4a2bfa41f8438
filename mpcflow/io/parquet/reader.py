"""Parquet files as a source. Their row counts are known, so each task reads just its row groups."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from dask.system import CPU_COUNT

from mpcflow.compute.sizes import fixed_width
from mpcflow.compute.tables import compact, concat, project, take
from mpcflow.io.dealing import bounds, deal, overlapping, quotas, spread
from mpcflow.io.files import File, for_each
from mpcflow.io.hive import Constants
from mpcflow.io.parquet.decoding import Columns, Member, Stretch, pieces
from mpcflow.io.parquet.footer import Footer, read_footer
from mpcflow.io.parquet.skipping import Test, may_pass, passing_groups, tests_of
from mpcflow.physical.reader import Conditions, Reader, Sample, Scan

# A row group can only be read from its start, and each visit decodes a page of every column.
_LEAST_VISITS, _MOST_VISITS, _ROWS_A_VISIT = 4, 16, 2048
_SAMPLE_THREADS = 4
_READ_PER_SAMPLED = 4
_KEPT_BYTES = 32 << 20


class ParquetFiles(Reader):
    """`files` of so many `rows` each, as one table. Footers that are not given are read if needed.

    A file's `constants` are the values of the columns that it does not store.
    """

    rows: int

    def __init__(
        self,
        files: Sequence[File],
        rows: Sequence[int],
        constants: Sequence[Constants],
        schema: pa.Schema,
        declared: Collection[str],
        footers: Mapping[File, Footer],
    ) -> None:
        self.schema, self._declared, self._footers = schema, declared, dict(footers)
        self._starts = np.cumsum([0, *rows])
        self._members = list(map(Member, files, constants, self._starts.tolist(), rows))
        self.rows = int(self._starts[-1])
        self._passing: tuple[Conditions, Mapping[int, Collection[int]]] | None = None
        self._samples: dict[tuple[int, int], Sample] = {}
        self._widths: dict[str, float] = {}

    @property
    def identity(self) -> object:
        files = [member.file for member in self._members]
        return files, self.schema.serialize().hex(), sorted(self._declared)

    def skipped(self, conditions: Conditions) -> int:
        if not conditions:
            return 0
        passing = self._passing_groups(conditions)
        footers = self._footers_of([self._members[i] for i in passing])
        sizes = (np.diff(f.starts)[list(g)] for f, g in zip(footers, passing.values(), strict=True))
        return self.rows - int(sum(each.sum() for each in sizes))

    def column_bytes(self, column: str) -> float:
        width = fixed_width(self.schema.field(column).type)
        if width is not None:
            return width
        if column not in self._widths:
            self._widths[column] = self._mean_bytes(column)
        return self._widths[column]

    def _mean_bytes(self, column: str) -> float:
        stored, rows = 0.0, 0
        for member in (self._members[i] for i in spread(len(self._members), 256, 0)):
            stored += self._stored_bytes(member, column)
            rows += member.rows
        return max(4, stored / max(1, rows))

    def _stored_bytes(self, member: Member, column: str) -> float:
        if column in member.constants:
            return member.rows * (4 + len(str(member.constants[column])))
        (footer,) = self._footers_of([member])
        groups = spread(footer.metadata.num_row_groups, max(1, 256 // len(self._members)), 0)
        stored = sum(footer.plain_bytes(group, column) for group in groups)
        return stored * member.rows / max(1, np.diff(footer.starts)[groups].sum())

    def head(self, rows: int) -> pa.Table:
        stretches = [self._here(i, 0, rows) for i in overlapping(self._starts, 0, rows)]
        return next(_scan(stretches, [0, rows], self._columns(self.schema.names)))

    def sample(self, columns: Sequence[str], rows: int, seed: int) -> Sample:
        """The columns that an earlier plan has sampled are not read again."""
        held = self._samples.get((rows, seed))
        if missing := [n for n in columns if held is None or n not in held.table.column_names]:
            held = self._sample(missing, rows, seed).beside(held)
            kept = {**self._samples, (rows, seed): held}
            fits = sum(each.table.get_total_buffer_size() for each in kept.values()) <= _KEPT_BYTES
            self._samples = kept if fits else {}
        held = held or self._sample(columns, rows, seed)
        return replace(held, table=held.table.select(columns))

    def _sample(self, columns: Sequence[str], rows: int, seed: int) -> Sample:
        starts, wanted, rng = self._blocks, self._columns(columns), np.random.default_rng(seed)
        visits = min(max(rows // _ROWS_A_VISIT, _LEAST_VISITS), _MOST_VISITS)
        # Small row groups are cheap to visit, and it takes more of them to give the rows.
        visits = max(visits, 2 * rows * (len(starts) - 1) // max(1, self.rows))
        stretches, chosen = [], []
        for block, share in quotas(starts, rows, visits, seed).items():
            start, end = starts[block : block + 2].tolist()
            stop = min(end, start + share * _READ_PER_SAMPLED)
            stretches.append(
                self._here(int(self._starts.searchsorted(start, "right")) - 1, start, stop)
            )
            chosen.append(spread(stop - start, share, rng))
        threads = _SAMPLE_THREADS
        if all(stretch.member.file.local for stretch in stretches):
            # Numbers in small row groups decode so fast that threads would only wait for Python.
            quick = (
                all(map(fixed_width, wanted.schema.types))
                and np.diff(starts).max(initial=0) < 1 << 15
            )
            threads = 1 if quick else min(threads, CPU_COUNT)
        with ThreadPoolExecutor(threads) as pool:
            tables = list(pool.map(partial(_pick, wanted), stretches, chosen))
        places = np.concatenate([[], *map(np.add, (each.start for each in stretches), chosen)])
        rows_read = sum(stretch.stop - stretch.start for stretch in stretches)
        return Sample(compact(concat(tables, wanted.schema)), places / max(1, self.rows), rows_read)

    @cached_property
    def _blocks(self) -> np.ndarray:
        """The rows at which a sample may start to read, and the end."""
        footers = zip(self._members, self._footers_of(self._members), strict=True)
        return np.concatenate([[0], *(member.base + each.starts[1:] for member, each in footers)])

    def scan(self, columns: Sequence[str], p: int, servers: range, conditions: Conditions) -> Scan:
        cuts = bounds(self.rows, p, servers)
        passing = self._passing_groups(conditions) if conditions else None
        stretches = [
            Stretch(self._members[i], cuts[0], cuts[-1], None if passing is None else passing[i])
            for i in overlapping(self._starts, cuts[0], cuts[-1])
            if passing is None or passing.get(i)
        ]
        return Scan(partial(_scan, stretches, cuts, self._columns(columns)))

    def _passing_groups(self, conditions: Conditions) -> Mapping[int, Collection[int]]:
        """The row groups of each file that may have rows which pass. Every task asks the same."""
        known = self._passing
        if known is None or known[0] is not conditions:
            tests = tests_of(conditions, self.schema)
            kept = np.ones(len(self._members), bool)
            for test in tests:
                kept &= self._files_may_pass(test)
            files, groups = np.flatnonzero(kept).tolist(), {}
            for i, footer in zip(
                files, self._footers_of([self._members[i] for i in files]), strict=True
            ):
                has = footer.fields.keys() | self._members[i].constants.keys()
                if all(name in has for name, _, _ in tests):  # else it is null in every row
                    groups[i] = frozenset(passing_groups(footer, tests))
            known = self._passing = conditions, groups
        return known[1]

    def _files_may_pass(self, test: Test) -> np.ndarray:
        name, kept = test[0], np.ones(len(self._members), bool)
        if having := [i for i, member in enumerate(self._members) if name in member.constants]:
            values = pa.array([self._members[i].constants[name] for i in having])
            kept[having] = may_pass(test, values, values) & np.asarray(values.is_valid())
        return kept

    def _footers_of(self, members: Sequence[Member]) -> list[Footer]:
        unread = [member.file for member in members if member.file not in self._footers]
        self._footers.update(zip(unread, for_each(read_footer, unread), strict=True))
        return [self._footers[member.file] for member in members]

    def _here(self, i: int, start: int, stop: int) -> Stretch:
        member = self._members[i]
        return Stretch(member, start, stop, footer=self._footers.get(member.file))

    def _columns(self, names: Sequence[str]) -> Columns:
        return Columns(project(self.schema, names), self._declared)


def _pick(columns: Columns, stretch: Stretch, chosen: np.ndarray) -> pa.Table:
    return take(concat([table for _, table in pieces([stretch], columns)], columns.schema), chosen)


def _scan(stretches: list[Stretch], cuts: list[int], columns: Columns) -> Iterator[pa.Table]:
    return deal(pieces(stretches, columns), cuts, columns.schema)
