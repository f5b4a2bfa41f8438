"""Many small tables to and from a format. Converting them together costs far less than each."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.formats.tables import from_arrow


def slices(table: pa.Table, cuts: Sequence[int], format: str) -> Iterator[Any]:
    """The rows between each two `cuts`, as `from_arrow` would give them."""
    whole = from_arrow(table, format)
    for start, stop in pairwise(cuts):
        if format in ("arrow", "polars"):
            yield whole.slice(start, stop - start)
        elif format == "numpy":
            yield {name: _unmasked(values[start:stop]) for name, values in whole.items()}
        elif format == "pandas":
            frame = whole[start:stop]
            frame.index = whole.index[: stop - start]
            yield frame
        else:
            yield whole[start:stop]


def _unmasked(values: np.ndarray) -> np.ndarray:
    return (
        values if type(values) is np.ndarray or np.ma.is_masked(values) else values.view(np.ndarray)
    )


def alike(values: Sequence[Any]) -> Iterator[list[Any]]:
    """Runs of values, in any of the formats, that can be `joined` with no change of type."""
    return (list(run) for _, run in groupby(values, _shape))


def joined(run: Sequence[Any]) -> Any:
    """The rows of values that are `alike`, as one value."""
    first = run[0]
    if len(run) == 1:
        return first
    if isinstance(first, pa.Table):
        return pa.concat_tables(run)
    if isinstance(first, list):
        return list(chain.from_iterable(run))
    if isinstance(first, dict):
        return {name: joined([each[name] for each in run]) for name in first}
    if isinstance(first, np.ndarray):
        return np.concatenate(run)
    return sys.modules[_package(first)].concat(run)


def _shape(value: Any) -> object:
    """Equal for values that are alike. What is not known here is like nothing else."""
    kind = type(value)
    if kind is pa.Table:
        return kind, value.schema
    if kind is list and (not value or type(value[0]) is dict):
        return kind, *(value[0] if value else ())
    if kind is dict and all(map(_is_column, value.values())):
        if len({len(column) for column in value.values()}) == 1:
            return kind, *((name, str(getattr(c, "dtype", ""))) for name, c in value.items())
    elif (_package(value), kind.__name__) == ("polars", "DataFrame"):
        return kind, *value.columns, *value.dtypes
    elif (_package(value), kind.__name__) == ("pandas", "DataFrame"):
        index = value.index
        return kind, *index.names, index.dtype, *value.columns.tolist(), *value.dtypes.tolist()
    elif (_package(value), kind.__name__) == ("pandas", "Series"):
        return kind, *value.index.names, value.index.dtype, value.name, value.dtype
    return object()


def _is_column(value: object) -> bool:
    return type(value) is list or (type(value) is np.ndarray and value.ndim == 1)


def _package(value: object) -> str:
    return type(value).__module__.partition(".")[0]
