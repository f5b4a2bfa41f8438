"""Cutting text files into blocks of whole records, at places that do not depend on `p`."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, islice
from typing import Any, TypeVar

import numpy as np

from mpcflow.io.dealing import spread
from mpcflow.io.files import File, StorageOptions, for_each
from mpcflow.io.listing import Listing, list_files, source_name
from mpcflow.io.text.files import GUESSED, Stream, TextFile, first_text, prefer, texts_in

# Input of up to this size is read whole when the source is made; of more, only PROBES pieces.
WHOLE_BYTES = 64 << 20
PROBES = 32
PROBE_BYTES = 1 << 19
BLOCK_BYTES = 4 << 20
_MOST_NOTES = 10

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

    def stores(self, column: str) -> bool:
        """Whether every row is known to have a field for `column`."""
        return False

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
    """Whole records, at `offset` of a file's text. They stand for its stored bytes in `span`.

    Parsing counts in `left_out` the lines that it makes no rows of, by kind.
    """

    syntax: Any
    offset: int
    data: bytes
    span: tuple[int, int] = (0, 0)
    end_is_guessed: bool = False
    left_out: Counter[str] = field(default_factory=Counter)

    def require_utf8(self) -> None:
        try:
            self.data.isascii() or self.data.decode()
        except UnicodeDecodeError as error:
            raise self.syntax.text.error(
                self.offset + error.start,
                "this is not UTF-8. Pass the file's encoding to read_csv, such as "
                'encoding="cp1252", or save it as UTF-8.',
            ) from None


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
) -> tuple[list[S], Listing]:
    """`sniff(file, its first lines)` of each text file that `path` names, and their listing."""

    def pick(files: list[File]) -> list[File]:
        return list(compress(files, prefer(suffixes, [file.path for file in files])))

    listing = list_files(path, options, pick)
    files = listing.files
    size = WHOLE_BYTES if sum(file.size for file in files) <= WHOLE_BYTES else PROBE_BYTES

    def sniff_all(file: File) -> list[S]:
        return [sniff(*first_text(text, encoding, size)) for text in texts_in(file, suffixes)]

    syntaxes = [syntax for found in for_each(sniff_all, files) for syntax in found]
    return syntaxes, listing


def notes_of(texts: Sequence[TextFile]) -> Iterator[str]:
    """The files' notes, each once, and not without end."""
    noted: dict[str, list[TextFile]] = defaultdict(list)
    for text in texts:
        for note in text.notes:
            noted[note].append(text)
    for i, (note, (first, *others)) in enumerate(noted.items()):
        name = str(first).replace(str(first.file), source_name([first.file]))
        sentence = f"{name!r}{f' and {len(others):,} more' if others else ''}: {note}."
        if note == GUESSED:  # a wrong guess spoils the text, so it must show without a plan too
            logging.getLogger("mpcflow").warning(sentence)
        if i < _MOST_NOTES or note == GUESSED:
            yield sentence
    if len(noted) > _MOST_NOTES:
        yield "More files have lines above their tables, or zip members, that are skipped."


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


def surveys(syntaxes: Sequence[Syntax]) -> Iterator[Survey]:
    """A small input whole, or pieces from all over a large one.

    A second survey, for when a column showed no value, adds the starts of the files.
    """
    if sum(syntax.text.size for syntax in syntaxes) <= WHOLE_BYTES:
        blocks, held = [], 0
        for block in (block for syntax in syntaxes for block in in_order(syntax, BLOCK_BYTES)):
            blocks.append(block)
            if (held := held + len(block.data)) > WHOLE_BYTES:
                break
        else:
            yield Survey(syntaxes, blocks, complete=True)
            return
    starts = np.cumsum([0] + [syntax.text.size for syntax in syntaxes])
    places = np.append(0, spread(int(starts[-1]), PROBES, 0))
    yield _probed(syntaxes, starts, places)
    if len(syntaxes) > 1:
        firsts = starts[spread(len(syntaxes), 2 * PROBES, 0)]
        yield _probed(syntaxes, starts, np.union1d(places, firsts[firsts < starts[-1]]))


def _probed(syntaxes: Sequence[Syntax], starts: np.ndarray, places: np.ndarray) -> Survey:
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
