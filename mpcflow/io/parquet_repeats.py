"""Each server's distinct rows, where Parquet's dictionaries show that there are few.

Rows are told apart by their places in the dictionaries, so only the first of each kind is decoded.
Once a server has met every kind, the rest of its pages are not even unpacked.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mpcflow.core.grouping import factorize
from mpcflow.core.jit import compiled
from mpcflow.core.tables import take
from mpcflow.io.dealing import Piece, deal
from mpcflow.io.parquet_columns import NUMBERS, STORED_AS
from mpcflow.io.parquet_groups import Group, Stretch, open_groups
from mpcflow.io.parquet_pages import BY_DICTIONARY, Page
from mpcflow.io.parquet_strings import Column
from mpcflow.io.snappy import Malformed

_AS_INT32 = (pa.int8(), pa.int16(), pa.uint8(), pa.uint16())
_MOST_KINDS = 1 << 20
_STEP = 1 << 14


def distinct_parts(
    stretches: Sequence[Stretch], cuts: Sequence[int], schema: pa.Schema, most: int
) -> Iterator[pa.Table]:
    """The first of each kind of row between two `cuts`, for as many servers as that works.

    It stops at a server with over `most` kinds, and at anything that is left to Arrow.
    """
    with suppress(Malformed, OSError):
        pieces = (
            piece
            for group in open_groups(stretches, schema)
            for piece in _first_rows(group, cuts, schema, most)
        )
        for table in deal(pieces, cuts, schema):
            if table.num_rows > most:  # row groups may have kinds in common
                table = take(table, factorize(table)[1])
            if table.num_rows > most:
                return
            yield table


def _first_rows(group: Group, cuts: Sequence[int], schema: pa.Schema, most: int) -> Iterator[Piece]:
    columns = {name: _Codes(group, name, most) for name in group.names}
    shape = [column.kinds for column in columns.values()]
    if not columns or math.prod(shape) > _MOST_KINDS:
        raise Malformed
    start, stop = group.stretch.start, group.stretch.start + group.stretch.rows
    for column in columns.values():
        column.skip(cuts[0] - start)
    for low, high in pairwise(np.unique(np.clip(cuts, start, stop)).tolist()):
        codes = np.unravel_index(_kinds_met(list(columns.values()), high - low), shape)
        values = {name: columns[name].values(its) for name, its in zip(columns, codes, strict=True)}
        yield low, group.completed(pa.table(values), schema)


def _kinds_met(columns: Sequence[_Codes], rows: int) -> np.ndarray:
    """The kinds of the next `rows` rows, in the order in which they first appear."""
    kinds = math.prod(column.kinds for column in columns)
    seen, met, count = np.zeros(kinds, np.bool_), np.empty(kinds, np.uint32), 0
    while rows and count < kinds:
        step = min(rows, _STEP)
        codes = columns[0].read(step)
        for column in columns[1:]:
            codes = codes * column.kinds + column.read(step)
        count, rows = _note(codes, seen, met, count), rows - step
    for column in columns:
        column.skip(rows)
    return met[:count]


@compiled
def _note(codes: np.ndarray, seen: np.ndarray, met: np.ndarray, count: int) -> int:
    for code in codes:
        if not seen[code]:
            seen[code], met[count] = True, code
            count += 1
    return count


class _Codes:
    """A column's rows as places in its dictionary. If it may have nulls, they come last."""

    def __init__(self, group: Group, name: str, most: int) -> None:
        self._kind, chunk = group.footer.schema.field(name).type, group.chunk(name)
        stored = self._kind.value_type if pa.types.is_dictionary(self._kind) else self._kind
        stored = pa.int32() if stored in _AS_INT32 else stored
        if chunk.physical_type != STORED_AS.get(stored):
            raise Malformed
        self._pages = group.pages(name)
        self._null = self._pages.dictionary.size
        if self._null > most:
            raise Malformed
        self._entries = self._dictionary(stored)
        told = chunk.statistics is not None and chunk.statistics.has_null_count
        if not told or chunk.statistics.null_count:
            self._entries = pa.concat_arrays([self._entries, pa.nulls(1, stored)])
        self.kinds = len(self._entries)
        self._left = np.zeros(0, np.uint32)

    def values(self, codes: np.ndarray) -> pa.Array:
        values = self._entries.take(codes)
        encoded = pa.types.is_dictionary(self._kind)
        try:
            return (values.dictionary_encode() if encoded else values).cast(self._kind)
        except pa.ArrowInvalid:
            raise Malformed from None

    def read(self, rows: int) -> np.ndarray:
        """The codes of the next `rows` rows."""
        held = [self._left]
        while sum(map(len, held)) < rows:
            held.append(self._codes(*self._next()))
        codes = np.concatenate(held) if len(held) > 1 else self._left
        self._left = codes[rows:]
        return codes[:rows]

    def skip(self, rows: int) -> None:
        """Pass over rows, having seen that they hold no value that `kinds` does not count."""
        while rows > len(self._left):
            page, valid = self._next()
            rows -= len(self._left)
            if page.size <= rows:
                rows, self._left = rows - page.size, self._left[:0]
            else:
                self._left = self._codes(page, valid)
        self._left = self._left[max(0, rows) :]

    def _next(self) -> tuple[Page, np.ndarray | None]:
        valid = self._pages.valid(page := self._pages.next())
        if page.encoding not in BY_DICTIONARY or (valid is not None and self.kinds == self._null):
            raise Malformed
        return page, valid

    def _codes(self, page: Page, valid: np.ndarray | None) -> np.ndarray:
        if valid is None:
            return self._pages.places(page, page.size)[0]
        codes = np.full(page.size, self._null, np.uint32)
        if count := np.count_nonzero(valid):
            codes[valid] = self._pages.places(page, int(count))[0]
        return codes

    def _dictionary(self, kind: pa.DataType) -> pa.Array:
        size, values = self._pages.dictionary
        if kind in NUMBERS:
            data = pa.py_buffer(values.first(size * kind.byte_width))
            return pa.Array.from_buffers(kind, size, [None, data])
        return Column.of(kind, values.padded(), size).array()
