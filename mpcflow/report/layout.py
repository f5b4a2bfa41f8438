"""Tables, paragraphs and small pictures for a terminal of 100 columns."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import zip_longest

from mpcflow.report.reading import peaks
from mpcflow.report.wording import clip, width

COLUMNS = 100
_GAP = "  "
_BARS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 16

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


def table(rows: Sequence[Row], *, left: Collection[int], elastic: Sequence[int] = ()) -> list[str]:
    """Aligned lines. Columns in `left` are flush left; `elastic` ones are clipped to fit."""
    cells = [row for row in rows if not isinstance(row, str)]
    widths = [max(map(width, column)) for column in zip_longest(*cells, fillvalue="")]
    for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - COLUMNS if elastic else 0):
        widths[max(elastic, key=widths.__getitem__)] -= 1
    lines = []
    for row in rows:
        if isinstance(row, str):
            lines += paragraph(row, "  ! ")
        else:
            padded = [_padded(cell, widths[i], i in left) for i, cell in enumerate(row)]
            lines.append(_GAP.join(padded).rstrip())
    return lines


def _padded(cell: str, columns: int, left: bool) -> str:
    cell = clip(cell, columns)
    padding = " " * (columns - width(cell))
    return cell + padding if left else padding + cell


def paragraph(text: str, lead: str = "") -> list[str]:
    """`text` in lines that hang under `lead`. Unlike textwrap, it knows wide characters."""
    room = COLUMNS - len(lead)
    first, *words = (clip(word, room) for word in text.split(" "))
    lines = [first]
    for word in words:
        if width(lines[-1]) + 1 + width(word) <= room:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return [(" " * len(lead) if i else lead) + line for i, line in enumerate(lines)]
