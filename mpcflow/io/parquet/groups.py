"""Decoding the row groups of Parquet files, in batches of a bounded size."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import groupby, repeat
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mpcflow.io import hive
from mpcflow.io.dealing import Piece, checked, widen
from mpcflow.io.files import File, reading

_BATCH_ROWS = 1 << 20
_BATCH_BYTES = 64 << 20


@dataclass(frozen=True)
class Stretch:
    """The first `rows` rows of a row group that starts at row `start` of the source.

    One that stays on the client has its file's `footer`. A worker reads that again.
    """

    file: File
    constants: hive.Constants
    file_rows: int
    group: int
    start: int
    rows: int
    footer: Footer | None = None


@dataclass(frozen=True, eq=False)
class Footer:
    """A file's metadata, and its columns as Arrow reads them."""

    metadata: pq.FileMetaData
    schema: pa.Schema

    @cached_property
    def leaves(self) -> dict[str, range]:
        """The Parquet columns that store each Arrow column."""
        found, start = {}, 0
        for field in self.schema:
            found[field.name] = range(start, start := start + _leaf_count(field.type))
        return found


def read_footer(file: File) -> Footer:
    """What `file` says about its columns and row groups."""
    with _reading(file), file.open() as source:
        parquet = _arrow_reader(file, source)
        return Footer(parquet.metadata, checked(parquet.schema_arrow, file))


def pieces(stretches: Sequence[Stretch], schema: pa.Schema) -> Iterator[Piece]:
    """The rows of `stretches`."""
    for group in open_groups(stretches, schema):
        start, file = group.stretch.start, group.stretch.file
        with _reading(file):
            for table in group.batches(group.names):
                yield start, group.completed(table, schema)
                start += table.num_rows


def open_groups(stretches: Sequence[Stretch], schema: pa.Schema) -> Iterator[Group]:
    """Each stretch, ready to be read until the next is asked for."""
    for (file, footer), its_stretches in groupby(stretches, lambda each: (each.file, each.footer)):
        with _reading(file), file.open() as source:
            parquet = cache(partial(_arrow_reader, file, source, footer and footer.metadata))
            known = footer or Footer(parquet().metadata, parquet().schema_arrow)
            names = [name for name in schema.names if name in known.leaves]
            for stretch in its_stretches:
                if known.metadata.num_rows != stretch.file_rows:
                    raise file.changed()
                yield Group(source, parquet, known, stretch, names)


def _reading(file: File) -> AbstractContextManager[None]:
    return reading(f"{file} (Parquet)")


def _arrow_reader(
    file: File, source: Any, metadata: pq.FileMetaData | None = None
) -> pq.ParquetFile:
    # With a buffer, pages are fetched as they are decoded, so a huge row group is never held.
    buffer = 64 << 10 if file.local else 4 << 20
    return pq.ParquetFile(source, metadata=metadata, buffer_size=buffer, pre_buffer=False)


@dataclass(frozen=True)
class Group:
    """The columns `names` of one stretch, in the open file `source`."""

    source: Any
    parquet: Callable[[], pq.ParquetFile]
    footer: Footer
    stretch: Stretch
    names: Sequence[str]

    def completed(self, table: pa.Table, schema: pa.Schema) -> pa.Table:
        """Rows of this group, with all the columns of the source's `schema`."""
        table = hive.with_constants(table, self.stretch.constants, schema.names)
        return widen(table, schema, self.stretch.file)

    def batches(self, names: Sequence[str]) -> Iterator[pa.Table]:
        left, rows, leaves = self.stretch.rows, self._batch_rows(), self._leaves(names)
        if leaves:  # by number, as Arrow takes a dot in a name for a path into a struct
            groups = [self.stretch.group]
            batches = self.parquet().reader.iter_batches(rows, groups, leaves, use_threads=False)
        else:
            batches = repeat(pa.record_batch([pa.nulls(rows)], names=[""]))
        for batch in batches:
            yield pa.Table.from_batches([batch.slice(0, left)])
            left -= batch.num_rows
            if left <= 0:
                return
        raise self.stretch.file.changed()

    def _batch_rows(self) -> int:
        """The size of equal batches, so that the last reads no needless rows."""
        group, rows = self.footer.metadata.row_group(self.stretch.group), self.stretch.rows
        size = sum(plain_bytes(group.column(leaf)) for leaf in self._leaves(self.names))
        most = min(_BATCH_ROWS, int(_BATCH_BYTES * group.num_rows / max(1, size)) + 1)
        return -(-rows // -(-rows // most))

    def _leaves(self, names: Sequence[str]) -> list[int]:
        return [leaf for name in names for leaf in self.footer.leaves[name]]


def _leaf_count(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def plain_bytes(chunk: pq.ColumnChunkMetaData) -> float:
    """A dictionary hides the size of its strings; the least and the greatest hint at it."""
    stats = chunk.statistics
    if chunk.physical_type != "BYTE_ARRAY" or stats is None or not stats.has_min_max:
        return chunk.total_uncompressed_size
    typical = (len(stats.min_raw) + len(stats.max_raw)) / 2
    hinted = stats.num_values * typical + 4 * chunk.num_values
    return max(chunk.total_uncompressed_size, hinted if chunk.has_dictionary_page else 0)
