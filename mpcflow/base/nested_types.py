"""Searching and rewriting a type at every depth."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

_UTC = ("UTC", "ETC/UTC", "Z", "+00:00", "-00:00", "+0000")
_UNVIEWED = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


def rewritten(kind: pa.DataType, leaf: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """`kind` with `leaf` applied to its dictionaries and flat types.

    An extension type whose storage changes gives way to that storage.
    """

    def field(old: pa.Field) -> pa.Field:
        return old.with_type(rewritten(old.type, leaf))

    if isinstance(kind, pa.BaseExtensionType):
        storage = rewritten(kind.storage_type, leaf)
        return kind if storage == kind.storage_type else storage
    if pa.types.is_dictionary(kind):
        return leaf(pa.dictionary(kind.index_type, rewritten(kind.value_type, leaf), kind.ordered))
    if pa.types.is_struct(kind):
        return pa.struct(map(field, kind))
    if pa.types.is_map(kind):
        return pa.map_(field(kind.key_field), field(kind.item_field), kind.keys_sorted)
    if pa.types.is_list(kind):
        return pa.list_(field(kind.value_field))
    if pa.types.is_large_list(kind):
        return pa.large_list(field(kind.value_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(field(kind.value_field), kind.list_size)
    return leaf(kind)


def has_dictionary(kind: pa.DataType) -> bool:
    """Whether `kind` is a dictionary, or holds one."""
    if isinstance(kind, pa.BaseExtensionType):
        return has_dictionary(kind.storage_type)
    inner = (kind.field(i).type for i in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(has_dictionary, inner))


def without_views(kind: pa.DataType) -> pa.DataType:
    """`kind` with plain strings and bytes for their views, which few of Arrow's functions take."""
    return rewritten(kind, lambda leaf: _UNVIEWED.get(leaf, leaf))


def with_wide_index(kind: pa.DataType) -> pa.DataType:
    """`kind` with at least 32 bits for the index of each dictionary."""

    def widened(leaf: pa.DataType) -> pa.DataType:
        narrow = pa.types.is_dictionary(leaf) and leaf.index_type.bit_width < 32
        return pa.dictionary(pa.int32(), leaf.value_type, leaf.ordered) if narrow else leaf

    return rewritten(kind, widened)


def with_one_utc(kind: pa.DataType) -> pa.DataType:
    """`kind` with every name of UTC as `UTC`: the form in which to compare two types."""
    return _zones_renamed(kind, _UTC)


def with_known_zones(kind: pa.DataType) -> pa.DataType:
    """`kind` with `UTC` for the names of it that Arrow stores, but cannot look up."""
    return _zones_renamed(kind, ("Z", "+0000"))


def _zones_renamed(kind: pa.DataType, names: tuple[str, ...]) -> pa.DataType:
    def renamed(leaf: pa.DataType) -> pa.DataType:
        zone = getattr(leaf, "tz", None) or ""
        return pa.timestamp(leaf.unit, "UTC") if zone.upper() in names else leaf

    return rewritten(kind, renamed)


def is_nested_list(kind: pa.DataType) -> bool:
    """Whether the type is a list, of any layout."""
    layouts = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, layouts | pa.ListViewType | pa.LargeListViewType)


def merge_types(known: pa.DataType, seen: pa.DataType) -> pa.DataType:
    """`known`, with the parts that have the null type filled in from `seen`."""
    if pa.types.is_null(known):
        return seen
    if pa.types.is_struct(known) and pa.types.is_struct(seen):
        others = {field.name: field.type for field in seen}
        return pa.struct(_merged(field, others.get(field.name, field.type)) for field in known)
    if pa.types.is_map(known):
        if not pa.types.is_map(seen):
            return known
        return pa.map_(
            known.key_field, _merged(known.item_field, seen.item_type), known.keys_sorted
        )
    if is_nested_list(known) and is_nested_list(seen):
        item = _merged(known.value_field, seen.value_type)
        if item.type == known.value_type:
            return known
        if pa.types.is_large_list(known):
            return pa.large_list(item)
        return pa.list_(item, getattr(known, "list_size", -1))
    if pa.types.is_dictionary(known) and pa.types.is_null(known.value_type):
        return known if pa.types.is_null(seen) else seen
    return known


def _merged(field: pa.Field, seen: pa.DataType) -> pa.Field:
    return field.with_type(merge_types(field.type, seen))
