"""Reading stretches of Parquet files, in batches of a bounded size. Arrow decodes them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mpcflow.compute.tables import take_column
from mpcflow.io import hive
from mpcflow.io.dealing import Piece, overlapping
from mpcflow.io.files import File
from mpcflow.io.parquet import int96
from mpcflow.io.parquet.footer import REMOTE_BUFFER, Footer, arrow_reader, opened, shared_footer
from mpcflow.io.schemas import convert, widen

_BATCH_ROWS = 1 << 20
_BATCH_BYTES = 64 << 20
_MANY_ROWS = 1 << 14


@dataclass(frozen=True)
class Member:
    """A file of `rows` rows, the first of which is row `base` of the source."""

    file: File
    constants: hive.Constants
    base: int
    rows: int


@dataclass(frozen=True)
class Stretch:
    """The source's rows from `start` to `stop` that a file has, in `groups` or in any row group.

    One that stays on the client may have the file's `footer`. A worker reads that again.
    """

    member: Member
    start: int
    stop: int
    groups: Collection[int] | None = None
    footer: Footer | None = None


@dataclass(frozen=True)
class Columns:
    """The columns to read. Those whose type was `declared` are converted, the others widened."""

    schema: pa.Schema
    declared: Collection[str]


def pieces(stretches: Iterable[Stretch], columns: Columns) -> Iterator[Piece]:
    """The rows of `stretches`, each from the start of its first row group."""
    for stretch in stretches:
        with opened(stretch.member.file) as source:
            yield from _OpenFile(stretch, columns, source).pieces()


class _OpenFile:
    def __init__(self, stretch: Stretch, columns: Columns, source: Any) -> None:
        self._stretch, self._columns, self._source = stretch, columns, source
        self._file = file = stretch.member.file
        known = stretch.footer or shared_footer(file, source)
        parquet = arrow_reader(file, source, known and known.metadata)
        self._footer = known or Footer(parquet.metadata, parquet.schema_arrow)
        # By the columns that they leave encoded.
        self._readers: dict[tuple[str, ...], pq.ParquetFile] = {(): parquet}
        if self._footer.metadata.num_rows != stretch.member.rows:
            raise file.changed()
        self._names = [name for name in columns.schema.names if name in self._footer.leaves]

    def pieces(self) -> Iterator[Piece]:
        stretch = self._stretch
        starts = stretch.member.base + self._footer.starts
        groups = overlapping(starts, stretch.start, stretch.stop)
        groups = [group for group in groups if stretch.groups is None or group in stretch.groups]
        for group in groups if self._file.local else self._prefetching(groups):
            start, stop = int(starts[group]), min(int(starts[group + 1]), stretch.stop)
            for table in self._batches(group, stop - start):
                table = self._completed(table.slice(0, stop - start), start - stretch.member.base)
                yield start, table
                if (start := start + table.num_rows) == stop:
                    break
            else:
                raise self._file.changed()

    def _prefetching(self, groups: Sequence[int]) -> Iterator[int]:
        """`groups`, with the first buffer of each column fetched ahead, for many at a time."""
        ranges = [
            [_first_buffer(chunk) for n in self._names for chunk in self._footer.chunks(group, n)]
            for group in groups
        ]
        sizes = [sum(stop - start for start, stop in each) for each in ranges]
        lots = np.cumsum(sizes) // _BATCH_BYTES
        for lot in np.unique(lots):
            together = np.flatnonzero(lots == lot).tolist()
            self._source.prefetch(list(chain.from_iterable(ranges[i] for i in together)))
            yield from (groups[i] for i in together)

    def _batches(self, group: int, rows: int) -> Iterator[pa.Table]:
        """A row group in equal batches, so that the last of its first `rows` ends with them."""
        size = sum(self._footer.plain_bytes(group, name) for name in self._names)
        held = self._footer.metadata.row_group(group).num_rows
        most = min(_BATCH_ROWS, int(_BATCH_BYTES * held / max(1, size)) + 1)
        batch = -(-rows // -(-rows // most))
        tables = self._by_dictionary(group, batch)
        if not (old := [name for name in self._names if name in self._footer.int96]):
            return tables
        in_micros = arrow_reader(self._file, self._source, self._footer.metadata, "us")
        return map(self._unwrapped, tables, self._decoded(in_micros, group, batch, old))

    def _by_dictionary(self, group: int, batch: int) -> Iterator[pa.Table]:
        """Text with few values is looked up afterwards, in half the time that Arrow would take."""
        footer = self._footer
        few = tuple(
            n for n in self._names if batch >= _MANY_ROWS and footer.has_few_values(group, n)
        )
        if few not in self._readers:
            leaves = [footer.leaves[name][0] for name in few]
            self._readers[few] = arrow_reader(
                self._file, self._source, footer.metadata, encoded=leaves
            )
        for table in self._decoded(self._readers[few], group, batch, self._names):
            for field in map(footer.fields.__getitem__, few):
                values = [_looked_up(chunk, field.type) for chunk in table[field.name].chunks]
                column = pa.chunked_array(chain.from_iterable(values), field.type)
                table = table.set_column(table.schema.get_field_index(field.name), field, column)
            yield table

    def _decoded(
        self, parquet: pq.ParquetFile, group: int, batch: int, names: Sequence[str]
    ) -> Iterator[pa.Table]:
        if not names:
            return repeat(pa.table([pa.nulls(batch)], names=[""]))
        # By number, as Arrow takes a dot in a name for a path into a struct.
        leaves = [leaf for name in names for leaf in self._footer.leaves[name]]
        return map(pa.table, parquet.reader.iter_batches(batch, [group], leaves, use_threads=False))

    def _unwrapped(self, table: pa.Table, micros: pa.Table) -> pa.Table:
        for name, values in zip(micros.column_names, micros.columns, strict=True):
            asked = name in self._columns.declared and self._columns.schema.field(name).type
            if not asked or "timestamp[us" not in str(asked):
                values = int96.exact(table[name], values, name, self._file)
            table = table.set_column(table.schema.get_field_index(name), name, values)
        return table

    def _completed(self, table: pa.Table, first: int) -> pa.Table:
        """Rows from the file's `first` on, under the source's schema."""
        schema = self._columns.schema
        for name, values in self._footer.ranges.items():
            numbers = np.arange(first, first + table.num_rows) * values.step + values.start
            table = table.append_column(name, pa.array(numbers))
        table = hive.with_constants(table, self._stretch.member.constants, schema.names)
        declared = [field for field in schema if field.name in self._columns.declared]
        return widen(convert(table, declared, self._file), schema, self._file)


def _looked_up(encoded: pa.DictionaryArray, kind: pa.DataType) -> list[pa.Array]:
    return take_column(pa.chunked_array([encoded.dictionary.cast(kind)]), encoded.indices).chunks


def _first_buffer(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
    return start, start + min(chunk.total_compressed_size, REMOTE_BUFFER)
