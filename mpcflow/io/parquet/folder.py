"""The Parquet files that a path names, and the one table that their columns and folders make."""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from mpcflow.base.errors import require_columns
from mpcflow.base.nested_types import with_wide_index
from mpcflow.compute.tables import project
from mpcflow.io import hive
from mpcflow.io.files import File, StorageOptions, for_each
from mpcflow.io.listing import list_files, source_name
from mpcflow.io.parquet.footer import Footer, read_footer
from mpcflow.io.parquet.int96 import far_dates
from mpcflow.io.parquet.reader import ParquetFiles
from mpcflow.io.parquet.table_formats import refuse_table_formats
from mpcflow.io.schemas import common_field, wider_type


class ParquetReader(ParquetFiles):
    """The files' columns by name, then the columns that their folders are `partitioned_by`."""

    def __init__(
        self,
        path: Any,
        columns: Sequence[str] | None,
        options: StorageOptions,
        types: Mapping[str, pa.DataType] | None = None,
    ) -> None:
        listing = list_files(path, options, _data_files)
        files, types = listing.files, dict(types or {})
        refuse_table_formats(files)
        self.name, self.notes = source_name(files), listing.notes
        self._listing = listing
        footers = dict(zip(files, for_each(read_footer, files), strict=True))
        written = _written_schemas(footers)
        self.partitioned_by = hive.partition_names(files)

        stored = Counter(name for footer in footers.values() for name in footer.fields)
        names = list(dict.fromkeys([*stored, *self.partitioned_by]))
        known = pa.schema(dict.fromkeys(names, pa.null()))
        require_columns(known, columns or (), "read_parquet")
        require_columns(known, types, "read_parquet: types")
        if columns is None:
            columns = next((s.names for _, s in written if set(s.names) == set(names)), names)

        # Only the wanted columns, so that a clash in one that is left out does no harm.
        fields = {name: pa.field(name, kind) for name, kind in types.items()}
        for name in columns:
            if name not in fields and name in stored:
                fields[name] = _stored_field(name, footers)
            elif name not in fields and (field := _written_field(name, written)):
                fields[name] = field
        constants = hive.partition_values(
            files, pa.schema(field for name, field in fields.items() if stored[name] < len(footers))
        )
        for name, value in constants[0].items():
            if stored[name] < len(footers) and (
                name not in fields or fields[name].type == pa.null()
            ):
                fields[name] = pa.field(name, value.type)
        constants = [
            {name: value for name, value in each.items() if name not in footers[file].fields}
            for file, each in zip(files, constants, strict=True)
        ]
        rows = [footers[file].metadata.num_rows for file in files]
        schema = project(pa.schema(fields.values()), columns)
        super().__init__(files, rows, constants, schema, frozenset(types), footers)

    def require_unchanged(self) -> None:
        self._listing.require_unchanged()

    @cached_property
    def valueless(self) -> frozenset[str]:
        """The columns that are null in every file, so that their types say nothing."""
        return frozenset(
            name
            for name in self.schema.names
            if not any(footer.has_values(name) for footer in self._footers.values())
            and not any(m.constants[name].is_valid for m in self._members if name in m.constants)
        )


def _data_files(files: list[File]) -> list[File]:
    """Hive and Impala give their files no suffix, so the first bytes count too."""

    def is_data(file: File) -> bool:
        if file.path.lower().endswith((".parquet", ".parq", ".pq")):
            return True
        with file.open() as source:
            return source.read(4) == b"PAR1"

    return [file for file, data in zip(files, for_each(is_data, files), strict=True) if data]


def _stored_field(name: str, footers: Mapping[File, Footer]) -> pa.Field:
    having = {file: footer for file, footer in footers.items() if name in footer.fields}
    fields = {file: footer.fields[name] for file, footer in having.items()}
    if micros := far_dates(name, [pair for pair in having.items() if name in pair[1].int96]):
        fields |= {f: pa.field(name, micros) for f in having if name in having[f].int96}
    if wider_type({field.type for field in fields.values()}) is None:
        # A file in which the column is empty had to guess its type.
        filled = [file for file in having if having[file].has_values(name)]
        fields = {file: fields[file] for file in filled or list(having)[:1]}
    field = common_field(list(fields.items()))
    if len(footers) > 1:  # together, their dictionaries may outgrow a narrow index
        field = field.with_type(with_wide_index(field.type))
    return field if len(fields) == len(footers) else field.with_nullable(True)


def _written_schemas(footers: Mapping[File, Footer]) -> list[tuple[File, pa.Schema]]:
    """The whole schemas that mpcflow noted in partitioned files, each with a file that has it."""
    noted: dict[bytes | None, File] = {}
    for file, footer in footers.items():
        noted.setdefault((footer.metadata.metadata or {}).get(hive.SCHEMA_KEY), file)
    return [
        (file, pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))))
        for text, file in noted.items()
        if text
    ]


def _written_field(name: str, written: Sequence[tuple[File, pa.Schema]]) -> pa.Field | None:
    """A partition column as it was written, unless the writes disagree: then its text decides."""
    fields = [(file, schema.field(name)) for file, schema in written if name in schema.names]
    if not fields or wider_type({field.type for _, field in fields}) is None:
        return None
    return common_field(fields).with_nullable(True)
