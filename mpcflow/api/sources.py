"""Where a flow starts: files, data in memory, a range of numbers or a Dask DataFrame."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from mpcflow.api.flow import Flow
from mpcflow.base.errors import MpcflowError, column_names, whole_number
from mpcflow.formats.tables import to_arrow
from mpcflow.io.csv.options import CsvOptions, declared_types
from mpcflow.io.csv.reader import csv_reader
from mpcflow.io.dask_frames import DaskReader
from mpcflow.io.delta.reader import DeltaReader
from mpcflow.io.files import StorageOptions
from mpcflow.io.json import json_reader
from mpcflow.io.memory import MemoryReader, RangeReader, detached
from mpcflow.io.parquet.folder import ParquetReader
from mpcflow.physical.nodes import Source

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def read_parquet(
    path: Paths,
    *,
    columns: Sequence[str] | None = None,
    types: Mapping[str, Any] | None = None,
    storage_options: StorageOptions = None,
) -> Flow:
    """Read Parquet: a file, a folder, a glob, an fsspec URL, or a list of them.

    Columns match by name, and are null in the files that lack them. Folders such as `year=2024`
    become columns. `columns` keeps only these; a plan reads only what it uses in any case.
    `types` gives the type of some columns, such as `{"month": "int8"}`, whatever the files have.
    """
    names = None if columns is None else column_names(columns, "read_parquet: columns")
    declared = {} if types is None else declared_types(types)
    return Flow(Source(reader=ParquetReader(path, names, storage_options, declared)))


def read_csv(
    path: Paths,
    *,
    names: Sequence[str] | None = None,
    header: bool | None = None,
    sep: str | None = None,
    null: str | Sequence[str] | None = None,
    types: Mapping[str, Any] | None = None,
    skip_rows: int | None = None,
    comment: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    on_bad_lines: str = "error",
    keep_empty_rows: bool = False,
    storage_options: StorageOptions = None,
) -> Flow:
    """Read delimited text, compressed or not. What is not given is detected.

    - `names`: the columns' names. There is then no header, unless `header=True`.
    - `sep`: one character. " " means any run of spaces and tabs.
    - `null`: the text, or texts, for null in every column. An empty field is always null.
    - `types`: a type for some or all columns, such as `{"zip": "string"}`.
    - `skip_rows`: the number of lines above the table.
    - `comment`: lines that start with this are left out.
    - `encoding`: a name that Python knows, such as "cp1251".
    - `decimal`: "." or ",".
    - `date_format`: a `strptime` format, such as "%d/%m/%Y".
    - `on_bad_lines`: "skip" leaves out lines with too few fields, too many, or a broken quote.
    - `keep_empty_rows`: a line of separators alone is a row of nulls, rather than left out.

    Codes such as `007` stay text, and so does `NA` in a column of text. A run's report counts
    the lines that were left out.
    """
    options = CsvOptions.of(
        names=names,
        header=header,
        sep=sep,
        null=null,
        types=types,
        skip_rows=skip_rows,
        comment=comment,
        encoding=encoding,
        decimal=decimal,
        date_format=date_format,
        on_bad_lines=on_bad_lines,
        keep_empty_rows=keep_empty_rows,
    )
    return Flow(Source(reader=csv_reader(path, options, storage_options)))


def read_json(
    path: Paths, *, types: Mapping[str, Any] | None = None, storage_options: StorageOptions = None
) -> Flow:
    """Read JSON Lines, or a JSON array of objects, compressed or not. Each object is a row.

    Strings stay strings, even if they look like dates. `types` gives the type of some columns,
    or adds one that only rare rows of a large file have; "string" takes any value, as JSON text.
    """
    declared = {} if types is None else declared_types(types)
    return Flow(Source(reader=json_reader(path, declared, storage_options)))


def read_delta(
    path: str | os.PathLike[str],
    *,
    version: int | None = None,
    storage_options: StorageOptions = None,
) -> Flow:
    """Read a Delta Lake table as it is now, or as it was at `version`. It needs `deltalake`.

    A filter skips the files that the log's partitions and statistics rule out.
    """
    version = None if version is None else whole_number(version, "read_delta: version")
    return Flow(Source(reader=DeltaReader(path, version, storage_options)))


def range(n: int) -> Flow:
    """The numbers from 0 to `n` - 1, in one int64 column, `id`."""
    if whole_number(n, "range: n") >= 1 << 62:
        raise MpcflowError(f"range: n must be below 2^62, not {n}.")
    return Flow(Source(reader=RangeReader(int(n))))


def from_data(x: Any) -> Flow:
    """Rows that are in memory: Arrow, pandas, polars, a dict of arrays or lists, a list of dicts.

    A named pandas index becomes columns. The rows travel from the client to the workers, so
    read large data from files.
    """
    if hasattr(x, "__dask_graph__"):
        raise MpcflowError("from_data: this is a Dask collection. Use from_dask.")
    table = to_arrow(x)
    if not isinstance(x, pa.Table | pa.RecordBatch):
        table = detached(table)
    return Flow(Source(reader=MemoryReader(table)))


def from_dask(df: Any) -> Flow:
    """The rows of a Dask DataFrame, which stay on the cluster. A named index becomes columns.

    The frame is computed here to count its rows, and again when they are read: persist one that
    is costly, or whose rows may come in another order each time.
    """
    return Flow(Source(reader=DaskReader(df)))
