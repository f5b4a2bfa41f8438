"""Reading CSV: each column's type is settled once, and every block is then held to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.core.errors import MpcflowError, require_columns
from mpcflow.io.csv_options import CsvOptions
from mpcflow.io.csv_sniffing import sniff
from mpcflow.io.csv_syntax import CsvSyntax
from mpcflow.io.csv_values import Reading, candidates, is_number, present, readings
from mpcflow.io.files import StorageOptions
from mpcflow.io.text import TextReader
from mpcflow.io.text_blocks import Block, open_texts, survey

_SUFFIXES = ("csv", "tsv", "psv", "tab", "tbl", "dat")

Rivals = dict[Reading, list[pa.Array]]


def csv_reader(path: Any, options: CsvOptions, storage_options: StorageOptions) -> TextReader:
    """The reader for the CSV files that `path` names."""
    syntaxes = _syntaxes(path, options, storage_options)
    names = list(dict.fromkeys(name for syntax in syntaxes for name in syntax.names))
    require_columns(pa.schema(dict.fromkeys(names, pa.string())), options.types, "read_csv: types")
    surveyed = survey(syntaxes)
    tables = [block.syntax.parse(block, names) for block in surveyed.blocks]
    columns = [_Column(n, surveyed.blocks, [_array(t[n]) for t in tables], options) for n in names]
    conventions = {found.convention for column in columns if (found := column.only_reading)}
    settled = {column.name: column.settle(conventions, syntaxes[0]) for column in columns}
    chosen = {name: reading for name, (reading, _) in settled.items()}
    schema = pa.schema({name: reading.type for name, reading in chosen.items()})
    typed = [
        pa.table([values[i] for _, values in settled.values()], schema=schema)
        for i in range(len(tables))
    ]
    return TextReader("read_csv", surveyed, schema, partial(_decode, chosen), typed)


def _syntaxes(path: Any, options: CsvOptions, storage_options: StorageOptions) -> list[CsvSyntax]:
    def sniff_all(options: CsvOptions) -> list[CsvSyntax]:
        return open_texts(
            path, storage_options, _SUFFIXES, options.encoding, partial(sniff, options)
        )

    found = sniff_all(options)
    syntaxes = [syntax for syntax in found if syntax.names]
    if not syntaxes:
        raise MpcflowError(
            f"{found[0].text} has no rows and no header. Pass names= for its columns."
        )
    first = syntaxes[0]
    if not first.has_header and any(syntax.has_header for syntax in syntaxes):
        return [syntax for syntax in sniff_all(replace(options, header=False)) if syntax.names]
    for syntax in syntaxes:
        if not set(syntax.names) & set(first.names):
            raise MpcflowError(
                f"{first.text} and {syntax.text} share no column: they have {list(first.names)} "
                f"and {list(syntax.names)}. Read them apart; if they have no header, pass names=."
            )
    return syntaxes


class _Column:
    """A column's text in each of the surveyed blocks, and the readings that fit it."""

    def __init__(
        self, name: str, blocks: list[Block], texts: list[pa.Array], options: CsvOptions
    ) -> None:
        self.name, self._blocks, self._texts, self._options = name, blocks, texts, options
        self._declared = options.types.get(name)
        self._rivals = readings(texts, options, self._declared)

    @property
    def only_reading(self) -> Reading | None:
        return next(iter(self._rivals)) if len(self._rivals) == 1 else None

    def settle(self, conventions: set[str], syntax: CsvSyntax) -> tuple[Reading, list[pa.Array]]:
        """The reading and the values. `conventions` are those that other columns have shown."""
        if not self._rivals:
            reading = self._fallback()
            pieces = zip(self._blocks, self._texts, strict=True)
            return reading, [_convert(reading, self.name, *piece) for piece in pieces]
        first, *others = self._rivals
        sep = syntax.dialect.sep
        if not others:
            guessed = first.decimal == "," and self._options.decimal is None and sep == ","
            if guessed and self._declared is None:
                raise self._ambiguous('a number, or text. Pass decimal=","')
            return first, self._rivals[first]
        shown = [reading for reading in self._rivals if reading.convention in conventions]
        usual = is_number(first.type) and not first.grouped and sep != ";"
        if all(values == self._rivals[first] for values in self._rivals.values()):
            shown = shown[:1] or [first]
        if len(shown) == 1 or usual:
            reading = shown[0] if len(shown) == 1 else first
            return reading, self._rivals[reading]
        if is_number(first.type):
            raise self._ambiguous('a fraction, or thousands. Pass decimal="." or decimal=","')
        formats = " or ".join(f'date_format="{each.date_format}"' for each in self._rivals)
        raise self._ambiguous(f"day first, or month first. Pass {formats}")

    def _fallback(self) -> Reading:
        """Text, if nothing else was asked for. Else what was, so that its misfit is reported."""
        options, declared = self._options, self._declared
        example = self._example(".")
        if declared is None and not (options.date_format and example):
            return Reading(pa.string(), options.null)
        tried = [reading for rivals in candidates(options, declared) for reading in rivals]
        if declared is None:
            tried = [reading for reading in tried if reading.date_format]
        if example is not None:
            texts = self._texts[example[0]]
            best = max(tried, key=lambda reading: reading.first_misfit(texts))
            if declared is not None or best.first_misfit(texts) > example[1]:
                return best
        return Reading(pa.string(), options.null) if declared is None else tried[0]

    def _example(self, pattern: str) -> tuple[int, int] | None:
        """The block and the row of the first value that matches."""
        for i, texts in enumerate(self._texts):
            matches = pc.match_substring_regex(present(texts, self._options.null), pattern)
            if (row := pc.index(matches, True).as_py()) >= 0:
                return i, row
        return None

    def _ambiguous(self, choice: str) -> MpcflowError:
        i, row = self._example(r"\d[^\d]\d") or (0, 0)
        return self._blocks[i].syntax.row_error(
            self._blocks[i],
            row,
            f"{self._texts[i][row].as_py()!r} in column {self.name!r} may be {choice}, "
            f"or types={{{self.name!r}: 'string'}}.",
        )


def _array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _decode(chosen: Mapping[str, Reading], block: Block, columns: Sequence[str]) -> pa.Table:
    texts = block.syntax.parse(block, columns)
    return pa.table({n: _convert(chosen[n], n, block, _array(texts[n])) for n in columns})


def _convert(reading: Reading, name: str, block: Block, texts: pa.Array) -> pa.Array:
    if (values := reading.convert(texts)) is not None:
        return values
    if reading.convert(texts[:0]) is None:
        raise MpcflowError(f"read_csv: types: text cannot be read as {reading.type}, for {name!r}.")
    row = reading.first_misfit(texts)
    value = texts[row].as_py()
    wider = replace(reading, type=pa.float64()).convert(texts[row : row + 1])
    kind = "float64" if pa.types.is_integer(reading.type) and wider is not None else "string"
    form = f" written as {reading.date_format}" if reading.date_format else ""
    origin = "as other rows are" if reading.detected else "as types= says"
    raise block.syntax.row_error(
        block,
        row,
        f"{value[:80]!r} in column {name!r} is not {reading.type}{form}, {origin}. "
        f"Pass types={{{name!r}: {kind!r}}}, or null= if it stands for no value.",
    )
