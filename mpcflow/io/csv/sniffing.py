"""Finding, from a CSV file's first lines, its dialect, where its table starts, and its header."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

from mpcflow.base.errors import MpcflowError
from mpcflow.io.csv.dialect import QUOTINGS, Dialect
from mpcflow.io.csv.options import BLANKS, CsvOptions
from mpcflow.io.csv.syntax import NUMBER, CsvSyntax
from mpcflow.io.csv.values import MISSING
from mpcflow.io.text.blocks import BOM
from mpcflow.io.text.files import TextFile, some

_ROWS = 200
_SEPARATORS = ("\t", ";", "|", "\x01", ",")
_VALUE = re.compile(rf"{NUMBER.pattern}|[-+]?\d[-+\d.,:/ TZ]*|true|false", re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_COMMENTS = re.compile(rb"(?:(?:#[^\n]*+|[ \t\r]*+)\n)*+")


@dataclass(frozen=True)
class _Row:
    start: int
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def sniff(options: CsvOptions, text: TextFile, head: bytes) -> CsvSyntax:
    """How the file is written. One with no rows and no header has no names."""
    start = _skip_lines(head, len(BOM) if head.startswith(BOM) else 0, options.skip_rows or 0, text)
    if stated := re.compile(rb'"?sep=([^"\r\n])"?\r?\n').match(head, start):  # as Excel reads it
        options, start = replace(options, sep=options.sep or stated[1].decode()), stated.end()
    top = start
    if options.comment is None:
        options, start = _find_comments(options, head, start)
    dialect = _find_dialect(options, head, start)
    rows = _rows(dialect, head, start)
    if not rows:
        return CsvSyntax(
            _noted(text, head[top:start]), start, options, dialect, options.names or ()
        )
    if not options.names and rows[0].cells[0].lstrip().startswith(('{"', '[{"')):
        raise MpcflowError(f"{text} looks like JSON. Use read_json, or pass names=.")
    titles = _count_titles(rows, options) if options.skip_rows is None else 0
    rows = rows[titles:]
    if options.comment == "" and options.sep is None and rows[0].start > start:
        dialect = _find_dialect(options, head, rows[0].start)
        rows = _rows(dialect, head, rows[0].start)
    if options.header is None and options.skip_rows is None:
        _refuse_second_header(text, rows)
    syntax = _describe(options, text, dialect, rows, head)
    if "\0" in "".join(syntax.names):
        raise MpcflowError(f"{text} is not text: it has NUL bytes. If it is, pass encoding=.")
    if syntax.has_header or titles:
        start = rows[0].start
    first_row = syntax.start if syntax.has_header else start
    syntax = replace(syntax, text=_noted(text, head[top:start]), start=first_row)
    if syntax.names[0] not in options.types:
        _refuse_total(syntax, rows, head)
    return syntax


def _noted(text: TextFile, above: bytes) -> TextFile:
    """The file, with a note of the lines `above` its table."""
    lines = above.decode(errors="replace").splitlines()
    lines = [line[:60] for line in lines if line.strip(" " + "".join(_SEPARATORS))]
    return text.noting(f"skipped above the table: {some(lines)}") if lines else text


def _skip_lines(head: bytes, start: int, lines: int, text: TextFile) -> int:
    for _ in range(lines):
        if start == len(head):
            raise MpcflowError(f"skip_rows={lines} skips all the first lines of {text}.")
        start = head.find(b"\n", start) + 1 or len(head)
    return start


def _find_comments(options: CsvOptions, head: bytes, start: int) -> tuple[CsvOptions, int]:
    """Lines above the table that start with "#". They may be a header, or rows like "#fff"."""
    match = _COMMENTS.match(head, start)
    lines = [line for line in match[0].splitlines(keepends=True) if line.strip()] if match else []
    if not match or not lines:
        return replace(options, comment=""), start
    dialect = _find_dialect(options, head, match.end())
    rows = _rows(dialect, head, match.end())
    width = len(rows[0].cells) if rows else len(dialect.cells(lines[-1]))
    above = match.end()
    for line in reversed(lines):
        cells = dialect.cells(line)
        spaced = bool(re.match(rb"#+( |\r?\n)", line))
        # "# of items,name" is a header; "# from, to" under other comments is one more of them.
        lone_header = len(lines) == 1 and options.header is not False and width > 1
        lone_header = lone_header and dialect.sep != BLANKS and not _has_header(rows, False)
        if len(cells) != width or (spaced and not lone_header):
            return replace(options, comment="# " if spaced else ""), above
        above = head.rindex(line, start, above)
    return replace(options, comment=""), above


def _rows(dialect: Dialect, head: bytes, start: int, count: int = _ROWS) -> list[_Row]:
    records = islice(dialect.records(head, start), count)
    return [_Row(at, at + len(record), dialect.cells(record)) for at, record in records]


def _find_dialect(options: CsvOptions, head: bytes, start: int) -> Dialect:
    sep = options.sep or _find_separator(options, head, start)
    dialect = Dialect(sep, padded=sep not in (BLANKS, "\t"), comment=options.comment or "")
    dialect = replace(dialect, padded=dialect.padded and _is_padded(dialect, head, start))
    if sep != "\t" and b'\\"' not in head:
        return dialect
    for quoting in QUOTINGS if sep == "\t" else ("doubled", "backslash"):
        trial = replace(dialect, quoting=quoting)
        good = start + trial.well_quoted(head[start:])
        cut_short = len(head) - good < 1 << 16 < good and not trial.closes(head, good)
        if good == len(head) or cut_short:
            return trial
    return dialect


def _is_padded(dialect: Dialect, head: bytes, start: int) -> bool:
    """Whether a space follows each separator of the first rows, unless a quote does."""
    records = b"".join(record for _, record in islice(dialect.records(head, start), 50))
    bare, sep = re.sub(QUOTINGS["doubled"], b'"', records), dialect.sep.encode()
    return sep + b" " in bare and not re.search(re.escape(sep) + rb'[^ "\r\n]', bare)


def _find_separator(options: CsvOptions, head: bytes, start: int) -> str:
    """The separator under which most rows agree in their number of fields."""

    def rows_by(sep: str) -> list[_Row]:
        return _rows(Dialect(sep, comment=options.comment or ""), head, start, 50)

    tables = {sep: rows_by(sep) for sep in _SEPARATORS if head.find(sep.encode(), start) >= 0}
    plain = re.sub(rb"\d,\d", b"", head[start : start + 4096])  # without decimal commas
    scores = {s: (_agreeing(t), s == "\t", plain.count(s.encode())) for s, t in tables.items()}
    best = max(scores, key=scores.__getitem__, default=",")
    rows = tables.get(best, [])
    if _agreeing(rows) > 0.5:
        return best
    if _are_aligned(rows_by(BLANKS), options.names):
        return BLANKS
    is_split = [len(row.cells) > 1 for row in rows]
    return best if rows and (is_split[0] or all(is_split[-2:])) else ","


def _are_aligned(rows: list[_Row], names: tuple[str, ...] | None) -> bool:
    """Whether rows split at blanks are a table, rather than one column of words."""
    if _agreeing(rows) <= 0.5:
        return False
    cells = rows[len(rows) // 2].cells if len(rows[-1].cells) < 2 else rows[-1].cells
    if names is not None:
        return len(names) > 1
    enough = any if _agreeing(rows) == 1 else all
    return enough(map(NUMBER.fullmatch, cells))


def _agreeing(rows: list[_Row]) -> float:
    """The share of rows that have the most common number of fields above one."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(widths.values()) / len(rows) if widths else 0


def _usual_width(rows: list[_Row]) -> int:
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _count_titles(rows: list[_Row], options: CsvOptions) -> int:
    """How many of the first rows are a title, or notes, above the table. In doubt, none."""
    width, last = _usual_width(rows), min(len(row.cells) for row in rows[-2:])
    if last > max(2, width) or width == 1:
        width = last
    for count, row in enumerate(rows[:30]):
        above, table = rows[:count], rows[count:]
        if len(row.cells) != width or width == 1 or _is_title(row):
            continue
        if len(table) < 2 and not all(len(title.cells) == width for title in above):
            return 0
        set_apart = count > 0 and rows[count - 1].end < row.start
        headed = options.header is not False and _has_header(table, False)
        if all(_is_title(title) for title in above):
            short = all(len(title.cells) < width for title in above)
            words = _has_header(table, True) and row.filled == width
            told = options.header is False or (options.header and options.sep)
            if headed or (short and (set_apart or ((words or told) and len(table) > count))):
                return count
            return count if set_apart and words and options.header is not False else 0
        unlike = all(len(title.cells) != width for title in above)
        is_table = count > len(table) and _agreeing(above) == 1
        apart = set_apart or (headed and row.filled == width)
        return count if unlike and apart and not is_table else 0
    return 0


def _is_title(row: _Row) -> bool:
    """A title fills the first cell alone. A spreadsheet pads it to the table's width."""
    return row.filled == 1 and bool(row.cells[0].strip()) and not _is_value(row.cells[0])


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell.strip()))


def _has_header(rows: list[_Row], default: bool) -> bool:
    """Whether the first row has words above numbers or dates. `default` if there are none."""
    if not rows:
        return default
    first, tops = rows[0].cells, []
    for i, top in enumerate(first):
        column = [row.cells[i] for row in rows[1:] if i < len(row.cells)] or [top]
        column = [cell for cell in column if cell.strip() not in ("", *MISSING)]
        if top.strip() not in ("", *MISSING) and 2 * sum(map(_is_value, column)) > len(column):
            tops.append(top.strip())
    if not tops:
        return default
    return not all(map(_is_value, tops)) or (_are_years(tops) and len(tops) < len(first))


def _are_years(cells: list[str]) -> bool:
    if len(cells) < 2 or not all(re.fullmatch(r"(19|20)\d\d", cell) for cell in cells):
        return False
    return list(map(int, cells)) == list(range(int(cells[0]), int(cells[0]) + len(cells)))


def _refuse_second_header(text: TextFile, rows: list[_Row]) -> None:
    """A line of units, or of names under group names, would turn columns of numbers into text."""
    if len(rows) < 4 or any(map(_is_value, rows[0].cells + rows[1].cells)):
        return
    lone_numbers = all(len(row.cells) == 1 and _is_value(row.cells[0]) for row in rows[2:])
    under_title = lone_numbers and rows[0].end < rows[1].start
    if (under_title or sum(map(_is_value, rows[2].cells)) > 1) and _has_header(rows[1:], False):
        raise text.error(
            rows[1].start,
            "this looks like a second header. Pass skip_rows= to start here, or with names= to "
            "start below; or header=True if it is a row.",
        )


def _refuse_total(syntax: CsvSyntax, rows: list[_Row], head: bytes) -> None:
    """A spreadsheet's line of totals would be counted as a row."""
    end = len(head.rstrip())
    last = head.rfind(b"\n", 0, end) + 1
    label, *_ = syntax.dialect.cells(head[last:end])
    above = [row.cells[0] for row in rows if syntax.start <= row.start < last]
    is_row = any(syntax.dialect.records(head, last))
    if is_row and _TOTAL.fullmatch(label.strip()) and above and all(map(_is_value, above)):
        raise syntax.text.error(
            last,
            f"this looks like a line of totals. Pass comment={label!r} to leave it out, or "
            f"types={{{syntax.names[0]!r}: 'string'}} to keep it.",
        )


def _describe(
    options: CsvOptions, text: TextFile, dialect: Dialect, rows: list[_Row], head: bytes
) -> CsvSyntax:
    first = rows[0]
    has_header = _has_header(rows, True) if options.header is None else options.header
    body = rows[has_header:]
    if body and options.on_bad_lines == "skip":  # a bad line must not set the table's shape
        usual = _usual_width(rows[::-1])
        body = [row for row in body if len(row.cells) == usual] or body
    names = _column_names(first.cells if has_header else [""] * len(body[0].cells))
    ends_empty = bool(body) and all(row.cells[-1] == "" for row in body)
    if has_header and len(names) > 1 and not first.cells[-1] and (ends_empty or not body):
        names = names[:-1]
    if options.names is not None:
        if len(options.names) != len(names) and not (
            ends_empty and len(options.names) + 1 == len(names)
        ):
            raise text.error(
                first.start,
                f"names= has {len(options.names)} names, but this line has {len(names)} fields "
                f"separated by {dialect.sep!r}. Change names=, or pass sep= or skip_rows=.",
            )
        names = options.names
    if has_header and len(names) > 1 and body and _has_header(rows, False):
        dialect = replace(dialect, header=head[first.start : first.end].rstrip(b"\r\n"))
    trailing = ends_empty and len(body[0].cells) == len(names) + 1
    start = first.end if has_header else first.start
    return CsvSyntax(text, start, options, dialect, names, has_header, trailing)


def _column_names(cells: list[str]) -> tuple[str, ...]:
    """Each cell's name; "column2" for an empty one, and "a_1" for a second "a"."""
    names: dict[str, None] = {}
    given = {cell.strip() for cell in cells}
    for i, cell in enumerate(cells):
        name = base = cell.strip() or f"column{i}"
        copy = 0
        while name in names or (name != cell.strip() and name in given):
            name = f"{base}_{(copy := copy + 1)}"
        names[name] = None
    return tuple(names)
