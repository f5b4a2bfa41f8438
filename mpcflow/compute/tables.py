"""Joining and indexing Arrow tables, for every type and at any size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.nested_types import has_dictionary, without_views
from mpcflow.compute import categories, views
from mpcflow.compute.buffers import flat, read_only
from mpcflow.compute.jit.decorator import compiled, use_compiled
from mpcflow.compute.retyping import in_runs

# The rows in a batch that a kernel yields when its output may be larger than memory.
BATCH_ROWS = 1 << 18
# Strings and lists have 32-bit offsets, so one array holds less than 2 GiB.
_ARRAY_BYTES = 1 << 30
_LARGE_CHUNK = 16384
# For each byte: the bits that are set, then the others, then how many are set.
_BITS_OF = np.array(
    [[*sorted(range(8), key=lambda i: ~n >> i & 1), n.bit_count()] for n in range(256)], np.uint8
)


def empty(schema: pa.Schema) -> pa.Table:
    """A table with no rows."""
    return pa.Table.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def concat(tables: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    """The rows of `tables` in turn. Nothing is copied."""
    if len(tables) == 1:
        return tables[0]
    filled = [table for table in tables if table.num_rows]
    if len(filled) > 1:
        return pa.concat_tables(filled)
    return (filled or tables or [empty(schema)])[0]


def compact(table: pa.Table) -> pa.Table:
    """`table` in one chunk where Arrow can manage that."""
    try:
        for i, field in enumerate(table.schema):
            if categories.is_ordered(field.type):
                table = table.set_column(i, field, categories.unified(table[i]).cast(field.type))
        return table.combine_chunks()
    except (pa.ArrowException, categories.NoOrder):  # dictionaries that cannot be made one
        return table


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`table` under exactly `schema`, whose types it has already."""
    if table.schema.equals(schema):
        return table
    return pa.Table.from_arrays(table.select(schema.names).columns, schema=schema)


def project(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    """The fields called `names`, in that order."""
    return pa.schema([schema.field(name) for name in names])


def fresh_name(base: str, *schemas: pa.Schema) -> str:
    """A name for a helper column that none of `schemas` has."""
    while any(base in schema.names for schema in schemas):
        base = "_" + base
    return base


def windows(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """The same rows in tables of exactly `rows`, but for the last: wherever the batches ended."""
    pending: list[pa.Table] = []
    held = 0
    for table in tables:
        pending.append(table)
        held += table.num_rows
        while held >= rows:
            whole = concat(pending, table.schema)
            yield whole.slice(0, rows)
            pending, held = [whole.slice(rows)], held - rows
    if held:
        yield concat(pending, pending[0].schema)


def true_rows(mask: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """The rows where a boolean `mask` is true. Several times as fast as Arrow's own function."""
    mask = mask.fill_null(False) if mask.null_count else mask
    mask = mask.combine_chunks() if isinstance(mask, pa.ChunkedArray) else mask
    bits = np.frombuffer(mask.buffers()[1] or b"", np.uint8, offset=mask.offset // 8)
    skipped = mask.offset % 8
    if use_compiled() and not skipped:
        rows = np.empty(mask.true_count + 16, np.int64)
        return _set_bits(read_only(bits[: -(-len(mask) // 8)]), _BITS_OF, rows)[:-16]
    flags = np.unpackbits(bits, count=skipped + len(mask), bitorder="little")
    return np.flatnonzero(flags[skipped:].view(bool))


@compiled
def _set_bits(bits: np.ndarray, bits_of: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Writing eight rows for each byte, of which the next overwrites some, spares all branches."""
    u, at = np.uint64, np.uint64(0)
    for byte in range(len(bits)):
        value = bits[byte]
        for i in range(8):
            rows[at + u(i)] = 8 * byte + bits_of[value, i]
        at += u(bits_of[value, 8])
    return rows


def take(table: pa.Table, rows: np.ndarray, missing: np.ndarray | None = None) -> pa.Table:
    """The given rows, in new buffers. Where `missing` is true, a row of nulls."""
    indices = pa.array(rows, mask=missing)
    columns = [take_column(column, indices) for column in table.columns]
    if missing is None:
        return pa.Table.from_arrays(columns, schema=table.schema)
    return pa.Table.from_arrays(columns, names=table.column_names)


def take_in_order(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """`take` for ascending rows. Large chunks are taken from where they lie, and not joined."""
    batches = table.to_batches()
    if not 1 < len(batches) <= table.num_rows // _LARGE_CHUNK or not len(rows):
        return take(table, rows)
    starts = np.cumsum([0, *map(len, batches)])
    spans = zip(batches, starts, pairwise(np.searchsorted(rows, starts)), strict=False)
    taken = [take(pa.table(each), rows[a:b] - start) for each, start, (a, b) in spans if a < b]
    return concat(taken, table.schema)


def take_column(column: pa.ChunkedArray, indices: pa.Array) -> pa.ChunkedArray:
    """The values at `indices`, and a null for a null."""
    kind = column.type
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return column.take(indices)
    if views.is_view(kind) and len(column):
        return pa.chunked_array([views.take(column, indices)])
    if (plain := without_views(kind)) != kind:  # Arrow cannot take from views
        return take_column(column.cast(plain), indices).cast(kind)
    if pa.types.is_run_end_encoded(kind):
        taken = take_column(pa.chunked_array([flat(column)]), indices)
        return pa.chunked_array([in_runs(chunk, kind) for chunk in taken.chunks], kind)
    if column.num_chunks > 1 and has_dictionary(kind):
        return _take_categories(column, indices)
    return _take_values(column, indices)


def _take_values(column: pa.ChunkedArray, indices: pa.Array) -> pa.ChunkedArray:
    if column.num_chunks > 1 and _at_most_bytes(column) >= _ARRAY_BYTES:
        return _take_by_chunk(column, indices)
    return _take_in_halves(column, indices)


def _take_categories(column: pa.ChunkedArray, indices: pa.Array) -> pa.ChunkedArray:
    """Take from chunks whose dictionaries may overflow the index type, or differ in order."""
    kind = column.type
    if not categories.is_ordered(kind):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return _take_values(column, indices)
    if pa.types.is_dictionary(kind):
        with suppress(categories.NoOrder):
            taken = categories.unified(column).take(indices).chunks
            if not kind.ordered or all(categories.fits(chunk, kind) for chunk in taken):
                pieces = [piece for chunk in taken for piece in categories.narrowed(chunk, kind)]
                return pa.chunked_array(pieces, kind)
    return _take_in_stretches(column, indices)


def _take_in_stretches(column: pa.ChunkedArray, indices: pa.Array) -> pa.ChunkedArray:
    """A chunk for each stretch of rows from one chunk, so that every row keeps its dictionary."""
    chunks = [chunk for chunk in column.chunks if len(chunk)] or column.chunks[:1]
    starts = np.cumsum([0, *map(len, chunks[:-1])])
    owners = np.searchsorted(starts, indices.fill_null(0).to_numpy(), side="right") - 1
    places = pc.subtract(indices.cast(pa.int64()), starts[owners])
    cuts = [*np.flatnonzero(np.diff(owners, prepend=-1)), len(owners)]
    taken = [chunks[owners[a]].take(places[a:b]) for a, b in pairwise(cuts)]
    return pa.chunked_array(taken, column.type)


def _at_most_bytes(column: pa.ChunkedArray) -> int:
    """The size of each chunk's buffers. Slices share theirs, so look closer if it is large."""
    rough = sum(chunk.get_total_buffer_size() for chunk in column.chunks)
    return rough if rough < _ARRAY_BYTES else column.nbytes


def _take_in_halves(column: pa.ChunkedArray, indices: pa.Array) -> pa.ChunkedArray:
    """Take, and split the work if the result is too large for one array."""
    try:
        return column.take(indices)
    except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:
        if "overflow" not in str(error) or len(indices) < 2:
            raise
    half = len(indices) // 2
    first, second = _take_in_halves(column, indices[:half]), _take_in_halves(column, indices[half:])
    return pa.chunked_array(first.chunks + second.chunks, column.type)


def _take_by_chunk(column: pa.ChunkedArray, indices: pa.Array) -> pa.ChunkedArray:
    """Take from chunks that are too large to be joined, as Arrow would first do."""
    starts = np.cumsum([0] + [len(chunk) for chunk in column.chunks])
    step = max(1, len(column) * (_ARRAY_BYTES // 8) // max(1, column.nbytes))
    taken = []
    for begin in range(0, len(indices), step):
        wanted = indices[begin : begin + step]
        rows = wanted.fill_null(0).to_numpy()
        order = np.argsort(rows, kind="stable")
        ends = np.searchsorted(rows[order], starts)
        pieces = [
            chunk.take(rows[order[ends[i] : ends[i + 1]]] - starts[i])
            for i, chunk in enumerate(column.chunks)
        ]
        back = pa.array(np.argsort(order), mask=wanted.is_null().to_numpy(zero_copy_only=False))
        taken += _take_in_halves(pa.chunked_array(pieces, column.type), back).chunks
    return pa.chunked_array(taken, column.type)
