"""The routing hash: seeded, and a function of a row's values alone.

Each value becomes a 64-bit word, the same for values that are equal in SQL whatever their type,
and a row's words are mixed into the seed one by one.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import lru_cache
from operator import add, xor
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.base.nested_types import is_nested_list
from mpcflow.compute import buffers, decimals
from mpcflow.compute.buffers import read_only
from mpcflow.compute.jit.decorator import compiled

_NULL = np.uint64(0x6A09E667F3BCC908)
_FRACTION = np.uint64(0xBB67AE8584CAA73B)
_NESTED = np.uint64(0x3C6EF372FE94F82B)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LENGTH = np.uint64(0xD1342543DE82EF95)
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_FEW_ROWS = 20  # Python's integers are quicker than arrays of up to this length
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def hash_rows(table: pa.Table, seed: int) -> np.ndarray:
    """A uint64 for each row. Widths, units, encodings, chunks and column names do not count."""
    hashes = np.full(table.num_rows, _start(seed))
    for column in table.columns:
        at = 0
        for chunk in column.chunks:
            _fold(hashes[at : at + len(chunk)], value_words(chunk))
            at += len(chunk)
    return hashes


def hash_to_servers(table: pa.Table, seed: int, p: int) -> np.ndarray:
    """A server from 0 to p - 1 for each row, as int32."""
    if table.num_columns != 1:
        return servers_of(hash_rows(table, seed), p)
    servers, start, at = np.empty(table.num_rows, np.int32), _start(seed), 0
    for chunk in table.column(0).chunks:
        _fold_to_servers(servers[at : at + len(chunk)], start, value_words(chunk), p)
        at += len(chunk)
    return servers


def servers_of(hashes: np.ndarray, p: int) -> np.ndarray:
    """Where `hash_to_servers` sends the rows that have these hashes."""
    return _scale_all(read_only(hashes), p)


@lru_cache(maxsize=64)
def _start(seed: int) -> np.uint64:
    digest = hashlib.blake2b(b"%x" % seed, digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


def value_words(array: pa.Array) -> np.ndarray:
    """A uint64 for each value, not yet mixed. Equal values have equal words."""
    if pa.types.is_dictionary(array.type) and len(array.dictionary) <= len(array):
        entries = np.append(value_words(array.dictionary), _NULL)
        return read_only(entries[array.indices.cast(pa.int64()).fill_null(-1).to_numpy()])
    array = buffers.decoded(array)
    if array.null_count == len(array):
        return read_only(np.full(len(array), _NULL))
    words, nulls = _valid_words(array), buffers.nulls_of(array)
    return read_only(words if nulls is None else np.where(nulls, _NULL, words))


def _valid_words(array: pa.Array) -> np.ndarray:
    kind = array.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return buffers.integers(array)
    if pa.types.is_floating(kind):
        return _float_words(buffers.floats(array))
    if pa.types.is_temporal(kind) and kind.byte_width <= 8:
        days = 86_400 * 10**9 if pa.types.is_date32(kind) else _NANOSECONDS["ms"]
        unit = _NANOSECONDS[kind.unit] if hasattr(kind, "unit") else days
        return buffers.integers(array) * np.uint64(unit)
    if pa.types.is_decimal(kind):
        kinds, words, nearest = decimals.decimal_numbers(array)
        return np.where(kinds == decimals.FLOAT, _float_words(nearest), words)
    if pa.types.is_struct(kind):
        words = np.full(len(array), _NESTED)
        for field in array.flatten():
            _fold(words, value_words(field))
        return words
    if is_nested_list(kind):
        return _list_words(buffers.list_lengths(array), value_words(array.flatten()))
    if pa.types.is_union(kind):
        return _union_words(array)
    return _byte_words(*buffers.stored_bytes(array))


def _union_words(array: pa.UnionArray) -> np.ndarray:
    rows, stored = len(array), array.buffers()
    codes = np.frombuffer(stored[1], np.int8, rows, array.offset)
    places = np.arange(rows, dtype=np.int32)
    if array.type.mode == "dense":
        places = np.frombuffer(stored[2], np.int32, rows, 4 * array.offset)
    words = np.empty(rows, np.uint64)
    for i, code in enumerate(array.type.type_codes):
        words[codes == code] = value_words(array.field(i))[places[codes == code]]
    return words


@compiled.elementwise
def _mix(word: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64: one to one, and each bit moves all the others."""
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return word ^ word >> np.uint64(31)


@compiled.elementwise
def _scale(mixed: np.uint64, p: int) -> np.int32:
    return np.int32((mixed >> np.uint64(32)) * np.uint64(np.uint32(p)) >> np.uint64(32))


def _plain_fold(hashes: np.ndarray, words: np.ndarray) -> None:
    hashes[:] = _mix(hashes + words * _GOLDEN)


@compiled.instead_of(_plain_fold)
def _fold(hashes: np.ndarray, words: np.ndarray) -> None:
    for row in range(len(words)):
        hashes[row] = _mix(hashes[row] + words[row] * _GOLDEN)


def _plain_fold_to_servers(
    servers: np.ndarray, start: np.uint64, words: np.ndarray, p: int
) -> None:
    servers[:] = _scale(_mix(start + words * _GOLDEN), p)


@compiled.instead_of(_plain_fold_to_servers)
def _fold_to_servers(servers: np.ndarray, start: np.uint64, words: np.ndarray, p: int) -> None:
    for row in range(len(words)):
        servers[row] = _scale(_mix(start + words[row] * _GOLDEN), p)


@compiled.instead_of(_scale)
def _scale_all(hashes: np.ndarray, p: int) -> np.ndarray:
    servers = np.empty(len(hashes), np.int32)
    for row in range(len(hashes)):
        servers[row] = _scale(hashes[row], p)
    return servers


def _plain_float_words(values: np.ndarray) -> np.ndarray:
    words = values.view(np.uint64) ^ _FRACTION
    whole = (values == np.floor(values)) & (values >= -(2.0**63)) & (values < 2.0**64)
    magnitudes = np.abs(values[whole]).astype(np.uint64)
    words[whole] = np.where(values[whole] < 0, -magnitudes, magnitudes)
    return words


@compiled.instead_of(_plain_float_words)
def _float_words(values: np.ndarray) -> np.ndarray:
    """A whole float has the word of the integer that it equals."""
    words = values.view(np.uint64) ^ _FRACTION
    for row, value in enumerate(values):
        if value == np.floor(value) and -(2.0**63) <= value < 2.0**64:
            words[row] = np.uint64(np.int64(value)) if value < 0 else np.uint64(value)
    return words


def _absorb(
    words: np.ndarray,
    combine: Callable[[Any, Any], Any],
    items: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    step: int,
) -> None:
    """Mix each of `items[start:end:step]` in turn into its row's word. All rows keep pace."""
    rows = np.flatnonzero(starts < ends)
    at, ends = starts[rows], ends[rows]
    while len(rows) > _FEW_ROWS:
        words[rows] = _mix(combine(words[rows], items[at]))
        at += step
        if not (more := at < ends).all():
            rows, at, ends = rows[more], at[more], ends[more]
    mask = (1 << 64) - 1
    for row, start, end in zip(rows, at, ends, strict=True):
        word = int(words[row])
        for item in items[start:end:step].tolist():
            word = combine(word, item) & mask
            word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & mask
            word = (word ^ word >> 27) * 0x94D049BB133111EB & mask
            word ^= word >> 31
        words[row] = word


def _plain_list_words(lengths: np.ndarray, items: np.ndarray) -> np.ndarray:
    words, ends = _mix(_NESTED + lengths.astype(np.uint64)), np.cumsum(lengths)
    _absorb(words, add, items, ends - lengths, ends, 1)
    return words


@compiled.instead_of(_plain_list_words)
def _list_words(lengths: np.ndarray, items: np.ndarray) -> np.ndarray:
    words, at = np.empty(len(lengths), np.uint64), 0
    for row, length in enumerate(lengths):
        word = _mix(_NESTED + np.uint64(length))
        for item in range(at, at + length):
            word = _mix(word + items[item])
        words[row], at = word, at + length
    return words


def _plain_byte_words(ends: np.ndarray, data: np.ndarray) -> np.ndarray:
    padded = np.concatenate([data[ends[0] : ends[-1]], np.zeros(8, np.uint8)])
    eights = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    ends = np.subtract(ends, ends[0], dtype=np.int64)
    starts, lengths = ends[:-1], np.diff(ends)
    tails = starts + (np.maximum(lengths - 1, 0) & ~7)
    words = (lengths + 1).view(np.uint64) * _LENGTH
    _absorb(words, xor, eights, starts, tails, 8)
    return words ^ eights[tails] & _FIRST_BYTES[ends[1:] - tails]


@compiled.instead_of(_plain_byte_words)
def _byte_words(ends: np.ndarray, data: np.ndarray) -> np.ndarray:
    u = np.uint64
    words = np.empty(len(ends) - 1, u)
    for row in range(len(words)):
        at, end = u(ends[row]), u(ends[row + 1])
        word = (end - at + u(1)) * _LENGTH
        while end - at > u(8):
            word, at = _mix(word ^ _load(data, at)), at + u(8)
        if at < end and at + u(8) <= u(len(data)):
            word ^= _load(data, at) & ~u(0) >> u(64) - u(8) * (end - at)
        else:  # never read past the buffer's end
            for byte in range(at, end):
                word ^= u(data[byte]) << u(8) * (byte - at)
        words[row] = word
    return words


@compiled
def _load(data: np.ndarray, at: np.uint64) -> np.uint64:
    """Eight bytes as one word, wherever they lie. The compiler makes one instruction of it."""
    word = np.uint64(0)
    for i in range(8):
        word |= np.uint64(data[at + np.uint64(i)]) << np.uint64(8 * i)
    return word
