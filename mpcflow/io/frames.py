"""Results as pandas and polars frames. Both packages are optional."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from mpcflow.formats.tables import from_arrow


def to_pandas(table: pa.Table) -> Any:
    """A pandas frame whose dtypes hold nulls, and depend only on the schema."""
    return from_arrow(table, "pandas")


def to_polars(table: pa.Table) -> Any:
    """A polars frame."""
    return from_arrow(table, "polars")
