"""One column, between Arrow and NumPy arrays or Python lists."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.compute.retyping import retype

_REFUSALS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    """A new array. Numbers with nulls are masked; what NumPy has no type for is Python objects."""
    kind = column.type
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return to_numpy(hinted(column, kind.value_type))
    if _is_block(kind):
        return _to_block(column)
    if _is_number(kind) and column.null_count:
        filler = False if kind == pa.bool_() else math.nan if pa.types.is_floating(kind) else 0
        values = column.fill_null(pa.scalar(filler).cast(kind))
        return np.ma.masked_array(to_numpy(values), to_numpy(column.is_null()))
    if _is_number(kind) or _is_clock(kind) or kind in (pa.string(), pa.large_string()):
        return np.require(column.to_numpy(), requirements="W")
    return np.fromiter(column.to_pylist(), object, len(column))


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _is_clock(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind)


def _is_block(kind: pa.DataType) -> bool:
    if not pa.types.is_fixed_size_list(kind):
        return False
    return _is_number(kind.value_type) or _is_block(kind.value_type)


def _to_block(column: pa.ChunkedArray) -> np.ndarray:
    kind = column.type
    items = to_numpy(pa.chunked_array([c.flatten() for c in column.chunks], kind.value_type))
    block = items.reshape(len(column) - column.null_count, kind.list_size, *items.shape[1:])
    if not column.null_count:
        return block
    whole = np.ma.masked_array(np.zeros((len(column), *block.shape[1:]), block.dtype), True)
    whole[to_numpy(column.is_valid())] = block
    return whole


def hinted(array: Any, hint: pa.DataType | None) -> Any:
    """`array` as type `hint`, if that changes no value; else as it is."""
    fitted = None if hint is None else retype(array, hint)
    return array if fitted is None else fitted


def from_values(values: Iterable[Any], hint: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    """An Arrow column of `values`: of type `hint`, if that changes none of them."""
    if isinstance(values, np.ndarray) and values.dtype != object:
        array = _from_numpy(values)
        if pa.types.is_timestamp(array.type) and getattr(hint, "tz", None):
            array = array.cast(pa.timestamp(array.type.unit, "UTC"))  # NumPy has no time zones
        return hinted(array, hint)
    if hasattr(values, "__arrow_array__"):
        return hinted(pa.array(values), hint)
    items = values.tolist() if isinstance(values, np.ndarray) else list(values)
    try:
        inferred = _infer(items)
    except _REFUSALS:
        if (built := _build(items, hint)) is None:
            raise
        return built
    if hint is None or pa.types.is_null(hint):
        return inferred
    if (fitted := retype(inferred, hint)) is None:
        fitted = _build(items, hint)
    return inferred if fitted is None else fitted


def _from_numpy(values: np.ndarray) -> pa.Array:
    if values.ndim > 1:
        rows, size, *rest = values.shape
        items = _from_numpy(values.reshape(rows * size, *rest))
        missing = np.ma.getmaskarray(values).all(axis=tuple(range(1, values.ndim)))
        return pa.FixedSizeListArray.from_arrays(items, size, mask=pa.array(missing))
    if values.dtype.kind == "T":
        return pa.array(values.tolist(), pa.string())
    mask = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
    plain = np.ascontiguousarray(np.ma.getdata(values), values.dtype.newbyteorder("="))
    return pa.array(plain, mask=mask)


def _infer(items: list[Any]) -> pa.Array:
    try:
        array = pa.array(items)
    except OverflowError:
        if not all(item is None or isinstance(item, int | np.integer) for item in items):
            raise
        return pa.array(items, pa.uint64())
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        if (entries := _map_entries(items)) is None:
            raise
        keys, values = (_infer(list(side)) for side in zip(*entries, strict=True))
        return pa.array(items, pa.map_(keys.type, values.type))
    kind = array.type
    if pa.types.is_decimal128(kind):  # so that the type does not hang on the largest value
        return array.cast(pa.decimal128(38, kind.scale))
    if pa.types.is_timestamp(kind) and any(getattr(item, "nanosecond", 0) for item in items):
        return pa.array(items, pa.timestamp("ns", kind.tz))
    if pa.types.is_duration(kind) and any(getattr(item, "nanoseconds", 0) for item in items):
        return pa.array(items, pa.duration("ns"))
    if pa.types.is_date(kind) and any(hasattr(item, "hour") for item in items):
        raise TypeError("it mixes dates and datetimes")
    return array


def _map_entries(items: list[Any]) -> list[tuple[Any, Any]] | None:
    """The (key, value) pairs in `items`, if each is a list of pairs, as Arrow gives a map."""
    if not all(item is None or isinstance(item, list) for item in items):
        return None
    entries = [entry for item in items for entry in item or ()]
    return entries if all(isinstance(e, tuple) and len(e) == 2 for e in entries) else None


def _build(items: list[Any], kind: pa.DataType | None) -> pa.Array | None:
    """`items` as type `kind`, or None: Arrow would cut fractions and drop fields unasked."""
    if kind is None:
        return None
    try:
        array = pa.array(items, kind)
    except _REFUSALS:
        return None
    return array if _same(items, array.to_pylist()) else None


def _same(given: Any, kept: Any) -> bool:
    if isinstance(kept, dict):
        return (
            isinstance(given, Mapping)
            and given.keys() <= kept.keys()
            and all(_same(given.get(name), value) for name, value in kept.items())
        )
    if isinstance(kept, list | tuple):
        given = list(given.items() if isinstance(given, Mapping) else given)
        return len(given) == len(kept) and all(map(_same, given, kept))
    return bool(given == kept or (given != given and kept != kept))
