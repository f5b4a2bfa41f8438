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
from dataclasses import dataclass, field, replace
from typing import IO, Any

import chardet
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.io.files import File, reading
from mpcflow.io.listing import hidden, some

# Names often hide or misstate the compression, so a file's first bytes tell.
_CODECS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9](1AY&SY|\x17rE8P)": "bz2",
    rb"\xfd7zXZ\x00|\x5d\x00\x00[\x00\x80]": "xz",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"\x04\x22\x4d\x18": "lz4",
    rb"PK\x03\x04|PK\x05\x06": "zip",
}
# Arrow has no xz, and refuses the padding that may follow gzip and bzip2.
_OPENERS: dict[str, Callable[[Any], Any]] = {"gzip": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_PACKED = "gz|gzip|bgz|bz|bz2|bzip2|xz|lzma|zst|zstd|lz4|zip|z|br|snappy|sz|deflate|lzo|7z"
_MARKED = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ENCODINGS = ("ascii", "utf-8", "cp1252", *_MARKED)
# Separators such as Ctrl-A would make text look binary.
_NO_CONTROLS = bytes.maketrans(bytes([*range(1, 9), 11, 12, *range(14, 32), 127]), b" " * 29)
_STEP = 1 << 20

GUESSED = (
    "not UTF-8, so read as Windows-1252. If the text is not Western European, "
    "its letters are wrong: pass encoding= to read_csv, or save it as UTF-8"
)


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
    notes: tuple[str, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return f"{self.member} in {self.file}" if self.member else str(self.file)

    def noting(self, note: str) -> TextFile:
        """The file, with something that the plan should say of it."""
        return replace(self, notes=(*self.notes, note))

    @property
    def seekable(self) -> bool:
        return not (self.codec or self.member or self._recoded)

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
                text = io.BufferedReader(self._as_utf8(text), _STEP)
            yield Stream(self, text, stored)

    def _unpacked(self, stored: IO[bytes]) -> IO[bytes]:
        if self.member is not None:
            archive = zipfile.ZipFile(stored)
            stored = io.BufferedReader(archive.open(self.member))  # type: ignore[type-var]
        if self.codec in _OPENERS:
            return _OPENERS[self.codec](stored)
        if self.codec is None:
            return stored
        return io.BufferedReader(pa.CompressedInputStream(stored, self.codec))

    def _as_utf8(self, source: IO[bytes]) -> Any:
        decoder = codecs.getincrementaldecoder(self.encoding)()
        lines = io.IncrementalNewlineDecoder(decoder, translate=self.ends_lines_with_cr)

        def recode(data: pa.Buffer) -> bytes:
            try:
                return lines.decode(data.to_pybytes(), final=not data).encode()
            except UnicodeError as error:
                raise MpcflowError(
                    f"{self} is not {self.encoding} text ({error}). "
                    "Pass encoding= to read_csv, or save the file as UTF-8."
                ) from None

        return pa.TransformInputStream(pa.PythonFile(source, "r"), recode)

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


def prefer(suffixes: Sequence[str], names: Sequence[str]) -> list[bool]:
    """Which `names` are data: those with one of the suffixes, or else all but the documents."""
    pattern = re.compile(rf"\.({'|'.join(suffixes)})(\.({_PACKED}))*$", re.IGNORECASE)
    marked = [bool(pattern.search(name)) for name in names]
    documents = re.compile(r"(^|/)(readme|license|notice)[^/]*$|\.(md|crc)$", re.IGNORECASE)
    return marked if any(marked) else [not documents.search(name) for name in names]


def texts_in(file: File, suffixes: Sequence[str]) -> list[TextFile]:
    """The file itself, or the data files in a zip file."""
    with reading(file), file.open() as source:
        if (codec := _codec(source)) != "zip":
            return [TextFile(file, file.size, codec)]
        archive = zipfile.ZipFile(source)
        if "[Content_Types].xml" in archive.namelist():
            raise MpcflowError(f"{file} is an Excel or Office file. Save it as CSV first.")
        listed = archive.infolist()
        members = [m for m in listed if not (m.is_dir() or hidden(posixpath.basename(m.filename)))]
        texts, skipped = [], []
        for m, keep in zip(members, prefer(suffixes, [m.filename for m in members]), strict=True):
            if keep:
                codec = _codec(archive.open(m))
                texts.append(TextFile(file, m.compress_size, codec, m.filename, m.header_offset))
            else:
                skipped.append(m.filename)
    if not texts:
        raise MpcflowError(f"the zip file {file} has no files to read.")
    if skipped:
        texts[0] = texts[0].noting(f"skipped beside it, as not data: {some(skipped)}")
    return texts


def _codec(source: IO[bytes]) -> str | None:
    start = source.read(10)
    return next((name for pattern, name in _CODECS.items() if re.match(pattern, start)), None)


def first_text(text: TextFile, encoding: str | None, size: int) -> tuple[TextFile, bytes]:
    """The file with its encoding settled, and about `size` bytes of its first lines, as UTF-8."""
    with text.open() as stream:
        head = stream.read(size)
    if head.startswith(b"PAR1") and b"\0" in head[:4096]:
        raise MpcflowError(f"{text} is a Parquet file. Use read_parquet.")
    named = _encoding_of(head)
    if encoding and named not in _MARKED:
        found = replace(text, encoding=encoding)
    elif named in ("ascii", "utf-8-sig", None):
        found = text
    else:
        found = replace(text, encoding=named)
    if found.encoding == "cp1252" and not encoding:
        found = found.noting(GUESSED)
    start = head[:_STEP].decode(found.encoding, "replace")
    only_cr = "\r" in start and "\n" not in start
    found = replace(found, ends_lines_with_cr=only_cr or bool(re.match(r'[^\n"]*\r[^\r\n]', start)))
    if found != text or len(head) == size:
        with found.open() as stream:
            head = stream.read(size) + stream.readline()
    return found, head


def _encoding_of(head: bytes) -> str | None:
    """What chardet makes of the lines up to the first that is not ASCII.

    Shown more, it would take UTF-8 with one damaged byte for Windows-1252.
    """
    lines = None if head.isascii() else re.match(rb"[\0-\x7f]*+[^\n]*+", head)
    sample = head[: max(12, lines.end() // 4 * 4 + 4 if lines else 0)].translate(_NO_CONTROLS)
    found = chardet.detect(
        sample,
        max_bytes=len(sample) + 1,
        include_encodings=_ENCODINGS,
        no_match_encoding=None,
        compat_names=False,
    )
    return found["encoding"]
