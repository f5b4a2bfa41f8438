"""The pages of a flat Parquet column. Numbers are those of parquet.thrift."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mpcflow.core.jit import compiled
from mpcflow.io.parquet_runs import runs
from mpcflow.io.snappy import SLACK, Block, Malformed, varint

PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY = 0, 2, 3, 8
BY_DICTIONARY = PLAIN_DICTIONARY, RLE_DICTIONARY
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_HEADER_BYTES, _LONG_HEADER_BYTES = 256, 1 << 15
# A page is decoded whole, so a header must not ask for any amount of memory.
_MOST_VALUES, _MOST_BYTES = 1 << 21, 1 << 28
# The types in Thrift's compact protocol that a page's header has.
_TRUE, _FALSE, _I32, _I64, _BYTES, _STRUCT = 1, 2, 5, 6, 8, 12


class Stored:
    """Bytes that need no decompressing, as a `Block`: all of `padded` but the last `SLACK`."""

    def __init__(self, padded: np.ndarray) -> None:
        self._padded, self.size = padded, len(padded) - SLACK

    def first(self, count: int, room: np.ndarray | None = None) -> np.ndarray:
        if count > self.size:
            raise Malformed
        if room is None:
            return self._padded[:count]
        room[:count] = self._padded[:count]
        return room[:count]

    def padded(self) -> np.ndarray:
        return self._padded


# Gives the bytes of a page's body, which decompress to the given size.
Unpack = Callable[[np.ndarray, int], Block | Stored]


class Dictionary(NamedTuple):
    """A dictionary page: plain values, maybe not yet decompressed."""

    size: int
    values: Block | Stored


class Page(NamedTuple):
    """A data page. `levels` tells which of its rows are null, in runs."""

    size: int
    encoding: int
    levels: np.ndarray
    values: Block | Stored


class Pages:
    """The pages of `chunk` in the open file `source`. Only an `optional` column's have levels."""

    def __init__(
        self, source: pa.NativeFile, chunk: pq.ColumnChunkMetaData, optional: bool
    ) -> None:
        self.row_bytes = chunk.total_uncompressed_size / max(1, chunk.num_values)
        self._optional, self._rest = optional, _pages(source, chunk, optional)
        first = next(self._rest, None)
        self._dictionary = first if isinstance(first, Dictionary) else None
        self._ahead = [first] if isinstance(first, Page) else []

    @property
    def dictionary(self) -> Dictionary:
        if self._dictionary is None:
            raise Malformed
        return self._dictionary

    def next(self) -> Page:
        page = self._ahead.pop() if self._ahead else next(self._rest, None)
        if not isinstance(page, Page):
            raise Malformed
        return page

    def next_without_nulls(self) -> Page:
        page = self.next()
        if self.valid(page) is not None:
            raise Malformed
        return page

    def valid(self, page: Page) -> np.ndarray | None:
        """Which rows of `page` are not null. None for all."""
        if not self._optional:
            return None
        start = page.levels[:12].tobytes()
        head, at = varint(start)
        if head == 2 * page.size and start[at : at + 1] == b"\1":
            return None
        valid = runs(page.levels, 1, page.size) == 1
        return None if valid.all() else valid

    def places(self, page: Page, count: int) -> tuple[np.ndarray, int]:
        """Where the page's `count` values are in the dictionary, and how much of that they use."""
        if page.encoding not in BY_DICTIONARY or not page.values.size:
            raise Malformed
        data = page.values.first(page.values.size)
        places = runs(data[1:], int(data[0]), count)
        if (used := int(places.max()) + 1) > self.dictionary.size:
            raise Malformed
        return places, used


def _pages(
    source: pa.NativeFile, chunk: pq.ColumnChunkMetaData, optional: bool
) -> Iterator[Dictionary | Page]:
    at = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    end = min(at + chunk.total_compressed_size, source.size())
    if not 0 < at < end or chunk.file_path or chunk.compression not in _UNPACK:
        return
    ahead, unpack = _read(source, at, 0), _UNPACK[chunk.compression]
    while at < end:
        length, fields = _header(ahead)
        if not length:  # its statistics may hold long strings
            length, fields = _header(_read(source, at, min(_LONG_HEADER_BYTES, end - at)))
        header = fields.tolist()
        stored = header[0][3]
        if not length or not 0 < stored <= end - at - length or header[0][2] > _MOST_BYTES:
            raise Malformed
        data = _read(source, at + length, stored)
        page = _page(header, data[: stored + SLACK], optional, unpack)
        if not 0 < page.size <= _MOST_VALUES:
            raise Malformed
        yield page
        at, ahead = at + length + stored, data[stored:]


def _as_it_is(body: np.ndarray, size: int) -> Stored:
    if size != len(body) - SLACK:
        raise Malformed
    return Stored(body)


def _by_arrow(codec: str, body: np.ndarray, size: int) -> Stored:
    try:
        data = pa.input_stream(pa.py_buffer(body[:-SLACK]), codec).read(max(0, size) + 1)
    except (OSError, pa.ArrowException):
        raise Malformed from None
    return _as_it_is(np.frombuffer(data + bytes(SLACK), np.uint8), size)


_UNPACK: dict[str, Unpack] = {
    "SNAPPY": Block,
    "UNCOMPRESSED": _as_it_is,
    "ZSTD": partial(_by_arrow, "zstd"),
    "GZIP": partial(_by_arrow, "gzip"),
}


def _read(source: pa.NativeFile, at: int, size: int) -> np.ndarray:
    """`size` bytes, and then enough for a header: zeros where the file has ended."""
    data = np.empty(size + _HEADER_BYTES, np.uint8)
    source.seek(at)
    if (found := source.readinto(data)) < size:
        raise Malformed
    data[found:] = 0
    return data


def _page(
    header: list[list[int]], body: np.ndarray, optional: bool, unpack: Unpack
) -> Dictionary | Page:
    kind, size = header[0][1:3]
    if kind == _DICTIONARY:
        count, encoding = header[7][1:3]
        if encoding in (PLAIN, PLAIN_DICTIONARY):
            return Dictionary(count, unpack(body, size))
    elif kind == _DATA:
        count, encoding, of_levels = header[5][1:4]
        if not optional:
            return Page(count, encoding, body[:0], unpack(body, size))
        if of_levels == RLE:
            data = unpack(body, size).padded()
            if (end := 4 + int.from_bytes(data[:4].tobytes(), "little")) <= size:
                return Page(count, encoding, data[4:end], Stored(data[end:]))
    elif kind == _DATA_V2:  # its levels are not compressed, and its values need not be
        count, _, _, encoding, end, repeats, is_packed = header[8][1:8]
        if not repeats and 0 <= end <= min(size, len(body) - SLACK):
            values = unpack(body[end:], size - end) if is_packed else Stored(body[end:])
            return Page(count, encoding, body[:end], values)
    raise Malformed


@compiled
def _header(data: np.ndarray) -> tuple[int, np.ndarray]:
    """The length of the header that `data` starts with, or 0, and its numbers, or -1.

    Row 0 has the header's own by their field's number, and row n those of the struct in field n.
    """
    fields = np.full((9, 9), -1, np.int64)
    path, depth, at = np.zeros(3, np.int64), 0, 0  # the latest field at each depth
    while at < len(data):
        step, kind, number, at = data[at] >> 4, data[at] & 15, 0, at + 1
        path[depth] += step
        if not step and not kind:
            if not depth:
                return at, fields
            depth -= 1
        elif step and kind == _STRUCT and depth < 2:
            depth += 1
            path[depth] = 0
        elif step and kind in (_TRUE, _FALSE, _I32, _I64, _BYTES):
            shift, more = 0, kind > _FALSE
            while more:
                if at == len(data) or shift > 49:
                    return 0, fields
                number, more = number | (data[at] & 127) << shift, data[at] >= 128
                at, shift = at + 1, shift + 7
            if kind == _BYTES:
                at += number
            elif depth < 2 and max(path[0], path[depth]) < 9:
                number = number >> 1 ^ -(number & 1) if kind > _FALSE else kind == _TRUE
                fields[path[0] * depth, path[depth]] = number
        else:
            break
    return 0, fields
