"""The grammar of a CSV file: where its fields and records end, and which lines are no rows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from mpcflow.io.csv.options import BLANKS
from mpcflow.io.csv.screening import line_may_start, quotes_take_turns
from mpcflow.io.text.blocks import BOM

# How a quote is written inside quotes. With "none", a quote is a character like any other.
QUOTINGS = {
    "doubled": rb'"(?:[^"]++|"")*+"',
    "backslash": rb'"(?:[^"\\]++|\\(?s:.)|"")*+"',
    "none": rb"(?!)",
}
# The grammar gets through fewer bytes in less time than compiled loops take to load.
_WORTH_SCREENING = 1 << 20


@dataclass(frozen=True)
class Dialect:
    """With `padded`, a space follows each separator. Lines equal to `header` are left out."""

    sep: str
    quoting: str = "doubled"
    padded: bool = False
    comment: str = ""
    header: bytes = b""

    @property
    def is_plain(self) -> bool:
        """Whether rows are written as Arrow reads them, and no line is a comment."""
        return self.quoting == "doubled" and not (self.padded or self.comment or self.sep == BLANKS)

    @property
    def odd_starts(self) -> bytes:
        """The bytes that a line which is no row can start with, unless it is the header."""
        return b" \t\x1a" + BOM[:1] + self.sep.encode() + self.comment.encode()[:1]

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
        """A line that is no row: only separators, a comment, or the header once more."""
        header = rb"(?:%b)?%b" % (BOM, re.escape(self.header)) if self.header else rb"(?!)"
        return rb"(?:[ \t\x1a%b]++|%b|%b)\r?(?:\n|\Z)" % (self._seps, self._comment_line, header)

    def well_quoted(self, data: bytes, start: int = 0, *, strict: bool = False) -> int:
        """How far from `start` each quoted field is closed, just before a separator or line end.

        A quote in the middle of an unquoted field is a plain character, unless `strict`.
        """
        if self.quoting == "none" or data.find(b'"', start) < 0:
            return len(data)
        if not start and self._is_plainly_quoted(data):
            return len(data)
        plain = rb'^%b|[^"\n]++|\n' % self._comment_line if self.comment else rb'[^"]++'
        stray = rb"(?!)" if strict else rb'(?!%b)"' % self._at_field
        tokens = rb"(?m)(?:%b|%b(?![^%b\r\n])|%b)*+" % (plain, self._quoted, self._seps, stray)
        return _end_of(tokens, data, start)

    def _is_plainly_quoted(self, data: bytes) -> bool:
        plain = self.quoting == "doubled" and not self.comment
        return plain and len(data) > _WORTH_SCREENING and quotes_take_turns(data, self.sep)

    def closes(self, data: bytes, start: int) -> bool:
        """Whether the quote at `start` is closed."""
        return re.compile(QUOTINGS[self.quoting]).match(data, start) is not None

    def record_end(self, data: bytes, start: int) -> int:
        """Where the record ends that starts at `start`."""
        tokens = rb'(?:%b|(?:[^"\n]++|%b|")*+)\n?' % (self._comment_line, self._quoted)
        return _end_of(tokens, data, start)

    def records(self, data: bytes, start: int = 0) -> Iterator[tuple[int, bytes]]:
        """The offset and the text of each row. Slow: for first lines, and to place an error."""
        noise = re.compile(rb"\r?\n|" + self._noise)
        while start < len(data):
            end = self.record_end(data, start)
            if not noise.fullmatch(data, start, end):
                yield start, data[start:end]
            start = end

    def cells(self, record: bytes) -> list[str]:
        """The fields of one record."""
        sep, record = re.escape(self.sep.encode()), self._tidy(record).rstrip(b"\r\n")
        quoted = QUOTINGS["none" if self.quoting == "none" else "doubled"]
        found = re.findall(rb"(?:(%b)|([^%b]*))%b" % (quoted, sep, sep), record + self.sep.encode())
        texts = (inside[1:-1].replace(b'""', b'"') if inside else bare for inside, bare in found)
        return [text.decode(errors="replace") for text in texts]

    def has_bare_return(self, record: bytes) -> bool:
        """Whether a carriage return lies outside quotes, before the record's end."""
        return b"\r" in re.sub(self._quoted, b"_", record).rstrip(b"\r\n")

    def standard(self, data: bytes) -> bytes:
        """Just the rows, with one separator between fields and with quotes doubled."""
        if self._has_noise(data):
            data = self._without(rb"(?m:^)" + self._noise, data)
        return self._tidy(data)

    def _has_noise(self, data: bytes) -> bool:
        """Whether any line is no row. A line's first bytes rule that out for nearly all."""
        if len(data) > _WORTH_SCREENING and not line_may_start(data, self.odd_starts, self.header):
            return False
        return bool(re.match(self._noise, data) or re.search(rb"\n" + self._noise, data))

    def _tidy(self, data: bytes) -> bytes:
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


def _end_of(pattern: bytes, data: bytes, start: int) -> int:
    match = re.compile(pattern).match(data, start)
    assert match is not None, "the pattern matches the empty string"
    return match.end()


def _double_quotes(field: re.Match[bytes]) -> bytes:
    return re.sub(rb'\\(["\\])', lambda match: b'""' if match[1] == b'"' else b"\\", field[0])
