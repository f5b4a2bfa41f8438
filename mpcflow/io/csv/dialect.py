"""The grammar of a CSV file: where its fields and records end, and which lines are no rows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpcflow.io.csv.options import BLANKS
from mpcflow.io.text.blocks import BOM

# How a quote is written inside quotes. With "none", a quote is a character like any other.
QUOTINGS = {
    "doubled": rb'"(?:[^"]++|"")*+"',
    "backslash": rb'"(?:[^"\\]++|\\(?s:.)|"")*+"',
    "none": rb"(?!)",
}


@dataclass(frozen=True)
class Dialect:
    """With `padded`, a space follows each separator. Lines equal to `header` are left out."""

    sep: str
    quoting: str = "doubled"
    padded: bool = False
    comment: str = ""
    header: bytes = b""

    @cached_property
    def _seps(self) -> bytes:
        """The separators, for a character class."""
        return rb" \t" if self.sep == BLANKS else re.escape(self.sep.encode())

    @cached_property
    def _at_field(self) -> bytes:
        after_sep = rb"(?<![^%b\r\n])" % self._seps
        return rb"(?:%b|(?<=[%b] ))" % (after_sep, self._seps) if self.padded else after_sep

    @cached_property
    def _quoted(self) -> bytes:
        return self._at_field + QUOTINGS[self.quoting]

    @cached_property
    def _comment_line(self) -> bytes:
        return re.escape(self.comment.encode()) + rb"[^\n]*+" if self.comment else rb"(?!)"

    @cached_property
    def _noise(self) -> bytes:
        """A line that is no row: only blanks and separators, a comment, or the header again."""
        header = rb"(?:%b)?%b" % (BOM, re.escape(self.header)) if self.header else rb"(?!)"
        kinds = rb"[ \t\x1a%b]*+|%b|%b" % (self._seps, self._comment_line, header)
        return rb"(?!\Z)(?:%b)\r*+(?:\n|\Z)" % kinds

    def _fields(self, *, strict: bool = False) -> bytes:
        """A record up to its line end, or up to a quote that no well-placed quote closes."""
        stray = rb'"' if self.quoting == "none" else rb'(?!%b)"' % self._at_field
        closed = rb"%b(?![^%b\r\n])" % (self._quoted, self._seps)
        tokens = rb'[^"\n]++|%b|%b' % (closed, rb"(?!)" if strict else stray)
        return rb"(?:%b|(?:%b)*+)" % (self._comment_line, tokens)

    def well_quoted(self, data: bytes, *, strict: bool = False) -> int:
        """How far each quoted field is closed, just before a separator or a line end.

        A quote in the middle of an unquoted field is a plain character, unless `strict`.
        """
        if self.quoting == "none" or b'"' not in data or self._quotes_take_turns(data):
            return len(data)
        fields = self._fields(strict=strict)
        return _end_of(rb"%b(?:\n%b)*+" % (fields, fields), data)

    def _quotes_take_turns(self, data: bytes) -> bool:
        """Whether quotes in turn open a field and close one. Far quicker than the grammar."""
        if self.quoting != "doubled" or self.comment:
            return False
        text = np.frombuffer(b"\n%b\n" % data, np.uint8)
        quotes = np.flatnonzero(text == ord('"'))
        outside = text[quotes[::2] - 1].tobytes() + text[quotes[1::2] + 1].tobytes()
        return len(quotes) % 2 == 0 and not outside.translate(None, b'"\r\n' + self.sep.encode())

    def closes(self, data: bytes, start: int) -> bool:
        """Whether the quote at `start` is closed."""
        return re.compile(QUOTINGS[self.quoting]).match(data, start) is not None

    def record_end(self, data: bytes, start: int = 0) -> int:
        """Where the record at `start` ends. One with a broken quote ends with that quote's line."""
        return _end_of(self._fields() + rb"[^\n]*+\n?", data, start)

    def settled(self, data: bytes) -> int:
        """Where the records end that no further lines can change."""
        if self.well_quoted(data) == len(data):
            return len(data)
        broken = rb"(?=%b)[^\n]*+" % QUOTINGS[self.quoting]
        return _end_of(rb"(?:%b(?:%b)?\n)*+" % (self._fields(), broken), data)

    def row_pattern(self, width: int, trailing: bool) -> bytes:
        """A sound line of `width` fields. A carriage return between two rows ends the first."""
        bare = rb"[^%b\r\n]" % self._seps + (b"++" if self.sep == BLANKS else b"*+")
        quoted = rb'(?>%b|(?!")%b)' % (QUOTINGS[self.quoting], bare)
        field = bare if self.quoting == "none" else quoted
        sep, edge = rb"[%b]%b" % (self._seps, b" ?+" * self.padded), b""
        if self.sep == BLANKS:
            sep, edge = rb"[ \t]++", rb"[ \t]*+"
        row = edge + rb"%b(?:%b%b){%d}" % (field, sep, field, width - 1) + sep * trailing + edge
        return rb"(?!\Z|%b)%b(?:\r++%b)*\r*+(?:\n|\Z)" % (self._noise, row, row)

    def is_noise(self, record: bytes) -> bool:
        return re.fullmatch(self._noise, record) is not None

    def has_noise(self, data: bytes) -> bool:
        """Whether a line may be no row. The first bytes of the lines mostly rule that out."""
        text = np.frombuffer(data, np.uint8)
        firsts = data[:1] + text[1:][np.flatnonzero(text[:-1] == ord("\n"))].tobytes()
        odd = b" \t\x1a\r\n" + self.sep.encode() + self.comment.encode()[:1]
        if not any(byte in firsts for byte in odd) and not (self.header and self.header in data):
            return False
        return bool(re.match(self._noise, data) or re.search(rb"\n" + self._noise, data))

    def records(self, data: bytes, start: int = 0) -> Iterator[tuple[int, bytes]]:
        """The offset and the text of each record that is no noise. Slow: for first lines."""
        while start < len(data):
            record = data[start : self.record_end(data, start)]
            if not self.is_noise(record):
                yield start, record
            start += len(record)

    def cells(self, record: bytes) -> list[str]:
        """The fields of one record."""
        sep, record = re.escape(self.sep.encode()), self.standard(record).rstrip(b"\r\n")
        quoted = QUOTINGS["none" if self.quoting == "none" else "doubled"]
        found = re.findall(rb"(?:(%b)|([^%b]*))%b" % (quoted, sep, sep), record + self.sep.encode())
        texts = (inside[1:-1].replace(b'""', b'"') if inside else bare for inside, bare in found)
        return [text.decode(errors="replace") for text in texts]

    def standard(self, data: bytes) -> bytes:
        """The rows as Arrow reads them: one separator between fields, and quotes doubled."""
        data = self._one_separator(data)
        if self.quoting == "backslash" and b"\\" in data:
            return re.sub(self._quoted, _double_quotes, data)
        return data

    def _one_separator(self, data: bytes) -> bytes:
        if self.padded:
            return self._without(rb"(?<=[%b]) " % self._seps, data)
        if self.sep != BLANKS:
            return data
        if b"\t" in data and b'"' in data:
            data = re.sub(rb"(%b)|\t" % self._quoted, lambda match: match[1] or b" ", data)
        else:
            data = data.replace(b"\t", b" ")
        if data.strip(b" ") != data or any(x in data for x in (b"  ", b"\n ", b" \n", b" \r")):
            return self._without(rb"(?<![^ \n]) +| +(?=[\r\n]|\Z)", data)
        return data

    def _without(self, pattern: bytes, data: bytes) -> bytes:
        """`data` without what matches `pattern` outside quotes."""
        if b'"' not in data:
            return re.sub(pattern, b"", data)
        return re.sub(rb"%b|(%b)" % (pattern, self._quoted), rb"\1", data)


def _end_of(pattern: bytes, data: bytes, start: int = 0) -> int:
    match = re.compile(pattern).match(data, start)
    assert match is not None, "the pattern matches the empty string"
    return match.end()


def _double_quotes(field: re.Match[bytes]) -> bytes:
    return re.sub(rb'\\(["\\])', lambda match: b'""' if match[1] == b'"' else b"\\", field[0])
