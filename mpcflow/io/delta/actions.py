"""Columns, partition values and statistics in the forms that Delta's log has for them."""

from __future__ import annotations

import datetime as dt
import json
import math
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mpcflow.base.errors import MpcflowError
from mpcflow.base.nested_types import rewritten
from mpcflow.io.parquet.footer import Footer

_NEAREST = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.int64(),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    **dict.fromkeys([pa.large_string(), pa.string_view()], pa.string()),
    **dict.fromkeys([pa.large_binary(), pa.binary_view()], pa.binary()),
}
_OWN = {*_NEAREST.values(), pa.bool_(), pa.int8(), pa.float64()}
_LONGEST_STATISTIC = 64


def delta_field(field: pa.Field) -> pa.Field:
    """The column in the nearest type that Delta has."""

    def nearest(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(kind):
            return kind.value_type
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz and "UTC")
        if pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= 38:
            return pa.decimal128(kind.precision, kind.scale)
        if pa.types.is_fixed_size_binary(kind):
            return pa.binary()
        if kind not in _OWN and kind not in _NEAREST:
            raise MpcflowError(
                f"Delta Lake cannot hold column {field.name!r} ({field.type}). Cast it or drop it."
            )
        return _NEAREST.get(kind, kind)

    return pa.field(field.name, rewritten(getattr(field.type, "storage_type", field.type), nearest))


def partition_text(value: Any) -> str | None:
    """A partition's value."""
    if isinstance(value, dt.datetime):
        text = value.isoformat("T" if value.tzinfo else " ", "microseconds")
        return text.replace("+00:00", "Z")
    if isinstance(value, bool | float):
        return json.dumps(value)  # true, NaN, Infinity
    if isinstance(value, Decimal):
        return f"{value:f}"
    return None if value is None else str(value)


def statistics(metadata: pq.FileMetaData) -> str:
    """What lets a reader skip a file, from its footer. A bound that JSON would bend is left out."""
    footer = Footer(metadata, metadata.schema.to_arrow_schema())
    nulls: dict[str, int] = {}
    least: dict[str, object] = {}
    most: dict[str, object] = {}
    for field in footer.stored:
        found = [footer.chunks(i, field.name)[0].statistics for i in range(metadata.num_row_groups)]
        if pa.types.is_nested(field.type) or None in found:
            continue
        nulls[field.name] = sum(each.null_count for each in found)
        filled = [each for each in found if each.num_values]
        if filled and all(each.has_min_max for each in filled):
            with suppress(OverflowError, ValueError):  # a year that Python does not have
                low = _bound(min(each.min for each in filled), upper=False)
                high = _bound(max(each.max for each in filled), upper=True)
                least |= {} if low is None else {field.name: low}
                most |= {} if high is None else {field.name: high}
    bounds = {"minValues": least, "maxValues": most, "nullCount": nulls}
    return json.dumps({"numRecords": metadata.num_rows, **bounds})


def _bound(value: Any, upper: bool) -> object:
    if isinstance(value, dt.datetime):  # in whole milliseconds
        value += dt.timedelta(microseconds=999 * upper)
        return value.isoformat("T", "milliseconds").replace("+00:00", "Z")
    if isinstance(value, dt.date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return float(value) if len(value.as_tuple().digits) <= 15 else None
    if isinstance(value, float):  # a footer leaves out NaN, which is above every number
        return None if upper or not math.isfinite(value) else value
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_STATISTIC else None
    return value if type(value) is int else None
