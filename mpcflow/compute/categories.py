"""Dictionary columns whose chunks each have a dictionary of their own, and their order.

A type says that a dictionary is ordered, but only the chunks say what the order is.
"""

from __future__ import annotations

import graphlib
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.coercion import common_type
from mpcflow.base.errors import MpcflowError
from mpcflow.base.nested_types import with_wide_index
from mpcflow.compute import buffers
from mpcflow.compute.grouping.keys import KeyIndex, factorize
from mpcflow.compute.key_types import cast_keys, comparable

_AS_VALUES = "or cast the column to the type of its values, such as string"


class NoOrder(MpcflowError):
    """Ordered categories do not say where a value stands."""


def is_ordered(kind: pa.DataType) -> bool:
    """Whether `kind` is a dictionary whose entries are in their own order."""
    return pa.types.is_dictionary(kind) and kind.ordered


def fits(array: pa.DictionaryArray, kind: pa.DictionaryType) -> bool:
    """Whether the index of `kind` can number all the entries of `array`."""
    return len(array.dictionary) <= _capacity(kind)


def _capacity(kind: pa.DictionaryType) -> int:
    return int(np.iinfo(str(kind.index_type)).max)


def unified(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column with one dictionary for all chunks, in an index that is wide enough.

    Arrow's own function appends new entries at the end, whatever their order.
    """
    if _share_entries([chunk.dictionary for chunk in column.chunks]):
        return column
    kind = with_wide_index(column.type)
    entries, codes = _coded(column.chunks, kind.ordered)
    entries = entries.cast(kind.value_type)
    chunks = [
        pa.DictionaryArray.from_arrays(each.cast(kind.index_type), entries, ordered=kind.ordered)
        for each in codes
    ]
    return pa.chunked_array(chunks, kind)


def narrowed(array: pa.DictionaryArray, kind: pa.DictionaryType) -> list[pa.Array]:
    """`array` in pieces that each fit the index of `kind`. They drop entries only if they must."""
    if fits(array, kind):
        return [array.cast(kind)]
    codes = array.indices.cast(pa.int64()).fill_null(0).to_numpy()
    starts = _piece_starts(codes, _capacity(kind))
    entries, pieces = buffers.widened(array.dictionary), []
    for start, end in pairwise([*starts, len(array)]):
        used = encoded(array.indices[start:end], kind.ordered)
        indices, own = used.indices.cast(kind.index_type), entries.take(used.dictionary)
        own = own.cast(kind.value_type)
        pieces.append(pa.DictionaryArray.from_arrays(indices, own, ordered=kind.ordered))
    return pieces


def _piece_starts(codes: np.ndarray, most: int) -> list[int]:
    """Where to cut, so that each piece is as long as it can be with `most` distinct codes."""
    starts, reach = [0], 2 * most
    while True:
        firsts = factorize(pa.table({"code": codes[starts[-1] : starts[-1] + reach]}))[1]
        if len(firsts) > most:
            starts.append(starts[-1] + int(firsts[most]))
            reach = 2 * int(firsts[most])
        elif starts[-1] + reach < len(codes):
            reach *= 2
        else:
            return starts


def encoded(values: pa.Array, ordered: bool) -> pa.DictionaryArray:
    """Plain values as a dictionary. Values have no order but their own, so that is the order."""
    if not ordered:
        return values.dictionary_encode()
    entries = pc.unique(buffers.decoded(values)).drop_null().sort()
    indices = pc.index_in(buffers.decoded(values), entries)
    return pa.DictionaryArray.from_arrays(indices, entries.cast(values.type), ordered=True)


def with_order_of(table: pa.Table, model: pa.Table) -> pa.Table:
    """`table`, its ordered columns given the categories that `model` has there, if those do."""
    for i, field in enumerate(table.schema):
        known = field.name in model.column_names and model[field.name].type == field.type
        if known and is_ordered(field.type) and model.num_rows:
            with suppress(NoOrder, pa.ArrowInvalid):
                entries = _coded(model[field.name].chunks, ordered=True)[0]
                places = _places(table[i], entries).chunk(0)
                column = pa.DictionaryArray.from_arrays(places, entries, ordered=True)
                table = table.set_column(i, field, column.cast(field.type))
    return table


def ranks(columns: Sequence[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """Each value's place among the categories of those columns that are ordered.

    If these hold nothing but nulls, any order will do, and the columns stay as they are.
    """
    ordered = [column for column in columns if is_ordered(column.type)]
    chunks = [chunk for column in ordered for chunk in column.chunks]
    if not any(len(chunk.dictionary) for chunk in chunks):
        return list(columns)
    entries, codes = _coded(chunks, ordered=True)
    each = iter(codes)
    return [
        pa.chunked_array([next(each) for _ in column.chunks], pa.int32())
        if is_ordered(column.type)
        else _places(column, entries)
        for column in columns
    ]


def _places(column: pa.ChunkedArray, entries: pa.Array) -> pa.ChunkedArray:
    values, known = comparable(pa.table({"value": column}), pa.table({"category": entries}))
    index = KeyIndex(known)
    codes, null = index.find(values, nulls_equal=False), np.asarray(values[0].is_null())
    if len(strangers := np.flatnonzero((codes < 0) & ~null)):
        listed = ", ".join(map(repr, entries[:10].to_pylist())) + ", …" * (len(entries) > 10)
        raise NoOrder(
            f"{column[int(strangers[0])].as_py()!r} is not one of the ordered categories "
            f"{listed}. Use one of them, {_AS_VALUES}."
        )
    return pa.chunked_array([pa.array(index.first[codes], mask=null)])


def _share_entries(dictionaries: Sequence[pa.Array]) -> bool:
    return all(each.equals(dictionaries[0]) for each in dictionaries[1:])


def _coded(chunks: Sequence[pa.DictionaryArray], ordered: bool) -> tuple[pa.Array, list[pa.Array]]:
    """The distinct entries of all chunks, and each chunk as int32 places among them."""
    dictionaries = [chunk.dictionary for chunk in chunks]
    shared = _share_entries(dictionaries)
    given = _in_one_array(dictionaries[:1] if shared else dictionaries)
    codes, first = factorize(pa.table({"entry": given}))
    valid = np.asarray(given.is_valid())
    starts = np.cumsum([0, *map(len, dictionaries[: 0 if shared else -1])])
    order = np.flatnonzero(valid[first])
    if ordered and not shared:
        lists = zip(np.split(codes, starts[1:]), np.split(valid, starts[1:]), strict=True)
        order = _merged_order([own[kept] for own, kept in lists], given.take(first))
    places = np.zeros(len(first), np.int32)
    places[order] = np.arange(len(order))
    lookup = pa.array(places[codes], mask=~valid)
    pairs = zip(np.resize(starts, len(chunks)), chunks, strict=True)
    return given.take(first[order]), [lookup[start:].take(chunk.indices) for start, chunk in pairs]


def _in_one_array(dictionaries: Sequence[pa.Array]) -> pa.Array:
    kind = reduce(common_type, dict.fromkeys(each.type for each in dictionaries))
    each = (cast_keys(pa.chunked_array([entries]), kind).chunks for entries in dictionaries)
    return buffers.flat(pa.chunked_array([chunk for chunks in each for chunk in chunks], kind))


def _merged_order(lists: Sequence[np.ndarray], entries: pa.Array) -> np.ndarray:
    """The one order of `entries` that `lists` of their numbers allow.

    If every list ascends by value, as categories that nobody has arranged do, so does the whole.
    """
    present = np.unique(np.concatenate(lists))
    steps = np.unique(
        np.concatenate([np.column_stack([own[:-1], own[1:]]) for own in lists]), axis=0
    )
    fields = pa.table({"entry": entries}).flatten()  # pandas' intervals are structs
    by_value = np.argsort(pc.sort_indices(fields, [(n, "ascending") for n in fields.column_names]))
    if np.all(by_value[steps[:, 0]] < by_value[steps[:, 1]]):
        return present[np.argsort(by_value[present])]
    sorter = graphlib.TopologicalSorter(dict.fromkeys(present.tolist(), ()))
    for earlier, later in steps.tolist():
        sorter.add(later, earlier)
    try:
        order = list(sorter.static_order())
    except graphlib.CycleError as error:
        raise _no_order("disagree on", entries.take(error.args[1][:2])) from None
    known = set(map(tuple, steps.tolist()))
    for pair in pairwise(order):
        if pair not in known:
            raise _no_order("do not say", entries.take(list(pair)))
    return np.array(order)


def _no_order(problem: str, pair: pa.Array) -> NoOrder:
    one, other = pair.to_pylist()
    return NoOrder(
        f"the ordered categories of different parts {problem} whether {one!r} comes before "
        f"{other!r}. Give all parts the same categories, {_AS_VALUES}."
    )
