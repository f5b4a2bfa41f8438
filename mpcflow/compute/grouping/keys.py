"""Numbering the distinct keys of a table, and finding them again.

Nulls group together, NaN equals NaN and 0.0 equals -0.0. A key of up to 64 bits is its own word
in a hash table. Any other is hashed to a word, and each match is then checked value by value.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.nested_types import is_nested_list
from mpcflow.compute import buffers
from mpcflow.compute.digits import digits_of
from mpcflow.compute.grouping.packing import packed
from mpcflow.compute.grouping.word_table import WordTable
from mpcflow.compute.hashing import hash_rows, value_words
from mpcflow.compute.jit.decorator import compiled, use_compiled

_BLOCK = 256
# Chunks of so many rows are probed where they lie; smaller ones are joined first.
_LARGE_CHUNK = 8192


def factorize(keys: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """`(codes, first)`, as in `KeyIndex`."""
    is_one_word = keys.num_columns == 1 and _is_word(keys.schema.types[0])
    words = None if is_one_word or keys.num_rows < _LARGE_CHUNK else packed(keys)
    index = KeyIndex(keys) if words is None else WordTable(words)
    return index.codes, index.first


class KeyIndex:
    """The distinct rows of `keys`, numbered in the order in which they first appear.

    `codes[i]` is the number of row i, and `first[code]` its first row. Both are int32.
    """

    def __init__(self, keys: pa.Table) -> None:
        self._columns = _flat_columns(keys)
        self._exact = len(self._columns) == 1 and _is_word(self._columns[0].type)
        nulls = buffers.nulls_of(self._columns[0]) if self._exact else None
        self._table = WordTable(self._words(self._columns, keys.num_rows), nulls)
        self.codes, self.first = self._table.codes, self._table.first
        self._rest: KeyIndex | None = None
        if not self._exact and len(self.first) < keys.num_rows:
            clashes = np.flatnonzero(self._differ(self._columns, self.codes))
            if len(clashes):
                self._set_apart(clashes)

    def find(self, probe: pa.Table, *, nulls_equal: bool) -> np.ndarray:
        """The code of each row of `probe`, or -1. Its types are those of the keys.

        Unless `nulls_equal`, a row with a null in any column is not found.
        """
        if not len(self.first) or not probe.num_rows:
            return np.full(probe.num_rows, -1, np.int32)
        batches = probe.to_batches()
        if probe.num_columns and 1 < len(batches) <= probe.num_rows // _LARGE_CHUNK:
            each = [list(map(_key_column, batch.columns)) for batch in batches if len(batch)]
            return np.concatenate([self._find(c, len(c[0]), nulls_equal) for c in each])
        return self._find(_flat_columns(probe), probe.num_rows, nulls_equal)

    def _find(self, columns: list[pa.Array], rows: int, nulls_equal: bool) -> np.ndarray:
        codes = self._table.find(self._words(columns, rows))
        if not self._exact:
            clashes = np.flatnonzero(self._differ(columns, codes))
            codes[clashes] = -1
            if self._rest is not None:
                later = self._rest.find(_rows(columns, clashes), nulls_equal=True)
                codes[clashes] = np.where(later < 0, -1, later + len(self._table.first))
                codes = self._renumbered[codes]
        if self._exact or not nulls_equal:
            for column in columns:
                if column.null_count:
                    codes[buffers.nulls_of(column)] = self._table.null_code if nulls_equal else -1
        return codes

    def _words(self, columns: list[pa.Array], rows: int) -> np.ndarray:
        if self._exact:
            return _own_words(columns[0])
        return _hashed_words(columns) if columns else np.zeros(rows, np.uint64)

    def _differ(self, columns: list[pa.Array], codes: np.ndarray) -> np.ndarray:
        """The rows that have the word of the key with their code, but not its values."""
        rows = codes
        if len(self._table.first) < len(self._table.codes):
            rows = gather(self._table.first, codes)
        differ = np.zeros(len(codes), bool)
        for column, held in zip(columns, self._columns, strict=True):
            differ |= _differ(column, held, rows)
        return differ & (codes >= 0)

    def _set_apart(self, clashes: np.ndarray) -> None:
        """Give the rows whose word belongs to another key an index of their own."""
        self._rest = KeyIndex(_rows(self._columns, clashes))
        self.codes[clashes] = self._rest.codes + len(self.first)
        first = np.concatenate([self.first, clashes[self._rest.first]]).astype(np.int32)
        self._renumbered = np.append(np.argsort(np.argsort(first)), -1).astype(np.int32)
        self.codes, self.first = self._renumbered[self.codes], np.sort(first)


def null_keys(keys: pa.Table) -> np.ndarray:
    """Which rows have a null in any column, however it is encoded."""
    found = np.zeros(keys.num_rows, bool)
    for column in keys.columns:
        at = 0
        for chunk in column.chunks:
            if _may_hold_nulls(chunk):
                found[at : at + len(chunk)] |= np.asarray(buffers.decoded(chunk).is_null())
            at += len(chunk)
    return found


def _may_hold_nulls(array: pa.Array) -> bool:
    if pa.types.is_dictionary(array.type):
        return bool(array.null_count or array.dictionary.null_count)
    return bool(array.null_count) or pa.types.is_run_end_encoded(array.type)


def _flat_columns(keys: pa.Table) -> list[pa.Array]:
    return [_key_column(buffers.flat(column)) for column in keys.columns]


def _key_column(array: pa.Array) -> pa.Array:
    """Short decimals are told apart by their digits, since keys and probes have one scale."""
    array = buffers.decoded(array)
    if not pa.types.is_decimal128(array.type) or array.type.precision > 18:
        return array
    digits = digits_of(array)
    return pa.array(digits if digits is not None else [], pa.int64(), mask=buffers.nulls_of(array))


def _rows(columns: list[pa.Array], rows: np.ndarray) -> pa.Table:
    return pa.table({str(i): column.take(rows) for i, column in enumerate(columns)})


def _is_word(kind: pa.DataType) -> bool:
    return pa.types.is_primitive(kind) and not pa.types.is_null(kind) and kind.bit_width <= 64


def _own_words(array: pa.Array) -> np.ndarray:
    if pa.types.is_floating(array.type):
        return buffers.floats(array).view(np.uint64)
    return buffers.integers(array)


def _hashed_words(columns: list[pa.Array]) -> np.ndarray:
    if len(columns) == 1:
        return value_words(columns[0])
    return hash_rows(pa.table({str(i): column for i, column in enumerate(columns)}), 0)


def _differ(a: pa.Array, b: pa.Array, rows: np.ndarray) -> np.ndarray:
    """Whether `a[i]` is another value than `b[rows[i]]`. Where that is -1, it says anything."""
    a, b = buffers.decoded(a), buffers.decoded(b)
    if not a.null_count and not b.null_count:
        return _values_differ(a, b, rows)
    a_null, b_null = np.asarray(a.is_null()), np.asarray(b.is_null())[rows]
    if a_null.all() or b_null.all():
        return a_null != b_null
    return np.where(a_null | b_null, a_null != b_null, _values_differ(a, b, rows))


def _values_differ(a: pa.Array, b: pa.Array, rows: np.ndarray) -> np.ndarray:
    if not len(a):
        return np.zeros(0, bool)
    if _is_word(a.type):
        return _own_words(a) != _own_words(b).take(rows, mode="clip")
    if pa.types.is_struct(a.type):
        fields = [_differ(x, y, rows) for x, y in zip(a.flatten(), b.flatten(), strict=True)]
        return np.any([np.zeros(len(a), bool), *fields], axis=0)
    if is_nested_list(a.type):
        return _lists_differ(a, b, rows)
    if not use_compiled():
        held = buffers.as_binary(b).take(pa.array(rows, mask=rows < 0))
        return np.asarray(pc.not_equal(buffers.as_binary(a), held).fill_null(False))
    rows = rows.astype(np.int32, copy=False)
    return _bytes_differ(*buffers.byte_strings(a), *buffers.byte_strings(b), rows)


def _lists_differ(a: pa.Array, b: pa.Array, rows: np.ndarray) -> np.ndarray:
    a_lengths, b_lengths = buffers.list_lengths(a), buffers.list_lengths(b)
    differ = a_lengths != b_lengths[rows]
    if b_lengths.any():
        owners = np.repeat(np.arange(len(a)), a_lengths)
        shifts = np.cumsum(b_lengths)[rows] - np.cumsum(a_lengths)
        items = np.where(differ[owners], -1, np.arange(len(owners)) + shifts[owners])
        differ[owners[_differ(a.flatten(), b.flatten(), items)]] = True
    return differ


def _plain_gather(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.append(values, np.int32(-1))[places]


@compiled.instead_of(_plain_gather)
def gather(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The int32 `values` at int32 `places`, and -1 for -1. NumPy would widen the places first."""
    found = np.empty(len(places), np.int32)
    for i, place in enumerate(places):
        found[i] = values[np.uint32(max(place, 0))] | place >> 31
    return found


@compiled
def _eight(eights: np.ndarray, at: int) -> np.uint64:
    """The eight bytes from `at` on, or as many as the buffer has."""
    start = min(at, len(eights) - 1)
    return eights[np.uint64(start)] >> np.uint64(8 * (at - start))


@compiled
def _bytes_differ(
    a_ends: np.ndarray, a: np.ndarray, b_ends: np.ndarray, b: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """A block goes through short loops with no branches first, so that its cache misses overlap."""
    differ, listed = np.zeros(len(rows), np.bool_), np.empty(_BLOCK, np.uint32)
    starts, ends = np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.int64)
    heads = np.empty(_BLOCK, np.uint64)
    for block in range(0, len(rows), _BLOCK):
        count = 0
        for i in range(block, min(block + _BLOCK, len(rows))):
            listed[np.uint32(count)] = i
            count += rows[np.uint32(i)] >= 0
        for at in range(count):
            row = np.uint32(rows[listed[at]])
            starts[at], ends[at] = b_ends[row], b_ends[row + np.uint32(1)]
        for at in range(count):
            heads[at] = _eight(b, starts[at])
        for at in range(count):
            i, y = listed[at], starts[at]
            x = a_ends[i]
            left = a_ends[i + np.uint32(1)] - x
            if left != ends[at] - y:
                differ[i] = True
            elif left:
                bits, last = np.uint64(0), _eight(a, x) ^ heads[at]
                while left > 8:
                    x, y, left = x + 8, y + 8, left - 8
                    bits, last = bits | last, _eight(a, x) ^ _eight(b, y)
                differ[i] = bits | last << np.uint64(64 - 8 * left) != 0
    return differ
