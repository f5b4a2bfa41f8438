"""Functions of lists and structs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base.plain_types import as_decimal, is_number, plain
from mpcflow.compute.buffers import list_lengths
from mpcflow.expr.casts import cast
from mpcflow.expr.functions.comparisons import comparison
from mpcflow.expr.functions.kernels import INTEGER, LIST, TEXT, elementwise, kernel
from mpcflow.expr.functions.logic import meeting_type
from mpcflow.expr.functions.operands import Function, Mismatch, Operand, Rule, constant, never
from mpcflow.expr.values import Values, aligned


class Items(NamedTuple):
    """Lists of any layout, as their items end to end. A list that is `null` has none."""

    values: pa.Array
    lengths: np.ndarray
    null: np.ndarray

    @classmethod
    def of(cls, lists: pa.Array) -> Items:
        values = cast(pc.list_flatten(lists), plain(lists.type.value_type))
        return cls(values, list_lengths(lists), _flags(lists.is_null()))

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def owners(self) -> np.ndarray:
        """The number of each item's list."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def places(self) -> np.ndarray:
        """Each item's place in its list, from 0."""
        return np.arange(len(self.values)) - np.repeat(self.starts, self.lengths)

    def counts(self, flags: np.ndarray) -> np.ndarray:
        """How many items of each list are flagged."""
        return np.bincount(self.owners[flags], minlength=len(self.lengths))

    def filter(self, kept: np.ndarray) -> Items:
        return Items(self.values.filter(kept), self.counts(kept), self.null)

    def without_nulls(self) -> Items:
        return self.filter(_flags(self.values.is_valid())) if self.values.null_count else self

    def sorted(self) -> Items:
        """Each list in rising order, with NaN and then null at its end."""
        keys = pa.table({"list": self.owners, "item": self.values})
        order = pc.sort_indices(keys, [("list", "ascending"), ("item", "ascending")])
        return self._replace(values=self.values.take(order))

    def at(self, places: np.ndarray | int) -> pa.Array:
        """An item of each list, counted from its end if negative. Null if there is none."""
        places = np.where(places < 0, places + self.lengths, places)
        absent = (places < 0) | (places >= self.lengths)
        return self.values.take(pa.array(self.starts + places, mask=absent))

    def lists(self) -> pa.Array:
        offsets = pa.array(np.append(self.starts, len(self.values))).cast(pa.int32())
        return pa.ListArray.from_arrays(offsets, self.values, mask=pa.array(self.null))


def _flags(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def _len(lists: pa.Array) -> pa.Array:
    return pc.list_value_length(lists).cast(pa.int64())


def _get(lists: pa.Array, index: pa.Array, *, null_on_oob: bool = True) -> pa.Array:
    items, places = Items.of(lists), index.fill_null(2**62).to_numpy()
    if not null_on_oob:
        beyond = (places >= items.lengths) | (places < -items.lengths)
        if (beyond & ~items.null & _flags(index.is_valid())).any():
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
        order = np.lexsort([_flags(items.values.is_null()) == nulls_last, items.owners])
        items = items._replace(values=items.values.take(order))
    return items.lists()


def _drop_nulls(lists: pa.Array) -> pa.Array:
    return Items.of(lists).without_nulls().lists()


def _unique(lists: pa.Array) -> pa.Array:
    items = Items.of(lists).without_nulls().sorted()
    first = items.places == 0
    differ, _ = comparison("!=", *[Operand(items.values.type)] * 2)
    if len(first) > 1:
        first[1:] |= _flags(differ(items.values[1:], items.values[:-1]))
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
        hits = _flags(equal(cast(items.values, kind), wanted.take(items.owners)))
    if place:
        return items._replace(values=pa.array(items.places)).filter(hits).at(0)
    unknown = items.null | (_flags(wanted.is_null()) & (items.lengths > 0))
    return pa.array(items.counts(hits) > 0, mask=unknown)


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
    "list.contains": Function(partial(_search, False), never),
    "list.index_of": Function(partial(_search, True), never),
    "list.concat": Function(_concat),
    "make_list": Function(_make_list, never),
    "make_struct": Function(_make_struct, never),
    "struct.field": Function(_field, never),
}
