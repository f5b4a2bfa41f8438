"""The reader of CSV and JSON: counted rows if the input is small, else even shares of bytes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.tables import concat, project, take, windows
from mpcflow.io import hive
from mpcflow.io.dealing import Piece, bounds, by_server, deal, overlapping, spread
from mpcflow.io.listing import Listing, source_name
from mpcflow.io.memory import mean_bytes
from mpcflow.io.text import blocks as text_blocks
from mpcflow.io.text.blocks import Block, Survey, Syntax, between, in_order, notes_of
from mpcflow.physical.reader import Conditions, LeftOut, Reader, Sample, Scan, Tallied

# A block's rows, in the named columns.
Decode = Callable[[Block, Sequence[str]], pa.Table]


@dataclass(frozen=True)
class _Member:
    """A file, which starts at byte `base` of all the source's files."""

    syntax: Syntax
    constants: hive.Constants
    base: int


@dataclass(frozen=True)
class _Extent:
    """A block that has been counted. Its first row is row `start` of the source."""

    member: _Member
    offset: int
    length: int
    start: int
    rows: int


@dataclass(frozen=True)
class _Columns:
    """Turns blocks into tables of `schema`. The files hold the columns called `stored`."""

    decode: Decode
    schema: pa.Schema
    stored: Sequence[str]

    def read(self, member: _Member, block: Block) -> pa.Table:
        return self.complete(member, self.decode(block, self.stored))

    def complete(self, member: _Member, table: pa.Table) -> pa.Table:
        columns = [_column(member, table, field) for field in self.schema]
        return pa.table(columns, self.schema) if columns else table.select([])


def _column(member: _Member, table: pa.Table, field: pa.Field) -> pa.Array | pa.ChunkedArray:
    """The file's values for a column, or else its folder's."""
    name, value = field.name, member.constants.get(field.name)
    if name not in table.column_names or pa.types.is_null(table[name].type):
        return pa.repeat(value if value is not None else pa.scalar(None), len(table))
    column = table[name]
    if value is None or not value.is_valid or member.syntax.stores(name) or not column.null_count:
        return column
    try:
        return column.fill_null(value.cast(pa.string()).cast(field.type))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise MpcflowError(
            f"column {name!r} is {field.type}, but the folder of {member.syntax.text} gives it "
            f"{str(value)!r}. Pass types={{{name!r}: 'string'}}."
        ) from None


@dataclass(frozen=True)
class _Share:
    """The part of `total` bytes that falls to `servers`."""

    total: int
    p: int
    servers: range

    def server_at(self, place: np.ndarray | float) -> np.ndarray:
        return np.minimum(np.floor(place * (self.p / self.total)), self.p - 1).astype(np.int64)

    def touches(self, base: int, low: int, high: int) -> bool:
        first, last = self.server_at(base + low), self.server_at(base + high)
        return bool(first < self.servers.stop and last >= self.servers.start)


class TextReader(Reader):
    """Text files as one table. `tables` are the rows of the survey's blocks, under `schema`.

    `options` are all that the user said of how to read them.
    """

    def __init__(
        self,
        survey: Survey,
        schema: pa.Schema,
        decode: Decode,
        tables: list[pa.Table],
        listing: Listing,
        options: object,
    ) -> None:
        files = [syntax.text.file for syntax in survey.syntaxes]
        self.name, self._decode, self._stored = source_name(files), decode, schema.names
        constants = hive.partition_values(files)
        types = {field.name: field.type for field in schema}
        for name, value in constants[0].items():
            if types.get(name, pa.null()) == pa.null():
                types[name] = value.type
        self.schema, self._listing, self._options = pa.schema(types), listing, options
        self.notes = [*listing.notes, *notes_of([syntax.text for syntax in survey.syntaxes])]
        *bases, self._bytes = np.cumsum([0] + [s.text.size for s in survey.syntaxes]).tolist()
        self._members = list(map(_Member, survey.syntaxes, constants, bases))

        by_syntax = {id(member.syntax): member for member in self._members}
        members = [by_syntax[id(block.syntax)] for block in survey.blocks]
        seen = map(self._columns(self.schema.names).complete, members, tables)
        self._seen = concat(list(seen), self.schema)
        self._starts = np.cumsum([0] + [table.num_rows for table in tables])
        self._extents = [
            _Extent(member, block.offset, len(block.data), int(start), table.num_rows)
            for member, block, start, table in zip(
                members, survey.blocks, self._starts[:-1], tables, strict=True
            )
        ]
        self._spans = [np.add(b.span, m.base) for m, b in zip(members, survey.blocks, strict=True)]
        self.rows = self._seen.num_rows if survey.complete else None
        left_out = sum((block.left_out for block in survey.blocks), Counter[str]())
        self.left_out = left_out if survey.complete else None

    @property
    def identity(self) -> object:
        return self._listing.files, self._options

    def require_unchanged(self) -> None:
        self._listing.require_unchanged()

    @property
    def estimated_rows(self) -> int:
        if self.rows is not None:
            return self.rows
        surveyed = sum(int(high - low) for low, high in self._spans)
        return self._seen.num_rows * self._bytes // max(1, surveyed)

    def column_bytes(self, column: str) -> float:
        return mean_bytes(self._seen, column)

    def head(self, rows: int) -> pa.Table:
        if self.rows is not None or not rows:
            return self._seen.slice(0, rows)
        columns = self._columns(self.schema.names)
        tables = (
            columns.read(member, block)
            for member in self._members
            for block in in_order(member.syntax, text_blocks.PROBE_BYTES)
        )
        return next(windows(tables, rows), self._seen.slice(0, 0))

    def sample(self, columns: Sequence[str], rows: int, seed: int) -> Sample:
        chosen = spread(self._seen.num_rows, rows, seed)
        table = take(self._seen.select(list(columns)), chosen)
        if self.rows is not None:
            return Sample(table, chosen / max(1, self.rows), len(chosen))
        places = [
            _places(s[0], s[1], e.rows) for s, e in zip(self._spans, self._extents, strict=True)
        ]
        positions = np.concatenate([np.zeros(0), *places])[chosen] / (self._bytes + 1)
        return Sample(table, positions, len(chosen))

    def scan(self, columns: Sequence[str], p: int, servers: range, conditions: Conditions) -> Scan:
        wanted = self._columns(columns)
        if self.rows is not None:
            cuts = bounds(self.rows, p, servers)
            extents = [self._extents[i] for i in overlapping(self._starts, cuts[0], cuts[-1])]
            return Scan(partial(_scan_rows, extents, cuts, wanted))
        share = _Share(self._bytes, p, servers)
        members = [m for m in self._members if share.touches(m.base, 0, m.syntax.text.size)]
        return Scan(partial(_scan_bytes, members, share, wanted, text_blocks.BLOCK_BYTES))

    def _columns(self, names: Sequence[str]) -> _Columns:
        stored = [name for name in names if name in self._stored] or self._stored[:1]
        return _Columns(self._decode, project(self.schema, names), stored)


def _places(low: int, high: int, rows: int) -> np.ndarray:
    """Where each of a block's rows is taken to lie."""
    return np.linspace(low, high, rows, endpoint=False)


def _scan_rows(extents: list[_Extent], cuts: list[int], columns: _Columns) -> Iterator[pa.Table]:
    return deal(_counted_pieces(extents, columns), cuts, columns.schema)


def _counted_pieces(extents: list[_Extent], columns: _Columns) -> Iterator[Piece]:
    for member, its_extents in groupby(extents, lambda extent: extent.member):
        with member.syntax.text.open() as stream:
            for extent in its_extents:
                stream.move_to(extent.offset)
                block = Block(member.syntax, extent.offset, stream.read(extent.length))
                table = columns.read(member, block)
                if table.num_rows != extent.rows:
                    raise member.syntax.text.file.changed()
                yield extent.start, table


def _scan_bytes(
    members: list[_Member], share: _Share, columns: _Columns, size: int
) -> Iterator[pa.Table]:
    left_out: LeftOut = {}
    slices = _slices(members, share, columns, size, left_out)
    return Tallied(by_server(slices, len(share.servers), columns.schema), left_out)


def _slices(
    members: list[_Member], share: _Share, columns: _Columns, size: int, left_out: LeftOut
) -> Iterator[tuple[int, pa.Table]]:
    servers = np.arange(share.servers.start, share.servers.stop + 1)
    for member in members:
        for block in _blocks(member, share, size):
            table, (low, high) = columns.read(member, block), block.span
            if block.left_out:
                left_out[member.base, block.offset] = block.left_out
            owners = share.server_at(_places(member.base + low, member.base + high, len(table)))
            for server, (start, stop) in enumerate(pairwise(np.searchsorted(owners, servers))):
                if start < stop:
                    yield server, table.slice(start, stop - start)


def _blocks(member: _Member, share: _Share, size: int) -> Iterator[Block]:
    """The blocks of a file that may hold rows of the share."""
    syntax = member.syntax
    if syntax.splittable:
        with syntax.text.open() as stream:
            for low, high in pairwise([*range(0, syntax.text.size, size), syntax.text.size]):
                if share.touches(member.base, low, high):
                    yield between(syntax, stream, low, high)
        return
    for block in in_order(syntax, size):
        if share.touches(member.base, *block.span):
            yield block
        if not share.touches(member.base, block.span[1], syntax.text.size):
            return
