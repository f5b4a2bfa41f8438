"""The rounds as a diagram: a row for each, with lines from what feeds each stage."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean

from mpcflow.report import sentences
from mpcflow.report.html.markup import Markup, tag
from mpcflow.report.reading import (
    Figures,
    Fold,
    basis_of,
    best,
    folded,
    is_overloaded,
    output_stage,
)
from mpcflow.report.sentences import marked
from mpcflow.report.wording import clip, counted, safe, short_names

_BOX_WIDTH, _BOX_HEIGHT = 232, 46
_GAP, _ROW_HEIGHT = 16, 76
_LABEL_WIDTH, _LEAST_WIDTH = 130, 1000
_CHARACTERS = 30


@dataclass(eq=False)
class _Box:
    """A stage, a source or folded turns; with no `kind`, a line that passes through the row."""

    kind: str = ""
    name: str = ""
    detail: str = ""
    load: str = ""
    parents: list[_Box] = field(default_factory=list)
    x: float = 0.0

    @property
    def width(self) -> int:
        return _BOX_WIDTH if self.kind else 0


def diagram(figures: Figures) -> Markup:
    """Sources at the top, then each round's stages, then the output."""
    labels, rows = zip(*_rows(figures), strict=True)
    _thread(rows)
    span = max(sum(box.width + _GAP for box in row) for row in rows)
    width = max(_LEAST_WIDTH, _LABEL_WIDTH + span)
    for row in rows:
        _place(row, (_LABEL_WIDTH + width) / 2)
    names = short_names((box.name for row in rows for box in row if box.kind), _CHARACTERS - 3)
    height = len(rows) * _ROW_HEIGHT
    tops = [number * _ROW_HEIGHT + (_ROW_HEIGHT - _BOX_HEIGHT) / 2 for number in range(len(rows))]
    return tag(
        "svg.diagram",
        (_band(label, number, width) for number, label in enumerate(labels)),
        (_lines(box, top) for row, top in zip(rows, tops, strict=True) for box in row),
        (
            _drawn(box, names[box.name], top)
            for row, top in zip(rows, tops, strict=True)
            for box in row
            if box.kind
        ),
        viewBox=f"0 0 {width} {height}",
        style=f"min-width:{0.8 * width:.0f}px",
        role="img",
        aria_label="The stages of each round, and what feeds them",
    )


def _rows(figures: Figures) -> Iterator[tuple[str, list[_Box]]]:
    latest: dict[str, _Box] = {}
    for source in figures.get("sources") or []:
        rows = "" if source["rows"] is None else counted(source["rows"], "row")
        latest[source["name"]] = _Box("source", source["name"], rows)
    boxes = list(latest.values())
    yield "Input", boxes
    for item in folded(figures["rounds"]):
        if isinstance(item, Fold):
            stages = [stage for turn in item.turns for each in turn for stage in each["stages"]]
            label, turns = sentences.fold_name(item).split(", ")
            most = item.heaviest("measured" if figures["measured"] else "predicted")
            load = marked(most.get("L"), most.get("basis", "measured"))
            box = _Box("fold", turns, "of the loop", f"L {load}", list(boxes))
            latest |= {stage["name"]: box for stage in stages}
            boxes = [box]
            yield label, boxes
        else:
            boxes = [_stage_box(stage, figures, latest) for stage in item["stages"]]
            latest |= {box.name: box for box in boxes}
            yield sentences.round_name(item), boxes
    yield "Output", [_stage_box(output_stage(figures), figures, latest)]


def _stage_box(stage: Figures, figures: Figures, latest: dict[str, _Box]) -> _Box:
    kind = "hot" if is_overloaded(stage, figures) else "control" if stage["control"] else "data"
    load = marked(best(stage).get("L"), basis_of(stage))
    detail = stage["router"] or "held, not sent"
    return _Box(kind, stage["name"], detail, f"L {load}", _feeding([stage], latest))


def _feeding(stages: list[Figures], latest: dict[str, _Box]) -> list[_Box]:
    names = (name for stage in stages for name in stage.get("inputs") or [])
    return list(dict.fromkeys(latest[name] for name in names if name in latest))


def _thread(rows: tuple[list[_Box], ...]) -> None:
    """Give a line that skips rows its own place in each, so that it passes behind no box."""
    for number in range(len(rows) - 1, 0, -1):
        above, passing = rows[number - 1], {}
        for box in rows[number]:
            for parent in box.parents:
                if parent not in above and parent not in passing:
                    passing[parent] = _Box(parents=[parent])
            box.parents = [passing.get(parent, parent) for parent in box.parents]
        above += passing.values()


def _place(row: list[_Box], centre: float) -> None:
    """Centre the row, each box about under those that feed it."""
    row.sort(key=lambda box: fmean([parent.x for parent in box.parents] or [centre]))
    left = centre - sum(box.width + _GAP for box in row) / 2
    for box in row:
        box.x = left + (box.width + _GAP) / 2
        left += box.width + _GAP


def _band(label: str, number: int, width: float) -> list[Markup]:
    top = number * _ROW_HEIGHT
    rule = [tag("path.rule", d=f"M0 {top}H{width}")] if number else []
    return [*rule, tag("text.muted", label, x=0, y=top + _ROW_HEIGHT / 2 + 4)]


def _lines(box: _Box, top: float) -> Iterator[Markup]:
    start = top - _ROW_HEIGHT + _BOX_HEIGHT
    middle = (start + top) / 2
    through = "" if box.kind else f"v{_BOX_HEIGHT}"
    for parent in box.parents:
        bend = f"C{parent.x:g} {middle:g} {box.x:g} {middle:g} {box.x:g} {top:g}"
        yield tag("path.edge", d=f"M{parent.x:g} {start:g}{bend}{through}")


def _drawn(box: _Box, name: str, top: float) -> Markup:
    left, right = box.x - _BOX_WIDTH / 2, box.x + _BOX_WIDTH / 2
    detail = clip(safe(box.detail), _CHARACTERS - len(box.load))
    return tag(
        f"g.box.{box.kind}",
        tag("title", f"{box.name}: {box.detail}"),
        tag("rect", x=left, y=top, width=_BOX_WIDTH, height=_BOX_HEIGHT, rx=7),
        tag("text.name", name, x=left + 10, y=top + 19),
        tag("text.muted", detail, x=left + 10, y=top + 36),
        tag("text.load", box.load, x=right - 10, y=top + 36, text_anchor="end"),
    )
