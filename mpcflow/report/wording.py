"""Numbers, sizes, keys and users' text, written the same way everywhere."""

from __future__ import annotations

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from mpcflow.base.errors import safe

_KEY_WIDTH = 40


def count(n: float) -> str:
    """A number of rows: "12,345" below a million, then "4.1M", "10B", "2.5T"."""
    if abs(round(n)) < 1_000_000:
        return f"{round(n):,}"
    return _scaled(n / 1e6, ("M", "B", "T")) or f"{n:.1e}"


def size(n_bytes: float) -> str:
    """A number of bytes, in powers of 1,000: "256 MB"."""
    return _scaled(n_bytes, (" B", " kB", " MB", " GB", " TB", " PB")) or f"{n_bytes:.1e} B"


def _scaled(n: float, units: Sequence[str]) -> str | None:
    for unit in units:
        if abs(n) < 999.5:
            return f"{n:.{0 if abs(n) >= 100 else 1}f}".removesuffix(".0") + unit
        n /= 1000
    return None


def counted(n: float, noun: str) -> str:
    """A number with its noun: "1 row", "4.1M rows"."""
    return f"{count(n)} {noun}{'' if round(n) == 1 else 's'}"


def factor(ratio: float) -> str:
    """A ratio: "0.98×", "2.4×", "64×"."""
    return f"{ratio:,.{2 if ratio < 1 else 1 if ratio < 10 else 0}f}×"


def key_text(columns: Sequence[str], values: Sequence[object]) -> str:
    """A key by its columns and values: `customer_id = null`, `(city, day) = ("Oslo", 3)`."""
    names = ", ".join(clip(safe(name), _KEY_WIDTH) for name in columns) or "key"
    shown = ", ".join(map(_value_text, values))
    return f"{names} = {shown}" if len(values) == 1 else f"({names}) = ({shown})"


def _value_text(value: object) -> str:
    if isinstance(value, str):
        value = json.dumps(value, ensure_ascii=False)
    elif value is None or isinstance(value, bool):
        value = json.dumps(value)
    return clip(safe(value), _KEY_WIDTH)


def width(text: str) -> int:
    """The columns that `text` takes in a terminal."""
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )


def clip(text: str, most: int) -> str:
    """`text` in at most `most` columns. The middle goes, since names often differ at the end."""
    if width(text) <= most:
        return text
    head, tail = text[: most // 2], text[-((most - 1) // 2) :]
    while width(head) + width(tail) >= most:
        head, tail = (head[:-1], tail) if width(head) > width(tail) else (head, tail[1:])
    return f"{head}…{tail}"


def short_names(names: Iterable[str], most: int) -> dict[str, str]:
    """Each name in at most `most` columns. Those that clipping would make alike are numbered."""
    clipped = {name: clip(safe(name), most) for name in names}
    uses = Counter(clipped.values())
    alike = [name for name, short in clipped.items() if uses[short] > 1]
    for number, name in enumerate(alike, 1):
        mark = f" ({number})"
        clipped[name] = clip(safe(name), most - len(mark)) + mark
    return clipped


def pieces(text: str, most: int) -> Iterator[str]:
    """All of `text`, cut into pieces of at most `most` columns."""
    start = used = 0
    for place, columns in enumerate(map(width, text)):
        if used + columns > most:
            yield text[start:place]
            start, used = place, 0
        used += columns
    yield text[start:]
