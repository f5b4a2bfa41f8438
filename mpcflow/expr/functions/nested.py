"""Making lists and structs, comparing them, and reading a field."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base.nested_types import is_nested_list
from mpcflow.base.plain_types import plain
from mpcflow.expr.casts import cast
from mpcflow.expr.functions.comparisons import comparison
from mpcflow.expr.functions.intervals import shifted
from mpcflow.expr.functions.items import Items, flags_of
from mpcflow.expr.functions.kernels import INTEGER, LIST, elementwise
from mpcflow.expr.functions.logic import meeting_type
from mpcflow.expr.functions.operands import Function, Mismatch, Operand, Rule, constant, never
from mpcflow.expr.values import aligned

_MOST_ITEMS = 10**8


def _make_list(*operands: Operand) -> Rule:
    return partial(aligned, _listed), [meeting_type(operands)] * len(operands)


def _listed(*columns: pa.Array) -> pa.Array:
    width, rows = len(columns), len(columns[0])
    values = pa.concat_arrays(columns).take(np.arange(width * rows).reshape(width, rows).T.ravel())
    return Items(values, np.full(rows, width), np.zeros(rows, bool)).lists()


def _make_struct(*operands: Operand, names: tuple[str, ...]) -> Rule:
    return partial(pc.make_struct, field_names=names), [each.type for each in operands]


def _field(name: str, struct: Operand) -> Rule:
    if types.is_null(struct.type):
        return partial(constant, pa.scalar(None)), [None]
    if not types.is_struct(struct.type):
        raise Mismatch(f"expected a struct, not {struct.type}")
    if name not in (names := struct.type.names):
        raise Mismatch(f"there is no field {name!r}. The fields are {', '.join(map(repr, names))}")
    return partial(pc.struct_field, indices=[names.index(name)]), [struct.type]


def _make_range(start: pa.Array, stop: pa.Array, step: pa.Array) -> pa.Array:
    """Python's `range`. With a step of 0 it is empty."""
    step = pc.if_else(pc.equal(step, 0), pc.if_else(pc.less(start, stop), -1, 1), step)
    reach = pc.add_checked(pc.subtract_checked(stop, start), pc.subtract(step, pc.sign(step)))
    counts = pc.divide_checked(reach, step)
    lengths = counts.fill_null(0).to_numpy().clip(0)
    if lengths.sum(dtype=float) > _MOST_ITEMS:
        raise pa.ArrowInvalid(f"the lists would have over {_MOST_ITEMS:,} items. Use mf.range")
    items = Items(pa.nulls(lengths.sum()), lengths, flags_of(counts.is_null()))
    owners = items.owners
    values = pc.add(start.take(owners), pc.multiply(step.take(owners), items.places))
    return items._replace(values=values).lists()


def _make_series(start: Operand, stop: Operand, step: Operand, *, closed: bool) -> Rule:
    kind = meeting_type([start, stop])
    kind = kind if types.is_timestamp(kind) else pa.timestamp("us")
    return partial(aligned, partial(_series, closed)), [kind, kind, step.type]


def _series(closed: bool, start: pa.Array, stop: pa.Array, step: pa.Array) -> pa.Array:
    """Times from `start` towards `stop`, which they may reach if the series is `closed`."""
    first, last = start.view(pa.int64()), stop.view(pa.int64())
    if types.is_duration(step.type):
        ticks = step.cast(pa.duration(start.type.unit)).view(pa.int64())
        last = pc.add_checked(last, pc.sign(ticks)) if closed else last
        return _make_range(first, last, ticks).cast(pa.list_(start.type))
    # Months differ in length, so each time comes from the one before.
    heading = pc.sign(pc.subtract(shifted("add_checked", start, step).view(pa.int64()), first))
    within = "greater_equal" if closed else "greater"
    owners = np.flatnonzero(flags_of(pc.not_equal(heading, 0)))
    times = start.take(owners)
    found: list[tuple[np.ndarray, pa.Array]] = []
    while not found or len(owners):
        ahead = pc.subtract(last.take(owners), times.view(pa.int64()))
        kept = flags_of(pc.call_function(within, [pc.multiply(ahead, heading.take(owners)), 0]))
        found.append((owners := owners[kept], times := times.filter(kept)))
        times = shifted("add_checked", times, step.take(owners)) if len(owners) else times
    owners = np.concatenate([each for each, _ in found])
    values = pa.concat_arrays([each for _, each in found]).take(np.argsort(owners, kind="stable"))
    null = flags_of(pc.or_(heading.is_null(), last.is_null()))
    return Items(values, np.bincount(owners, minlength=len(start)), null).lists()


def _zip_lists(padded: bool, *operands: Operand) -> Rule:
    return partial(aligned, partial(_zipped, padded)), [LIST.type_of(each) for each in operands]


def _zipped(padded: bool, *lists: pa.Array) -> pa.Array:
    """Structs of a place and each list's item there. If `padded`, no items are one of nulls."""
    parts = [Items.of(each) for each in lists]
    longest = np.max([part.lengths for part in parts], axis=0)
    lengths = longest.clip(int(padded))
    zipped = Items(pa.nulls(lengths.sum()), lengths, np.zeros(len(lengths), bool))
    owners, places = zipped.owners, zipped.places
    columns = [pa.array(places, mask=places >= longest[owners])]
    for part in parts:
        at = pa.array(part.starts[owners] + places, mask=places >= part.lengths[owners])
        columns.append(part.values.take(at))
    structs = pa.StructArray.from_arrays(columns, list(map(str, range(len(columns)))))
    return zipped._replace(values=structs).lists()


def _identical(*operands: Operand) -> Rule:
    """The rule of SQL's IS NOT DISTINCT FROM, for lists and structs."""
    return partial(aligned, _same), [meeting_type(operands)] * 2


def _same(left: pa.Array, right: pa.Array) -> pa.Array:
    """Whether values of one plain type are equal, where null equals null at any depth."""
    if is_nested_list(left.type):
        a, b = Items.of(left), Items.of(right)
        even = a.lengths == b.lengths
        a, b = a.filter(even[a.owners]), b.filter(even[b.owners])
        equal = pa.array(even & (a.counts(~flags_of(_same(a.values, b.values))) == 0))
    elif types.is_struct(left.type):
        fields = ([cast(f, plain(f.type)) for f in side.flatten()] for side in (left, right))
        equal = reduce(pc.and_, map(_same, *fields), pa.scalar(True))
    else:
        equal = comparison("==", Operand(left.type), Operand(right.type))[0](left, right)
    nulls = left.is_null(), right.is_null()
    return pc.if_else(pc.or_(*nulls), pc.and_(*nulls), equal)


FUNCTIONS = {
    "make_range": elementwise(_make_range, *[INTEGER] * 3, can_fail=True),
    "make_series": Function(_make_series),
    "zip_lists": Function(_zip_lists, never),
    "identical": Function(_identical, never),
    "make_list": Function(_make_list, never),
    "make_struct": Function(_make_struct, never),
    "struct.field": Function(_field, never),
}
