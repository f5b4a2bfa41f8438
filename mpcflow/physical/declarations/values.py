"""Comparing rows for the checks. Values are equal if `Hash` cannot tell them apart."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError
from mpcflow.base.nested_types import is_nested_list
from mpcflow.compute.grouping.keys import KeyIndex
from mpcflow.compute.hashing import hash_rows


class FalseDeclaration(MpcflowError):
    """A function or a router does not do what is declared of it."""

    def __init__(self, declared: str, found: str = "") -> None:
        remedy = "Correct the code, or the declaration."
        super().__init__(f"it declares {declared}, but {found}. {remedy}" if found else declared)


def matches(rows: pa.Table, among: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """For each of `rows`, a number for its value, and how often `among` has that value."""
    index = KeyIndex(_hashed(among))
    codes = index.find(_hashed(rows), nulls_equal=True)
    return codes, np.append(np.bincount(index.codes), 0)[codes]


def _hashed(table: pa.Table) -> pa.Table:
    return pa.table({"hash": hash_rows(table, 0)})


def described(table: pa.Table, row: int) -> str:
    """One row, as in "k = 7, name = 'x'"."""
    return ", ".join(f"{name} = {table[name][row].as_py()!r:.60}" for name in table.column_names)


def difference(a: pa.Table, b: pa.Table) -> str | None:
    """How two tables differ, beyond the order of their rows and the rounding of floats."""
    if a.num_rows != b.num_rows:
        return f"{a.num_rows:,} rows in one case and {b.num_rows:,} in the other"
    for name in a.column_names if a.num_rows else ():
        if not all(map(_same_values, _leaves(a[name]), _leaves(b[name]))):
            return f"other values in column {name!r}"
    return None


def _leaves(column: pa.ChunkedArray) -> Sequence[pa.ChunkedArray]:
    if pa.types.is_struct(column.type):
        return [leaf for field in column.flatten() for leaf in _leaves(field)]
    is_list = is_nested_list(column.type) and not pa.types.is_map(column.type)
    return _leaves(pc.list_flatten(column)) if is_list else [column]


def _same_values(a: pa.ChunkedArray, b: pa.ChunkedArray) -> bool:
    if len(a) != len(b) or not pa.types.is_floating(a.type):
        x, y = (np.sort(hash_rows(pa.table({"": each}), 0)) for each in (a, b))
        return np.array_equal(x, y)
    # A matrix product rounds differently for another number of rows.
    x, y = (np.sort(each.cast(pa.float64()).to_numpy()) for each in (a, b))
    tolerance = float(np.finfo(a.type.to_pandas_dtype()).eps) ** 0.5
    scale = np.abs(x[np.isfinite(x)]).max(initial=0)
    return np.allclose(x, y, rtol=0, atol=tolerance * scale, equal_nan=True)
