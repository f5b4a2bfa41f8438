"""Functions of each row's list."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base.plain_types import as_decimal, is_number, plain
from mpcflow.expr.casts import cast
from mpcflow.expr.functions.comparisons import comparison
from mpcflow.expr.functions.items import Items, flags_of
from mpcflow.expr.functions.kernels import INTEGER, LIST, TEXT, elementwise, kernel
from mpcflow.expr.functions.logic import meeting_type
from mpcflow.expr.functions.operands import Function, Mismatch, Operand, Rule, never
from mpcflow.expr.values import Values, aligned


def _len(lists: pa.Array) -> pa.Array:
    return pc.list_value_length(lists).cast(pa.int64())


def _get(lists: pa.Array, index: pa.Array, *, null_on_oob: bool = True) -> pa.Array:
    items, places = Items.of(lists), index.fill_null(2**62).to_numpy()
    if not null_on_oob:
        beyond = (places >= items.lengths) | (places < -items.lengths)
        if (beyond & ~items.null & flags_of(index.is_valid())).any():
            raise pa.ArrowInvalid("a list has no such item. Leave out null_on_oob to get null")
    return items.at(places)


def _end(place: int, lists: pa.Array) -> pa.Array:
    return Items.of(lists).at(place)


def _slice(lists: pa.Array, offset: int, length: int | None = None) -> pa.Array:
    items = Items.of(lists)
    places = items.places - (items.lengths[items.owners] if offset < 0 else 0)
    kept = places >= offset
    return items.filter(kept if length is None else kept & (places < offset + length)).lists()


def _head(lists: pa.Array, n: int) -> pa.Array:
    return _slice(lists, 0, n)


def _tail(lists: pa.Array, n: int) -> pa.Array:
    return _slice(lists, -n, n)


def _reversed(items: Items) -> Items:
    ends = np.repeat(items.starts + items.lengths - 1, items.lengths)
    return items._replace(values=items.values.take(ends - items.places))


def _reverse(lists: pa.Array) -> pa.Array:
    return _reversed(Items.of(lists)).lists()


def _sort(lists: pa.Array, *, descending: bool = False, nulls_last: bool = True) -> pa.Array:
    items = Items.of(lists).sorted()
    items = _reversed(items) if descending else items
    if items.values.null_count and descending == nulls_last:
        order = np.lexsort([flags_of(items.values.is_null()) == nulls_last, items.owners])
        items = items._replace(values=items.values.take(order))
    return items.lists()


def _drop_nulls(lists: pa.Array) -> pa.Array:
    return Items.of(lists).without_nulls().lists()


def _unique(lists: pa.Array) -> pa.Array:
    items = Items.of(lists).without_nulls().sorted()
    first = items.places == 0
    differ, _ = comparison("!=", *[Operand(items.values.type)] * 2)
    if len(first) > 1:
        first[1:] |= flags_of(differ(items.values[1:], items.values[:-1]))
    return items.filter(first).lists()


def _n_unique(lists: pa.Array) -> pa.Array:
    return _len(_unique(lists))


def _extreme(place: int, lists: pa.Array) -> pa.Array:
    return Items.of(lists).without_nulls().sorted().at(place)


def _reduced(function: str, items: Items, values: pa.Array) -> pa.Array:
    """Arrow's aggregate of each list's `values`. Null if it has none."""
    table = pa.table({"list": items.owners, "item": values})
    found = table.group_by("list", use_threads=False).aggregate([("item", function)])
    rows = np.full(len(items.lengths), -1)
    rows[found["list"].to_numpy()] = np.arange(len(found))
    return found[f"item_{function}"].combine_chunks().take(pa.array(rows, mask=rows < 0))


def _numbers(lists: pa.Array) -> Items:
    items = Items.of(lists)
    if types.is_boolean(items.values.type) or types.is_null(items.values.type):
        return items._replace(values=items.values.cast(pa.int8()))
    if not is_number(items.values.type):
        raise Mismatch(f"expected a list of numbers, not of {items.values.type}")
    return items


def _sum(lists: pa.Array) -> pa.Array:
    items = _numbers(lists)
    kind = items.values.type
    if types.is_floating(kind):
        return _reduced("sum", items, items.values)
    # Arrow's sums wrap around, so make them wide, and let the cast find those that do not fit.
    scale = as_decimal(kind).scale
    sums = _reduced("sum", items, items.values.cast(pa.decimal256(76, scale)))
    return sums.cast(pa.int64() if types.is_integer(kind) else pa.decimal128(38, scale))


def _sum_can_fail(lists: Operand) -> bool:
    return not types.is_floating(getattr(lists.type, "value_type", lists.type))


def _mean(lists: pa.Array) -> pa.Array:
    items = _numbers(lists)
    return _reduced("mean", items, cast(items.values, pa.float64()))


def _truth(function: str, lists: pa.Array) -> pa.Array:
    items = Items.of(lists)
    if not (types.is_boolean(items.values.type) or types.is_null(items.values.type)):
        raise Mismatch(f"expected a list of conditions, not of {items.values.type}")
    return _reduced(function, items, items.values.cast(pa.bool_()))


def _join(lists: pa.Array, separator: str, *, ignore_nulls: bool = True) -> pa.Array:
    items = Items.of(lists)
    items = items.without_nulls() if ignore_nulls else items
    text = items._replace(values=cast(items.values, pa.string())).lists()
    return pc.binary_join(text, separator)


def _search(place: bool, lists: Operand, item: Operand) -> Rule:
    """The rule of whether a list has an item, or else of its first `place` there."""
    kind = LIST.type_of(lists)
    equal, (own, other) = comparison("==", Operand(plain(kind.value_type)), item)
    return partial(aligned, partial(_found, place, equal, own)), [kind, other]


def _found(
    place: bool,
    equal: Callable[..., Values],
    kind: pa.DataType | None,
    lists: pa.Array,
    wanted: pa.Array,
) -> pa.Array:
    items = Items.of(lists)
    hits = np.zeros(len(items.values), bool)
    if kind is not None:
        hits = flags_of(equal(cast(items.values, kind), wanted.take(items.owners)))
    if place:
        return items._replace(values=pa.array(items.places)).filter(hits).at(0)
    unknown = items.null | (flags_of(wanted.is_null()) & (items.lengths > 0))
    return pa.array(items.counts(hits) > 0, mask=unknown)


def _flatten(lists: pa.Array) -> pa.Array:
    outer = Items.of(lists)
    inner = Items.of(outer.values.cast(LIST.type_of(Operand(outer.values.type))))
    lengths = np.bincount(outer.owners[inner.owners], minlength=len(lists))
    return Items(inner.values, lengths, outer.null).lists()


def _concat(*operands: Operand) -> Rule:
    kinds = [LIST.type_of(each) for each in operands]
    item = meeting_type([Operand(plain(kind.value_type)) for kind in kinds])
    return partial(aligned, partial(_concatenated, item)), kinds


def _concatenated(kind: pa.DataType, *lists: pa.Array) -> pa.Array:
    parts = [Items.of(each) for each in lists]
    order = np.argsort(np.concatenate([part.owners for part in parts]), kind="stable")
    values = pa.concat_arrays([cast(part.values, kind) for part in parts]).take(order)
    lengths = np.sum([part.lengths for part in parts], axis=0)
    return Items(values, lengths, np.zeros(len(lengths), bool)).lists()


FUNCTIONS = {
    "list.len": kernel(_len, LIST),
    "list.get": replace(
        elementwise(_get, LIST, INTEGER), can_fail=lambda *_, null_on_oob=True: not null_on_oob
    ),
    "list.first": kernel(partial(_end, 0), LIST),
    "list.last": kernel(partial(_end, -1), LIST),
    "list.slice": kernel(_slice, LIST, INTEGER, INTEGER),
    "list.head": kernel(_head, LIST, INTEGER),
    "list.tail": kernel(_tail, LIST, INTEGER),
    "list.reverse": kernel(_reverse, LIST),
    "list.sort": kernel(_sort, LIST),
    "list.drop_nulls": kernel(_drop_nulls, LIST),
    "list.unique": kernel(_unique, LIST),
    "list.n_unique": kernel(_n_unique, LIST),
    "list.min": kernel(partial(_extreme, 0), LIST),
    "list.max": kernel(partial(_extreme, -1), LIST),
    "list.sum": kernel(_sum, LIST, can_fail=_sum_can_fail),
    "list.mean": kernel(_mean, LIST),
    "list.any": kernel(partial(_truth, "any"), LIST),
    "list.all": kernel(partial(_truth, "all"), LIST),
    "list.join": kernel(_join, LIST, TEXT),
    "list.flatten": kernel(_flatten, LIST),
    "list.contains": Function(partial(_search, False), never),
    "list.index_of": Function(partial(_search, True), never),
    "list.concat": Function(_concat),
}
