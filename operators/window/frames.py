"""Where a row's frame begins and ends."""

from __future__ import annotations

import datetime
import math
import numbers
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.compute.buffers import flat
from mpcflow.compute.ordering.order import Order, search
from mpcflow.expr.functions.intervals import INTERVAL, shifted
from mpcflow.expr.reductions import Frame

_FAR = 1 << 60  # more rows than any partition has
_DAY = 86_400 * 10**9
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DIGITS = 74  # leaves a decimal256 room for a sum


@dataclass(frozen=True)
class Fixed:
    """The place `offset` rows from the partition's start. None is the partition's end."""

    offset: int | None


@dataclass(frozen=True)
class Rows:
    """The place `offset` rows from the one just before the row."""

    offset: int


@dataclass(frozen=True)
class Range:
    """The place before, or `after`, the rows whose value is `offset` further along the order.

    A time is first moved by `months` of the calendar.
    """

    offset: Fraction
    after: bool
    months: int = 0

    def by_days(self, days: int) -> Range:
        """An edge that is so many days further along."""
        return replace(self, offset=self.offset + days * _DAY)


Edge = Fixed | Rows | Range
START, END = Fixed(0), Fixed(None)


class Span(NamedTuple):
    """A frame, as the rows between two edges."""

    start: Edge
    stop: Edge


PARTITION = Span(START, END)


def within_reach(rows: int) -> int:
    """A number of rows with the same effect, that NumPy can add."""
    return max(-_FAR, min(_FAR, rows))


def span_of(frame: Frame | None, order: Order, schema: pa.Schema) -> Span:
    """The edges of a frame that `nodes.Window` has checked. None is SQL's default."""
    frame = frame or Frame("range", None, 0)

    def edge(offset: object, after: bool) -> Edge:
        if offset is None or (frame.unit == "range" and not order.columns):
            return END if after else START
        if frame.unit == "rows":
            assert isinstance(offset, numbers.Integral)
            return Rows(within_reach(int(offset) + after))
        if isinstance(offset, pa.MonthDayNano):
            return Range(Fraction(offset.days * _DAY + offset.nanoseconds), after, offset.months)
        return Range(_distance(offset, schema.field(order.columns[0]).type), after)

    return Span(edge(frame.start, False), edge(frame.end, True))


def _distance(offset: object, kind: pa.DataType) -> Fraction:
    """An offset in nanoseconds, if it is a time. A float is taken as it was written."""
    if isinstance(offset, datetime.timedelta):
        whole, rest = divmod(offset, datetime.timedelta(microseconds=1))
        return Fraction(1000 * whole + getattr(rest, "nanoseconds", 0))
    return Fraction(str(offset)) * (_DAY if pa.types.is_date(kind) else 1)


def places(edge: Range, order: Order, probes: pa.Table, rows: pa.Table) -> np.ndarray:
    """How many of the sorted `rows` lie before the edge of each of `probes`.

    Both have just the columns of `order`. The offset is along the last.
    """
    name, descending = order.columns[-1], order.descending[-1]
    if (edge.offset or edge.months) and probes[name].null_count < len(probes):
        own, theirs = _shifted(flat(probes[name]), flat(rows[name]), edge, descending)
        at = probes.schema.get_field_index(name)
        probes, rows = probes.set_column(at, name, own), rows.set_column(at, name, theirs)
    if not edge.after:
        tie = max(order.columns, key=len) + "'"
        probes = probes.append_column(tie, pa.array(np.zeros(len(probes), np.int64)))
        rows = rows.append_column(tie, pa.array(np.ones(len(rows), np.int64)))
        order = order.then(tie)
    return search(probes, rows, order).astype(np.int64)


def _shifted(
    probes: pa.Array, rows: pa.Array, edge: Range, descending: bool
) -> tuple[pa.Array, pa.Array]:
    """The probes moved by the offset, and the rows, in one type in which nothing overflows."""
    kind, sign = probes.type, -1 if descending else 1
    if pa.types.is_floating(kind):
        kind = pa.float64() if kind == pa.float64() else pa.float32()
        step = pa.scalar(float(sign * edge.offset), kind)
        return pc.add(probes.cast(kind), step), rows.cast(kind)
    scale = getattr(kind, "scale", 0)
    if edge.months:
        months = pa.repeat(pa.scalar((sign * edge.months, 0, 0), INTERVAL), len(probes))
        times = probes if pa.types.is_timestamp(kind) else probes.cast(pa.timestamp("s"))
        probes = shifted("add_checked", times, months).cast(kind)
    if pa.types.is_temporal(kind):
        tick = _DAY if pa.types.is_date32(kind) else _NANOSECONDS[getattr(kind, "unit", "ms")]
        edge = replace(edge, offset=edge.offset / tick)
        probes, rows = (
            each.view(pa.type_for_alias(f"int{kind.bit_width}")) for each in (probes, rows)
        )
    steps = sign * (math.floor if edge.after else math.ceil)(edge.offset * Fraction(10) ** scale)
    if pa.types.is_integer(probes.type) and _is_small(steps, probes, rows):
        return pc.add(probes.cast(pa.int64()), steps), rows.cast(pa.int64())
    steps = max(1 - 10**_DIGITS, min(10**_DIGITS - 1, steps))
    wide = pa.decimal256(_DIGITS, scale)
    moved = pc.add(probes.cast(wide), pa.scalar(Decimal(f"{steps}e{-scale}"), wide))
    return moved, rows.cast(moved.type)


def _is_small(steps: int, *arrays: pa.Array) -> bool:
    extremes = [end or 0 for array in arrays for end in pc.min_max(array).as_py().values()]
    return abs(steps) + max(map(abs, extremes)) < 1 << 63
