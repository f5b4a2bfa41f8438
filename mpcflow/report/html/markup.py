"""HTML and SVG elements. Whatever is not already markup is escaped, so data stays text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from typing import TypeAlias

from mpcflow.report.wording import safe


class Markup(str):
    """Text that is HTML already."""


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(selector: str, /, *children: Content, **attributes: object) -> Markup:
    """An element. `tag("rect.bar", fill_opacity=1)` is `<rect class="bar" fill-opacity="1">`."""
    name, *classes = selector.split(".")
    given = {"class": " ".join(filter(None, classes)) or None, **attributes}
    written = "".join(
        f' {key.replace("_", "-")}="{escape(_attribute(value))}"'
        for key, value in given.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{_joined(children)}</{name}>")


def _attribute(value: object) -> str:
    return f"{round(value, 2):g}" if isinstance(value, float) else safe(value)


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else escape(safe(content))
    return "".join(map(_joined, content or ()))


def data_table(header: Sequence[str], rows: Iterable[Sequence[Content]]) -> Markup:
    """A table whose first column names each row, and whose others are numbers."""
    return tag(
        "table",
        tag("thead", tag("tr", (tag("th", cell) for cell in header))),
        tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows)),
    )


def legend(*entries: tuple[str, str] | None) -> Markup:
    """A swatch of each class, with its meaning."""
    return tag("p.legend", (tag("span", tag(f"i.{e[0]}"), e[1]) for e in entries if e))
