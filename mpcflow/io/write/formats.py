"""Parquet and CSV: which columns each can hold, and how rows become one file."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mpcflow.base.errors import MpcflowError, require_choice
from mpcflow.base.nested_types import with_wide_index
from mpcflow.compute import categories
from mpcflow.compute.tables import empty
from mpcflow.io import hive

GROUP_ROWS = 1 << 18
_PROBE_ROWS = 4096
_CODECS = ("snappy", "zstd", "gzip", "brotli", "lz4", "uncompressed")

Append = Callable[[pa.Table], object]


@dataclass(frozen=True)
class Parquet:
    """Parquet files. With the "plain" `encoding`, integers are not stored as differences."""

    suffix: ClassVar[str] = ".parquet"
    compression: str = "snappy"
    encoding: str = "auto"

    def __post_init__(self) -> None:
        require_choice(self.compression, _CODECS, "compression")
        require_choice(self.encoding, ("auto", "plain"), "encoding")

    def stored(self, field: pa.Field) -> pa.Field:
        """The column as it goes into a file. Raises if no file can hold it."""
        # Readers join the dictionaries of all files, which a narrow index might not number.
        field = field.with_type(with_wide_index(field.type))
        try:
            _footer_of(pa.schema([field]))
        except pa.ArrowException as error:
            raise MpcflowError(
                f"Parquet cannot hold column {field.name!r} ({field.type}). Cast it or drop it."
            ) from error
        return field

    @contextmanager
    def file(
        self, sink: Any, first: pa.Table, whole: pa.Schema | None, footers: list[pq.FileMetaData]
    ) -> Iterator[Append]:
        """A function that adds a row group. The file's footer is added to `footers`.

        `whole` is the schema of a partitioned table, to be noted in the footer.
        """
        codec = "none" if self.compression == "uncompressed" else self.compression
        options = {"compression": codec, "metadata_collector": footers, **self._encodings(first)}
        with pq.ParquetWriter(sink, first.schema, **options) as parquet:
            if whole is not None:
                stored = base64.b64encode(whole.serialize())
                parquet.add_key_value_metadata({hive.SCHEMA_KEY: stored})
            yield lambda rows: parquet.write_table(_one_dictionary_each(rows), GROUP_ROWS)

    def _encodings(self, table: pa.Table) -> Mapping[str, Any]:
        """Dictionaries where values repeat; else deltas for integers: smaller, and faster."""
        distinct = [
            field
            for field, column in zip(table.schema, table.columns, strict=True)
            if not field.type.num_fields and not _repeats(column.slice(0, _PROBE_ROWS))
            if "." not in field.name  # which might be the path of a struct's field too
        ]
        deltas = {
            field.name: "DELTA_BINARY_PACKED"
            for field in (distinct if self.encoding == "auto" else ())
            if field.type in (pa.int64(), pa.int32()) or pa.types.is_timestamp(field.type)
        }
        leaves = {leaf.path for leaf in _footer_of(table.schema).schema}
        dictionaries = sorted(leaves - {field.name for field in distinct})
        return {"use_dictionary": dictionaries, "column_encoding": deltas, "write_batch_size": 8192}


def read_back(schema: pa.Schema) -> pa.Schema:
    """The schema after a trip through Parquet, which has no unit of seconds, for one."""
    return _footer_of(schema).schema.to_arrow_schema()


def _footer_of(schema: pa.Schema) -> pq.FileMetaData:
    sink = pa.BufferOutputStream()
    pq.write_table(empty(schema), sink)
    return pq.read_metadata(pa.BufferReader(sink.getvalue()))


def _repeats(column: pa.ChunkedArray) -> bool:
    if pa.types.is_dictionary(column.type) or len(column) < _PROBE_ROWS:
        return True
    try:
        return 2 * len(pc.unique(column)) < len(column)
    except pa.ArrowNotImplementedError:
        return False


def _one_dictionary_each(table: pa.Table) -> pa.Table:
    """Given several dictionaries for one row group, Arrow would lose their order."""
    for i, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            table = table.set_column(i, field, categories.unified(table[i]).cast(field.type))
    return table


@dataclass(frozen=True)
class Csv:
    """CSV files in UTF-8, each with a header. Text is quoted, and a null is an empty field."""

    suffix: ClassVar[str] = ".csv"

    def stored(self, field: pa.Field) -> pa.Field:
        """The column as it goes into a file. Raises if no file can hold it."""
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if kind in (pa.string(), pa.large_string(), pa.string_view()):
            return field.with_type(pa.large_string())
        if pa.types.is_timestamp(kind) and kind.tz:  # an offset of old has seconds, which are lost
            return field.with_type(pa.timestamp(kind.unit, "UTC"))
        families = (
            "null",
            "boolean",
            "integer",
            "floating",
            "decimal",
            "date",
            "time",
            "timestamp",
        )
        if not any(getattr(pa.types, f"is_{family}")(kind) for family in families):
            raise MpcflowError(
                f"CSV cannot hold column {field.name!r} ({field.type}). "
                "Cast it, drop it, or use write_parquet."
            )
        return field.with_type(kind)

    @contextmanager
    def file(
        self, sink: Any, first: pa.Table, whole: pa.Schema | None, footers: list[pq.FileMetaData]
    ) -> Iterator[Append]:
        """A function that adds rows. CSV has no footer."""
        sink.write(_lines([pa.array([name], pa.large_string()) for name in first.column_names]))
        yield lambda rows: [sink.write(_lines(batch.columns)) for batch in rows.to_batches()]


Format = Parquet | Csv


def _lines(columns: list[pa.Array]) -> pa.Buffer:
    """Arrow's own CSV writer prints 1.0 as 1, which every reader would take for an integer."""
    fields = [_field(column).fill_null("") for column in columns]
    # Readers skip an empty row, so one of its nulls is quoted, where that cannot mean empty text.
    typed = [i for i, column in enumerate(columns) if not pa.types.is_large_string(column.type)]
    if typed and all(column.null_count for column in columns):
        blank = reduce(pc.and_, (column.is_null() for column in columns))
        fields[typed[0]] = pc.if_else(blank, '""', fields[typed[0]])
    lines = _joined(_joined(*fields, between=","), "\n")
    whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    return pc.binary_join(whole, pa.scalar("", pa.large_string()))[0].as_buffer()


def _field(column: pa.Array) -> pa.Array:
    if pa.types.is_large_string(column.type):
        return _joined('"', pc.replace_substring(column, '"', '""'), '"')
    if not pa.types.is_floating(column.type):
        return column.cast(pa.large_string())
    text = column.cast(pa.large_string())
    return pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")), _joined(text, ".0"), text)


def _joined(*texts: pa.Array | str, between: str = "") -> pa.Array:
    return pc.binary_join_element_wise(
        *(pa.scalar(x, pa.large_string()) if isinstance(x, str) else x for x in (*texts, between))
    )
