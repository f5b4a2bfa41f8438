"""Where a flow starts: files, data in memory, a range of numbers or a Dask DataFrame."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from mpcflow.core.errors import MpcflowError, column_names, whole_number
from mpcflow.core.formats import to_arrow
from mpcflow.core.nodes import Source
from mpcflow.flow import Flow
from mpcflow.io.files import StorageOptions
from mpcflow.io.memory import MemoryReader, RangeReader
from mpcflow.io.parquet import ParquetReader

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def read_parquet(
    path: Paths, *, columns: Sequence[str] | None = None, storage_options: StorageOptions = None
) -> Flow:
    """Read Parquet: a file, a folder, a glob, an fsspec URL, or a list of them.

    Columns match by name, and are null in the files that lack them. Folders such as `year=2024`
    become columns. `columns` keeps only these; a plan reads only what it uses in any case.
    """
    names = None if columns is None else column_names(columns, "read_parquet: columns")
    return Flow(Source(reader=ParquetReader(path, names, storage_options)))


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
    return Flow(Source(reader=MemoryReader(to_arrow(x))))
