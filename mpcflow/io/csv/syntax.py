"""One CSV file: cutting it between records, and parsing a block into columns of text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.csv

from mpcflow.base.errors import MpcflowError
from mpcflow.io.csv.dialect import Dialect
from mpcflow.io.csv.options import BLANKS, CsvOptions
from mpcflow.io.text.blocks import Block, Syntax
from mpcflow.io.text.files import Stream

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_LOOK_AHEAD = 1 << 16
_FIELD_BYTES = 64 << 20
_SPARE = "\0after the last separator"


@dataclass(frozen=True)
class CsvSyntax(Syntax):
    """A file whose rows hold `names`. With `trailing`, each ends with one more separator."""

    options: CsvOptions
    dialect: Dialect
    names: tuple[str, ...]
    has_header: bool = False
    trailing: bool = False

    @property
    def _width(self) -> int:
        return len(self.names) + self.trailing

    def stores(self, column: str) -> bool:
        return column in self.names

    def chunks(self, stream: Stream, size: int) -> Iterator[tuple[int, bytes]]:
        data = b""
        while added := stream.read(max(size, len(data))) + stream.readline():
            data += added
            end = self.dialect.settled(data)
            if not end and len(data) > _FIELD_BYTES:
                end = self.dialect.record_end(data)
            if end:
                yield stream.offset - len(data), data[:end]
            data = data[end:]
        if data:
            yield stream.offset - len(data), data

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
        end = self.dialect.record_end(field)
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

    def parse(self, block: Block, columns: Sequence[str]) -> pa.Table:
        """The block's `columns`, as strings. Empty fields, and columns it lacks, are null."""
        block.require_utf8()
        data = block.data
        if self.dialect.well_quoted(data) == len(data) and not self.dialect.has_noise(data):
            with suppress(pa.ArrowInvalid):
                table = self._parse(data, [*columns, _SPARE])
                if table[_SPARE].null_count == table.num_rows:
                    return table.select(list(columns))
        rows = self._sift(block, block.left_out, at_once=b"++")
        return self._parse(b"".join(text for _, text in rows), columns)

    def _parse(self, data: bytes, columns: Sequence[str]) -> pa.Table:
        data, types = self.dialect.standard(data), dict.fromkeys(columns, pa.string())
        if not data:
            return pa.schema(types).empty_table()
        fields = [*self.names, _SPARE][: self._width]
        return pyarrow.csv.read_csv(
            pa.BufferReader(data if data.endswith(b"\n") else data + b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 16, column_names=fields
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.sep,
                quote_char=self.dialect.quoting != "none" and '"',
                newlines_in_values=True,
                ignore_empty_lines=not (self._width == 1 and self.options.keep_empty_rows),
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

    def _sift(
        self, block: Block, left_out: Counter[str], at_once: bytes = b""
    ) -> Iterator[tuple[int, bytes]]:
        """The offset and the text of each row, or with `at_once` as "++" of each run of rows."""
        row = self.dialect.row_pattern(len(self.names), self.trailing)
        sound, sep = re.compile(b"(?:%b)%b" % (row, at_once)), self.dialect.sep.encode()
        data, end = block.data, 0
        while (start := end) < len(data):
            match = sound.match(data, start)
            end = match.end() if match else self.dialect.record_end(data, start)
            text, offset = data[start:end], block.offset + start
            if match:
                yield offset, text
            elif self.dialect.is_noise(text):
                kind = self._kind_of_noise(text)
                if kind == "empty_rows" and self.options.keep_empty_rows:
                    yield offset, sep * (self._width - 1) + b"\n"
                elif kind:
                    left_out[kind] += 1
            elif sep == b"\t" and self._is_spaced(text):
                yield offset, sep.join(text.split()) + b"\n"
            elif self._is_cut(block, start, text):
                raise self.text.error(
                    offset,
                    "the file was split inside a quoted field that starts here and looks like "
                    "rows. Compress the file, and it is read from its start.",
                )
            elif self.options.on_bad_lines == "skip":
                left_out["bad_lines"] += 1
            else:
                raise self._bad_line(offset, text)

    def _kind_of_noise(self, line: bytes) -> str | None:
        """What the report counts the line as. A blank line counts only if it could be a row."""
        sep, mark = self.dialect.sep, self.dialect.comment.encode()
        if line.strip(b" \t\x1a\r\n" + sep.encode()):
            return "comments" if mark and line.startswith(mark) else "repeated_headers"
        is_row = b"\x1a" not in line if self._width == 1 else sep != BLANKS and sep.encode() in line
        return "empty_rows" if is_row else None

    def _is_spaced(self, line: bytes) -> bool:
        """Whether it is a row of numbers with spaces for tabs, as edge lists have them."""
        words = [] if b"\t" in line else line.decode().split()
        return len(words) == self._width and all(map(NUMBER.fullmatch, words))

    def _is_cut(self, block: Block, start: int, record: bytes) -> bool:
        """Whether the record only seems broken, as its quote is closed in a later block."""
        quote = start + self.dialect.well_quoted(record)
        is_open = quote < start + len(record) and not self.dialect.closes(block.data, quote)
        if not (is_open and block.end_is_guessed):
            return False
        with self.text.open() as stream:
            stream.move_to(block.offset + start)
            _, data = next(self.chunks(stream, len(record)))
        return self.dialect.record_end(data) > len(record)

    def _bad_line(self, offset: int, record: bytes) -> MpcflowError:
        fields, shown = len(self.dialect.cells(record)), record.decode().rstrip("\r\n")[:80]
        if (good := self.dialect.well_quoted(record)) < len(record):
            offset += good
            problem = (
                "a quoted field starts here, but no quote ends it just before a separator or a "
                'line end. Write a quote inside quotes as "", or pass another sep='
            )
        elif fields != self._width:
            problem = (
                f"expected {self._width} fields separated by {self.dialect.sep!r}, but found "
                f"{fields}: {shown!r}. Mend the line, or pass sep=, skip_rows= (for lines above "
                "the table) or comment= (for lines that start with a mark)"
            )
        elif b"\r" in record.rstrip():
            problem = "a carriage return is not in quotes"
        else:
            problem = "there is a field after the last column"
        return self.text.error(offset, f'{problem}. on_bad_lines="skip" leaves such lines out.')

    def row_error(self, block: Block, row: int, problem: str) -> MpcflowError:
        """An error that names the line of the block's row number `row`."""
        offset, _ = next(islice(self._sift(block, Counter()), row, None), (block.offset, b""))
        return self.text.error(offset, problem)


def _through_next_quote(stream: Stream) -> bytes:
    """The lines up to the next with a quote, which may close a field. Not without limit."""
    lines, stop = [stream.readline()], stream.offset + _FIELD_BYTES
    while lines[-1] and b'"' not in lines[-1] and stream.offset < stop:
        lines.append(stream.readline())
    return b"".join(lines)
