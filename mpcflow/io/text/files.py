"""A text file as a stream of UTF-8, whatever its compression, encoding and line ends."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import posixpath
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any

import pyarrow as pa

from mpcflow.core.errors import MpcflowError
from mpcflow.io.files import File, hidden, reading

_CODECS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9](1AY&SY|\x17rE8P)": "bz2",
    rb"\xfd7zXZ\x00": "xz",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"\x04\x22\x4d\x18": "lz4",
    rb"PK\x03\x04|PK\x05\x06": "zip",
}
_OPENERS: dict[str, Callable[[Any], Any]] = {"gzip": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_MARKS = {
    rb"\xef\xbb\xbf": "utf-8",
    rb"\xff\xfe\x00\x00|\x00\x00\xfe\xff": "utf-32",
    rb"\xff\xfe|\xfe\xff": "utf-16",
    rb"([^\x00]\x00){2}": "utf-16-le",
    rb"(\x00[^\x00]){2}": "utf-16-be",
}
_STEP = 1 << 20


@dataclass(frozen=True)
class TextFile:
    """A file, or a member of a zip file. `size` is what it takes there, from byte `begins` on."""

    file: File
    size: int
    codec: str | None = None
    member: str | None = None
    begins: int = 0
    encoding: str = "utf-8"
    ends_lines_with_cr: bool = False

    def __str__(self) -> str:
        return f"{self.member} in {self.file}" if self.member else str(self.file)

    @property
    def seekable(self) -> bool:
        return self.codec is None and not self._recoded

    @property
    def _recoded(self) -> bool:
        return self.encoding != "utf-8" or self.ends_lines_with_cr

    @contextmanager
    def open(self) -> Iterator[Stream]:
        with reading(self), ExitStack() as stack:
            buffer = 1 << 16 if self.file.local else _STEP
            stored = stack.enter_context(io.BufferedReader(self.file.open(), buffer))
            text = stack.enter_context(self._unpacked(stored))
            if self._recoded:
                text = io.BufferedReader(_Recoded(text, self), _STEP)
            yield Stream(self, text, stored)

    def _unpacked(self, stored: IO[bytes]) -> IO[bytes]:
        if self.member is not None:
            return io.BufferedReader(zipfile.ZipFile(stored).open(self.member))  # type: ignore[type-var]
        if self.codec in _OPENERS:
            return _OPENERS[self.codec](stored)
        if self.codec is None:
            return stored
        return io.BufferedReader(pa.CompressedInputStream(stored, self.codec))

    def error(self, offset: int, problem: str) -> MpcflowError:
        """An error that names the line with the byte at `offset` of the text."""
        with self.open() as stream:
            steps = (min(_STEP, offset - at) for at in range(0, offset, _STEP))
            line = 1 + sum(stream.read(step).count(b"\n") for step in steps)
        return MpcflowError(f"{self}, line {line}: {problem}")


class Stream:
    """An open text file, which knows how far it has come."""

    def __init__(self, source: TextFile, text: IO[bytes], stored: IO[bytes]) -> None:
        self._source = source
        self._text = text
        self._stored = stored
        self.offset = 0

    @property
    def progress(self) -> int:
        """How many of the stored bytes have been used."""
        return min(max(0, self._stored.tell() - self._source.begins), self._source.size)

    def read(self, size: int) -> bytes:
        return self._count(self._text.read(size))

    def readline(self) -> bytes:
        return self._count(self._text.readline())

    def move_to(self, offset: int) -> None:
        """Only a seekable file can move back."""
        if self._source.seekable:
            self.offset = self._text.seek(offset)
        while self.offset < offset and self.read(min(_STEP, offset - self.offset)):
            pass

    def _count(self, data: bytes) -> bytes:
        self.offset += len(data)
        return data


class _Recoded(io.RawIOBase):
    def __init__(self, source: IO[bytes], file: TextFile) -> None:
        newline = None if file.ends_lines_with_cr else ""
        self._text = io.TextIOWrapper(source, file.encoding, newline=newline)
        self._file = file
        self._left = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._left or self._text.read(len(buffer)).encode()
        except UnicodeError as error:
            raise MpcflowError(
                f"{self._file} is not {self._file.encoding} text ({error}). "
                "Pass encoding= to read_csv, or save the file as UTF-8."
            ) from None
        data, self._left = data[: len(buffer)], data[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)


def prefer(suffixes: Sequence[str], names: Sequence[str]) -> list[bool]:
    """Which `names` are data: those with one of the suffixes, or else all but the documents."""
    pattern = re.compile(rf"\.({'|'.join(suffixes)})(\.(gz|bz2|xz|zst|lz4|zip))?$", re.IGNORECASE)
    marked = [bool(pattern.search(name)) for name in names]
    documents = re.compile(r"(^|/)(readme|license|notice)[^/]*$|\.(md|crc)$", re.IGNORECASE)
    return marked if any(marked) else [not documents.search(name) for name in names]


def texts_in(file: File, suffixes: Sequence[str]) -> list[TextFile]:
    """The file itself, or the members of a zip file. Its first bytes tell how it is packed."""
    with reading(file), file.open() as source:
        codec = _match(_CODECS, source.read(10))
        if codec != "zip":
            return [TextFile(file, file.size, codec)]
        listed = zipfile.ZipFile(source).infolist()
    if any(member.filename == "[Content_Types].xml" for member in listed):
        raise MpcflowError(f"{file} is an Excel or Office file. Save it as CSV first.")
    members = [m for m in listed if not m.is_dir() and not hidden(posixpath.basename(m.filename))]
    if not members:
        raise MpcflowError(f"the zip file {file} has no files.")
    wanted = prefer(suffixes, [member.filename for member in members])
    return [
        TextFile(file, member.compress_size, codec, member.filename, member.header_offset)
        for member, keep in zip(members, wanted, strict=True)
        if keep
    ]


def first_text(text: TextFile, encoding: str | None, size: int) -> tuple[TextFile, bytes]:
    """The file with its encoding settled, and about `size` bytes of its first lines, as UTF-8."""
    with text.open() as stream:
        head = stream.read(size)
    if head.startswith(b"PAR1") and b"\0" in head[:4096]:
        raise MpcflowError(f"{text} is a Parquet file. Use read_parquet.")
    found = replace(text, encoding=_match(_MARKS, head) or encoding or _guess_encoding(text, head))
    start = head[:_STEP].decode(found.encoding, "replace")
    if start[:4096].count("\0") > 1 + len(start[:4096]) // 16:
        raise MpcflowError(f"{text} is not text: it has NUL bytes. If it is, pass encoding=.")
    only_cr = "\r" in start and "\n" not in start
    found = replace(found, ends_lines_with_cr=only_cr or bool(re.match(r'[^\n"]*\r[^\r\n]', start)))
    if found != text or len(head) == size:
        with found.open() as stream:
            head = stream.read(size) + stream.readline()
    return found, head


def _match(patterns: dict[bytes, str], data: bytes) -> str | None:
    return next((name for pattern, name in patterns.items() if re.match(pattern, data)), None)


def _guess_encoding(text: TextFile, head: bytes) -> str:
    """UTF-8, or else Windows-1252 if the other bytes lie alone, as accents do in Latin script."""
    try:
        codecs.utf_8_decode(head)
    except UnicodeDecodeError as error:
        near = head[error.start : error.start + _STEP]
        if head[: error.start].isascii() and not re.search(rb"[\x80-\xff]{4}", near):
            runs = re.findall(rb"[\x80-\xff]+", near)
            if sum(map(len, runs)) < 2 * len(runs):
                return "cp1252"
        raise not_utf8(text, error.start) from None
    return "utf-8"


def not_utf8(text: TextFile, offset: int) -> MpcflowError:
    return text.error(
        offset,
        'this is not UTF-8. Pass the file\'s encoding to read_csv, such as encoding="cp1252", '
        "or save it as UTF-8.",
    )
