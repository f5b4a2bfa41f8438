"""Tables, paragraphs and small pictures for a terminal of 100 columns."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import zip_longest

from mpcflow.report.reading import peaks
from mpcflow.report.wording import clip, pieces, width

COLUMNS = 100
_GAP = "  "
_BARS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 16
_LEAST_CLIPPED = 12

# A table's row is its cells, or a remark that spans them.
Row = Sequence[str] | str


def spark(values: Sequence[float], top: float) -> str:
    """Bars from 0 to `top`, each the largest of a run of values. A dot is exactly nothing."""
    return "".join(
        _BARS[min(len(_BARS), max(1, math.floor(len(_BARS) * peak / top + 0.5))) - 1]
        if peak
        else "·"
        for peak in peaks(values, _SPARK_WIDTH)
    )


def table(rows: Sequence[Row], *, left: Collection[int], elastic: int | None = None) -> list[str]:
    """Aligned lines. Columns in `left` are flush left, and the `elastic` one is clipped to fit.

    A row's first cell names it, so it is never clipped: one that does not fit goes above the rest.
    """
    widths = _widths([row for row in rows if not isinstance(row, str)], elastic)
    lines = []
    for row in rows:
        if isinstance(row, str):
            lines += paragraph(row, "  ! ")
            continue
        if width(row[0]) > widths[0]:
            lines += pieces(row[0], COLUMNS)
            row = ["", *row[1:]]
        padded = [_padded(cell, widths[i], i in left) for i, cell in enumerate(row)]
        lines.append(_GAP.join(padded).rstrip())
    return lines


def _widths(rows: Sequence[Sequence[str]], elastic: int | None) -> list[int]:
    widths = [max(map(width, column)) for column in zip_longest(*rows, fillvalue="")]
    if not widths:
        return []
    room = COLUMNS - sum(widths[1:]) - len(_GAP) * (len(widths) - 1)
    spare = 0 if elastic is None else max(0, widths[elastic] - _LEAST_CLIPPED)
    widths[0] = max((n for row in rows if (n := width(row[0])) <= room + spare), default=0)
    if elastic is not None:
        widths[elastic] -= min(spare, max(0, widths[0] - room))
    return widths


def _padded(cell: str, columns: int, left: bool) -> str:
    cell = clip(cell, columns)
    padding = " " * (columns - width(cell))
    return cell + padding if left else padding + cell


def paragraph(text: str, lead: str = "") -> list[str]:
    """`text` in lines that hang under `lead`. Unlike textwrap, it knows wide characters."""
    room = COLUMNS - len(lead)
    first, *words = (piece for word in text.split(" ") for piece in pieces(word, room))
    lines = [first]
    for word in words:
        if width(lines[-1]) + 1 + width(word) <= room:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return [(" " * len(lead) if i else lead) + line for i, line in enumerate(lines)]
