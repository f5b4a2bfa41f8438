"""Decoding a Parquet column of Snappy-compressed numbers or strings: what keys mostly are.

Planning reads little else, and Arrow would spend most of planning's time on them. Whatever is
not of the usual form, a null too, raises `Malformed`, and is then left to Arrow, errors included.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mpcflow.core.sizes import fixed_width
from mpcflow.io.parquet_pages import PLAIN, Page, Pages
from mpcflow.io.parquet_strings import Column
from mpcflow.io.snappy import SLACK, Malformed

# The types whose values are stored as they are in memory, and what Parquet calls them.
NUMBERS = {
    **dict.fromkeys([pa.int32(), pa.uint32(), pa.date32()], "INT32"),
    **dict.fromkeys([pa.int64(), pa.uint64()], "INT64"),
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
}
_STRINGS = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
STORED_AS = NUMBERS | dict.fromkeys(_STRINGS, "BYTE_ARRAY")
# Below this gain from compression, there is too little to decompress for it to matter.
_LEAST_SAVED = 64 << 10


def is_worth_decoding(chunk: pq.ColumnChunkMetaData, kind: pa.DataType, rows: int) -> bool:
    """Whether `decoder` can read `rows` rows of `chunk`, and faster than Arrow."""
    stored_as = STORED_AS.get(kind)
    if chunk.compression != "SNAPPY" or chunk.physical_type != stored_as or chunk.file_path:
        return False
    size = chunk.total_uncompressed_size
    saved, wanted = size - chunk.total_compressed_size, rows * (fixed_width(kind) or 4)
    # Arrow is as fast where a dictionary has done the compressing. But for a few rows, it would
    # decode all of a large dictionary.
    compressed = saved >= max(size / 32, _LEAST_SAVED) and size >= 0.75 * wanted
    dictionary = chunk.data_page_offset - (chunk.dictionary_page_offset or chunk.data_page_offset)
    few = dictionary > max(wanted, _LEAST_SAVED)
    return (compressed or few) and not (chunk.statistics and chunk.statistics.null_count)


def decoder(pages: Pages, kind: pa.DataType) -> Numbers | Strings:
    """What reads the values of `pages`, as `kind`."""
    return Numbers(pages, kind) if kind in NUMBERS else Strings(pages, kind)


class Numbers:
    """The values of a column of numbers."""

    def __init__(self, pages: Pages, kind: pa.DataType) -> None:
        self._pages, self._kind, self._width = pages, kind, kind.byte_width
        self._left = np.zeros(0, np.uint8)  # of a page that the last batch ended in

    def read(self, rows: int) -> pa.Array:
        """The next `rows` values."""
        wanted = rows * self._width
        buffer = pa.allocate_buffer(wanted + SLACK)
        room, done = np.frombuffer(buffer, np.uint8), 0
        while done < wanted:
            if not len(self._left):
                page = self._pages.next_without_nulls()
                if (size := page.size * self._width) <= wanted - done:
                    self._decode(page, room[done : done + size + SLACK])
                    done += size
                    continue
                self._left = self._decode(page, np.empty(size + SLACK, np.uint8))
            taken, self._left = self._left[: wanted - done], self._left[wanted - done :]
            room[done : done + len(taken)] = taken
            done += len(taken)
        return pa.Array.from_buffers(self._kind, rows, [None, buffer.slice(0, wanted)])

    def _decode(self, page: Page, room: np.ndarray) -> np.ndarray:
        """The bytes of the page's values, which fill `room` but for `SLACK`."""
        out, words = room[:-SLACK], f"u{self._width}"
        if page.encoding == PLAIN and page.values.size == out.size:
            return page.values.first(out.size, room)
        places, used = self._pages.places(page, page.size)
        # A sample uses only the start of a dictionary, so the rest is never decompressed.
        entries = self._pages.dictionary.values.first(used * self._width)
        entries.view(words).take(places, out=out.view(words), mode="clip")
        return out


class Strings:
    """The values of a column of strings."""

    def __init__(self, pages: Pages, kind: pa.DataType) -> None:
        self._pages, self._kind = pages, kind
        self._page: Page
        self._left, self._at = 0, 0  # the page's rows that are yet to be read, and where they start
        self._places: np.ndarray | None = None

    def read(self, rows: int) -> pa.Array:
        """The next `rows` values."""
        column = Column(self._kind, rows, int(rows * self._pages.row_bytes))
        while rows:
            if not self._left:
                page = self._page = self._pages.next_without_nulls()
                self._left, self._at, plain = page.size, 0, page.encoding == PLAIN
                self._places = None if plain else self._pages.places(page, page.size)[0]
            count = min(rows, self._left)
            rows, self._left = rows - count, self._left - count
            self._add(column, count)
        return column.array()

    def _add(self, column: Column, count: int) -> None:
        if self._places is None:
            self._at = column.add(self._page.values.padded(), count, self._at)
            if not self._left and self._at != self._page.values.size:
                raise Malformed
        else:
            places, self._places = self._places[:count], self._places[count:]
            column.add(self._pages.dictionary.values.padded(), count, 0, self._starts.take(places))

    @cached_property
    def _starts(self) -> np.ndarray:
        size, values = self._pages.dictionary
        return Column.of(self._kind, values.padded(), size).starts()
