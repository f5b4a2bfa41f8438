"""One CSV file: cutting it between records, and parsing a block into columns of text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mpcflow.core.errors import MpcflowError
from mpcflow.io.csv.dialect import Dialect
from mpcflow.io.csv.fields import cut
from mpcflow.io.text.blocks import Block, Syntax
from mpcflow.io.text.files import Stream

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_LOOK_AHEAD = 1 << 16
_FIELD_BYTES = 64 << 20
# Arrow gets through fewer bytes in less time than compiled loops take to load.
_WORTH_CUTTING = 1 << 20
_SPARE = "\0after the last separator"


@dataclass(frozen=True)
class CsvSyntax(Syntax):
    """A file whose rows hold `names`. With `trailing`, each ends with one more separator."""

    dialect: Dialect
    names: tuple[str, ...]
    has_header: bool = False
    trailing: bool = False

    @property
    def _fields(self) -> list[str]:
        return [*self.names, _SPARE] if self.trailing else list(self.names)

    @property
    def _width(self) -> int:
        return len(self.names) + self.trailing

    def chunks(self, stream: Stream, size: int) -> Iterator[tuple[int, bytes]]:
        while data := stream.read(size) + stream.readline():
            offset, good = stream.offset - len(data), 0
            while (good := self.dialect.well_quoted(data, good)) < len(data):
                hopeless = self.dialect.closes(data, good) or len(data) > good + _FIELD_BYTES
                if hopeless or not (more := _through_next_quote(stream)):
                    raise self._misquoted(offset + good)
                data += more
            yield offset, data

    def record_after(self, stream: Stream) -> int:
        """The next line may be a record, or the rest of a quoted field: see which reads better."""
        line = super().record_after(stream)
        ahead = stream.read(_LOOK_AHEAD) + stream.readline()
        if self.dialect.quoting == "none" or self._reads_as_rows(ahead, strict=True):
            return line
        field = b'"' + ahead + (b"" if b'"' in ahead else _through_next_quote(stream))
        field += stream.read(16 * _LOOK_AHEAD) + stream.readline()
        if not self.dialect.closes(field, 0):
            return line
        end = self.dialect.record_end(field, 0)
        rest = field[end : field.find(b"\n", end + _LOOK_AHEAD) + 1 or None]
        if self.dialect.well_quoted(field[:end]) == end and (
            self._reads_as_rows(rest, strict=True) or not self._reads_as_rows(ahead, strict=False)
        ):
            return line + end - 1
        return line

    def _reads_as_rows(self, data: bytes, *, strict: bool) -> bool:
        good = self.dialect.well_quoted(data, strict=strict)
        if good < len(data):  # which is fine if the data just ends in a field
            cut_short = not self.dialect.closes(data, good) and len(data) > _LOOK_AHEAD
            if not good or not cut_short or self.dialect.well_quoted(data[: good + 1]) > good:
                return False
            data = data[: good + 1] + b'"'
        rows = [record for _, record in islice(self.dialect.records(data), 20)]
        whole = rows if good == len(data) else rows[:-1]
        return all(len(self.dialect.cells(record)) == self._width for record in whole)

    def _check_quotes(self, block: Block) -> None:
        if (good := self.dialect.well_quoted(block.data)) < len(block.data):
            error = self._misquoted(block.offset + good)
            raise MpcflowError(
                f"{error} If the quotes are right, the file was split inside a field that looks "
                "like rows: compress it, and it is read from its start."
            )

    def _misquoted(self, offset: int) -> MpcflowError:
        return self.text.error(
            offset,
            "a quoted field starts here, but no quote ends it just before a separator or a line "
            'end. Write a quote inside quotes as "", or pass another sep=.',
        )

    def parse(self, block: Block, columns: Sequence[str]) -> pa.Table:
        """The block's `columns`, as strings. Empty fields, and columns it lacks, are null."""
        block.require_utf8()
        wanted = [*columns, _SPARE] if self.trailing else columns
        if (table := self._cut(block.data, wanted)) is None:
            if block.end_is_guessed:
                self._check_quotes(block)
            try:
                table = self._parse(self.dialect.standard(block.data), wanted)
            except pa.ArrowInvalid:
                table = self._parse(b"".join(self._mended(block)), wanted)
        if self.trailing and (row := pc.index(table[_SPARE].is_valid(), True).as_py()) >= 0:
            raise self.row_error(block, row, "there is a field after the last column.")
        return table.select(list(columns))

    def _cut(self, data: bytes, columns: Sequence[str]) -> pa.Table | None:
        if len(data) <= _WORTH_CUTTING or not set(columns) <= set(self._fields):
            return None
        found = cut(data, self.dialect, self._width, list(map(self._fields.index, columns)))
        return None if found is None else pa.table(found, names=columns)

    def _parse(self, data: bytes, columns: Sequence[str]) -> pa.Table:
        types = dict.fromkeys(columns, pa.string())
        return pyarrow.csv.read_csv(
            pa.BufferReader(data if data.endswith(b"\n") else data + b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 16, column_names=self._fields
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.sep,
                quote_char=self.dialect.quoting != "none" and '"',
                newlines_in_values=True,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                include_columns=list(types),
                include_missing_columns=True,
            ),
        )

    def _mended(self, block: Block) -> Iterator[bytes]:
        """The rows of a block in which some line has too few fields or too many."""
        sep = self.dialect.sep
        plain = sep != " " and not self.dialect.padded
        for offset, record in self.dialect.records(block.data):
            if plain and record.count(sep.encode()) + 1 == self._width and not _odd(record):
                yield record
                continue
            cells = self.dialect.cells(record)
            words = cells[0].split() if len(cells) == 1 and sep == "\t" else []
            if len(words) == self._width and all(map(NUMBER.fullmatch, words)):
                yield sep.join(words).encode() + b"\n"  # an edge list with a space for a tab
            elif len(cells) != self._width:
                raise self._ragged(block.offset + offset, record, len(cells))
            elif self.dialect.has_bare_return(record):
                raise self.text.error(block.offset + offset, "a carriage return is not in quotes.")
            else:
                yield self.dialect.standard(record)

    def _ragged(self, offset: int, record: bytes, fields: int) -> MpcflowError:
        shown = record.decode().rstrip("\r\n")
        return self.text.error(
            offset,
            f"expected {self._width} fields separated by {self.dialect.sep!r}, but found {fields}: "
            f"{shown[:80]!r}. Mend the line, or pass sep=, skip_rows= (for lines above the table) "
            "or comment= (for lines that start with a mark).",
        )

    def row_error(self, block: Block, row: int, problem: str) -> MpcflowError:
        """An error that names the line of the block's row number `row`."""
        offset, _ = next(islice(self.dialect.records(block.data), row, None), (0, b""))
        return self.text.error(block.offset + offset, problem)


def _odd(record: bytes) -> bool:
    return b'"' in record or b"\r" in record[:-2]


def _through_next_quote(stream: Stream) -> bytes:
    """The lines up to the next with a quote, which may close a field. Not without limit."""
    lines, stop = [stream.readline()], stream.offset + _FIELD_BYTES
    while lines[-1] and b'"' not in lines[-1] and stream.offset < stop:
        lines.append(stream.readline())
    return b"".join(lines)
