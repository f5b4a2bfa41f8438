"""A pandas partition as an Arrow table and back, and the bytes that it takes in pandas."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dask.dataframe.utils import has_known_categories, meta_nonempty

from mpcflow.predict.passes.reservoir import blank

_OFFSET_BYTES = _POINTER_BYTES = 8


class Layout:
    """Names for the index levels and the columns, together the *fields*, of frames like `meta`.

    A series has one column, and an index none. pandas' labels need be neither text nor distinct.
    """

    def __init__(self, meta: Any) -> None:
        self.meta = meta
        levels = _index_of(meta).names
        columns = (
            [] if isinstance(meta, pd.Index) else [meta.name] if meta.ndim == 1 else meta.columns
        )
        labels = [*levels, *columns]
        names: dict[int, str] = {}
        taken = {""}
        for i in sorted(range(len(labels)), key=lambda i: labels[i] is None):
            name = (
                ("index" if i < len(levels) else "value") if labels[i] is None else str(labels[i])
            )
            while name in taken:
                name += "_"
            taken.add(name)
            names[i] = name
        self.fields = tuple(names[i] for i in range(len(labels)))
        self.index, self.columns = self.fields[: len(levels)], self.fields[len(levels) :]
        self.labels = dict(zip(self.fields, labels, strict=True))
        self.dtypes = {name: self.values(meta, name).dtype for name in self.fields}

    def fields_of(self, labels: Iterable[Any]) -> tuple[str, ...]:
        """The fields with these labels, a column before a level. Other labels are left out."""
        found = {self.labels[name]: name for name in self.fields}
        return tuple(found[label] for label in labels if label in found)

    def values(self, frame: Any, name: str) -> Any:
        """One field of `frame`, as a series or an index."""
        if name in self.index:
            return _index_of(frame).get_level_values(self.index.index(name))
        if frame.ndim == 1:
            return frame
        label = self.labels[name]  # a user's function may give its columns in another order
        by_label = frame.columns.is_unique and label in frame.columns
        return frame.iloc[:, frame.columns.get_loc(label) if by_label else self.columns.index(name)]

    def is_opaque(self, name: str) -> bool:
        """Whether a field's values are Python's own, of which a table has only the text."""
        return _is_opaque(self.dtypes[name])

    def arrow_type(self, name: str) -> pa.DataType:
        """The type that a field has in a table, if `meta` is right."""
        if self.is_opaque(name):
            return pa.large_string()
        return _to_arrow(self.values(self.meta, name)).type

    def to_arrow(self, frame: Any, names: Collection[str]) -> pa.Table:
        """These fields of `frame`, in the types of their values. NaN is null, as in a merge."""
        columns = {name: _to_arrow(self.values(frame, name)) for name in names}
        return pa.table(columns) if columns else blank(len(frame))

    def to_pandas(self, table: pa.Table) -> Any:
        """A frame like `meta`. Fields that `table` lacks are filled as Dask does to infer types."""
        example = meta_nonempty(self.meta)

        def field(name: str) -> Any:
            if name in table.column_names:
                return _from_arrow(table[name], self.dtypes[name])
            return self.values(example, name).array.take(np.zeros(table.num_rows, np.intp))

        levels = [pd.Index(field(name), name=self.labels[name]) for name in self.index]
        index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
        if isinstance(self.meta, pd.Index):
            return index
        if self.meta.ndim == 1:
            return pd.Series(field(self.columns[0]), index, name=self.meta.name)
        frame = pd.DataFrame(dict(enumerate(map(field, self.columns))), index)
        return frame.set_axis(self.meta.columns, axis=1)


def _index_of(frame: Any) -> pd.Index:
    return frame if isinstance(frame, pd.Index) else frame.index


def _is_opaque(dtype: Any) -> bool:
    if isinstance(dtype, pd.CategoricalDtype):
        return dtype.categories.inferred_type != "string" and _is_opaque(dtype.categories.dtype)
    if isinstance(dtype, pd.StringDtype | pd.ArrowDtype):
        return False
    return isinstance(dtype, pd.SparseDtype) or dtype.kind not in "biufmM"


def _to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    if _is_opaque(values.dtype):
        missing = np.asarray(pd.isna(values))
        if missing.all():
            return pa.nulls(len(values))
        return pa.array(list(map(str, values)), pa.large_string(), mask=missing)
    array = pa.array(values, from_pandas=True)
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    return array.cast(pa.large_string()) if pa.types.is_string(array.type) else array


def _from_arrow(column: pa.ChunkedArray, dtype: Any) -> Any:
    values = column.to_pandas()
    if _is_opaque(dtype):
        return values.astype(object).array
    if isinstance(dtype, pd.CategoricalDtype):
        known = has_known_categories(pd.Series([], dtype=dtype))
        return values.astype(dtype if known else "category").array
    return (values if isinstance(dtype, np.dtype) else values.astype(dtype)).array


def fixed_width(dtype: Any) -> float | None:
    """The bytes of a value, if all take the same."""
    if isinstance(dtype, pd.CategoricalDtype) or dtype.kind not in "biufcmM":
        return None
    empty = pd.array([], dtype=dtype)
    return (
        empty.take([-1], allow_fill=True).nbytes
        if not isinstance(dtype, np.dtype)
        else dtype.itemsize
    )


def value_bytes(values: Any) -> np.ndarray:
    """The bytes that pandas holds for each of `values`, once they have been shuffled."""
    if values.dtype == object or getattr(values.dtype, "storage", None) == "python":
        return np.fromiter(map(sys.getsizeof, values), float, len(values)) + _POINTER_BYTES
    if isinstance(values.dtype, pd.CategoricalDtype):
        return np.full(len(values), float(values.array.codes.itemsize))
    if isinstance(values.dtype, pd.StringDtype):
        return pc.binary_length(pa.array(values)).fill_null(0).to_numpy() + float(_OFFSET_BYTES)
    width = fixed_width(values.dtype) or values.nbytes / max(1, len(values))
    return np.full(len(values), float(width))


def size_of(partition: Any) -> tuple[int, int]:
    """A partition's rows and bytes. A scalar is one row."""
    if not hasattr(partition, "memory_usage"):
        return 1, sys.getsizeof(partition)
    index = _index_of(partition).copy(
        deep=True
    )  # without the hash table that a later step may have built
    columns = (
        0 if isinstance(partition, pd.Index) else partition.memory_usage(index=False, deep=True)
    )
    return len(partition), int(np.sum(columns)) + index.memory_usage(deep=True)
