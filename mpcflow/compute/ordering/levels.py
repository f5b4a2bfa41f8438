"""Any key as a sequence of levels, words or text. Each decides among the rows still tied."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.nested_types import is_nested_list
from mpcflow.compute import buffers
from mpcflow.compute.ordering import loops
from mpcflow.compute.ordering.plain import Column

_SIGN = np.iinfo(np.int64).min
_BYTES = pa.large_binary()
_TEXT = (pa.string(), pa.large_string(), pa.binary(), _BYTES)
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_NANOSECONDS_A_DAY = 86_400 * 10**9


class Words:
    """A level of one int64 for each row. `flip` is -1 to reverse its order."""

    def __init__(self, words: np.ndarray, flip: int = 0) -> None:
        self._words = buffers.read_only(np.ascontiguousarray(~words if flip else words, np.int64))

    def column(self) -> Column:
        """The level as Arrow compares it."""
        return Column(pa.array(self._words), descending=False)

    def sort(self, keys: np.ndarray, rows: np.ndarray, runs: np.ndarray) -> np.ndarray:
        """Order each run of `rows`. Returns the runs that are still tied."""
        loops.load_words(self._words, rows, runs, keys)
        loops.sort_runs(keys, rows, runs)
        return loops.ties(keys, runs)

    def narrow(self, splitters: Level, low: np.ndarray, high: np.ndarray) -> None:
        """Shrink each row's range of splitters to those that it is still tied with."""
        assert isinstance(splitters, Words)
        loops.narrow_words(self._words, splitters._words, low, high)

    def least(self, codes: np.ndarray, groups: int, rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that are least in their group."""
        return loops.least_words(self._words, codes, groups, rows)


class Text:
    """A level of strings, compared byte by byte. Its methods are those of `Words`."""

    def __init__(self, array: pa.Array, flip: int) -> None:
        if array.null_count:
            array = array.cast(_BYTES).fill_null(b"")
        self._array, self._flip = array, flip

    @cached_property
    def _text(self) -> tuple[np.ndarray, np.ndarray]:
        return buffers.byte_strings(self._array)

    def column(self) -> Column:
        return Column(buffers.as_binary(self._array), descending=bool(self._flip))

    def sort(self, keys: np.ndarray, rows: np.ndarray, runs: np.ndarray) -> np.ndarray:
        runs[:, 2] = 0
        settled = []
        while len(runs):
            loops.load_text(*self._text, self._flip, rows, runs, keys)
            loops.sort_runs(keys, rows, runs)
            tied = loops.ties(keys, runs)
            goes_on = loops.text_goes_on(keys[tied[:, 0]], self._flip)
            settled.append(tied.compress(~goes_on, axis=0))
            runs = tied.compress(goes_on, axis=0)
        return np.concatenate(settled)

    def narrow(self, splitters: Level, low: np.ndarray, high: np.ndarray) -> None:
        assert isinstance(splitters, Text)
        offsets, data = splitters._text
        prefix = data, offsets[0], loops.common_prefix(offsets, data)
        own, theirs = (
            Words(loops.leading_words(*level._text, self._flip, *prefix))
            for level in (self, splitters)
        )
        own.narrow(theirs, low, high)
        loops.narrow_text(*self._text, *splitters._text, self._flip, low, high)

    def least(self, codes: np.ndarray, groups: int, rows: np.ndarray) -> np.ndarray:
        return loops.least_text(*self._text, self._flip, codes, groups, rows)


Level = Words | Text


def value_levels(array: pa.Array, flip: int) -> Iterator[Level]:
    """The levels of a decoded array's values. They leave its nulls tied."""
    if _is_text(array.type):
        yield Text(array, flip)
    elif pa.types.is_nested(array.type):
        yield Text(_spelled(array), flip)
    else:
        nulls = buffers.nulls_of(array)
        for words in _words(array):
            yield Words(words if nulls is None else np.where(nulls, 0, words), flip)


def _is_text(kind: pa.DataType) -> bool:
    return kind in _TEXT or pa.types.is_fixed_size_binary(kind)


def _words(array: pa.Array) -> list[np.ndarray]:
    """Signed integers that compare as values of a fixed width do, the most significant first."""
    kind = array.type
    if pa.types.is_null(kind):
        return []
    if pa.types.is_floating(kind):
        bits = buffers.floats(array).view(np.int64)
        return [bits ^ (bits >> 63 & ~_SIGN)]
    if kind.bit_width <= 64:
        words = buffers.integers(array).view(np.int64)
        return [words ^ _SIGN if pa.types.is_uint64(kind) else words]
    stored = array.buffers()[1].slice(array.offset * kind.byte_width, len(array) * kind.byte_width)
    if pa.types.is_interval(kind):  # SQL compares them as if a month had 30 days
        parts = np.frombuffer(stored, _INTERVAL)
        days, rest = np.divmod(parts["nanoseconds"], _NANOSECONDS_A_DAY)
        return [days + parts["days"] + parts["months"] * np.int64(30), rest]
    high, *lower = np.frombuffer(stored, np.int64).reshape(-1, kind.byte_width // 8).T[::-1]
    return [high, *(limb ^ _SIGN for limb in lower)]


def _spelled(array: pa.Array) -> pa.Array:
    """Bytes that compare as the values do. None starts with another, so they can be joined.

    Within a list or a struct, a null is above every value.
    """
    array = buffers.decoded(array)
    if array.null_count == len(array):
        return pa.repeat(_mark(2), len(array))
    nothing = pa.scalar(b"", _BYTES)
    marks = pa.repeat(_mark(1), len(array))
    pieces: list[pa.Array | pa.Scalar]
    if pa.types.is_struct(array.type):
        pieces = [_spelled(field) for field in array.flatten()]
    elif is_nested_list(array.type):
        ends = np.concatenate([[0], np.cumsum(buffers.list_lengths(array))])
        lists = pa.LargeListArray.from_arrays(ends, _spelled(array.flatten()))
        pieces = [pc.binary_join(lists, nothing), _mark(0)]
    elif _is_text(array.type):
        pieces = [pc.replace_substring(array.cast(_BYTES), b"\0", b"\0\1"), _mark(0), _mark(0)]
    else:
        big_endian = (np.column_stack(_words(array)) ^ _SIGN).astype(">i8")
        kind = pa.binary(big_endian[0].nbytes)
        pieces = [
            pa.Array.from_buffers(kind, len(array), [None, pa.py_buffer(big_endian)]).cast(_BYTES)
        ]
    return pc.if_else(
        array.is_null(), _mark(2), pc.binary_join_element_wise(marks, *pieces, nothing)
    )


def _mark(byte: int) -> pa.Scalar:
    return pa.scalar(bytes([byte]), _BYTES)
