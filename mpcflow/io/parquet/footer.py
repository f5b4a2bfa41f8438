"""What a Parquet file says of itself: its columns, its row groups and their sizes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mpcflow.io.dealing import checked
from mpcflow.io.files import File, reading

# Pages are fetched a buffer at a time as they are decoded, so a huge row group is never held.
_LOCAL_BUFFER, REMOTE_BUFFER = 64 << 10, 4 << 20
_SHARED_FILE_BYTES = 64 << 20
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


@dataclass(frozen=True, eq=False)
class Footer:
    """A file's metadata, and the columns that it `stored` as Arrow reads them."""

    metadata: pq.FileMetaData
    stored: pa.Schema

    @cached_property
    def fields(self) -> dict[str, pa.Field]:
        """All the file's columns."""
        stored = {field.name: field.remove_metadata() for field in self.stored}
        return stored | {name: pa.field(name, pa.int64()) for name in self.ranges}

    @cached_property
    def ranges(self) -> dict[str, range]:
        """A named pandas index of evenly spaced integers, which pandas keeps in the footer only."""
        found = {}
        for index in (self.stored.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict) and index["kind"] == "range" and index["name"] is not None:
                name, values = (
                    str(index["name"]),
                    range(index["start"], index["stop"], index["step"]),
                )
                # Other tools copy the description into files that have other rows.
                if len(values) == self.metadata.num_rows and name not in self.stored.names:
                    found[name] = values
        return found

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each row group, and the end of the last."""
        return np.cumsum([0, *(group.num_rows for group in self.groups())])

    @cached_property
    def leaves(self) -> dict[str, range]:
        """The Parquet columns that store each Arrow column."""
        found, start = {}, 0
        for field in self.stored:
            found[field.name] = range(start, start := start + _leaf_count(field.type))
        return found

    @cached_property
    def int96(self) -> list[str]:
        """The columns that have timestamps in the old form of Spark, Hive and Impala."""
        column = self.metadata.schema.column
        return [
            name
            for name, leaves in self.leaves.items()
            if any(column(leaf).physical_type == "INT96" for leaf in leaves)
        ]

    def groups(self) -> Iterator[pq.RowGroupMetaData]:
        return map(self.metadata.row_group, range(self.metadata.num_row_groups))

    def chunks(self, group: int, name: str) -> list[pq.ColumnChunkMetaData]:
        """Where a row group stores a column."""
        return list(map(self.metadata.row_group(group).column, self.leaves.get(name, ())))

    def has_values(self, name: str) -> bool:
        """False if the file lacks the column, or its statistics show only nulls."""
        if name not in self.leaves or pa.types.is_null(kind := self.stored.field(name).type):
            return name in self.ranges
        return any(
            pa.types.is_nested(kind)
            or getattr(group.column(self.leaves[name][0]).statistics, "null_count", None)
            != group.num_rows
            for group in self.groups()
            if group.num_rows
        )

    def has_few_values(self, group: int, name: str) -> bool:
        """Whether a row group's text column is little more than places in a dictionary."""
        chunk, *others = self.chunks(group, name)
        small = chunk.total_uncompressed_size < 2 * chunk.num_values
        return (
            small and not others and chunk.has_dictionary_page and self.fields[name].type in _TEXT
        )

    def plain_bytes(self, group: int, name: str) -> float:
        """About what a column of a row group takes once it is decoded."""
        return sum(map(_plain_bytes, self.chunks(group, name)))


@contextmanager
def opened(file: File) -> Iterator[Any]:
    """The file's bytes. Any error meanwhile names the file."""
    with reading(f"{file} (Parquet)"), file.open() as source:
        yield source


def arrow_reader(
    file: File,
    source: Any,
    metadata: pq.FileMetaData | None = None,
    int96: str = "ns",
    encoded: Sequence[int] = (),
) -> pq.ParquetFile:
    """Arrow's reader of the open file. It gives the `encoded` leaves as dictionaries."""
    return pq.ParquetFile(
        source,
        metadata=metadata,
        read_dictionary=list(encoded),
        buffer_size=_LOCAL_BUFFER if file.local else REMOTE_BUFFER,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96,
    )


def read_footer(file: File) -> Footer:
    """What `file` says about its columns and row groups."""
    with opened(file) as source:
        parquet = arrow_reader(file, source)
        footer = Footer(parquet.metadata, parquet.schema_arrow)
        if not footer.ranges:
            checked(footer.stored, file)
        return footer


def shared_footer(file: File, source: Any) -> Footer | None:
    """The footer of a large local file, which many tasks read: a process parses it once."""
    if not file.local or file.size < _SHARED_FILE_BYTES:
        return None
    status = os.fstat(source.fileno())
    return _footer_as_of(file, (status.st_ino, status.st_ctime_ns))


@lru_cache(maxsize=4)
def _footer_as_of(file: File, stamp: object) -> Footer:
    return read_footer(file)


def _leaf_count(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _plain_bytes(chunk: pq.ColumnChunkMetaData) -> float:
    """A dictionary hides the size of its strings; the least and the greatest hint at it."""
    stats = chunk.statistics
    if chunk.physical_type != "BYTE_ARRAY" or stats is None or not stats.has_min_max:
        return chunk.total_uncompressed_size
    typical = (len(stats.min_raw) + len(stats.max_raw)) / 2
    hinted = stats.num_values * typical + 4 * chunk.num_values
    return max(chunk.total_uncompressed_size, hinted if chunk.has_dictionary_page else 0)
