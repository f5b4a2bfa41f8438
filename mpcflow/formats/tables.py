"""The formats that a user's data and functions may use, to and from Arrow. No value changes."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

import pyarrow as pa

from mpcflow.base.errors import MpcflowError, require_distinct
from mpcflow.base.nested_types import with_known_zones
from mpcflow.base.type_names import as_type
from mpcflow.compute.categories import NoOrder, unified
from mpcflow.compute.retyping import retype
from mpcflow.formats.arrays import from_values, hinted, to_numpy

FORMATS = ("arrow", "pandas", "polars", "numpy", "rows")

Hints = Mapping[str, pa.DataType]


class NotATable(MpcflowError):
    """A value is in none of the formats."""


def as_schema(schema: pa.Schema | Mapping[str, Any]) -> pa.Schema:
    """An Arrow schema, from one or from a dict of column names and types."""
    if isinstance(schema, Mapping) and all(isinstance(name, str) for name in schema):
        schema = pa.schema({n: as_type(kind, f"schema of {n!r}") for n, kind in schema.items()})
    if not isinstance(schema, pa.Schema) or not schema.names:
        raise MpcflowError(
            'schema must be an Arrow schema, a dict such as {"k": "int64"} or "same", '
            f"with at least one column, not {schema!r}."
        )
    require_distinct(schema.names, "schema")
    return schema.remove_metadata()


def from_arrow(table: pa.Table, format: str) -> Any:
    """`table` in one of `FORMATS`."""
    if format == "arrow":
        return table
    for i, field in enumerate(table.schema):
        if (known := with_known_zones(field.type)) != field.type:
            table = table.set_column(i, field.with_type(known), table[i].cast(known))
    if format == "pandas":
        return _to_pandas(table)
    if format == "polars":
        return _optional("polars").from_arrow(table, rechunk=False)
    if format == "numpy":
        return {name: to_numpy(table[name]) for name in table.column_names}
    return table.to_pylist()


def to_arrow(value: Any, *, like: pa.Schema | None = None) -> pa.Table:
    """`value`, in any of `FORMATS`, as a table.

    Columns that are not Arrow's take their type from `like` wherever that changes no value.
    """
    hints = {field.name: field.type for field in like or ()}
    if isinstance(value, pa.Table):
        return value.replace_schema_metadata() if value.schema.metadata else value
    if _is_from(value, "pandas", "DataFrame", "Series"):
        return _from_pandas(value, hints)
    if _is_from(value, "polars", "DataFrame", "LazyFrame", "Series"):
        return _from_polars(value, hints)
    if isinstance(value, Mapping):
        return _from_columns(value, hints)
    if hasattr(value, "__arrow_c_stream__") and not isinstance(value, pa.ChunkedArray):
        return pa.table(value).replace_schema_metadata()
    if getattr(getattr(value, "dtype", None), "names", None):
        return _from_columns({name: value[name] for name in value.dtype.names}, hints)
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    if isinstance(value, Iterable) and not is_scalar:
        return _from_rows(list(value), hints)
    raise NotATable(
        "expected an Arrow table, a pandas or polars frame, a dict of columns or a list of "
        f"dicts, not {type(value).__name__}."
    )


def _optional(package: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise MpcflowError(f"this needs {package}. Install it: pip install {package}") from error


def _is_from(value: object, package: str, *classes: str) -> bool:
    module = sys.modules.get(package)
    # Another thread may be half-way through importing the package.
    return any(isinstance(value, getattr(module, name, ())) for name in classes)


def _from_rows(rows: Sequence[Any], hints: Hints) -> pa.Table:
    names: dict[str, Any] = {}
    for row in rows:
        if not isinstance(row, Mapping):
            raise NotATable(
                f"each row must be a dict of column names and values, not {type(row).__name__}."
            )
        names.update(row)
    return _from_columns({name: [row.get(name) for row in rows] for name in names}, hints)


def _from_columns(columns: Mapping[str, Any], hints: Hints) -> pa.Table:
    arrays = {}
    for name, values in columns.items():
        if not isinstance(name, str):
            raise MpcflowError(f"a column's name must be a string, not {name!r}.")
        arrays[name] = _column(name, values, hints.get(name))
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise MpcflowError(f"the columns differ in length: {lengths}.")
    return pa.table(arrays)


def _column(name: str, values: Any, hint: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__iter__"):
        raise MpcflowError(
            f"column {name!r} must be a list or an array, not {type(values).__name__}. "
            "For one row, put each value in a list."
        )
    try:
        if _is_from(values, "pandas", "Series", "Index"):
            return _from_series(values, hint)
        if _is_from(values, "polars", "Series"):
            return _plain(values.to_arrow(), hint)
        return from_values(values, hint)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise MpcflowError(f"column {name!r} has no one Arrow type: {error}") from error


def _to_pandas(table: pa.Table) -> Any:
    pandas = _optional("pandas")
    columns = {name: _to_series(pandas, table[name]) for name in table.column_names}
    return pandas.DataFrame(columns, copy=False)


def _to_series(pandas: ModuleType, column: pa.ChunkedArray) -> Any:
    """The column in a dtype that depends only on its type, and that can hold nulls."""
    kind, arrays = column.type, pandas.arrays
    if pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_()):
        masked = {"f": arrays.FloatingArray, "b": arrays.BooleanArray}
        values = to_numpy(column.fill_null(False if kind == pa.bool_() else 0))
        return masked.get(values.dtype.kind, arrays.IntegerArray)(
            values, to_numpy(column.is_null())
        )
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return pandas.StringDtype("pyarrow").__from_arrow__(column.cast(pa.large_string()))
    its_own = getattr(kind, "extension_name", "").startswith("pandas.")  # periods and intervals
    if its_own or pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        return column.to_pandas().array.copy()
    if pa.types.is_dictionary(kind):
        try:
            return _to_categorical(pandas, column)
        except (NoOrder, TypeError, ValueError):  # categories must be distinct, flat and not null
            pass
    return arrays.ArrowExtensionArray(column)


def _to_categorical(pandas: ModuleType, column: pa.ChunkedArray) -> Any:
    whole = unified(column).combine_chunks()
    categories = pandas.Index(whole.dictionary.to_pandas())
    codes = whole.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    return pandas.Categorical.from_codes(codes, categories, ordered=whole.type.ordered)


def _from_pandas(frame: Any, hints: Hints) -> pa.Table:
    if _is_from(frame, "pandas", "Series"):
        frame = frame.to_frame(name="value" if frame.name is None else frame.name)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [(name, frame.index.get_level_values(name)) for name in levels] + list(frame.items())
    names = [_flat_name(name) for name, _ in columns]
    require_distinct(names, "the pandas frame")
    return _from_columns({n: pair[1] for n, pair in zip(names, columns, strict=True)}, hints)


def _flat_name(label: object) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return "_".join(str(part) for part in parts if part != "")


def _from_series(series: Any, hint: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    if series.dtype == object:
        values = series.to_numpy(copy=True)
        values[series.isna()] = None
        return from_values(values, hint)
    array = pa.array(series, from_pandas=True)
    return hinted(array, hint) if hasattr(series.dtype, "pyarrow_dtype") else _plain(array, hint)


def _from_polars(frame: Any, hints: Hints) -> pa.Table:
    if _is_from(frame, "polars", "Series"):
        frame = frame.to_frame()
    return _from_columns({s.name: s for s in frame.lazy().collect().get_columns()}, hints)


def _plain(array: Any, hint: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    """`array` as `hint` says, or else in Arrow's usual encoding in place of a library's own."""
    fitted = None if hint is None else retype(array, hint)
    return hinted(array, _usual(array.type)) if fitted is None else fitted


def _usual(kind: pa.DataType) -> pa.DataType:
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    if kind in (pa.large_binary(), pa.binary_view()):
        return pa.binary()
    if pa.types.is_large_list(kind):
        return pa.list_(_usual(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(_usual(field.type)) for field in kind)
    if pa.types.is_dictionary(kind):  # pandas picks the width by the number of categories
        return pa.dictionary(pa.int32(), _usual(kind.value_type), kind.ordered)
    return kind
