"""Reading CSV: each column's type is settled once, and every block is then held to it."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError, require_columns
from mpcflow.base.plain_types import is_number
from mpcflow.compute.tables import concat
from mpcflow.io.csv.options import CsvOptions
from mpcflow.io.csv.sniffing import sniff
from mpcflow.io.csv.syntax import CsvSyntax
from mpcflow.io.csv.values import Reading, candidates, present, readings
from mpcflow.io.files import StorageOptions
from mpcflow.io.listing import Listing
from mpcflow.io.text.blocks import Block, open_texts, surveys
from mpcflow.io.text.reader import TextReader

_SUFFIXES = ("csv", "tsv", "psv", "tab", "tbl", "dat")


def csv_reader(path: Any, options: CsvOptions, storage_options: StorageOptions) -> TextReader:
    """The reader for the CSV files that `path` names."""
    syntaxes, listing = _syntaxes(path, options, storage_options)
    names = list(dict.fromkeys(name for syntax in syntaxes for name in syntax.names))
    as_text = pa.schema(dict.fromkeys(names, pa.string()))
    require_columns(as_text, options.types, "read_csv: types")
    for surveyed in surveys(syntaxes):
        tables = [block.syntax.parse(block, names) for block in surveyed.blocks]
        texts = concat(tables, as_text)
        if all(column.null_count < len(column) for column in texts.columns):
            break
    rows = _Rows(surveyed.blocks, np.cumsum([0, *map(len, tables)]))
    columns = [_Column(name, _array(texts[name]), rows, options) for name in names]
    conventions = {column.convention for column in columns}
    settled = {c.name: c.settle(conventions, syntaxes[0].dialect.sep) for c in columns}
    decode = partial(_decode, {name: reading for name, (reading, _) in settled.items()})
    table = pa.table({name: values for name, (_, values) in settled.items()})
    typed = [table[start:stop] for start, stop in pairwise(rows.starts)]
    return TextReader(surveyed, table.schema, decode, typed, listing, options)


def _syntaxes(
    path: Any, options: CsvOptions, storage: StorageOptions
) -> tuple[list[CsvSyntax], Listing]:
    found, listing = open_texts(path, storage, _SUFFIXES, options.encoding, partial(sniff, options))
    syntaxes = [syntax for syntax in found if syntax.names]
    if not syntaxes:
        raise MpcflowError(
            f"{found[0].text} has no rows and no header. Pass names= for its columns."
        )
    first = syntaxes[0]
    if not first.has_header and any(syntax.has_header for syntax in syntaxes):
        return _syntaxes(path, replace(options, header=False), storage)
    for syntax in syntaxes:
        if not set(syntax.names) & set(first.names):
            raise MpcflowError(
                f"{first.text} and {syntax.text} share no column: they have {list(first.names)} "
                f"and {list(syntax.names)}. Read them apart; if they have no header, pass names=."
            )
    return syntaxes, listing


@dataclass(frozen=True)
class _Rows:
    """The rows of some blocks, numbered through. Each block's first is in `starts`."""

    blocks: Sequence[Block]
    starts: Sequence[int] | np.ndarray = (0,)

    def error(self, row: int, problem: str) -> MpcflowError:
        i = bisect.bisect(self.starts, row) - 1
        return self.blocks[i].syntax.row_error(self.blocks[i], row - self.starts[i], problem)


class _Column:
    """A column's text in the surveyed rows, and the readings that fit it."""

    def __init__(self, name: str, texts: pa.Array, rows: _Rows, options: CsvOptions) -> None:
        self.name, self._texts, self._rows, self._options = name, texts, rows, options
        self._declared = options.types.get(name)
        self._rivals = readings(texts, options, self._declared)

    @property
    def convention(self) -> str | None:
        """The decimal mark, or the order of day and month, that this column proves."""
        if len(self._rivals) != 1 or self._is_dotted:
            return None
        return next(iter(self._rivals)).convention

    @property
    def _is_dotted(self) -> bool:
        """Whether it has values like 10.100.100, which may be addresses or versions."""
        return all(r.convention == "," and pa.types.is_integer(r.type) for r in self._rivals)

    def settle(self, conventions: set[str | None], sep: str) -> tuple[Reading, pa.Array]:
        """The reading and the values. `conventions` are those that the columns prove."""
        commas = self._options.decimal == "," or sep == ";" or "," in conventions
        if not self._rivals or (self._is_dotted and not commas):
            reading = self._fallback()
            return reading, _convert(reading, self.name, self._texts, self._rows)
        reading = self._choose(conventions, sep)
        return reading, self._rivals[reading]

    def _choose(self, conventions: set[str | None], sep: str) -> Reading:
        first = next(iter(self._rivals))
        unasked = self._options.decimal is None and self._declared is None
        if first.decimal == sep and unasked:
            raise self._ambiguous('a number, or text. Pass decimal=","')
        proved = [reading for reading in self._rivals if reading.convention in conventions]
        if len(proved) == 1:
            return proved[0]
        usual = is_number(first.type) and not first.grouped and sep != ";"
        if usual or all(values == self._rivals[first] for values in self._rivals.values()):
            return first
        if is_number(first.type):
            raise self._ambiguous('a fraction, or thousands. Pass decimal="." or decimal=","')
        formats = " or ".join(f'date_format="{each.date_format}"' for each in self._rivals)
        raise self._ambiguous(f"day first, or month first. Pass {formats}")

    def _fallback(self) -> Reading:
        """Text, unless something else was asked for: then what fits longest, to name its misfit."""
        options, declared = self._options, self._declared
        text = Reading(pa.string(), options.null)
        if declared is None and not options.date_format:
            return text
        row = self._first(".")
        example = "" if row < 0 else self._texts[row].as_py()
        tried = [reading for rivals in candidates(options, declared, example) for reading in rivals]
        asked = [reading for reading in tried if declared is not None or reading.date_format]
        if row >= 0:
            fitting = [each for each in asked if each.convert(self._texts[row : row + 1])]
            if fitting:
                return max(fitting, key=lambda reading: reading.first_misfit(self._texts))
        return text if declared is None else asked[0]

    def _first(self, pattern: str) -> int:
        """The first row with a value that matches, or -1."""
        matches = pc.match_substring_regex(present(self._texts, self._options.null), pattern)
        return pc.index(matches, True).as_py()

    def _ambiguous(self, choice: str) -> MpcflowError:
        row = max(0, self._first(r"\d\D\d"))
        return self._rows.error(
            row,
            f"{self._texts[row].as_py()!r} in column {self.name!r} may be {choice}, "
            f"or types={{{self.name!r}: 'string'}}.",
        )


def _array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _decode(chosen: Mapping[str, Reading], block: Block, columns: Sequence[str]) -> pa.Table:
    texts, rows = block.syntax.parse(block, columns), _Rows([block])
    return pa.table({n: _convert(chosen[n], n, _array(texts[n]), rows) for n in columns})


def _convert(reading: Reading, name: str, texts: pa.Array, rows: _Rows) -> pa.Array:
    if (values := reading.convert(texts)) is not None:
        return values
    if reading.convert(texts[:0]) is None:
        raise MpcflowError(f"read_csv: types: text cannot be read as {reading.type}, for {name!r}.")
    row = reading.first_misfit(texts)
    wider = replace(reading, type=pa.float64()).convert(texts[row : row + 1])
    kind = "float64" if pa.types.is_integer(reading.type) and wider is not None else "string"
    form = f" written as {reading.date_format}" if reading.date_format else ""
    origin = "as other rows are" if reading.detected else "as types= says"
    raise rows.error(
        row,
        f"{texts[row].as_py()[:80]!r} in column {name!r} is not {reading.type}{form}, {origin}. "
        f"Pass types={{{name!r}: {kind!r}}}, or null= if it stands for no value.",
    )
