"""Cutting text files into blocks of whole records, at places that do not depend on `p`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any, TypeVar

import numpy as np

from mpcflow.io.dealing import spread
from mpcflow.io.files import File, StorageOptions, for_each, list_files
from mpcflow.io.text.files import Stream, TextFile, first_text, not_utf8, prefer, texts_in

# Input of up to this size is read whole when the source is made; of more, only PROBES pieces.
WHOLE_BYTES = 64 << 20
PROBES = 32
PROBE_BYTES = 1 << 19
BLOCK_BYTES = 4 << 20

BOM = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class Syntax(ABC):
    """How the records of one file are written. The first starts at offset `start` of its text."""

    text: TextFile
    start: int

    @property
    def splittable(self) -> bool:
        """Whether a reader may start in the middle of the file."""
        return self.text.seekable

    @abstractmethod
    def chunks(self, stream: Stream, size: int) -> Iterator[tuple[int, bytes]]:
        """The rest of the stream, in whole records of about `size` bytes, each with its offset."""

    def record_after(self, stream: Stream) -> int:
        """The offset of a record that starts soon after the stream's place, or of the end."""
        stream.readline()
        return stream.offset


S = TypeVar("S", bound=Syntax)


@dataclass(frozen=True)
class Block:
    """Whole records, at `offset` of a file's text. They stand for its stored bytes in `span`."""

    syntax: Any
    offset: int
    data: bytes
    span: tuple[int, int] = (0, 0)
    end_is_guessed: bool = False

    def require_utf8(self) -> None:
        try:
            self.data.isascii() or self.data.decode()
        except UnicodeDecodeError as error:
            raise not_utf8(self.syntax.text, self.offset + error.start) from None


@dataclass(frozen=True)
class Survey:
    """The blocks that are read when a source is made: all of them, if it is `complete`."""

    syntaxes: Sequence[Syntax]
    blocks: list[Block]
    complete: bool


def open_texts(
    path: Any,
    options: StorageOptions,
    suffixes: Sequence[str],
    encoding: str | None,
    sniff: Callable[[TextFile, bytes], S],
) -> list[S]:
    """`sniff(file, its first lines)` of each text file that `path` names."""

    def pick(files: list[File]) -> list[File]:
        return list(compress(files, prefer(suffixes, [file.path for file in files])))

    files = list_files(path, options, pick).files
    size = WHOLE_BYTES if sum(file.size for file in files) <= WHOLE_BYTES else PROBE_BYTES

    def sniff_all(file: File) -> list[S]:
        return [sniff(*first_text(text, encoding, size)) for text in texts_in(file, suffixes)]

    return [syntax for found in for_each(sniff_all, files) for syntax in found]


def in_order(syntax: Syntax, size: int) -> Iterator[Block]:
    """All blocks of a file, read from its start."""
    with syntax.text.open() as stream:
        stream.move_to(syntax.start)
        used = 0
        for offset, data in syntax.chunks(stream, size):
            span = used, used = used, stream.progress
            yield Block(syntax, offset, data, span)


def between(syntax: Syntax, stream: Stream, low: int, high: int) -> Block:
    """The block of a splittable file for its bytes from `low` to `high`.

    Its end is a guess, which the next block makes too. The first block starts at a true record,
    so if each ends outside quotes, as parsing checks, all guesses were right.
    """
    start, stop = (_record_near(syntax, stream, offset) for offset in (low, high))
    stream.move_to(start)
    data = stream.read(max(0, stop - start))
    if stop < start:
        raise syntax.text.error(stop, "cannot tell where this record starts. Compress the file.")
    return Block(syntax, start, data, (low, high), end_is_guessed=True)


def _record_near(syntax: Syntax, stream: Stream, offset: int) -> int:
    if offset <= syntax.start or offset >= syntax.text.size:
        return max(offset, syntax.start)
    stream.move_to(offset - 1)
    return syntax.record_after(stream)


def survey(syntaxes: Sequence[Syntax]) -> Survey:
    """Read a small input whole, or pieces from all over a large one."""
    if sum(syntax.text.size for syntax in syntaxes) <= WHOLE_BYTES:
        blocks, held = [], 0
        for block in (block for syntax in syntaxes for block in in_order(syntax, BLOCK_BYTES)):
            blocks.append(block)
            if (held := held + len(block.data)) > WHOLE_BYTES:
                break
        else:
            return Survey(syntaxes, blocks, complete=True)
    starts = np.cumsum([0] + [syntax.text.size for syntax in syntaxes])
    places = np.append(0, spread(int(starts[-1]), PROBES, 0))
    owners = np.searchsorted(starts, places, side="right") - 1
    probes = [_probe(syntaxes[i], places[owners == i] - starts[i]) for i in np.unique(owners)]
    return Survey(syntaxes, [block for blocks in probes for block in blocks], complete=False)


def _probe(syntax: Syntax, places: np.ndarray) -> list[Block]:
    if not syntax.splittable:
        return list(islice(in_order(syntax, PROBE_BYTES), len(places)))
    lows = np.unique(places // PROBE_BYTES * PROBE_BYTES).tolist()
    with syntax.text.open() as stream:
        size = syntax.text.size
        return [between(syntax, stream, low, min(low + PROBE_BYTES, size)) for low in lows]
